"""The paths that list models and count tokens."""

import json

import httpx
import pytest

from streamsig.http import Proxy, Upstream
from streamsig.testing import ReplayTransport
from tests.support.http import GEMINI_HELLO, HELLO, call_proxy
from tests.support.streams import PROTOCOLS
from tests.support.upstreams import FakeUpstream


def test_the_model_list_is_in_each_clients_form():
    proxy = Proxy(
        [Upstream("chat", match=("fast", "gpt-*")), Upstream("claude", model="big")],
        transport=ReplayTransport(GEMINI_HELLO),
    )
    assert [model["id"] for model in call_proxy(proxy, "GET", "/v1/models").json()["data"]] == ["fast", "big"]
    assert call_proxy(proxy, "GET", "/v1/models", headers={"anthropic-version": "1"}).json()["last_id"] == "big"
    assert call_proxy(proxy, "GET", "/v1beta/models").json()["models"][0]["name"] == "models/fast"


@pytest.mark.parametrize("upstream", PROTOCOLS)
@pytest.mark.parametrize(
    ("path", "body", "field"),
    [
        ("/v1/messages/count_tokens", {"model": "m", "messages": HELLO["messages"]}, "input_tokens"),
        ("/v1/responses/input_tokens", {"model": "m", "input": "Hi"}, "input_tokens"),
        (
            "/v1beta/models/m:countTokens",
            {"generateContentRequest": {"contents": [{"parts": [{"text": "Hi"}]}]}},
            "totalTokens",
        ),
    ],
)
def test_tokens_are_counted_where_the_upstream_can(upstream, path, body, field):
    fake = FakeUpstream(upstream)
    response = call_proxy(Proxy(Upstream(upstream), transport=httpx.MockTransport(fake.handle)), path=path, json=body)
    if upstream in ("chat", "interactions"):
        assert response.status_code == 404
    else:
        assert response.json()[field] == 42 and "Hi" in json.dumps(fake.requests)
        assert not {"stream", "max_tokens", "store", "contents"} & fake.requests[0].keys()


@pytest.mark.parametrize(
    ("path", "headers", "expected"),
    [
        ("/v1/models/vendor/big", {}, {"id": "vendor/big", "object": "model"}),
        ("/v1/models/big", {"anthropic-version": "1"}, {"id": "big", "type": "model"}),
        ("/v1beta/models/big", {}, {"name": "models/big"}),
    ],
)
def test_one_model_is_described_in_each_clients_form(path, headers, expected):
    proxy = Proxy(Upstream("chat", match=("*big",)), transport=ReplayTransport(GEMINI_HELLO))
    assert call_proxy(proxy, "GET", path, headers=headers).json().items() >= expected.items()
    assert call_proxy(proxy, "GET", f"{path}ger", headers=headers).status_code == 404
