"""The gateway driven with plain values, as any HTTP client would drive it."""

import json

import pytest

from streamsig import TruncatedError, UsageError
from streamsig.gateway.exchange import Exchange
from streamsig.gateway.incoming import Incoming
from streamsig.gateway.replies import End, Reply, Send
from streamsig.gateway.settings import Setup
from streamsig.gateway.upstreams import Upstream

THINKING = {"type": "thinking", "thinking": "Hm.", "signature": "c2lnbmVk"}
MESSAGES = [
    {"role": "user", "content": "Hi"},
    {"role": "assistant", "content": [THINKING, {"type": "text", "text": "Hello"}]},
    {"role": "user", "content": "Again"},
]
REJECTION = b'{"type":"error","error":{"type":"invalid_request_error","message":"Invalid signature in thinking block"}}'


@pytest.fixture
def exchange():
    setup = Setup(Upstream("claude", "http://upstream.test", api_key="a-made-up-key"), needs_keys=True)
    exchange = Exchange(setup, Incoming("POST", "/v1/messages", "", {}))
    exchange.body = json.dumps({"model": "m", "max_tokens": 9, "stream": True, "messages": MESSAGES}).encode()
    return exchange


def test_a_rejected_signature_is_retried_once_and_then_reported(exchange):
    steps = [exchange.next_step()]
    while isinstance(steps[-1], Send):
        assert exchange.begin_answer(400, {}) == []
        assert exchange.feed(REJECTION) == []
        steps.append(exchange.next_step())
    first, second, last = steps
    assert (first.url, first.headers["x-api-key"]) == ("http://upstream.test/v1/messages", "a-made-up-key")
    assert (b"c2lnbmVk" in first.body, b"c2lnbmVk" in second.body) == (True, False)
    assert last == End([Reply(400, REJECTION, {"content-type": "application/json"})])
    assert "a-made-up-key" not in repr(first)


def test_a_retry_that_fails_after_the_headers_went_out_ends_the_stream_with_an_event(exchange):
    exchange.next_step()
    assert exchange.begin_answer(200, {})[0]["content-type"] == "text/event-stream"
    assert exchange.feed(b"event: error\ndata: " + REJECTION + b"\n\n") == []
    assert exchange.has_ended
    assert isinstance(exchange.next_step(), Send)
    last = exchange.next_step(TruncatedError("no route"))
    assert isinstance(last, End)
    assert last.outputs[0].startswith(b"event: error\n")
    assert b"no route" in last.outputs[0]


@pytest.mark.parametrize(
    ("path", "query", "headers", "client"),
    [
        ("/v1/models", "", {"authorization": "Bearer k"}, "chat"),
        ("/v1/models", "", {"anthropic-version": "2023-06-01"}, "claude"),
        ("/v1/models", "key=k", {}, "gemini"),
        ("/v1beta/models", "", {"x-api-key": "k"}, "gemini"),
        ("/v1/responses", "", {"x-api-key": "k"}, "responses"),
    ],
)
def test_the_clients_protocol_comes_from_the_path_or_else_from_its_habits(path, query, headers, client):
    assert Incoming("GET", path, query, headers).client == client


@pytest.mark.parametrize("base_url", ["h/v1", "ftp://h", "http://", "http://h:port", "http://[::1", "http://h\n/v1"])
def test_a_base_url_that_is_not_an_http_url_is_rejected(base_url):
    with pytest.raises(UsageError, match="base_url"):
        Upstream("chat", base_url)
