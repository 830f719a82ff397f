"""The retry after an upstream rejects a signature."""

import json

import httpx
import pytest

from streamsig.http import Upstream, sdk_client
from streamsig.testing import Answer
from tests.support.clients import CLIENTS
from tests.support.http import HELLO, posted
from tests.support.reading import read
from tests.support.streams import MODELS, PROTOCOLS, Say, sse, stream
from tests.support.upstreams import REFUSALS, FakeUpstream

pytestmark = pytest.mark.anyio


SIGNED = HELLO | {
    "messages": [
        *HELLO["messages"],
        {
            "role": "assistant",
            "content": [{"type": "thinking", "thinking": "t", "signature": "ELSEWHERE"}, {"type": "text", "text": "A"}],
        },
        *HELLO["messages"],
    ]
}


REFUSAL = {"type": "error", "error": {"type": "invalid_request_error", "message": REFUSALS["claude"]}}
REFUSED = [Answer(json.dumps(REFUSAL).encode(), status=400), Answer(sse(REFUSAL))]


@pytest.mark.parametrize("refusal", REFUSED, ids=["status", "event"])
async def test_a_refused_signature_is_retried_once_without_reasoning(refusal, caplog):
    response, requests = await posted([refusal, stream("claude", [Say("Fine.")])], SIGNED)
    assert [b"ELSEWHERE" in request.content for request in requests] == [True, False]
    assert (read("claude", response.content).text, read("claude", response.content).error) == ("Fine.", None)
    assert "the upstream refused the earlier reasoning" in caplog.text
    for later in REFUSED:
        response, _ = await posted([refusal, *[later] * 12], SIGNED)
        assert "Invalid `signature`" in response.text


@pytest.mark.parametrize("client", PROTOCOLS)
@pytest.mark.parametrize("upstream", PROTOCOLS)
def test_a_conversation_survives_a_change_of_host(upstream, client):
    hosts, sdk = [FakeUpstream(upstream, [[("weather", {})]]), FakeUpstream(upstream)], CLIENTS[client]()
    sdk.say("Hi")
    for host in hosts:
        sdk.step(
            "m",
            "http://127.0.0.1",
            sdk_client(Upstream(upstream, model=MODELS[upstream]), transport=httpx.MockTransport(host.handle)),
        )
    assert (sdk.text, hosts[1].refusals) == ("It is sunny.", [REFUSALS[upstream]])


def test_the_retry_has_the_sentinel_whatever_model_the_client_asks_for():
    hosts, sdk = [FakeUpstream("gemini", [[("weather", {})]]), FakeUpstream("gemini")], CLIENTS["claude"]()
    sdk.say("Hi")
    for host in hosts:
        http = sdk_client(Upstream("gemini"), transport=httpx.MockTransport(host.handle))
        sdk.step(MODELS["claude"], "http://127.0.0.1", http)
    assert (sdk.text, hosts[1].refusals) == ("It is sunny.", [REFUSALS["gemini"]])
