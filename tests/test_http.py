"""Wrappers, transports and replay, in one process."""

import gzip
import json
import logging
import zlib

import anthropic
import anyio
import httpx
import httpx2
import openai
import pytest
from google import genai
from httpx_sse import EventSource

from streamsig import Limits, UsageError
from streamsig.http import AsyncTransport, Transport, Upstream, async_sdk_client, awrap, sdk_client, wrap
from streamsig.testing import Answer, ReplayTransport
from tests.support.clients import CLIENTS, KEY
from tests.support.reading import FOLDER, read, run, steady
from tests.support.streams import MODELS, PAIRS, PROTOCOLS, Say, sse, stream
from tests.support.upstreams import REFUSALS, FakeUpstream

pytestmark = pytest.mark.anyio
libraries = pytest.mark.parametrize("library", [httpx, httpx2])
URL = "http://upstream.test/"
RAW = stream("gemini", [Say("Hello from the upstream.")], size=4)
PAIR = {"upstream": "gemini", "client": "claude"}
HELLO = {"model": "m", "max_tokens": 9, "stream": True, "messages": [{"role": "user", "content": "Hi"}]}


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


async def opened(transport, library=httpx, **options):
    client = library.AsyncClient(transport=transport, **options)
    return await client.send(client.build_request("GET", URL), stream=True)


async def both_ways(library, answer, **options):
    """The bytes and the wrapper from `wrap`, once it is known that `awrap` gives the same."""
    transport = ReplayTransport(answer, answer)
    with library.Client(transport=transport, timeout=0.05).stream("GET", URL) as response:
        wrapped = wrap(response, **options)
        out = b"".join(wrapped)
    awrapped = awrap(await opened(transport, library, timeout=0.05), **options)
    assert steady(b"".join([piece async for piece in awrapped])) == steady(out)
    assert (awrapped.status_code, awrapped.headers, transport.open_responses) == (
        wrapped.status_code,
        wrapped.headers,
        0,
    )
    return out, wrapped


@libraries
async def test_wrapping(library):
    out, wrapped = await both_ways(library, Answer(RAW, chunk_size=7), **PAIR)
    assert (out, wrapped.error, wrapped.headers["content-type"]) == (
        run("gemini", "claude", RAW)[0],
        None,
        "text/event-stream",
    )


@libraries
@pytest.mark.parametrize(
    ("fault", "saying"), [("cut", "ended before"), ("reset", "connection"), ("stall", "timed out")]
)
async def test_a_broken_connection_is_the_clients_error_event(library, fault, saying):
    out, wrapped = await both_ways(library, Answer(RAW, fault=fault), **PAIR)
    assert (
        read("claude", out).text.startswith("Hello")
        and saying in read("claude", out).error["message"]
        and wrapped.error
    )


@pytest.mark.parametrize("client", PROTOCOLS)
async def test_an_http_error_keeps_status_wording_and_retry_after(client):
    answer = Answer(
        b'[{"error":{"code":429,"message":"Slow down."}}]',
        status=429,
        headers={"retry-after": "7", "set-cookie": "a=b"},
    )
    out, wrapped = await both_ways(httpx, answer, upstream="gemini", client=client)
    assert (wrapped.status_code, wrapped.headers, wrapped.error.kind) == (
        429,
        {"content-type": "application/json", "retry-after": "7"},
        "rate_limit",
    )
    assert json.loads(out)["error"]["message"] == "Slow down."
    out, _ = await both_ways(httpx, Answer(b"<h1>Bad Gateway</h1>", status=502), upstream="gemini", client=client)
    assert json.loads(out)["error"]["message"] == "the upstream answered HTTP 502: Bad Gateway"


async def test_an_event_source_or_its_events():
    def source(raw):
        return EventSource(httpx.Response(200, headers={"content-type": "text/event-stream"}, content=raw))

    expected = run("gemini", "claude", RAW)[0]
    assert b"".join(wrap(source(RAW).iter_sse(), **PAIR)) == expected
    assert b"".join([piece async for piece in awrap(source(RAW).aiter_sse(), **PAIR)]) == expected
    bare_error = (FOLDER / "gemini/overloaded.sse").read_bytes()
    assert b"The model is overloaded." in b"".join(wrap(source(bare_error), **PAIR))
    with pytest.raises(UsageError):
        wrap(source(RAW), upstream="gemini")


