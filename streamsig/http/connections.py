"""Send the gateway's requests, directly or through the proxy that the environment names."""

from collections.abc import AsyncGenerator, Callable, Mapping
from functools import lru_cache
from typing import Generic, NamedTuple, Protocol, TypeAlias, TypeVar
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import anyio
import anyio.lowlevel
import httpx

from streamsig.errors import UsageError
from streamsig.gateway.recorder import ORIGINAL_EXTENSION
from streamsig.gateway.replies import Send
from streamsig.gateway.routing import Routes
from streamsig.gateway.upstreams import may_use_proxy
from streamsig.http.aiohttp_client import AiohttpDelivery, AiohttpPool, has_aiohttp
from streamsig.http.libraries import achunks_of
from streamsig.http.timers import asyncio_loop, running_loop

Timeout: TypeAlias = dict[str, float | None]
_Transport = TypeVar("_Transport", bound=httpx.BaseTransport | httpx.AsyncBaseTransport)
_Pools: TypeAlias = dict[tuple[str | None, bool], _Transport]  # by proxy URL and `Send.needs_new_connection`

# Each stream holds a connection for as long as it lasts, so a cap would only make clients queue.
_POOLED = httpx.Limits(max_connections=None, max_keepalive_connections=20)
_UNPOOLED = httpx.Limits(max_connections=None, max_keepalive_connections=0)


class Connections(Generic[_Transport]):
    """The transports that reach the upstreams. An httpx client would add a cookie jar, and log each URL."""

    def __init__(self, routes: object, given: _Transport | None, build: Callable[..., _Transport]) -> None:
        self._given, self._build = given, build
        self._pools: _Pools[_Transport] = {}
        self._proxy_for = lru_cache(maxsize=256)(_proxy_for)
        if given:
            return
        try:
            self._certificates = httpx.create_ssl_context()
        except OSError as error:
            raise UsageError(f"cannot load the certificates in SSL_CERT_FILE or SSL_CERT_DIR: {error}") from None
        self.check(routes)

    def check(self, routes: object) -> None:
        """Raise now, and not at the first request, if an upstream lacks its URL or a proxy's variable is faulty."""
        for url in routes.urls() if isinstance(routes, Routes) and not self._given else ():
            self.transport_for(Send(url, {}, b""))

    def transport_for(self, step: Send) -> _Transport:
        return self._transport_in(self._pools, step)

    def _transport_in(self, pools: _Pools[_Transport], step: Send) -> _Transport:
        if self._given:
            return self._given
        variable, proxy = self._proxy_for(step.url)
        if transport := pools.get((proxy, step.needs_new_connection)):
            return transport
        try:
            limits = _UNPOOLED if step.needs_new_connection else _POOLED
            transport = self._build(verify=self._certificates, proxy=proxy, limits=limits)
        except ImportError:
            raise UsageError(f'{variable} names a SOCKS proxy, which needs: pip install "httpx[socks]"') from None
        except (ValueError, httpx.InvalidURL):  # the message may quote the proxy's password
            raise UsageError(f"{variable} is not the URL of an http, https or socks5 proxy") from None
        return pools.setdefault((proxy, step.needs_new_connection), transport)

    def transports(self) -> list[_Transport]:
        return [self._given] if self._given else list(self._pools.values())


class AsyncDelivery(Protocol):
    """One request to an upstream, whichever library sends it. Call `aclose` at the end."""

    async def start(self) -> tuple[int, Mapping[str, str]]:
        """Send the request. Return the answer's status, and its headers by lower-case name."""

    def chunks(self) -> AsyncGenerator[bytes, None]:
        """Yield the answer's body, inflated."""

    def has_arrived(self) -> bool:
        """True if it is known that `chunks` has nothing more to yield."""

    def met_stale_connection(self, error: Exception) -> bool: ...
    async def aclose(self) -> None: ...


class _LoopPools(NamedTuple):
    transports: _Pools[httpx.AsyncBaseTransport]
    direct: AiohttpPool | None


