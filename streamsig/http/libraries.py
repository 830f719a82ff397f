"""httpx and httpx2 have the same API and refuse each other's objects. The vendors' SDKs use httpx2."""

import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import cache
from typing import Any, Protocol, cast

import httpx

from streamsig.errors import StreamsigError, TruncatedError


class Body(Protocol):
    def __iter__(self) -> Iterator[bytes]: ...
    def close(self) -> None: ...


class AsyncBody(Protocol):
    def __aiter__(self) -> AsyncIterator[bytes]: ...
    def aclose(self) -> Awaitable[None]: ...


def library_of(message: object) -> Any:
    """The module that a request or response belongs to."""
    httpx2 = sys.modules.get("httpx2")
    return httpx2 if httpx2 and isinstance(message, httpx2.Request | httpx2.Response) else httpx


def read_errors() -> tuple[type[Exception], ...]:
    """What talking to an upstream may raise through no fault of the calling program."""
    return StreamsigError, *(library.RequestError for library in (httpx, sys.modules.get("httpx2")) if library)


def as_failure(error: Exception) -> StreamsigError:
    if isinstance(error, StreamsigError):
        return error
    name = type(error).__name__
    if "Timeout" in name:
        return TruncatedError(f"the upstream timed out ({name})", kind="timeout")
    detail = "" if name == "LocalProtocolError" else f": {error}"  # that one quotes our headers
    return TruncatedError(f"the connection to the upstream failed ({name}{detail})", status=502)


def streamed_response(request: object, status: int, headers: dict[str, str], body: Body | AsyncBody) -> Any:
    """A response of the request's library, which closes `body` when it is closed."""
    library = library_of(request)
    return library.Response(status, headers=headers, stream=_stream_class(library)(body))


@cache
def _stream_class(library: Any) -> Callable[[Any], object]:
    return type("Stream", (_Stream, library.SyncByteStream, library.AsyncByteStream), {})


class _Stream:
    def __init__(self, body: Any) -> None:
        self._body = body

    def __iter__(self) -> Iterator[bytes]:
        return iter(cast("Body", self._body))

    def __aiter__(self) -> AsyncIterator[bytes]:
        return aiter(cast("AsyncBody", self._body))

    def close(self) -> None:
        self._body.close()

    async def aclose(self) -> None:
        await self._body.aclose()
