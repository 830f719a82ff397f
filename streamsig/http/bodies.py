"""Read HTTP bodies in bounded pieces. httpx inflates each chunk whole, and a kilobyte of gzip can hold a megabyte."""

import zlib
from collections.abc import AsyncGenerator, Generator, Iterator
from contextlib import aclosing
from typing import TypeGuard, cast

import anyio.lowlevel
import httpx

from streamsig.errors import MalformedError, excerpt
from streamsig.http.libraries import HTTPResponse

_PIECE_BYTES = 64 * 1024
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
            while (piece := self._zlib.decompress(data, _PIECE_BYTES)) or (self._zlib.eof and self._zlib.unused_data):
                yield piece
                data = self._zlib.unconsumed_tail
                if self._zlib.eof:  # gzip may have further members
                    data, self._zlib = self._zlib.unused_data, zlib.decompressobj(_GZIP_OR_ZLIB)
        except zlib.error as error:
            raise MalformedError(f"the compressed body is damaged: {error}") from None


def _needs_inflater(response: HTTPResponse) -> TypeGuard[httpx.Response]:
    """False if the library should decode the body: it has done so already, or its owner asked for br or zstd."""
    if not isinstance(response, httpx.Response) or response.is_stream_consumed:  # httpx2 bounds its own pieces
        return False
    encoding = response.headers.get("content-encoding", "")
    return not (encoding in ("br", "zstd") and encoding in response.request.headers.get("accept-encoding", ""))


def chunks_of(response: HTTPResponse) -> Generator[bytes, None, None]:
    if _needs_inflater(response):
        inflater = Inflater(response.headers.get("content-encoding", ""))
        for raw in response.iter_raw():
            yield from inflater.feed(raw)
    else:
        yield from response.iter_bytes()


async def achunks_of(response: HTTPResponse) -> AsyncGenerator[bytes, None]:
    if _needs_inflater(response):
        inflater, source = Inflater(response.headers.get("content-encoding", "")), response.aiter_raw()
    else:
        inflater, source = Inflater("identity"), response.aiter_bytes()
    async with aclosing(cast("AsyncGenerator[bytes, None]", source)) as chunks:
        async for raw in chunks:
            for piece in inflater.feed(raw):
                yield piece
                if piece is not raw:  # inflating never awaits, so give other streams their turn
                    await anyio.lowlevel.checkpoint()