class AsyncConnections(Connections[httpx.AsyncBaseTransport]):
    """A connection works only in the event loop that opened it, so each loop has its own pools."""

    def __init__(self, routes: object, given: httpx.AsyncBaseTransport | None, may_use_aiohttp: bool = False) -> None:
        super().__init__(routes, given, httpx.AsyncHTTPTransport)
        self._uses_aiohttp = may_use_aiohttp and not given and has_aiohttp()
        self._loops: dict[object, tuple[_LoopPools, AsyncGenerator[_LoopPools, None]]] = {}

    async def delivery(self, step: Send, timeout: Timeout) -> AsyncDelivery:
        if self._given:
            return _HttpxDelivery(self._given, step, timeout)
        if (loop := running_loop()) not in self._loops:
            lifetime = self._lifetime(loop)
            self._loops[loop] = await anext(lifetime), lifetime
        transports, direct = self._loops[loop][0]
        if direct and not (step.needs_new_connection or self._proxy_for(step.url)[1]):
            return AiohttpDelivery(direct, step, timeout)
        return _HttpxDelivery(self._transport_in(transports, step), step, timeout)

    async def aclose(self) -> None:
        if self._given:
            await self._given.aclose()
        elif (loop := running_loop()) in self._loops:
            await self._loops[loop][1].aclose()

    async def _lifetime(self, loop: object) -> AsyncGenerator[_LoopPools, None]:
        """A loop closes its generators when it ends, so the pools are closed even if nobody calls `aclose`."""
        pools = _LoopPools({}, AiohttpPool(self._certificates) if self._uses_aiohttp and asyncio_loop() else None)
        try:
            yield pools
        finally:
            del self._loops[loop]
            for transport in pools.transports.values():
                await transport.aclose()
            if pools.direct:
                await pools.direct.connector.close()


class Delivery:
    """One request. It follows httpx's trace of the request, to learn whether a connection was reused."""

    def __init__(self, timeout: Timeout) -> None:
        self._timeout = timeout
        self._events: list[str] = []

    def request(self, step: Send, is_async: bool) -> httpx.Request:
        extensions: dict[str, object] = {"timeout": self._timeout, "trace": self._atrace if is_async else self._trace}
        if step.original:
            extensions[ORIGINAL_EXTENSION] = step.original
        return httpx.Request(step.method, step.url, headers=step.headers, content=step.body, extensions=extensions)

    def met_stale_connection(self, error: Exception) -> bool:
        """True if `error` says that a reused connection was closed."""
        was_reused = bool(self._events) and ".connect_" not in self._events[0]
        return was_reused and (isinstance(error, httpx.NetworkError) or "disconnected" in str(error))

    def _trace(self, event: str, _details: object) -> None:
        self._events.append(event)

    async def _atrace(self, event: str, _details: object) -> None:
        self._events.append(event)


class _HttpxDelivery(Delivery):
    def __init__(self, transport: httpx.AsyncBaseTransport, step: Send, timeout: Timeout) -> None:
        super().__init__(timeout)
        self._transport, self._step = transport, step
        self._response: httpx.Response | None = None

    async def start(self) -> tuple[int, Mapping[str, str]]:
        self._response = await self._transport.handle_async_request(self.request(self._step, is_async=True))
        return self._response.status_code, self._response.headers

    def chunks(self) -> AsyncGenerator[bytes, None]:
        assert self._response
        return achunks_of(self._response)

    def has_arrived(self) -> bool:
        return False

    async def aclose(self) -> None:
        if self._response and not self._response.is_closed:
            with anyio.CancelScope(shield=True):
                await self._response.aclose()


def _proxy_for(url: str) -> tuple[str, str | None]:
    """Return the variable that names the proxy for `url`, and that proxy's URL."""
    parts, proxies = urlsplit(url), getproxies()
    name = parts.scheme if parts.scheme in proxies else "all"
    port = parts.port or (443 if parts.scheme == "https" else 80)
    if name not in proxies or not may_use_proxy(url) or proxy_bypass(f"{parts.hostname}:{port}"):
        return "", None
    return f"{name.upper()}_PROXY", proxies[name] if "://" in proxies[name] else f"http://{proxies[name]}"
