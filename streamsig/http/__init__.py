"""streamsig over HTTP: wrappers for responses, transports for clients, and the proxy."""

from typing import TYPE_CHECKING

from streamsig.lazy import exports

if TYPE_CHECKING:
    from streamsig.http.proxy import Proxy
    from streamsig.http.transports import AsyncTransport, Transport, async_sdk_client, sdk_client
    from streamsig.http.upstreams import Config, Upstream, load_config
    from streamsig.http.wrapping import AsyncStream, Stream, awrap, wrap
else:
    __getattr__ = exports(
        __name__,
        {
            "streamsig.http.proxy": "Proxy",
            "streamsig.http.transports": "AsyncTransport Transport async_sdk_client sdk_client",
            "streamsig.http.upstreams": "Config Upstream load_config",
            "streamsig.http.wrapping": "AsyncStream Stream awrap wrap",
        },
    )

__all__ = [
    "AsyncStream",
    "AsyncTransport",
    "Config",
    "Proxy",
    "Stream",
    "Transport",
    "Upstream",
    "async_sdk_client",
    "awrap",
    "load_config",
    "sdk_client",
    "wrap",
]
