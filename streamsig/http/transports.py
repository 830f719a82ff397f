"""Transports for httpx and httpx2 that take a request in any protocol to an upstream in any other."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Unpack, cast

import anyio
import httpx

from streamsig.gateway.exchange import Exchange
from streamsig.gateway.hooks import Choose, Upstreams
from streamsig.gateway.incoming import Incoming
from streamsig.gateway.replies import Output, Reply
from streamsig.gateway.settings import Settings, Setup
from streamsig.gateway.side_paths import exchange_for
from streamsig.http.connections import AsyncConnections, Connections
from streamsig.http.drivers import AsyncForward, Forward, async_setup, sync_setup
from streamsig.http.libraries import as_stream_class, library_of
from streamsig.http.relay import KEEPALIVE_SECONDS, checked_interval, paced

if TYPE_CHECKING:
    import httpx2

_TIMEOUT = httpx.Timeout(600, connect=10).as_dict()


class Transport(httpx.BaseTransport):
    """The host in a request's URL is ignored. `transport` is the httpx transport that reaches the upstreams."""

    def __init__(
        self,
        upstreams: Upstreams | Choose,
        *,
        transport: httpx.BaseTransport | None = None,
        **settings: Unpack[Settings],
    ) -> None:
        self._setup = sync_setup(upstreams, transport, settings)
        self._connections = Connections(self._setup.routes, transport, httpx.HTTPTransport)

    def handle_request(self, request: Any) -> Any:
        exchange = _exchange(self._setup, request, request.read())
        body = as_stream_class(_Body, request)(Forward(exchange, self._connections, _timeout(request)))
        return _response(request, body.start(), body)

    def close(self) -> None:
        for transport in self._connections.transports():
            transport.close()


class AsyncTransport(httpx.AsyncBaseTransport):
    """Like `Transport`, and it adds a keep-alive to a stream after each `keepalive` seconds of silence."""

    def __init__(
        self,
        upstreams: Upstreams | Choose,
        *,
        transport: httpx.AsyncBaseTransport | None = None,
        keepalive: float | None = KEEPALIVE_SECONDS,
        **settings: Unpack[Settings],
    ) -> None:
        self._setup = async_setup(upstreams, transport, settings)
        self._connections = AsyncConnections(self._setup.routes, transport)
        self._keepalive = checked_interval(keepalive)

    async def handle_async_request(self, request: Any) -> Any:
        exchange = _exchange(self._setup, request, await request.aread())
        forward = AsyncForward(exchange, self._connections, _timeout(request))
        body = as_stream_class(_AsyncBody, request)(forward, self._keepalive)
        return _response(request, await body.start(), body)

    async def aclose(self) -> None:
        await self._connections.aclose()


def sdk_client(
    upstreams: Upstreams | Choose,
    *,
    transport: httpx.BaseTransport | None = None,
    **settings: Unpack[Settings],
) -> "httpx2.Client":
    """Return the `http_client` to give a vendor's SDK."""
    import httpx2  # optional: each vendor's SDK installs it

    ours = Transport(upstreams, transport=transport, **settings)
    return httpx2.Client(transport=cast("httpx2.BaseTransport", ours), timeout=600)


def async_sdk_client(
    upstreams: Upstreams | Choose,
    *,
    transport: httpx.AsyncBaseTransport | None = None,
    **settings: Unpack[Settings],
) -> "httpx2.AsyncClient":
    """Like `sdk_client`, for an SDK's async client."""
    import httpx2

    ours = AsyncTransport(upstreams, transport=transport, **settings)
    return httpx2.AsyncClient(transport=cast("httpx2.AsyncBaseTransport", ours), timeout=600)


class _Body:
    """A response's stream. `start` returns the first output, and ends the request unless a stream follows it."""

    def __init__(self, forward: Forward) -> None:
        self._forward, self._outputs = forward, forward.outputs()

    def start(self) -> Output:
        first = None
        try:
            first = next(self._outputs)
            return first
        finally:
            if not isinstance(first, dict):
                self.close()

    def __iter__(self) -> Iterator[bytes]:
        return cast("Iterator[bytes]", self._outputs)

    def close(self) -> None:
        self._forward.close()


class _AsyncBody:
    def __init__(self, forward: AsyncForward, keepalive: float | None) -> None:
        self._forward, self._outputs = forward, paced(forward.outputs(), keepalive, forward.pump.keepalive)

    async def start(self) -> Output:
        first = None
        try:
            first = await anext(self._outputs)
            return first
        finally:
            if not isinstance(first, dict):
                await self.aclose()

    def __aiter__(self) -> AsyncIterator[bytes]:
        return cast("AsyncGenerator[bytes, None]", self._outputs)

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True), suppress(RuntimeError):  # another task may be waiting inside it
            await self._outputs.aclose()
        await self._forward.aclose()


def _exchange(setup: Setup, request: Any, body: bytes) -> Exchange:
    incoming = Incoming(request.method, request.url.path, request.url.query.decode(), request.headers)
    exchange = exchange_for(setup, incoming)
    exchange.body = body
    return exchange


def _timeout(request: Any) -> Any:
    return request.extensions.get("timeout") or _TIMEOUT


def _response(request: Any, first: Output, stream: _Body | _AsyncBody) -> Any:
    if isinstance(first, Reply):
        return library_of(request).Response(first.status, headers=first.headers, content=first.body)
    return library_of(request).Response(200, headers=first, stream=stream)
