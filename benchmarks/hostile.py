"""Endless and oversized input. Each case runs in a process that is limited to 1 GB."""

import asyncio
import resource
import time
import zlib
from itertools import chain, count, repeat

import httpx

from benchmarks.measure import in_fresh_process, memory_megabytes, table
from streamsig import Transcoder
from streamsig.http import Proxy, Upstream, wrap
from tests.support.streams import chat_call, chat_chunk, claude_block, claude_turn, frame, gemini_turn

CHUNK = 65_536


def transcoded(upstream, chunks, client="responses"):
    transcoder = Transcoder(upstream=upstream, client=client)
    for _ in transcoder.stream(chunks):
        pass
    return transcoder.error.message if transcoder.error else "survived"


def endless(opening, unit):
    return chain([opening], repeat(unit * (CHUNK // len(unit))))


def bomb(opening, unit):
    """Yield an endless gzip stream, in chunks that each inflate to 64 MB."""
    deflate = zlib.compressobj(wbits=31)
    yield deflate.compress(opening) + deflate.flush(zlib.Z_FULL_FLUSH)
    yield from repeat((deflate.compress(unit * 2**20) + deflate.flush(zlib.Z_FULL_FLUSH)) * 64)


def bomb_from_upstream():
    response = httpx.Response(200, headers={"content-encoding": "gzip"}, content=bomb(b"data: ", b"0"))
    stream = wrap(response, upstream="chat", client="claude")
    list(stream)
    return stream.error.message


def bomb_from_client():
    async def body():
        for chunk in bomb(b"{", b" "):
            yield chunk

    proxy = Proxy(Upstream("chat"), transport=httpx.MockTransport(lambda _: httpx.Response(500)))
    client = httpx.AsyncClient(transport=httpx.ASGITransport(proxy))
    headers = {"content-type": "application/json", "content-encoding": "gzip"}
    return asyncio.run(client.post("http://localhost/v1/messages", content=body(), headers=headers)).json()["error"][
        "message"
    ]


def huge_argument_index():
    arguments = [{"jsonPath": "$.a[4000000000]", "numberValue": 1}]
    return transcoded("gemini", map(frame, gemini_turn({"functionCall": {"name": "f", "partialArgs": arguments}})))


CASES = {
    "An endless line": lambda: transcoded("chat", endless(b"data: ", b"x")),
    "Endless data lines of one event": lambda: transcoded("chat", endless(b"", b"data:\n")),
    "Endless comments": lambda: transcoded("chat", endless(b"", b":\n\n")),
    "Endless bare JSON": lambda: transcoded("gemini", endless(b'{"a":[', b"{},\n")),
    "An endless array element": lambda: transcoded("gemini", endless(b'[{"a":[', b"{},")),
    "100,000 nested brackets": lambda: transcoded("chat", [b'data: {"a":' + b"[" * 100_000 + b"\n\n"]),
    "The same in an array": lambda: transcoded("gemini", [b'[{"a":' + b"[" * 100_000]),
    "60 MB of empty objects in one event": lambda: transcoded(
        "gemini", [b'data: {"candidates":[{"content":{"parts":[' + b"{}," * 20_000_000 + b"{}]}}]}\n\n"]
    ),
    "Endless overlapping calls": lambda: transcoded(
        "chat", (frame(chat_chunk(chat_call(n, "{", f"c{n}", "f"))) for n in count())
    ),
    "Block index 10^18": lambda: transcoded(
        "claude", map(frame, claude_turn(claude_block(10**18, {"type": "text", "text": "a"})))
    ),
    "partialArgs index 4,000,000,000": huge_argument_index,
    "A gzip bomb from the upstream": bomb_from_upstream,
    "A gzip bomb from the client": bomb_from_client,
}


def measure(name):
    resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
    start = time.perf_counter()
    try:
        outcome = CASES[name]()
    except MemoryError:
        outcome = "OUT OF MEMORY"
    return [name, f"{time.perf_counter() - start:.1f}", f"{memory_megabytes('VmHWM'):.0f}", outcome]


def run():
    table(["Input", "Seconds", "Peak MB", "Outcome"], (in_fresh_process(measure, name) for name in CASES))
