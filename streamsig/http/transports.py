"""Transports for httpx and httpx2 that take a request in any protocol to an upstream in any other."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any, Unpack

import httpx

from streamsig.gateway.replies import Reply
from streamsig.gateway.routing import Gateway, Incoming, Settings
from streamsig.gateway.upstreams import Upstream
from streamsig.http.forwarding import POOL, AsyncForward, Forward
from streamsig.http.libraries import library_of, streamed_response
from streamsig.http.wrapping import KEEPALIVE_SECONDS

TIMEOUT = httpx.Timeout(600, connect=10)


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
        self._client = httpx.Client(transport=transport, limits=POOL)

    def handle_request(self, request: Any) -> Any:
        plan = self._gateway.plan(_incoming(request), request.read())
        if isinstance(plan, Reply):
            return _response(request, plan)
        forward = Forward(plan, _timeout(request), self._client)
        reply = forward.send()
        return _response(request, reply) if reply else streamed_response(request, 200, forward.headers, forward)

    def close(self) -> None:
        self._client.close()


class AsyncTransport(httpx.AsyncBaseTransport):
    def __init__(
        self,
        upstreams: Upstream | Sequence[Upstream],
        *,
        transport: httpx.AsyncBaseTransport | None = None,
        keepalive: float | None = KEEPALIVE_SECONDS,
        **settings: Unpack[Settings],
    ) -> None:
        self._gateway = Gateway(upstreams, needs_keys=transport is None, **settings)
        self._client = httpx.AsyncClient(transport=transport, limits=POOL)
        self._keepalive = keepalive

    async def handle_async_request(self, request: Any) -> Any:
        plan = self._gateway.plan(_incoming(request), await request.aread())
        if isinstance(plan, Reply):
            return _response(request, plan)
        forward = AsyncForward(plan, _timeout(request), self._client, self._keepalive)
        reply = await forward.send()
        return _response(request, reply) if reply else streamed_response(request, 200, forward.headers, forward)

    async def aclose(self) -> None:
        await self._client.aclose()


def sdk_client(
    upstreams: Upstream | Sequence[Upstream],
    *,
    transport: httpx.BaseTransport | None = None,
    **settings: Unpack[Settings],
) -> Any:
    """The `http_client` to give a vendor's SDK. It is of httpx2, which they all bring."""
    return import_module("httpx2").Client(transport=Transport(upstreams, transport=transport, **settings), timeout=600)


def async_sdk_client(
    upstreams: Upstream | Sequence[Upstream],
    *,
    transport: httpx.AsyncBaseTransport | None = None,
    **settings: Unpack[Settings],
) -> Any:
    ours = AsyncTransport(upstreams, transport=transport, **settings)
    return import_module("httpx2").AsyncClient(transport=ours, timeout=600)


def _incoming(request: Any) -> Incoming:
    return Incoming(request.method, request.url.path, request.url.query.decode(), request.headers)


def _timeout(request: Any) -> httpx.Timeout:
    given = request.extensions.get("timeout")
    return httpx.Timeout(**given) if given else TIMEOUT


def _response(request: Any, reply: Reply) -> Any:
    return library_of(request).Response(reply.status, headers=reply.headers, content=reply.body)
