"""Send requests with aiohttp, which takes a fraction of httpx's CPU time. It comes with the extra "proxy".

It serves only the usual case: a pooled connection on asyncio, with no HTTP proxy between. httpx serves the rest.

It uses aiohttp's connections, writer and parser without a `ClientSession`. A session's redirects, cookies and logins
are not wanted here, and passing them by saves an eighth of a small request.
"""

import asyncio
import math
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
    from aiohttp.connector import Connection

_OLDEST_AIOHTTP, _UNKNOWN_AIOHTTP = (3, 13, 4), (4,)
_LONGEST_HEADER = 64 * 1024
_CHECK_SECONDS = 2.0  # a silent answer is checked for a fault or a timeout at least this often
_delivery: ContextVar["AiohttpDelivery"] = ContextVar("delivery")


def has_aiohttp() -> bool:
    """False also for an unfit version, which another package may have installed."""
    with suppress(ImportError):
        version = tuple(map(int, re.findall(r"\d+", import_module("aiohttp").__version__)))
        return _OLDEST_AIOHTTP <= version < _UNKNOWN_AIOHTTP
    return False


class AiohttpPool:
    """The connections of the running event loop."""

    def __init__(self, certificates: ssl.SSLContext) -> None:
        import aiohttp

        self.loop, self.writer_for = asyncio.get_running_loop(), aiohttp.http.StreamWriter
        self.connector = aiohttp.TCPConnector(limit=0, ssl=certificates, socket_factory=_new_socket)
        self.target_of = lru_cache(maxsize=256)(self._target_of)

    def _target_of(self, url: str) -> "aiohttp.ClientRequest":
        """Spell the URL as httpx does. yarl would undo escapes in the path, which AWS's signature covers."""
        import aiohttp
        import yarl

        return aiohttp.ClientRequest("POST", yarl.URL(str(httpx.URL(url)), encoded=True), loop=self.loop)


class AiohttpDelivery:
    """One request. It raises httpx's errors, so that callers and messages are the same for both libraries."""

    def __init__(self, pool: AiohttpPool, step: Send, timeout: Mapping[str, Any]) -> None:
        self._pool, self._step, self._timeout = pool, step, timeout
        self._connection: Connection | None = None
        self._content: aiohttp.StreamReader | None = None
        self._silence = Alarm(_check_interval(timeout["read"]), self._check_silence)
        self._encoding = ""
        self._is_reading = self.has_opened_connection = False

    async def start(self) -> tuple[int, Mapping[str, str]]:
        pool, step, token = self._pool, self._step, _delivery.set(self)
        try:
            target = pool.target_of(step.url)
            self._connection = await pool.connector.connect(target, [], _connect_timeout(self._timeout["connect"]))
            protocol = self._connection.protocol
            assert protocol is not None
            protocol.set_response_params(
                skip_payload=step.method == "HEAD",
                read_until_eof=True,
                auto_decompress=False,
                max_field_size=_LONGEST_HEADER,
            )
            fields: Any = {"host": target.headers["host"], "accept": "*/*", **step.headers}
            if step.body or step.method not in ("GET", "HEAD"):
                fields["content-length"] = str(len(step.body))
            writer = pool.writer_for(protocol, pool.loop)
            await writer.write_headers(f"{step.method} {target.url.raw_path_qs} HTTP/1.1", fields)
            await writer.write(step.body, drain=False)  # an upstream may refuse a request before it has read it all
            self._is_reading, self._silence.last_activity = True, time.monotonic()
            while (answer := await protocol.read())[0].code < 200:  # such as 103, Early Hints
                pass
        except Exception as error:
            raise _as_httpx_error(error, is_connected=self._connection is not None) from None
        finally:
            _delivery.reset(token)
        head, self._content = answer
        headers = {name.decode("latin-1").lower(): value.decode("latin-1") for name, value in head.raw_headers}
        self._is_reading, self._encoding = False, headers.get("content-encoding", "")
        return head.code, headers

    def chunks(self) -> AsyncGenerator[bytes, None]:
        assert self._content is not None
        chunks = self._raw_chunks(self._content)
        return ainflated(chunks, self._encoding) if self._encoding else chunks

    def has_arrived(self) -> bool:
        return self._content is not None and self._content.at_eof() and not self._encoding

    def met_stale_connection(self, error: Exception) -> bool:
        return not self.has_opened_connection and isinstance(error, httpx.ReadError)

    async def aclose(self) -> None:
        """The connection is used again only if both the request and its answer have passed whole."""
        self._silence.cancel()
        if connection := self._connection:
            if (transport := connection.transport) and not transport.is_closing() and transport.get_write_buffer_size():
                transport.abort()  # closing would wait for the upstream to read the rest
            elif self._content is not None and self._content.at_eof():
                connection.release()
            connection.close()

    async def _raw_chunks(self, content: "aiohttp.StreamReader") -> AsyncGenerator[bytes, None]:
        silence = self._silence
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
        awaited = self._connection.protocol if self._connection and self._content is None else self._content
        if awaited is None or awaited.is_eof() or not self._is_reading:  # the stream waits for the client instead
            return
        if fault := self._connection_fault():
            awaited.set_exception(fault)
        elif time.monotonic() - self._silence.last_activity > self._timeout["read"] - TIMER_ERROR_SECONDS:
            awaited.set_exception(TimeoutError())

    def _connection_fault(self) -> BaseException | None:
        """aiohttp reports a malformed chunk only here. The body's reader waits on, or raises RuntimeError."""
        protocol = self._connection.protocol if self._connection else None
        return None if protocol is None else protocol.exception()


@lru_cache(maxsize=16)
def _check_interval(timeout: float) -> float:
    """Return an equal part of the timeout, so that one check comes just as it ends."""
    return timeout / math.ceil(timeout / _CHECK_SECONDS) if math.isfinite(timeout) else _CHECK_SECONDS


def _unread_bytes(content: "aiohttp.StreamReader") -> bytes:
    """Return what arrived before a fault. aiohttp's public methods raise first, so this needs a private one."""
    with suppress(Exception):  # if the method goes away, the client must still get the error; a test will fail
        return content._read_nowait(-1)
    return b""


def _new_socket(address: tuple[Any, ...]) -> socket.socket:
    """Tell the delivery that its connection is new. aiohttp's tracing could too, but it slows every request."""
    _delivery.get().has_opened_connection = True
    return socket.socket(*address[:3])


@lru_cache(maxsize=16)
def _connect_timeout(seconds: float) -> "aiohttp.ClientTimeout":
    import aiohttp

    return aiohttp.ClientTimeout(connect=seconds)


def _as_httpx_error(error: BaseException, is_connected: bool = True) -> BaseException:
    import aiohttp

    error.__traceback__ = None  # aiohttp keeps the error, so its frames would hold the request in a cycle
    if isinstance(error, TimeoutError):
        return httpx.ReadTimeout("") if is_connected else httpx.ConnectTimeout("")
    if isinstance(error, aiohttp.ClientConnectorError):
        return httpx.ConnectError(str(error.os_error))
    if isinstance(error, aiohttp.ClientPayloadError):
        return httpx.RemoteProtocolError("the body is incomplete")
    if isinstance(error, aiohttp.ClientConnectionError | OSError):
        return httpx.ReadError(str(error))
    # The words of the other errors may quote the URL, or a part of a key that is too short to be recognised.
    if isinstance(error, aiohttp.http.HttpProcessingError):
        return httpx.RemoteProtocolError("the answer is not valid HTTP, or its headers are too large")
    if isinstance(error, aiohttp.ClientError | ValueError):
        return httpx.LocalProtocolError("")
    return error
