"""The proxy on a loopback socket, with clients and upstreams that stall or disconnect."""

import asyncio
import socket
import threading
import time
from contextlib import contextmanager

import httpx
import pytest
import uvicorn

from streamsig.http import Proxy, Transport, Upstream
from streamsig.http.uvicorn_protocol import HttpProtocol
from tests.support.http import HELLO
from tests.support.reading import read
from tests.support.streams import Say, chat_chunk, frame, stream
from tests.support.upstreams import Server, eventually


@contextmanager
def running(behave, **options):
    """Run a proxy in front of an upstream that calls `behave`. Then check that no connection or task is left."""
    with Server(behave=behave) as upstream:
        proxy, loop = Proxy(Upstream("chat", upstream.url), **options), asyncio.new_event_loop()
        server = uvicorn.Server(uvicorn.Config(proxy, http=HttpProtocol, ws="none", log_config=None))
        listener = socket.create_server(("127.0.0.1", 0))
        thread = threading.Thread(target=loop.run_until_complete, args=(server.serve([listener]),))
        thread.start()
        try:
            assert eventually(lambda: server.started)
            tasks = len(asyncio.all_tasks(loop))
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1/messages", upstream
            assert eventually(lambda: not upstream.connections and not server.server_state.connections)
            assert eventually(lambda: len(asyncio.all_tasks(loop)) == tasks)
        finally:
            server.should_exit = True
            thread.join()
            loop.close()


def begin_then(ending):
    def behave(handler):
        handler.begin()
        handler.chunk(frame(chat_chunk({"content": "so far"})))
        ending(handler)

    return behave


def test_a_client_that_disconnects_in_the_middle():
    with (
        running(begin_then(lambda handler: handler.stall())) as (url, upstream),
        httpx.stream("POST", url, json=HELLO) as response,
    ):
        assert b"message_start" in next(response.iter_bytes()) and upstream.connections


def test_a_client_that_disconnects_before_the_upstream_answers():
    with running(lambda handler: handler.stall()) as (url, _), pytest.raises(httpx.ReadTimeout):
        httpx.post(url, json=HELLO, timeout=0.3)


def test_a_slow_client_holds_the_upstream_back():
    blocked = threading.Event()

    def flood(handler):
        handler.connection.settimeout(1)
        try:
            for _ in range(4000):
                handler.chunk(frame(chat_chunk({"content": "x" * 50_000})))
        except TimeoutError:
            blocked.set()
            handler.stall()

    with running(begin_then(flood)) as (url, _), httpx.stream("POST", url, json=HELLO):
        assert blocked.wait(30)


def test_an_upstream_that_stalls():
    with running(begin_then(lambda handler: handler.stall()), timeout=0.5, keepalive=0.02) as (url, _):
        out = httpx.post(url, json=HELLO).content
    assert b"event: ping" in out and (read("claude", out).text, read("claude", out).error["type"]) == (
        "so far",
        "timeout_error",
    )


def test_an_upstream_that_resets():
    with running(begin_then(lambda handler: handler.reset())) as (url, _):
        assert "connection to the upstream failed" in httpx.post(url, json=HELLO).text
    with running(lambda handler: handler.reset()) as (url, _):
        assert httpx.post(url, json=HELLO).status_code == 502


def test_an_upstream_that_answers_429():
    with running(lambda handler: handler.reply(429, b'{"error":{"message":"Slow."}}', retry_after="3")) as (url, _):
        response = httpx.post(url, json=HELLO)
    assert (response.status_code, response.headers["retry-after"]) == (429, "3")
    assert response.json()["error"] == {"type": "rate_limit_error", "message": "Slow."}


def test_a_client_that_stops_reading_releases_the_upstream():
    released = threading.Event()

    def flood(handler):
        try:
            while True:
                handler.chunk(frame(chat_chunk({"content": "x" * 50_000})))
        finally:
            released.set()

    with running(begin_then(flood), timeout=0.5) as (url, _), httpx.stream("POST", url, json=HELLO):
        assert released.wait(30)


@contextmanager
def through_proxy(behave):
    with running(behave) as (url, upstream):
        yield lambda: httpx.post(url, json=HELLO, timeout=30), upstream


@contextmanager
def through_transport(behave):
    with Server(behave=behave) as upstream, httpx.Client(transport=Transport(Upstream("chat", upstream.url))) as client:
        yield lambda: client.post("http://any/v1/messages", json=HELLO, timeout=30), upstream


both_drivers = pytest.mark.parametrize("driver", [through_proxy, through_transport])


@both_drivers
def test_a_finished_stream_ends_although_the_upstream_stays_open(driver):
    def behave(handler):
        handler.begin()
        handler.chunk(stream("chat", [Say("All.")]))
        handler.stall()

    with driver(behave) as (post, upstream):
        assert read("claude", post().content).text == "All."
        assert eventually(lambda: not upstream.connections)


@both_drivers
@pytest.mark.parametrize(("closed_requests", "status"), [({2}, 200), ({2, 3}, 502)])
def test_a_reused_connection_that_closes_is_retried_once(driver, closed_requests, status):
    handlers, body = [], stream("chat", [Say("All.")])

    def behave(handler):
        handlers.append(handler)
        if len(handlers) in closed_requests:
            handler.reset()
        else:
            handler.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body))
            handler.close_connection = len(handlers) > 1

    with driver(behave) as (post, _):
        assert [post().status_code, post().status_code] == [200, status]
    first, second, third = handlers
    assert first is second and second is not third


@both_drivers
def test_a_request_that_the_upstream_worked_on_is_not_sent_again(driver):
    handlers, body = [], stream("chat", [Say("All.")])

    def behave(handler):
        handlers.append(handler)
        if len(handlers) == 1:
            handler.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body))
            handler.close_connection = False
        else:
            time.sleep(0.5)

    with driver(behave) as (post, _):
        assert [post().status_code, post().status_code] == [200, 502]
    first, second = handlers
    assert first is second


@both_drivers
def test_a_connection_is_reused_after_a_finished_stream(driver):
    handlers = []

    def behave(handler):
        handlers.append(handler)
        handler.wfile.write(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n")
        handler.chunk(stream("chat", [Say("All.")]))
        handler.chunk(b"")
        handler.close_connection = len(handlers) > 1

    with driver(behave) as (post, _):
        assert [post().status_code, post().status_code] == [200, 200]
    assert handlers[0] is handlers[1]
