"""Work with both httpx and httpx2, which the vendors' SDKs use. They share an API but reject each other's objects."""

import socket
import ssl
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from functools import cache
from typing import Any, Protocol, TypeVar, cast

import httpx

from streamsig.errors import StreamsigError, TruncatedError
from streamsig.gateway.secrets import Secrets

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
    extensions = getattr(response, "extensions", {})
    stream = extensions.get("network_stream") if extensions.get("http_version") == b"HTTP/1.1" else None
    return stream.get_extra_info("socket") if stream else None


def secrets_of(response: Any) -> Secrets:
    """Return the credentials in the request that a response answers."""
    try:
        return Secrets(str(response.request.url), response.request.headers)
    except (AttributeError, RuntimeError):  # the response was made without a request
        return Secrets()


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
