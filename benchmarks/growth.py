"""How time and memory grow when the input is ten times larger. Each case runs in a fresh process."""

import time
from itertools import chain, repeat

from benchmarks.measure import in_fresh_process, memory_megabytes, table
from streamsig import Transcoder
from tests.support.streams import chat_call, chat_chunk, compact, frame, gemini_chunk

CHAT_END = frame(chat_chunk({}, "stop"))


def deltas(count):
    return chain(repeat(frame(chat_chunk({"content": "eight ch"})), count), [CHAT_END])


def one_event(size, opening=b"data: ", closing=b"\n\n"):
    before, after = compact(gemini_chunk({"text": "@"}, finishReason="STOP")).encode().split(b"@")
    piece = (b'a \\"quoted\\" {word} ' * 256)[:4080].ljust(4096)
    return chain([opening + before], repeat(piece, size // 4096), [after + closing])


def one_element(size):
    return one_event(size, b"[", b"]")


def calls(count):
    return chain((frame(chat_chunk(chat_call(n, '{"n":1}', f"call_{n}", "f"))) for n in range(count)), [CHAT_END])


def overlapping_calls(count):
    openings = (frame(chat_chunk(chat_call(n, '{"n":', f"call_{n}", "f"))) for n in range(count))
    return chain(openings, (frame(chat_chunk(chat_call(n, "1}"))) for n in reversed(range(count))), [CHAT_END])


CASES = [
    *((f"text deltas, to {client}", "chat", client, deltas, 10**6) for client in ("claude", "gemini", "responses")),
    ("bytes in one SSE event, in 4 KiB chunks", "gemini", "claude", one_event, 40 * 10**6),
    ("bytes in one array element, in 4 KiB chunks", "gemini", "claude", one_element, 40 * 10**6),
    ("calls, to responses", "chat", "responses", calls, 10**4),
    ("overlapping calls, to claude", "chat", "claude", overlapping_calls, 10**4),
]


def measure(upstream, client, make, size):
    transcoder = Transcoder(upstream=upstream, client=client)
    before, start = memory_megabytes("VmHWM"), time.process_time()
    for _ in transcoder.stream(make(size)):
        pass
    if transcoder.error:
        raise transcoder.error
    return f"{time.process_time() - start:.2f} s, {memory_megabytes('VmHWM') - before:.0f} MB"


def run():
    rows = (
        [f"{size:,} {what}", *(in_fresh_process(measure, upstream, client, make, part) for part in (size // 10, size))]
        for what, upstream, client, make, size in CASES
    )
    table(["Input", "A tenth of it", "All of it"], rows)
