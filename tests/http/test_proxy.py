"""The proxy as an ASGI app."""

import gzip

import anyio.to_thread
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from streamsig import Limits
from streamsig.http import Proxy, Upstream
from streamsig.testing import ReplayTransport
from tests.support.http import HELLO, call_proxy, replaying_proxy
from tests.support.reading import read
from tests.support.streams import Say, stream


def test_it_can_be_mounted():
    response = call_proxy(
        Starlette(routes=[Mount("/llm", replaying_proxy())]), path="/llm/v1/messages?beta=true", json=HELLO
    )
    assert read("claude", response.content).text == "Hello from the upstream."


JSON = {"content-type": "application/json"}


@pytest.mark.parametrize(
    ("options", "status", "saying"),
    [
        ({"content": b"{", "headers": JSON}, 400, "malformed JSON"),
        ({"json": {"model": "m", "messages": 1}}, 400, "messages"),
        ({"content": b"[" * 900, "headers": JSON}, 400, "max_json_depth"),
        ({"json": {"a": "x" * 9000}}, 413, "max_request_bytes"),
        (
            {"content": gzip.compress(b" " * 5_000_000), "headers": JSON | {"content-encoding": "gzip"}},
            413,
            "max_request_bytes",
        ),
        ({"content": b"{}", "headers": JSON | {"content-encoding": "compress"}}, 400, "not supported"),
        ({"path": "/v1/messages?" + "a=b&" * 3000, "json": HELLO}, 414, "query"),
        ({"method": "GET"}, 405, "POST"),
        ({"path": "/v1/files", "json": {}, "headers": {"x-api-key": "-"}}, 404, "path"),
    ],
)
def test_a_bad_request_gets_the_clients_own_4xx(options, status, saying):
    response = call_proxy(replaying_proxy(limits=Limits(max_request_bytes=8000)), **options)
    assert (response.status_code, response.json()["type"]) == (status, "error") and saying in response.text


def test_only_large_work_leaves_the_event_loop(monkeypatch):
    in_thread, run_sync = [], anyio.to_thread.run_sync

    def noting(work, *rest, **options):
        in_thread.append(work.__name__)
        return run_sync(work, *rest, **options)

    monkeypatch.setattr(anyio.to_thread, "run_sync", noting)
    assert call_proxy(replaying_proxy(), json=HELLO).is_success and in_thread == []
    large = HELLO | {"system": "x" * 1_100_000}
    assert call_proxy(replaying_proxy(), json=large).is_success and "next_step" in in_thread
    in_thread.clear()
    proxy = Proxy(Upstream("chat"), transport=ReplayTransport(stream("chat", [Say("x" * 1_100_000)], size=1_100_000)))
    assert len(call_proxy(proxy, json=HELLO | {"stream": False}).json()["content"][0]["text"]) == 1_100_000
    assert "next_step" in in_thread


def test_a_client_that_stops_sending_gets_408():
    async def half_a_body():
        yield b"{"
        await anyio.sleep_forever()

    assert call_proxy(replaying_proxy(timeout=0.05), content=half_a_body(), headers=JSON).status_code == 408
