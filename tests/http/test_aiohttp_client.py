"""The proxy's own client, on loopback sockets. On trio the same tests run through httpx."""

import asyncio
import gc
import gzip
import json
import os
import ssl
import time

import anyio
import httpx
import pytest
import trustme

from streamsig import Limits, UsageError
from streamsig.http import AsyncTransport, Proxy, Upstream
from tests.support.hosts import Host
from tests.support.http import HELLO
from tests.support.reading import read
from tests.support.streams import Say, chat_chunk, frame, stream
from tests.support.upstreams import Server, eventually

pytestmark = pytest.mark.anyio

ANSWER = stream("chat", [Say("All.")])
SO_FAR = frame(chat_chunk({"content": "so far"}))
CHUNKED = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"
SCOPE = {
    "type": "http",
    "method": "POST",
    "path": "/v1/messages",
    "query_string": b"",
    "headers": [(b"host", b"localhost"), (b"content-type", b"application/json")],
    "client": ("127.0.0.1", 1),
}


def answer(handler):
    handler.reply(200, ANSWER)


def client_of(proxy):
    return httpx.AsyncClient(transport=httpx.ASGITransport(proxy), base_url="http://localhost")


async def post(url, *, times=1, body=HELLO, **options):
    proxy = Proxy(Upstream("chat", url, api_key="a-made-up-key"), **options)
    try:
        return [await client_of(proxy).post("/v1/messages", json=body) for _ in range(times)][-1]
    finally:
        await proxy.aclose()


async def test_asyncio_uses_aiohttp_and_trio_uses_httpx(anyio_backend):
    with Server(behave=answer) as upstream:
        assert read("claude", (await post(upstream.url)).content).text == "All."
    is_from_aiohttp = upstream.seen[0][1]["accept"] == "*/*"  # httpx's transport adds no header
    assert is_from_aiohttp == (anyio_backend == "asyncio")


@pytest.mark.parametrize(
    ("name", "is_trusted", "status"), [("127.0.0.1", True, 200), ("127.0.0.1", False, 502), ("other.test", True, 502)]
)
async def test_a_certificate_must_be_trusted_and_name_the_host(
    monkeypatch, tmp_path, anyio_backend, name, is_trusted, status
):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(name).configure_cert(context)
    if is_trusted:
        authority.cert_pem.write_to_path(tmp_path / "ca.pem")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    upstream = Server(behave=answer)
    upstream.socket = context.wrap_socket(upstream.socket, server_side=True)
    with upstream:
        response = await post(upstream.url.replace("http:", "https:"))
    assert (response.status_code, len(upstream.seen)) == (status, 1 if status == 200 else 0)
    if status == 502 and anyio_backend == "asyncio":
        assert "CERTIFICATE_VERIFY_FAILED" in response.text


async def test_only_a_remote_upstream_goes_through_the_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with Server(behave=answer) as between, Server(behave=answer) as local:
        monkeypatch.setenv("HTTP_PROXY", between.url)
        assert [(await post(url)).status_code for url in ("http://other.test", local.url)] == [200, 200]
    assert ([headers["host"] for _, headers in between.seen], len(local.seen)) == (["other.test"], 1)


@pytest.mark.parametrize("status", [302, 307])
async def test_a_redirect_is_not_followed(status):
    with Server(behave=answer) as other, Server(behave=lambda h: h.reply(status, b"", location=other.url)) as upstream:
        response = await post(upstream.url)
    assert (response.status_code, other.seen) == (502, []) and "redirects are not followed" in response.text


