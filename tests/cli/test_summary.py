"""The lines that `streamsig run` prints at its end."""

import httpx

from streamsig.cli.summary import Summary
from streamsig.http import Transport, Upstream
from tests.support import streams
from tests.support.streams import Say

USUAL = Upstream("chat", "http://127.0.0.1:9", "usual", api_key="")
SPARE = Upstream("chat", "http://127.0.0.1:9", "spare", api_key="", fallback=True, name="home")
FUNCTION = {"type": "function", "name": "read", "parameters": {"type": "object"}}


def upstream(request):
    if b"busy" in request.content and b'"usual"' in request.content:
        return httpx.Response(503, json={"error": {"message": "Try\nlater"}})
    if b"spent" in request.content:
        return httpx.Response(402, json={"error": {"message": "Pay up"}})
    *events, last, done = streams.events("chat", [Say("Hello.")])
    usage = {"prompt_tokens": 1000, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 600}}
    return httpx.Response(200, content=streams.sse(*events, last | {"usage": usage}, done))


def summary_of(*requests):
    summary = Summary()
    transport = Transport([USUAL, SPARE], transport=httpx.MockTransport(upstream), on_finish=summary)
    with httpx.Client(transport=transport, base_url="http://any") as client:
        client.get("/v1/models")
        client.post("/v1/responses/input_tokens", json={"model": "any", "input": "Hi"})
        for fields in requests:
            client.post("/v1/responses", json={"model": "any", "stream": True, "input": "Hi", **fields})
    return list(summary.lines())


def test_lists_and_counts_are_no_requests():
    assert summary_of() == []


def test_a_healthy_run_takes_one_line():
    assert summary_of({"truncation": "auto"}) == ["1 request, 1,000 tokens in (600 from the cache) and 7 out"]


def test_fallbacks_failures_and_losses_are_counted():
    searching = {"tools": [{"type": "web_search"}, FUNCTION]}
    *lines, loss = summary_of({"input": "busy"}, {"input": "spent"}, searching, searching)
    assert lines == [
        "4 requests, 3,000 tokens in (1,800 from the cache) and 21 out",
        "1 request fell back to spare at home, last after: Try later",
        "1 request failed, last with: Pay up",
    ]
    assert loss.startswith("in 2 requests, a tool was left out: ") and "search" in loss
