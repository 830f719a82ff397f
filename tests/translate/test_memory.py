"""A transcoder's memory stays bounded and is freed."""

import gc
import tracemalloc
import weakref

import pytest

from streamsig import Decoder, Transcoder
from tests.support.streams import PAIRS, Say, frame
from tests.support.streams import events as wire_events


@pytest.mark.parametrize(("upstream", "client"), PAIRS)
def test_memory_does_not_grow_with_the_text(upstream, client):
    *opening, delta = (frame(event) for event in wire_events(upstream, [Say("0123456789" * 9)], 10)[:5])
    transcoder = Transcoder(upstream=upstream, client=client)
    transcoder.feed(b"".join(opening))
    tracemalloc.start()
    for _ in range(5000):
        assert transcoder.feed(delta)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < (100_000 if client == "responses" != upstream else 10_000)


@pytest.mark.parametrize("watch", [None, print])
def test_a_failed_stream_is_freed(watch):
    """An error's traceback refers back to its stream, so only the garbage collector can free them."""
    decoder, transcoder = Decoder("chat"), Transcoder("chat", "claude", watch=watch)
    errors = [weakref.ref(decoder.feed(b"data: {\n\n")[-1].error)]
    transcoder.feed(b"data: {\n\n")
    errors.append(weakref.ref(transcoder.error))
    del decoder, transcoder
    gc.collect()
    assert [error() for error in errors] == [None, None]
