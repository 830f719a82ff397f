"""The proxy: as an app, and as real processes on loopback sockets."""

import asyncio
import gzip
import json
import os
import socket
import stat
import threading
from contextlib import ExitStack, contextmanager
from itertools import cycle

import httpx
import httpx2
import pytest
import uvicorn
from starlette.applications import Starlette
from starlette.routing import Mount

from streamsig import Limits
from streamsig.http import Proxy, Upstream
from streamsig.testing import ReplayTransport
from tests.support.clients import CLIENTS
from tests.support.reading import FOLDER, read
from tests.support.streams import MODELS, PAIRS, PROTOCOLS, Say, chat_chunk, frame, stream
from tests.support.upstreams import FakeUpstream, Server, eventually, serve
from tests.test_http import HELLO, RAW


def call(proxy, method="POST", path="/v1/messages", peer="127.0.0.1", **options):
    async def send():
        transport = httpx.ASGITransport(proxy, client=(peer, 1))
        return await httpx.AsyncClient(transport=transport, base_url="http://localhost:8787").request(
            method, path, **options
        )

    return asyncio.run(send())


def replaying(**options):
    return Proxy(
        Upstream("gemini", model="gemini-3-pro-preview"), transport=ReplayTransport(RAW, repeat=True), **options
    )


def test_it_can_be_mounted():
    response = call(Starlette(routes=[Mount("/llm", replaying())]), path="/llm/v1/messages?beta=true", json=HELLO)
    assert read("claude", response.content).text == "Hello from the upstream."


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({"headers": {"origin": "http://localhost:8787"}}, 200),
        ({"headers": {"host": "[::1]:8787"}}, 200),
        ({"headers": {"origin": "https://page.example"}}, 403),
        ({"headers": {"origin": "http://localhost:3000"}}, 403),
        ({"headers": {"origin": "null"}}, 403),
        ({"headers": {"host": "page.example:8787"}}, 403),
        ({"headers": {"host": "127.0.0.1.page.example"}}, 403),
        ({"headers": {"content-type": "text/plain; a=application/json"}}, 415),
        ({"peer": "192.0.2.1"}, 403),
    ],
)
def test_without_a_token_it_refuses_what_a_web_page_could_send(options, status):
    assert call(replaying(), json=HELLO, **options).status_code == status


def test_with_a_token_only_the_token_counts():
    proxy, foreign = replaying(token="secret"), {"host": "proxy.example", "origin": "https://page.example"}
    for credential in ({"x-api-key": "secret"}, {"authorization": "Bearer secret"}, {"x-goog-api-key": "secret"}):
        assert call(proxy, json=HELLO, headers=credential | foreign, peer="192.0.2.1").status_code == 200
    assert call(proxy, path="/v1beta/models/m:generateContent?key=secret", json={"contents": []}).status_code == 200
    assert call(proxy, json=HELLO, headers={"x-api-key": "guess"}).json()["error"]["type"] == "authentication_error"
    assert [call(proxy, "GET", path).status_code for path in ("/v1/models", "/health")] == [401, 200]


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
        ({"content": b"{}", "headers": JSON | {"content-encoding": "zstd"}}, 400, "not supported"),
        ({"method": "GET"}, 405, "POST"),
        ({"path": "/v1/files", "json": {}, "headers": {"x-api-key": "-"}}, 404, "path"),
    ],
)
def test_a_bad_request_gets_the_clients_own_4xx(options, status, saying):
    response = call(replaying(limits=Limits(max_request_bytes=8000)), **options)
    assert (response.status_code, response.json()["type"]) == (status, "error") and saying in response.text


def test_the_model_list_is_in_each_clients_form():
    proxy = Proxy(
        [Upstream("chat", match=("fast", "gpt-*")), Upstream("claude", model="big")], transport=ReplayTransport(RAW)
    )
    assert [model["id"] for model in call(proxy, "GET", "/v1/models").json()["data"]] == ["fast", "big"]
    assert call(proxy, "GET", "/v1/models", headers={"anthropic-version": "1"}).json()["last_id"] == "big"
    assert call(proxy, "GET", "/v1beta/models").json()["models"][0]["name"] == "models/fast"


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
    response = call(Proxy(Upstream(upstream), transport=httpx.MockTransport(fake.handle)), path=path, json=body)
    if upstream == "chat":
        assert response.status_code == 404
    else:
        assert response.json()[field] == 42 and "Hi" in json.dumps(fake.requests)
        assert not {"stream", "max_tokens", "store", "contents"} & fake.requests[0].keys()


