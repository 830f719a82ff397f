"""`wrap` and `awrap`, with httpx and httpx2."""

import gzip
import json
import zlib

import anyio
import httpx
import httpx2
import pytest
from httpx_sse import EventSource

from streamsig import Limits, UsageError, translate_request
from streamsig.http import awrap, wrap
from streamsig.testing import Answer, ReplayTransport
from tests.support.http import GEMINI_HELLO, HELLO, URL
from tests.support.reading import FOLDER, read, run, steady
from tests.support.streams import PROTOCOLS, Say, stream

pytestmark = pytest.mark.anyio
libraries = pytest.mark.parametrize("library", [httpx, httpx2])
PAIR = {"upstream": "gemini", "client": "claude"}


async def opened(transport, library=httpx, **options):
    client = library.AsyncClient(transport=transport, **options)
    return await client.send(client.build_request("GET", URL), stream=True)


async def both_ways(library, answer, **options):
    """Check that `wrap` and `awrap` agree. Return the bytes and the wrapper from `wrap`."""
    transport = ReplayTransport(answer, answer)
    with library.Client(transport=transport, timeout=0.05).stream("GET", URL) as response:
        wrapped = wrap(response, **options)
        out = b"".join(wrapped)
    awrapped = await awrap(await opened(transport, library, timeout=0.05), **options)
    assert steady(b"".join([piece async for piece in awrapped])) == steady(out)
    assert (awrapped.status_code, awrapped.headers, transport.open_responses) == (
        wrapped.status_code,
        wrapped.headers,
        0,
    )
    return out, wrapped


@libraries
async def test_wrapping(library):
    out, wrapped = await both_ways(library, Answer(GEMINI_HELLO, chunk_size=7), **PAIR)
    assert (out, wrapped.error, wrapped.headers["content-type"]) == (
        run("gemini", "claude", GEMINI_HELLO)[0],
        None,
        "text/event-stream",
    )


@libraries
@pytest.mark.parametrize(
    ("fault", "saying"), [("cut", "ended before"), ("reset", "connection"), ("stall", "timed out")]
)
async def test_a_broken_connection_is_the_clients_error_event(library, fault, saying):
    out, wrapped = await both_ways(library, Answer(GEMINI_HELLO, fault=fault), **PAIR)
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


async def test_a_client_that_asked_for_no_stream_gets_json_and_a_true_status():
    turn = translate_request(json.dumps(HELLO | {"stream": False}).encode(), **PAIR)
    out, wrapped = await both_ways(httpx, GEMINI_HELLO, turn=turn)
    assert (wrapped.status_code, wrapped.headers["content-type"]) == (200, "application/json")
    assert json.loads(out)["content"][0]["text"] == "Hello from the upstream."
    out, wrapped = await both_ways(httpx, Answer(GEMINI_HELLO, fault="reset"), turn=turn)
    assert (wrapped.status_code, json.loads(out)["type"]) == (502, "error")


async def test_what_follows_the_last_event_is_relayed_between_equal_protocols():
    raw = stream("responses", [Say("All.")]) + b"data: [DONE]\n\n"
    out, wrapped = await both_ways(httpx, Answer(raw, chunk_size=5), upstream="responses", client="responses")
    assert (out, wrapped.error) == (raw, None)


async def test_an_event_source_or_its_events():
    def source(raw):
        return EventSource(httpx.Response(200, headers={"content-type": "text/event-stream"}, content=raw))

    expected = run("gemini", "claude", GEMINI_HELLO)[0]
    assert b"".join(wrap(source(GEMINI_HELLO).iter_sse(), **PAIR)) == expected
    assert b"".join([piece async for piece in awrap(source(GEMINI_HELLO).aiter_sse(), **PAIR)]) == expected
    bare_error = (FOLDER / "gemini/overloaded.sse").read_bytes()
    assert b"The model is overloaded." in b"".join(wrap(source(bare_error), **PAIR))
    with pytest.raises(UsageError):
        wrap(source(GEMINI_HELLO), upstream="gemini")


async def test_silence_is_filled_with_keep_alives_and_cancelling_closes_the_upstream():
    tasks, transport, pings = len(anyio.get_running_tasks()), ReplayTransport(Answer(GEMINI_HELLO, fault="stall")), 0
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
            yield GEMINI_HELLO[: GEMINI_HELLO.index(b"\n\n") + 2]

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
        ("gzip", gzip.compress(GEMINI_HELLO[:99]) + gzip.compress(GEMINI_HELLO[99:]), None),
        ("deflate", zlib.compress(GEMINI_HELLO), None),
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
