"""Work with both httpx and httpx2, which the vendors' SDKs use. They share an API but reject each other's objects."""

import sys
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from functools import cache
from typing import Any, Protocol, cast

import httpx

from streamsig.errors import StreamsigError, TruncatedError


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


def read_errors() -> tuple[type[Exception], ...]:
    """Return the exceptions that mean that an upstream could not be reached or read."""
    httpx2 = sys.modules.get("httpx2") or httpx
    return StreamsigError, httpx.InvalidURL, httpx.RequestError, httpx2.RequestError


def as_failure(error: Exception) -> StreamsigError:
    if isinstance(error, StreamsigError):
        return error
    name = type(error).__name__
    if "Timeout" in name:
        return TruncatedError(f"the upstream timed out ({name})", kind="timeout")
    detail = "" if name == "LocalProtocolError" else f": {error}"  # its message quotes our headers, and so the key
    return TruncatedError(f"the connection to the upstream failed ({name}{detail})", status=502)


def streamed_response(request: object, status: int, headers: dict[str, str], body: object) -> Any:
    """Return a response from the same library as `request`. It iterates `body`, and closes it."""
    library = library_of(request)
    return library.Response(status, headers=headers, stream=_stream_class(library)(body))


@cache
def _stream_class(library: Any) -> Callable[[Any], object]:
    return type("Stream", (_Stream, library.SyncByteStream, library.AsyncByteStream), {})


class _Stream:
    def __init__(self, body: Any) -> None:
        self._body = body

    def __iter__(self) -> Iterator[bytes]:
        return iter(cast("Iterable[bytes]", self._body))

    def __aiter__(self) -> AsyncIterator[bytes]:
        return aiter(cast("AsyncIterable[bytes]", self._body))

    def close(self) -> None:
        self._body.close()

    async def aclose(self) -> None:
        await self._body.aclose()