@pytest.fixture(scope="module")
def replicas(tmp_path_factory):
    """Two proxy processes in front of the same four upstreams."""
    folder, fakes = tmp_path_factory.mktemp("replicas"), {}
    with ExitStack() as stack:
        tables = []
        for name in PROTOCOLS:
            server = stack.enter_context(
                Server(behave=lambda h, name=name: h.reply(*fakes[name].answer(h.path, h.body)))
            )
            tables.append(
                f'[[upstream]]\nprotocol = "{name}"\nmatch = "to-{name}"\n'
                f'base_url = "{server.url}"\nmodel = "{MODELS[name]}"\n'
            )
        (folder / "routes.toml").write_text("".join(tables))
        logs = [folder / f"{number}.log" for number in range(2)]
        yield [stack.enter_context(serve("--config", folder / "routes.toml", log=log))[0] for log in logs], fakes, logs


@pytest.mark.parametrize(("upstream", "client"), PAIRS)
def test_a_tool_loop_alternates_between_two_processes(replicas, upstream, client):
    urls, fakes, logs = replicas
    script = [
        [("weather", {"city": "Oslo"}), ("weather", {"city": "Lima"})],
        [("weather", {"city": "Baku"})],
        [("weather", {"city": "Suva"})],
    ]
    fakes[upstream], sdk = FakeUpstream(upstream, script), CLIENTS[client]()
    sdk.say("Hi")
    with httpx2.Client(trust_env=False) as http:
        assert [sdk.step(f"to-{upstream}", url, http) for url, _ in zip(cycle(urls), range(4))] == [*script, []]
    assert (sdk.text, sdk.model, len(fakes[upstream].issued) >= 3) == ("It is sunny.", f"to-{upstream}", True)
    fakes[upstream].assert_every_signature_came_back()
    line = f"{client}>{upstream} model={MODELS[upstream]!r} status=200 tokens=1000+50 notes="
    assert eventually(lambda: [log.read_text().count(line) for log in logs] == [2, 2])


def test_the_websocket_attempt_and_an_unknown_model(replicas):
    url = replicas[0][0]
    assert (
        httpx.get(f"{url}/v1/responses", headers={"connection": "upgrade", "upgrade": "websocket"}).status_code == 426
    )
    assert httpx.post(f"{url}/v1/messages", json=HELLO).json()["error"]["type"] == "not_found_error"


def test_what_is_recorded_can_be_replayed_without_key_or_network(tmp_path):
    raw, folder = stream("claude", [Say("Recorded.")]), tmp_path / "recordings"
    with Server(behave=lambda handler: handler.reply(200, raw, set_cookie="a=b")) as upstream:
        arguments = "--upstream", "claude", "--base-url", upstream.url, "--record", folder
        with serve(*arguments, log=tmp_path / "log", env=os.environ | {"ANTHROPIC_API_KEY": "the-paid-key"}) as (
            url,
            _,
        ):
            headers = {"x-api-key": "the-clients", "cookie": "c=d", "anthropic-beta": "new"}
            assert [httpx.post(f"{url}/v1/messages", json=HELLO, headers=headers).content for _ in range(2)] == [
                raw,
                raw,
            ]
    sent = upstream.seen[1][1]
    assert (sent["x-api-key"], sent["anthropic-beta"], sent["cookie"]) == ("the-paid-key", "new", None)
    files = sorted(folder.iterdir())
    assert [(file.read_bytes(), stat.S_IMODE(file.stat().st_mode)) for file in files] == [(raw, 0o600)] * 2
    with serve("--replay", files[0], FOLDER / "claude/thinking-tools.sse", log=tmp_path / "log") as (
        url,
        _,
    ):
        answers = [httpx.post(f"{url}/v1/chat/completions", json=HELLO | {"stream": False}).json() for _ in range(3)]
    assert [answer["choices"][0]["message"]["content"] for answer in answers] == [
        "Recorded.",
        "Let me check both.",
        "Recorded.",
    ]


@contextmanager
def running(behave, **options):
    """A proxy on a thread before an upstream that behaves so. Afterwards, no connection or task may be left."""
    with Server(behave=behave) as upstream:
        proxy, loop = Proxy(Upstream("chat", upstream.url), **options), asyncio.new_event_loop()
        server = uvicorn.Server(uvicorn.Config(proxy, ws="none", log_config=None))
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