async def test_neither_cookies_nor_netrc_are_sent(monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("machine localhost login me password secret\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with Server(behave=lambda handler: handler.reply(200, ANSWER, set_cookie="a=b")) as upstream:
        await post(upstream.url.replace("127.0.0.1", "localhost"), times=2)
    headers = upstream.seen[1][1]
    assert (headers["cookie"], headers.get_all("authorization")) == (None, ["Bearer a-made-up-key"])


async def test_a_url_keeps_its_escapes():
    with Server(behave=answer) as upstream:
        await post(f"{upstream.url}/a%3Ab%2Fc/é?v=%2F")
    assert upstream.seen[0][0] == "/a%3Ab%2Fc/%C3%A9/chat/completions?v=%2F"


async def test_gzip_is_inflated_up_to_the_limit():
    with Server(behave=lambda h: h.reply(200, gzip.compress(ANSWER), Content_Encoding="gzip")) as upstream:
        assert read("claude", (await post(upstream.url)).content).text == "All."
    bomb = gzip.compress(b"data: " + b"x" * 20_000_000)
    with Server(behave=lambda h: h.reply(200, bomb, content_encoding="gzip")) as upstream:
        assert "max_event_bytes" in (await post(upstream.url, limits=Limits(max_event_bytes=100_000))).text


async def test_long_headers_pass_and_endless_ones_fail():
    with Server(behave=lambda h: h.reply(200, ANSWER, x_long="x" * 30_000, Request_Id="r1")) as upstream:
        assert (await post(upstream.url)).headers["request-id"] == "r1"
    for line in (b"x" * 1000, b"x: y\r\n" * 1000):

        def endless(handler, line=line):
            handler.wfile.write(b"HTTP/1.1 200 OK\r\nx: ")
            while True:
                handler.wfile.write(line)

        with Server(behave=endless) as upstream:
            assert (await post(upstream.url)).status_code == 502


@pytest.mark.parametrize("is_whole_request_read", [True, False])
async def test_an_upstream_that_never_answers_times_out(is_whole_request_read):
    upstream = Server(behave=lambda handler: handler.stall())
    if is_whole_request_read:
        with upstream:
            response = await post(upstream.url, timeout=0.3)
    else:
        with upstream.socket:  # it listens, and accepts nothing
            response = await post(upstream.url, body=HELLO | {"system": "x" * 12_000_000}, timeout=0.3)
    assert response.status_code == 504 and "timed out" in response.text


async def test_a_stream_may_last_longer_than_the_timeout():
    def slow(handler):
        handler.begin()
        for _ in range(8):
            handler.chunk(SO_FAR)
            time.sleep(0.1)
        handler.chunk(ANSWER)

    with Server(behave=slow) as upstream:
        assert read("claude", (await post(upstream.url, timeout=0.6)).content).text == "so far" * 8 + "All."


@pytest.mark.parametrize("fault", [b"", b"not a chunk\r\n"])
async def test_what_came_before_a_fault_reaches_a_slow_client(fault):
    unread, sent = [{"type": "http.request", "body": json.dumps(HELLO).encode()}], []

    async def receive():
        return unread.pop() if unread else await anyio.sleep_forever()

    async def send(message):
        sent.append(message.get("body", b""))
        await anyio.sleep(0.2)  # the upstream's last bytes and its end arrive meanwhile

    def cut(handler):
        handler.begin()
        handler.chunk(SO_FAR)
        time.sleep(0.05)
        handler.wfile.write(fault)

    with Server(behave=cut) as upstream:
        proxy = Proxy(Upstream("chat", upstream.url))
        await proxy(SCOPE, receive, send)
        await proxy.aclose()
    seen = read("claude", b"".join(sent))
    assert seen.text == "so far" and "connection to the upstream failed" in seen.error["message"]


@pytest.mark.parametrize("fault", [b"not a chunk\r\n", b"5\r\nab"])
async def test_a_damaged_body_ends_the_stream_with_an_error(fault):
    def behave(handler):
        handler.wfile.write(CHUNKED)
        handler.chunk(SO_FAR)
        time.sleep(0.1)
        handler.wfile.write(fault)

    with Server(behave=behave) as upstream:
        seen = read("claude", (await post(upstream.url, timeout=5)).content)
    assert seen.text == "so far" and "connection to the upstream failed" in seen.error["message"]


async def test_an_informational_head_is_passed_over():
    def behave(handler):
        handler.wfile.write(b"HTTP/1.1 103 Early Hints\r\nlink: </a>\r\n\r\n")
        answer(handler)

    with Server(behave=behave) as upstream:
        assert read("claude", (await post(upstream.url)).content).text == "All."


async def test_a_connection_is_reused_only_after_a_whole_answer():
    ports = []

    def behave(handler):
        ports.append(handler.client_address[1])
        handler.close_connection = False
        if len(ports) != 2:  # the second request times out, and its answer must not reach the third
            handler.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(ANSWER), ANSWER))

    with Server(behave=behave) as upstream:
        assert read("claude", (await post(upstream.url, times=3, timeout=0.3)).content).text == "All."
    assert ports[0] == ports[1] != ports[2]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_refusal_before_the_upload_ends_is_read_and_its_connection_is_not_reused(anyio_backend):
    writers = []

    async def refuse(reader, writer):
        writers.append(writer)
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 413 Too Large\r\ncontent-length: 2\r\n\r\n{}")

    async with await asyncio.start_server(refuse, "127.0.0.1") as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        response = await post(url, times=2, body=HELLO | {"system": "x" * 12_000_000}, timeout=5, mend=False)
        for writer in writers:
            writer.close()
    assert (response.status_code, len(writers)) == (413, 2)


