"""The server behind `streamsig serve`: its HTTP protocol and its workers."""

import json
import os
import re
import signal
import socket
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import pytest

from streamsig import cli
from tests.support.http import HELLO
from tests.support.reading import read
from tests.support.streams import Say, chat_chunk, frame, stream
from tests.support.upstreams import Server, eventually, serve

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it finds the workers in /proc")


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    log = tmp_path_factory.mktemp("server") / "log"
    with (
        Server(behave=lambda handler: handler.reply(200, stream("chat", [Say("All.")]))) as upstream,
        serve("--upstream", "chat", "--base-url", upstream.url, log=log) as (url, _),
    ):
        yield url
    assert "Traceback" not in log.read_text()


def test_a_request_that_offers_http2_keeps_its_body(url):
    offer = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2-settings": "AAEAAEAA"}
    with httpx.Client() as client:
        for headers in ({}, offer, offer, {}):
            response = client.post(f"{url}/v1/messages", json=HELLO, headers=headers)
            assert read("claude", response.content).text == "All."


def test_a_large_body_in_chunks_is_no_large_header(url):
    body = json.dumps(HELLO | {"system": "x" * 3_000_000}).encode()
    chunks = (body[start : start + 100_000] for start in range(0, len(body), 100_000))
    assert httpx.post(f"{url}/v1/messages", content=chunks, headers={"content-type": "application/json"}).is_success


@pytest.mark.parametrize(
    "start",
    [
        b"GET /",
        b"GET /health HTTP/1.1\r\nx: ",
        b"GET /health HTTP/1.1\r\n\r\nGET /health HTTP/1.1\r\nx: ",
        b"POST /v1/messages HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n0\r\nx: ",
    ],
    ids=["url", "header", "pipelined", "trailer"],
)
def test_endless_headers_are_cut_off(url, start):
    with socket.create_connection(("127.0.0.1", httpx.URL(url).port), 10) as client, pytest.raises(ConnectionError):
        client.sendall(start + b"x" * 30_000_000)


@on_linux
def test_stalled_clients_do_not_keep_their_connections(tmp_path):
    def flood(handler):
        handler.begin()
        while True:
            handler.chunk(frame(chat_chunk({"content": "x" * 50_000})))

    with ExitStack() as stack:
        upstream = stack.enter_context(Server(behave=flood))
        options = "--upstream", "chat", "--base-url", upstream.url, "--timeout", 0.5
        url, process = stack.enter_context(serve(*options, log=tmp_path / "log"))

        def sockets():
            return [path for path in Path(f"/proc/{process.pid}/fd").iterdir() if path.is_socket()]

        with httpx.Client() as client:
            client.get(f"{url}/health")  # the server has now opened all of its own sockets
            idle = len(sockets()) - 1
        for start in (b"", b"POST /v1/mess"):
            stack.enter_context(socket.create_connection(("127.0.0.1", httpx.URL(url).port))).sendall(start)
        stack.enter_context(httpx.stream("POST", f"{url}/v1/messages", json=HELLO))
        assert len(sockets()) > idle
        assert eventually(lambda: len(sockets()) == idle)


@contextmanager
def stalled_streams_in_two_workers(log):
    """Yield the parent process, the workers' ids, and an open stream in each worker."""

    def behave(handler):
        handler.begin()
        handler.chunk(frame(chat_chunk({"content": "so far"})))
        handler.stall()

    with ExitStack() as stack:
        upstream = stack.enter_context(Server(behave=behave))
        arguments = "--upstream", "chat", "--base-url", upstream.url, "--workers", 2, "--drain", 0.5
        url, parent = stack.enter_context(serve(*arguments, log=log))
        children = Path(f"/proc/{parent.pid}/task/{parent.pid}/children")
        assert eventually(lambda: len(children.read_text().split()) == 2)
        workers, responses = [int(pid) for pid in children.read_text().split()], []
        for other in workers:
            os.kill(other, signal.SIGSTOP)  # so that the remaining worker must take the connection
            try:
                responses.append(
                    stack.enter_context(httpx.stream("POST", f"{url}/v1/messages", json=HELLO, timeout=30))
                )
            finally:
                os.kill(other, signal.SIGCONT)
        yield parent, workers, responses[::-1]
    assert "Traceback" not in log.read_text() and "no --store, nothing is kept" in log.read_text()


def ending_of(response):
    seen = read("claude", response.read())
    return seen.text, seen.error["message"]


def has_ended(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return bool(re.search(r"State:\s+Z", Path(f"/proc/{pid}/status").read_text()))
    return True


@on_linux
@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 0), (signal.SIGKILL, -signal.SIGKILL)])
def test_every_worker_ends_its_streams_honestly_when_the_parent_ends(tmp_path, number, status):
    with stalled_streams_in_two_workers(tmp_path / "log") as (parent, workers, responses):
        parent.send_signal(number)
        assert [ending_of(response) for response in responses] == [("so far", "the proxy is shutting down")] * 2
        assert parent.wait(30) == status and eventually(lambda: all(map(has_ended, workers)))


@on_linux
def test_a_worker_that_dies_stops_the_others(tmp_path):
    with stalled_streams_in_two_workers(tmp_path / "log") as (parent, workers, responses):
        os.kill(workers[0], signal.SIGKILL)
        assert ending_of(responses[1]) == ("so far", "the proxy is shutting down")
        assert parent.wait(30) == 1
    assert "a worker ended unexpectedly" in (tmp_path / "log").read_text()


@pytest.mark.parametrize(
    ("arguments", "saying"),
    [
        ("--upstream chat --workers 0", "--workers must be"),
        ("--replay a.sse --workers 2", "single worker"),
        ("--config a.toml --small-model m", "for the one upstream: --small-model"),
        ("--upstream chat --max-output-tokens 0", "above 0"),
    ],
)
def test_an_option_that_cannot_work_is_named(capsys, arguments, saying):
    assert cli.main(["serve", *arguments.split()]) == 1 and saying in capsys.readouterr().err
