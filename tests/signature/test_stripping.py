"""Stripping reasoning from a request that keeps its protocol."""

import json

import pytest

from streamsig import RequestError, translate_request
from streamsig.signature import sanitise, without_carried_reasoning, without_reasoning
from tests.support import rules
from tests.support.clients import next_request
from tests.support.reading import run
from tests.support.signatures import ISSUE, shapeless
from tests.support.streams import CROSS, MODELS, PROTOCOLS, Say, Think, Use, stream


def request_after(upstream, client, signature=None):
    """Return the client's next request after a step by this upstream."""
    signature = signature or ISSUE[upstream]()
    blocks = [
        Think("why", "" if upstream == "gemini" else signature),
        Say("Looking."),
        Use("call_1", "weather", {}, signature),
    ]
    request = json.loads(next_request(client, run(upstream, client, stream(upstream, blocks))[0]))
    return json.dumps(request | ({} if client == "gemini" else {"model": MODELS[client]})).encode()


@pytest.mark.parametrize(("upstream", "client"), CROSS)
def test_carried_reasoning_is_stripped_and_the_rest_is_acceptable(upstream, client):
    for body in (
        without_carried_reasoning(request_after(upstream, client), client),
        translate_request(request_after(upstream, client), client=client, upstream=client, model=MODELS[client]).body,
    ):
        assert rules.CHECKS[client](json.loads(body)) == []
        assert b"Looking." in body and b"sunny" in body


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_protocols_own_reasoning_stays_until_all_is_stripped(protocol):
    body = request_after(protocol, protocol)
    assert without_carried_reasoning(body, protocol) is None
    assert translate_request(body, client=protocol, upstream=protocol, model=MODELS[protocol]).body == body
    stripped = without_reasoning(body, protocol)
    assert rules.CHECKS[protocol](json.loads(stripped)) == [] and b"why" not in stripped
    assert without_reasoning(stripped, protocol) is None


def test_a_body_without_a_prefix_is_only_scanned():
    assert without_carried_reasoning(b"not JSON") is None
    assert without_carried_reasoning(b'{"input":[{"role":"user","content":"claude: hello"}]}') is None
    assert (
        without_carried_reasoning(b'{"input":[{"type":"reasoning","encrypted_content":"\\u0063laude:S"}]}')
        == b'{"input":[]}'
    )
    with pytest.raises(RequestError, match="malformed JSON"):
        without_carried_reasoning(b'{"claude:')


@pytest.mark.parametrize("protocol", ["claude", "gemini", "responses"])
def test_sanitising_drops_an_unknown_shape_and_nothing_else_does(protocol):
    body = request_after(protocol, protocol, shapeless())
    assert translate_request(body, client=protocol, upstream=protocol, model=MODELS[protocol]).body == body
    assert rules.CHECKS[protocol](json.loads(sanitise(body, protocol))) == []
    assert sanitise(request_after(protocol, protocol), protocol) is None
