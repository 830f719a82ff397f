"""A decoder's shortcut for the usual delta gives the same result as its full parser."""

from itertools import product

import pytest

from streamsig.streams import codec
from streamsig.streams.context import RepeatableStamps
from tests.support.reading import run
from tests.support.streams import chat_chunk, chat_turn, sse

TEXTS = (None, "", "a", "b")


def chat_streams():
    for content, first, second, text in product(TEXTS, repeat=4):
        odd = chat_chunk({"content": content, "reasoning_content": first, "reasoning": second})
        odd["choices"][0]["text"] = text
        turn = chat_turn({"content": "Hi"}, {"content": "!"})
        yield sse(*turn[:2], odd, *turn[2:])


@pytest.mark.parametrize("is_relayed", [False, True])
def test_the_shortcut_changes_nothing(is_relayed, monkeypatch):
    def results():
        for raw in chat_streams():
            out, transcoder = run("chat", "chat" if is_relayed else "gemini", raw, stamps=RepeatableStamps())
            yield out, transcoder.notes, transcoder.usage

    with_shortcut = list(results())
    monkeypatch.setattr(codec, "_MOST_MISSES", 0)
    assert list(results()) == with_shortcut
