"""A decoder's shortcut for the usual delta gives the same result as its full parser."""

from itertools import product

import pytest

from streamsig.streams import codec
from streamsig.streams.context import RepeatableStamps
from tests.support.reading import run
from tests.support.streams import chat_chunk, chat_turn, claude_block, claude_turn, responses_turn, sse

TEXTS = (None, "", "a", "b")


def chat_streams():
    for content, first, second, text in product(TEXTS, repeat=4):
        odd = chat_chunk({"content": content, "reasoning_content": first, "reasoning": second})
        odd["choices"][0]["text"] = text
        turn = chat_turn({"content": "Hi"}, {"content": "!"})
        yield sse(*turn[:2], odd, *turn[2:])


def claude_streams():
    kinds = {
        "text": {"type": "text_delta", "text": "a"},
        "thinking": {"type": "thinking_delta", "thinking": "b"},
        "tool_use": {"type": "input_json_delta", "partial_json": " "},
    }
    for (kind, usual), other, extra in product(kinds.items(), kinds.values(), ({}, {"text": "c"}, {"new": "d"})):
        start = {"type": kind} | ({"name": "f"} if kind == "tool_use" else {})
        yield sse(*claude_turn(claude_block(0, start, usual, other | extra, usual)))


def responses_streams():
    usual = {"type": "response.output_text.delta", "output_index": 0, "delta": "a"}
    for extra in ({}, {"delta": ""}, {"output_index": 1}, {"output_index": -1}, {"content_index": 1}, {"new": "d"}):
        yield sse(*responses_turn([usual, usual | extra, usual]))


STREAMS = {"chat": chat_streams, "claude": claude_streams, "responses": responses_streams}


@pytest.mark.parametrize("upstream", STREAMS)
@pytest.mark.parametrize("is_relayed", [False, True])
def test_the_shortcut_changes_nothing(upstream, is_relayed, monkeypatch):
    def results():
        for raw in STREAMS[upstream]():
            out, transcoder = run(upstream, upstream if is_relayed else "gemini", raw, stamps=RepeatableStamps())
            yield out, transcoder.notes, transcoder.usage

    with_shortcut = list(results())
    monkeypatch.setattr(codec, "_MOST_MISSES", 0)
    assert list(results()) == with_shortcut
