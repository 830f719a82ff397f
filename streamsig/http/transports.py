"""Transports for httpx and httpx2 that take a request in any protocol to an upstream in any other."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Unpack, cast

import httpx

from streamsig.gateway.incoming import Incoming
from streamsig.gateway.replies import Reply
from streamsig.gateway.routing import Gateway, Settings
from streamsig.gateway.upstreams import Upstream
from streamsig.http.connections import Connections
from streamsig.http.forwarding import AsyncForward, Forward, Start
from streamsig.http.libraries import as_stream_class, library_of
from streamsig.http.pumping import KEEPALIVE_SECONDS, run_sized

if TYPE_CHECKING:
    import httpx2

_TIMEOUT = httpx.Timeout(600, connect=10).as_dict()


class Transport(httpx.BaseTransport):
    """The host in a request's URL is ignored. `transport` is the httpx transport that reaches the upstreams."""

    def __init__(
        self,
        upstreams: Upstream | Sequence[Upstream],
        *,
        transport: httpx.BaseTransport | None = None,
        **settings: Unpack[Settings],
    ) -> None:
        self._gateway = Gateway(upstreams, needs_keys=transport is None, **settings)
        self._connections = Connections(self._gateway.urls, transport, httpx.HTTPTransport)

    def handle_request(self, request: Any) -> Any:
        plan = self._gateway.plan(_incoming(request), request.read())
        if isinstance(plan, Reply):
            return _response(request, plan)
        timeout = request.extensions.get("timeout") or _TIMEOUT
        forward = as_stream_class(Forward, request)(plan, self._connections, timeout)
        return _response(request, forward.start(), forward)

    def close(self) -> None:
        for transport in self._connections.transports():
            transport.close()


class AsyncTransport(httpx.AsyncBaseTransport):
    """Like `Transport`, and it adds a keep-alive to a stream after each `keepalive` seconds of silence."""

    def __init__(
        self,
        upstreams: Upstream | Sequence[Upstream],
        *,
        transport: httpx.AsyncBaseTransport | None = None,
        keepalive: float | None = KEEPALIVE_SECONDS,
        **settings: Unpack[Settings],
    ) -> None:
        self._gateway = Gateway(upstreams, needs_keys=transport is None, **settings)
        self._connections = Connections(self._gateway.urls, transport, httpx.AsyncHTTPTransport)
        self._keepalive = keepalive

    async def handle_async_request(self, request: Any) -> Any:
        body = await request.aread()
        plan = await run_sized(len(body), self._gateway.plan, _incoming(request), body)
        if isinstance(plan, Reply):
            return _response(request, plan)
        timeout = request.extensions.get("timeout") or _TIMEOUT
        forward = as_stream_class(AsyncForward, request)(plan, self._connections, timeout, self._keepalive)
        try:
            return _response(request, await forward.start(), forward)
        except BaseException:  # the caller was cancelled, and has no response to close
            await forward.aclose()
            raise

    async def aclose(self) -> None:
        for transport in self._connections.transports():
            await transport.aclose()


def sdk_client(
    upstreams: Upstream | Sequence[Upstream],
    *,
    transport: httpx.BaseTransport | None = None,
    **settings: Unpack[Settings],
) -> "httpx2.Client":
    """Return the `http_client` to give a vendor's SDK."""
    import httpx2  # optional: each vendor's SDK installs it

    ours = Transport(upstreams, transport=transport, **settings)
    return httpx2.Client(transport=cast("httpx2.BaseTransport", ours), timeout=600)


def async_sdk_client(
    upstreams: Upstream | Sequence[Upstream],
    *,
    transport: httpx.AsyncBaseTransport | None = None,
    **settings: Unpack[Settings],
) -> "httpx2.AsyncClient":
    """Like `sdk_client`, for an SDK's async client."""
    import httpx2

    ours = AsyncTransport(upstreams, transport=transport, **settings)
    return httpx2.AsyncClient(transport=cast("httpx2.AsyncBaseTransport", ours), timeout=600)


def _incoming(request: Any) -> Incoming:
    return Incoming(request.method, request.url.path, request.url.query.decode(), request.headers)


def _response(request: Any, start: Start, stream: Forward | AsyncForward | None = None) -> Any:
    if isinstance(start, Reply):
        return library_of(request).Response(start.status, headers=start.headers, content=start.body)
    return library_of(request).Response(200, headers=start, stream=stream)