@pytest.mark.parametrize(("method", "length"), [("GET", None), ("POST", "0")])
async def test_a_request_without_a_body_is_sent(method, length):
    seen = []

    def page(handler):
        seen.append((handler.command, handler.headers["content-length"]))
        return {}

    with Host(other=page) as upstream:
        proxy = Proxy(Upstream("chat", upstream.url), relay=["/v1/files"], timeout=5)
        response = await client_of(proxy).request(method, "/v1/files")
        await proxy.aclose()
    assert (response.content, seen) == (b"{}", [(method, length)])


async def test_a_new_connection_that_closes_is_not_retried():
    with Server(behave=lambda handler: handler.reset()) as upstream:
        assert ((await post(upstream.url)).status_code, len(upstream.seen)) == (502, 1)


@pytest.mark.parametrize("head", [b"", CHUNKED])
async def test_cancelling_closes_the_upstream(head):
    with Server(behave=lambda handler: (handler.wfile.write(head), handler.stall())) as upstream:
        proxy = Proxy(Upstream("chat", upstream.url))
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lambda: client_of(proxy).post("/v1/messages", json=HELLO))
            assert await anyio.to_thread.run_sync(eventually, lambda: upstream.connections)
            await anyio.sleep(0.05)
            tasks.cancel_scope.cancel()
        assert await anyio.to_thread.run_sync(eventually, lambda: not upstream.connections)
        await proxy.aclose()


@pytest.mark.parametrize("first", ["asyncio", "trio"])
@pytest.mark.parametrize("build", [AsyncTransport, lambda upstream: httpx.ASGITransport(Proxy(upstream))])
def test_one_loop_after_another_is_served_and_leaves_no_connection_open(build, first, anyio_backend):
    handlers = []

    def stay_open(handler):
        handlers.append(handler)
        handler.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(ANSWER), ANSWER))
        handler.close_connection = False

    async def ask(transport):
        response = await httpx.AsyncClient(transport=transport).post("http://localhost/v1/messages", json=HELLO)
        return read("claude", response.content).text

    with Server(behave=stay_open) as upstream:
        transport = build(Upstream("chat", upstream.url))
        assert [anyio.run(ask, transport, backend=backend) for backend in (first, anyio_backend)] == ["All."] * 2
        assert eventually(lambda: all(handler.rfile.closed for handler in handlers))


@pytest.mark.parametrize("options", [{"timeout": 0}, {"timeout": float("nan")}, {"keepalive": -1}])
def test_a_time_that_would_make_a_timer_spin_is_rejected(options):
    with pytest.raises(UsageError, match=f"{next(iter(options))} must be above 0"):
        Proxy(Upstream("chat", "http://127.0.0.1:9"), **options)


ENDINGS = {
    "success": answer,
    "refusal": lambda handler: handler.reply(429, b"{}"),
    "error event": lambda handler: handler.reply(200, SO_FAR + frame({"error": {"message": "No."}})),
    "malformed event": lambda handler: handler.reply(200, SO_FAR + b"data: {]\n\n"),
    "malformed gzip": lambda handler: handler.reply(200, ANSWER, content_encoding="gzip"),
    "malformed head": lambda handler: handler.wfile.write(b"hello\r\n\r\n"),
    "reset": lambda handler: handler.reset(),
    "cut": lambda handler: handler.wfile.write(CHUNKED),
    "client leaves early": lambda handler: handler.stall(),
    "client leaves later": lambda handler: (handler.wfile.write(CHUNKED), handler.stall()),
}


@pytest.mark.parametrize("is_streamed", [True, False])
@pytest.mark.parametrize("ending", ENDINGS)
def test_a_request_is_freed_without_the_garbage_collector(ending, is_streamed):
    body = json.dumps(HELLO | {"stream": is_streamed, "system": "marker " * 10_000}).encode()
    unread = [{"type": "http.disconnect"}, {"type": "http.request", "body": body}]

    async def receive():
        if len(unread) == 1:
            await asyncio.sleep(0.1 if "leaves" in ending else 60)
        return unread.pop()

    async def garbage(url):
        proxy = Proxy(Upstream("chat", url))
        gc.collect()
        gc.set_debug(gc.DEBUG_SAVEALL)
        try:
            await proxy(SCOPE, receive, lambda _: asyncio.sleep(0))
            await asyncio.sleep(0.01)
            gc.collect()
            return [thing for thing in gc.garbage if any(map(is_body, gc.get_referents(thing)))]
        finally:
            gc.set_debug(0)
            gc.garbage.clear()

    def is_body(thing):
        return isinstance(thing, bytes) and len(thing) > 70_000

    with Server(behave=ENDINGS[ending]) as upstream:
        assert [type(holder).__name__ for holder in asyncio.run(garbage(upstream.url))] == []
