"""streamsig over HTTP: wrappers for responses, transports for clients, and the proxy."""

from streamsig.gateway.config import Config, load_config
from streamsig.gateway.hooks import FailedAttempt, Report, Request
from streamsig.gateway.outgoing import UpstreamRequest
from streamsig.gateway.settings import Settings
from streamsig.gateway.stored.shelf import Store
from streamsig.gateway.upstreams import Upstream
from streamsig.http.credentials import upstream_request
from streamsig.http.libraries import HTTPResponse
from streamsig.http.proxy import Proxy
from streamsig.http.stores import MemoryStore
from streamsig.http.transports import AsyncTransport, Transport, async_sdk_client, sdk_client
from streamsig.http.wrapping import AsyncStream, Stream, awrap, wrap

__all__ = [
    "AsyncStream",
    "AsyncTransport",
    "Config",
    "FailedAttempt",
    "HTTPResponse",
    "MemoryStore",
    "Proxy",
    "Report",
    "Request",
    "Settings",
    "Store",
    "Stream",
    "Transport",
    "Upstream",
    "UpstreamRequest",
    "async_sdk_client",
    "awrap",
    "load_config",
    "sdk_client",
    "upstream_request",
    "wrap",
]
