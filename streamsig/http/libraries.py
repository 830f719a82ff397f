"""Work with the responses of both httpx and httpx2, and inflate their bodies in bounded pieces.

The vendors' SDKs use httpx2, which has httpx's API but rejects its objects.
"""

import socket
import ssl
import sys
import zlib
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Generator, Iterator, Mapping
from contextlib import aclosing
from functools import cache
from importlib import import_module
from typing import Any, Protocol, TypeGuard, TypeVar, cast

import anyio.lowlevel
import httpx

from streamsig.errors import MalformedError, StreamsigError, TruncatedError, excerpt

PIECE_BYTES = 64 * 1024

_Class = TypeVar("_Class", bound=Callable[..., object])


class HTTPResponse(Protocol):
    """A response of httpx or httpx2. It is described by its members, so that httpx2 need not be installed."""

    status_code: int

    @property
    def headers(self) -> Mapping[str, str]: ...
    def iter_bytes(self) -> Iterator[bytes]: ...
    def aiter_bytes(self) -> AsyncIterator[bytes]: ...
    def close(self) -> None: ...
    def aclose(self) -> Awaitable[None]: ...


def library_of(message: object) -> Any:
    """Return the module that a request or response belongs to."""
    httpx2 = sys.modules.get("httpx2")
    return httpx2 if httpx2 and isinstance(message, httpx2.Request | httpx2.Response) else httpx


def socket_of(response: HTTPResponse | None) -> socket.socket | None:
    """Return the socket that carries only this response. HTTP/2 shares its socket, and a mock has none."""
    if raw := getattr(response, "raw", None):  # `wrap` also takes the responses of requests
        return getattr(getattr(raw, "connection", None), "sock", None)
    extensions = getattr(response, "extensions", {})
    stream = extensions.get("network_stream") if extensions.get("http_version") == b"HTTP/1.1" else None
    return stream.get_extra_info("socket") if stream else None


def read_errors() -> tuple[type[Exception], ...]:
    """Return the exceptions that mean that an upstream could not be reached or read."""
    httpx2 = sys.modules.get("httpx2") or httpx
    return StreamsigError, httpx.InvalidURL, httpx.RequestError, httpx2.RequestError, ssl.SSLError


def as_failure(error: Exception) -> StreamsigError:
    if isinstance(error, StreamsigError):
        return error
    name = type(error).__name__
    if "Timeout" in name:
        return TruncatedError(f"the upstream timed out ({name})", kind="timeout")
    detail = "" if name == "LocalProtocolError" else f": {error}"  # its message quotes our headers, and so the key
    return TruncatedError(f"the connection to the upstream failed ({name}{detail})", status=502)


def as_stream_class(body_class: _Class, request: object) -> _Class:
    """Return a subclass that the request's library accepts as a response's stream, which it iterates and closes."""
    return cast("_Class", _subclass(body_class, library_of(request)))


@cache
def _subclass(body_class: type, library: Any) -> type:
    return type(body_class.__name__, (body_class, library.SyncByteStream, library.AsyncByteStream), {})


def chunks_of(response: HTTPResponse) -> Generator[bytes, None, None]:
    if _needs_inflater(response):
        inflater = Inflater(response.headers.get("content-encoding", ""))
        for raw in response.iter_raw():
            yield from inflater.feed(raw)
    else:
        yield from response.iter_bytes()


def achunks_of(response: HTTPResponse) -> AsyncGenerator[bytes, None]:
    if _needs_inflater(response):
        return ainflated(response.aiter_raw(), response.headers.get("content-encoding", ""))
    return ainflated(response.aiter_bytes(), "identity")


def _needs_inflater(response: HTTPResponse) -> TypeGuard[httpx.Response]:
    """False if the body has been inflated already, or belongs to httpx2, which bounds its own pieces."""
    return isinstance(response, httpx.Response) and not response.is_stream_consumed


async def ainflated(source: AsyncIterator[bytes], content_encoding: str) -> AsyncGenerator[bytes, None]:
    async with aclosing(cast("AsyncGenerator[bytes, None]", source)) as chunks:
        inflater = Inflater(content_encoding)
        async for raw in chunks:
            for piece in inflater.feed(raw):
                yield piece
                if piece is not raw:  # inflating never awaits, so give other streams their turn
                    await anyio.lowlevel.checkpoint()


class Inflater:
    """Stands in for httpx's own, which inflates each chunk whole, although a kilobyte can hold a gigabyte."""

    def __init__(self, content_encoding: str) -> None:
        encoding = content_encoding.strip().lower()
        if encoding not in (*_CODECS, "", "identity"):
            raise MalformedError(f"the content encoding {excerpt(encoding)} is not supported; use gzip or none")
        self._codec = _CODECS[encoding]() if encoding in _CODECS else None

    def feed(self, data: bytes) -> Iterator[bytes]:
        if (codec := self._codec) is None:
            yield data
            return
        try:
            for start in range(0, len(data), codec.input_bytes):
                yield from codec.inflate(data[start : start + codec.input_bytes])
        except codec.error as error:
            raise MalformedError(f"the compressed body is damaged: {error}") from None


class _Gzip:
    """Inflates gzip and deflate."""

    input_bytes = 4096  # zlib copies its unused input after each piece and each member
    error: type[Exception] = zlib.error

    def __init__(self) -> None:
        self._begin_member()

    def inflate(self, data: bytes) -> Iterator[bytes]:
        while (piece := self._member.decompress(data, PIECE_BYTES)) or (self._member.eof and self._member.unused_data):
            yield piece
            data = self._member.unconsumed_tail
            if self._member.eof:
                data = self._member.unused_data
                self._begin_member()

    def _begin_member(self) -> None:
        self._member = zlib.decompressobj(zlib.MAX_WBITS | 32)  # 32 accepts either header


class _Brotli:
    input_bytes = 4096

    def __init__(self) -> None:
        brotli = _optional_package("brotli")
        self.error, self._stream = brotli.error, brotli.Decompressor()
        if not hasattr(self._stream, "can_accept_more_data"):
            raise MalformedError("the content encoding 'br' needs brotli 1.2 or later, which can bound its output")

    def inflate(self, data: bytes) -> Iterator[bytes]:
        while piece := self._stream.process(data, output_buffer_limit=PIECE_BYTES):
            yield piece
            data = b""


class _Zstd:
    input_bytes = 32  # zstandard cannot bound its output, but this much input holds about 1 MiB at most

    def __init__(self) -> None:
        zstandard = _optional_package("zstandard")
        decompressor = zstandard.ZstdDecompressor(max_window_size=8 * 1024 * 1024)  # HTTP allows no more: RFC 9659
        self.error, self._stream = zstandard.ZstdError, decompressor.decompressobj(read_across_frames=True)

    def inflate(self, data: bytes) -> Iterator[bytes]:
        if piece := self._stream.decompress(data):
            yield piece


_CODECS: dict[str, type[_Gzip | _Brotli | _Zstd]] = {
    "gzip": _Gzip,
    "x-gzip": _Gzip,
    "deflate": _Gzip,
    "br": _Brotli,
    "zstd": _Zstd,
}


def _optional_package(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise MalformedError(f"the body's content encoding needs the package {name}; or use gzip or none") from None