async def test_silence_is_filled_with_keep_alives_and_cancelling_closes_the_upstream():
    tasks, transport, pings = len(anyio.get_running_tasks()), ReplayTransport(Answer(RAW, fault="stall")), 0
    with anyio.CancelScope() as scope:
        async for piece in awrap(await opened(transport), keepalive=0.01, **PAIR):
            pings += piece.startswith(b"event: ping")
            if pings == 3:
                scope.cancel()
    assert scope.cancelled_caught and transport.open_responses == 0
    await anyio.wait_all_tasks_blocked()
    assert len(anyio.get_running_tasks()) == tasks


async def test_it_reads_no_faster_than_the_client_takes():
    sent = 0

    async def endless():
        nonlocal sent
        while True:
            sent += 1
            yield RAW[: RAW.index(b"\n\n") + 2]

    response = httpx.Response(200, content=endless())
    async with awrap(response, **PAIR) as wrapped:
        pieces = aiter(wrapped)
        await anext(pieces)
        await anyio.wait_all_tasks_blocked()
        assert sent == 2
        await pieces.aclose()
    assert response.is_closed


@pytest.mark.parametrize(
    ("encoding", "body", "saying"),
    [
        ("gzip", gzip.compress(RAW[:99]) + gzip.compress(RAW[99:]), None),
        ("deflate", zlib.compress(RAW), None),
        ("gzip", gzip.compress(b"data: " + b"0" * 20_000_000), "max_event_bytes"),
        ("gzip", b"not gzip", "damaged"),
        ("gzip, gzip", b"", "not supported"),
    ],
    ids=["members", "deflate", "bomb", "damaged", "layers"],
)
def test_compressed_bodies(encoding, body, saying):
    wrapped = wrap(
        httpx.Response(200, headers={"content-encoding": encoding}, content=iter([body])),
        limits=Limits(max_event_bytes=100_000),
        **PAIR,
    )
    seen = read("claude", b"".join(wrapped))
    assert saying in seen.error["message"] if saying else seen.text == "Hello from the upstream."


@pytest.mark.parametrize(("upstream", "client"), PAIRS)
def test_each_sdk_runs_on_a_recording_streamed_or_not(upstream, client):
    recording = FOLDER / upstream / "thinking-tools.sse"
    replay = ReplayTransport(recording, recording, chunk_size=50)
    http, sdk = (
        sdk_client(Upstream(upstream, api_key="the-upstreams-key", model=MODELS[upstream]), transport=replay),
        CLIENTS[client](),
    )
    http.cookies.set("session", "the-clients-cookie")
    sdk.say("Hi")
    for is_streamed in (True, False):
        assert sdk.step("asked-for", "http://127.0.0.1", http, is_streamed) == [
            ("weather", {"city": "Zürich"}),
            ("weather", {"city": "Kyoto"}),
        ]
        assert (sdk.text, sdk.model) == ("Let me check both.", "asked-for")
    sent = str([(request.url, request.headers.raw) for request in replay.requests])
    assert "the-upstreams-key" in sent and KEY[-7:] not in sent and "cookie" not in sent and replay.open_responses == 0


async def test_the_async_sdks(anyio_backend):
    def http():
        return async_sdk_client(Upstream("gemini"), transport=ReplayTransport(RAW))

    messages = HELLO["messages"]
    async with anthropic.AsyncAnthropic(api_key="-", http_client=http()).messages.stream(
        model="m", max_tokens=9, messages=messages
    ) as events:
        assert await events.get_final_text() == "Hello from the upstream."
    assert (
        await openai.AsyncOpenAI(api_key="-", http_client=http()).responses.create(model="m", input="Hi")
    ).output_text == "Hello from the upstream."
    if anyio_backend == "asyncio":
        gemini = genai.Client(api_key="-", http_options={"httpx_async_client": http()})
        assert (await gemini.aio.models.generate_content(model="m", contents="Hi")).text == "Hello from the upstream."


