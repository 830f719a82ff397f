"""Send requests with aiohttp, which takes a fraction of httpx's CPU time. It comes with the extra "proxy".

It serves only the usual case: a pooled connection on asyncio, with no HTTP proxy between. httpx serves the rest.
"""

import asyncio
import re
import socket
import ssl
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import lru_cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

import httpx

from streamsig.gateway.replies import Send
from streamsig.http.libraries import ainflated
from streamsig.http.timers import TIMER_ERROR_SECONDS, Alarm

if TYPE_CHECKING:
    import aiohttp
    import yarl

_OLDEST_AIOHTTP = (3, 13, 4)
_LONGEST_HEADER = 64 * 1024
_CHECK_SECONDS = 2.0  # how often a silent answer is checked for a fault or a timeout
_delivery: ContextVar["AiohttpDelivery"] = ContextVar("delivery")


def has_aiohttp() -> bool:
    """False also for an old version, which another package may have installed."""
    with suppress(ImportError):
        return tuple(map(int, re.findall(r"\d+", import_module("aiohttp").__version__))) >= _OLDEST_AIOHTTP
    return False


def new_session(certificates: ssl.SSLContext) -> "aiohttp.ClientSession":
    import aiohttp

    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, ssl=certificates, socket_factory=_new_socket),
        cookie_jar=aiohttp.DummyCookieJar(),
        trust_env=False,  # it would read .netrc, and send loopback's requests to HTTP_PROXY
        auto_decompress=False,
        max_field_size=_LONGEST_HEADER,
    )


class AiohttpDelivery:
    """One request. It raises httpx's errors, so that callers and messages are the same for both libraries."""

    def __init__(self, session: "aiohttp.ClientSession", step: Send, timeout: Mapping[str, Any]) -> None:
        self._session, self._step, self._timeout = session, step, timeout
        self._response: aiohttp.ClientResponse | None = None
        self._silence: Alarm | None = None
        self._is_reading = self.has_opened_connection = False

    async def start(self) -> tuple[int, Mapping[str, str]]:
        step, token = self._step, _delivery.set(self)
        try:
            async with asyncio.timeout(self._timeout["read"]):  # aiohttp's own timeouts leave out the upload
                response = self._response = await self._session.request(
                    step.method,
                    _parsed(step.url),
                    data=step.body or None,
                    headers=step.headers,
                    allow_redirects=False,
                    timeout=_connect_timeout(self._timeout["connect"]),
                )
        except Exception as error:
            raise _as_httpx_error(error) from None
        finally:
            _delivery.reset(token)
        headers = {name.decode("latin-1").lower(): value.decode("latin-1") for name, value in response.raw_headers}
        return response.status, headers

    def chunks(self) -> AsyncGenerator[bytes, None]:
        assert self._response
        chunks, encoding = self._raw_chunks(self._response.content), self._response.headers.get("content-encoding")
        return ainflated(chunks, encoding) if encoding else chunks

    def has_arrived(self) -> bool:
        assert self._response
        return self._response.content.at_eof() and "content-encoding" not in self._response.headers

    def met_stale_connection(self, error: Exception) -> bool:
        return not self.has_opened_connection and isinstance(error, httpx.ReadError)

    async def aclose(self) -> None:
        if self._silence:
            self._silence.cancel()
        if self._response:
            self._response.close()  # a connection whose body has ended is back in the pool already

    async def _raw_chunks(self, content: "aiohttp.StreamReader") -> AsyncGenerator[bytes, None]:
        silence = self._silence = Alarm(min(self._timeout["read"], _CHECK_SECONDS), self._check_silence)
        while True:
            self._is_reading, silence.last_activity = True, time.monotonic()
            try:
                chunk = await content.readany()
            except Exception as error:
                if rest := _unread_bytes(content):
                    yield rest
                raise _as_httpx_error(content.exception() or self._connection_fault() or error) from None
            self._is_reading = False
            if not chunk:
                return
            yield chunk

    def _check_silence(self) -> None:
        if not (self._response and self._silence and self._is_reading):  # the stream waits for the client instead
            return
        if fault := self._connection_fault():
            self._response.content.set_exception(fault)
        elif time.monotonic() - self._silence.last_activity > self._timeout["read"] - TIMER_ERROR_SECONDS:
            self._response.content.set_exception(TimeoutError())

    def _connection_fault(self) -> BaseException | None:
        """aiohttp reports a malformed chunk only here. The body's reader waits on, or raises RuntimeError."""
        connection = self._response.connection if self._response else None
        return connection.protocol.exception() if connection and connection.protocol is not None else None


def _unread_bytes(content: "aiohttp.StreamReader") -> bytes:
    """Return what arrived before a fault. aiohttp's public methods raise first, so this needs a private one."""
    with suppress(Exception):  # if the method goes away, the client must still get the error; a test will fail
        return content._read_nowait(-1)
    return b""


def _new_socket(address: tuple[Any, ...]) -> socket.socket:
    """Tell the delivery that its connection is new. aiohttp's tracing could too, but it slows every request."""
    _delivery.get().has_opened_connection = True
    return socket.socket(*address[:3])


@lru_cache(maxsize=256)
def _parsed(url: str) -> "yarl.URL":
    """Spell the URL as httpx does. yarl would undo escapes in the path, which AWS's signature covers."""
    import yarl

    return yarl.URL(str(httpx.URL(url)), encoded=True)


@lru_cache(maxsize=16)
def _connect_timeout(seconds: float) -> "aiohttp.ClientTimeout":
    import aiohttp

    return aiohttp.ClientTimeout(connect=seconds)


def _as_httpx_error(error: BaseException) -> BaseException:
    import aiohttp

    error.__traceback__ = None  # aiohttp keeps the error, so its frames would hold the request in a cycle
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        return httpx.ConnectTimeout("")
    if isinstance(error, TimeoutError):
        return httpx.ReadTimeout("")
    if isinstance(error, aiohttp.ClientConnectorError):
        return httpx.ConnectError(str(error.os_error))
    if isinstance(error, aiohttp.ClientPayloadError):
        return httpx.RemoteProtocolError("the body is incomplete")
    if isinstance(error, aiohttp.ClientConnectionError | OSError):
        return httpx.ReadError(str(error))
    # The words of the other errors may quote the URL, or a part of a key that is too short to be recognised.
    if isinstance(error, aiohttp.ClientResponseError | aiohttp.http.HttpProcessingError):
        return httpx.RemoteProtocolError("the answer is not valid HTTP, or its headers are too large")
    if isinstance(error, aiohttp.ClientError | ValueError):
        return httpx.LocalProtocolError("")
    return error
