"""The limit on data that a stream holds back."""

import pytest

from streamsig import Limits, transcode
from tests.support.reading import read, run
from tests.support.streams import Say, Think, Use, chat_call, chat_chunk, frame, stream


@pytest.mark.parametrize(
    ("client", "raw"),
    [
        ("responses", stream("claude", [Say("x" * 9000)], 100)),
        ("chat", stream("claude", [Think("x" * 9000, "S")], 100)),
        ("gemini", stream("claude", [Use("a", "f", {"a": "x" * 9000})], 100)),
    ],
    ids=["text", "reasoning", "call"],
)
def test_held_data_is_limited(client, raw):
    limits = Limits(max_held_bytes=5000)
    assert "max_held_bytes=5000" in read(client, run("claude", client, raw, limits=limits)[0]).error["message"]
    assert run("claude", "claude", raw, limits=limits)[1].error is None


def test_an_endless_queue_of_overlapping_calls_is_refused():
    chunks = (frame(chat_chunk(chat_call(index, "{", f"c{index}", "f"))) for index in range(10**9))
    out = b"".join(transcode(chunks, upstream="chat", client="claude", limits=Limits(max_held_bytes=100_000)))
    assert "max_held_bytes" in read("claude", out).error["message"]