async def posted(answers, body, path="/v1/messages", upstream="claude", **options):
    """The response through `Transport` and what was sent, once it is known that `AsyncTransport` does the same."""
    first, second, target = ReplayTransport(*answers), ReplayTransport(*answers), Upstream(upstream, **options)
    response = httpx.Client(transport=Transport(target, transport=first)).post(f"http://any{path}", json=body)
    other = await httpx.AsyncClient(transport=AsyncTransport(target, transport=second)).post(
        f"http://any{path}", json=body
    )
    assert (other.status_code, steady(other.content)) == (response.status_code, steady(response.content))
    assert [r.content for r in first.requests] == [r.content for r in second.requests]
    assert first.open_responses == second.open_responses == 0
    return response, first.requests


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
    assert "retrying once without reasoning" in caplog.text
    for second in REFUSED:
        response, requests = await posted([refusal, second], SIGNED)
        assert len(requests) == 2 and "Invalid `signature`" in response.text
    assert len((await posted([refusal], HELLO))[1]) == 1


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


async def test_a_redirect_is_not_followed():
    response, requests = await posted([Answer(b"", status=307, headers={"location": "http://elsewhere.test/"})], HELLO)
    assert (response.status_code, len(requests), "location" in response.headers) == (502, 1, False)


@pytest.mark.parametrize("model", ["../files", "a?key=b", "a#b", "a/b", "a%2Fb", "a:countTokens", "a\nb"])
async def test_a_model_name_cannot_change_the_url(model):
    response, requests = await posted([RAW], HELLO | {"model": model}, upstream="gemini")
    assert (response.status_code, requests) == (400, [])


@pytest.mark.parametrize(
    "answer",
    [
        Answer(b'{"error":{"message":"Bad key: sk-secret-1"}}', status=401),
        Answer(sse({"error": {"message": "Bad key: sk-secret-1"}})),
    ],
)
async def test_a_key_that_the_upstream_quotes_goes_no_further(answer, caplog):
    caplog.set_level(logging.INFO, "streamsig")
    response, _ = await posted([answer], HELLO, upstream="chat", api_key="sk-secret-1")
    assert "Bad key" in response.text and "Bad key" in caplog.text
    assert "sk-secret-1" not in response.text + caplog.text + repr(Upstream("chat", api_key="sk-secret-1"))


async def test_a_gemini_client_without_alt_sse_gets_an_array():
    for answer, last_key in ((RAW, "candidates"), (Answer(RAW, fault="reset"), "error")):
        response, _ = await posted([answer], {"contents": []}, "/v1/models/m:streamGenerateContent", "gemini")
        assert response.headers["content-type"] == "application/json" and last_key in response.json()[-1]


@pytest.mark.parametrize(
    ("protocol", "base_url", "expected"),
    [
        ("claude", None, "https://api.anthropic.com/v1/messages"),
        ("claude", "http://h/anthropic/v1/", "http://h/anthropic/v1/messages"),
        ("gemini", "http://h", "http://h/v1beta/models/m:streamGenerateContent?alt=sse"),
        ("responses", "http://h", "http://h/v1/responses"),
        ("chat", "http://h/openai?api-version=1", "http://h/openai/chat/completions?api-version=1"),
    ],
)
def test_base_urls(protocol, base_url, expected):
    assert Upstream(protocol, base_url).url("m", "stream") == expected


def test_a_missing_key_is_named_at_once():
    with pytest.raises(UsageError, match="GEMINI_API_KEY"):
        Transport(Upstream("gemini"))


def test_among_several_upstreams_a_vendors_key_goes_to_no_third_party(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the-paid-key")
    with pytest.raises(UsageError, match=r"other\.test would be sent OPENAI_API_KEY"):
        Transport([Upstream("responses", match=("gpt-*",)), Upstream("chat", "https://other.test/v1")])
    replay = ReplayTransport(stream("chat", [Say("a")]))
    upstreams = [Upstream("responses", match=("gpt-*",)), Upstream("chat", "https://other.test/v1", api_key="")]
    assert sdk_client(upstreams, transport=replay).post(f"{URL}v1/messages", json=HELLO).is_success
    assert "authorization" not in replay.requests[0].headers


def test_a_replay_that_runs_out_says_so():
    client = httpx2.Client(transport=ReplayTransport(b"\xef\xbb\xbf" + RAW.replace(b"\n", b"\r\n")))
    assert client.get(URL).content == RAW
    with pytest.raises(AssertionError, match="request 2 came after the last of 1"):
        client.get(URL)
