"""Read HTTP bodies in bounded pieces. httpx inflates each chunk whole, and a kilobyte of gzip can hold a megabyte."""

import zlib
from collections.abc import AsyncGenerator, Generator, Iterator
from contextlib import aclosing
from typing import Any, cast

import anyio.lowlevel
import httpx

from streamsig.errors import MalformedError, excerpt

_PIECE = 64 * 1024
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
_COMPRESSED = ("gzip", "x-gzip", "deflate")
_PLAIN = ("", "identity")


class Inflater:
    def __init__(self, content_encoding: str) -> None:
        encoding = content_encoding.strip().lower()
        if encoding not in _COMPRESSED + _PLAIN:
            raise MalformedError(f"the content encoding {excerpt(encoding)} is not supported; use gzip or none")
        self._zlib = zlib.decompressobj(_GZIP_OR_ZLIB) if encoding in _COMPRESSED else None

    def feed(self, data: bytes) -> Iterator[bytes]:
        if self._zlib is None:
            yield data
            return
        try:
            while (piece := self._zlib.decompress(data, _PIECE)) or (self._zlib.eof and self._zlib.unused_data):
                yield piece
                data = self._zlib.unconsumed_tail
                if self._zlib.eof:  # gzip may have further members
                    data, self._zlib = self._zlib.unused_data, zlib.decompressobj(_GZIP_OR_ZLIB)
        except zlib.error as error:
            raise MalformedError(f"the compressed body is damaged: {error}") from None


def _inflater_for(response: Any) -> Inflater | None:
    """None where the library should decode: it has done so already, or its owner asked for an encoding of its."""
    encoding = response.headers.get("content-encoding", "")
    if response.is_stream_consumed or not isinstance(response, httpx.Response):  # httpx2 bounds its own pieces
        return None
    if encoding in ("br", "zstd") and encoding in response.request.headers.get("accept-encoding", ""):
        return None
    return Inflater(encoding)


def chunks_of(response: Any) -> Generator[bytes, None, None]:
    if inflater := _inflater_for(response):
        for raw in response.iter_raw():
            yield from inflater.feed(raw)
    else:
        yield from response.iter_bytes()


async def achunks_of(response: Any) -> AsyncGenerator[bytes, None]:
    inflater = _inflater_for(response)
    source = cast("AsyncGenerator[bytes, None]", response.aiter_raw() if inflater else response.aiter_bytes())
    async with aclosing(source):
        async for raw in source:
            for piece in inflater.feed(raw) if inflater else (raw,):
                yield piece
                if piece is not raw:  # inflating awaits nothing, and other streams must go on meanwhile
                    await anyio.lowlevel.checkpoint()


def read_up_to(response: Any, most: int) -> bytes:
    """The body, or a little over `most` bytes of it."""
    body = bytearray()
    for chunk in chunks_of(response):
        body += chunk
        if len(body) > most:
            break
    return bytes(body)


async def aread_up_to(response: Any, most: int) -> bytes:
    body = bytearray()
    async with aclosing(achunks_of(response)) as chunks:
        async for chunk in chunks:
            body += chunk
            if len(body) > most:
                break
    return bytes(body)


async def aclose(response: Any) -> None:
    """Also in a task that is being cancelled."""
    with anyio.CancelScope(shield=True):
        await response.aclose()
