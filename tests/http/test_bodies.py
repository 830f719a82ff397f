"""Compressed bodies are inflated in bounded pieces."""

import gzip
import sys

import brotli
import pytest
import zstandard

from streamsig import MalformedError
from streamsig.http.libraries import Inflater

COMPRESS = {"gzip": gzip.compress, "br": lambda data: brotli.compress(data, quality=3), "zstd": zstandard.compress}


@pytest.mark.parametrize("chunk_size", [7, 1 << 20])
@pytest.mark.parametrize("encoding", COMPRESS)
def test_pieces_are_small_and_add_up(encoding, chunk_size):
    data = b"0" * 10_000_000 + b"".join(b"%d" % number**3 for number in range(20_000))
    packed, inflater = COMPRESS[encoding](data), Inflater(encoding)
    pieces = [
        piece for at in range(0, len(packed), chunk_size) for piece in inflater.feed(packed[at : at + chunk_size])
    ]
    assert b"".join(pieces) == data and max(map(len, pieces)) < 1_200_000


@pytest.mark.parametrize("encoding", COMPRESS)
def test_damage_is_named(encoding):
    with pytest.raises(MalformedError, match="damaged"):
        list(Inflater(encoding).feed(b"this was never compressed" * 9))


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "zstandard", None)
    with pytest.raises(MalformedError, match="zstandard"):
        Inflater("zstd")
