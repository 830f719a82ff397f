"""The status, headers and error bodies that a client is sent."""

from collections.abc import Iterable, Mapping

from streamsig import protocols
from streamsig.errors import StreamsigError, UpstreamError
from streamsig.limits import DEFAULT_LIMITS
from streamsig.protocols import ProtocolName
from streamsig.protocols.upstream_errors import http_error

JSON = {"content-type": "application/json"}
EVENT_STREAM = {"content-type": "text/event-stream", "cache-control": "no-cache", "x-accel-buffering": "no"}

_KEPT_HEADERS = ("retry-after", "retry-after-ms", "request-id", "x-request-id", "x-should-retry")


def kept_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Return the upstream's headers that a client acts on. Cookies and account details are left out."""
    return safe_headers(headers, _KEPT_HEADERS)


def safe_headers(headers: Mapping[str, str], names: Iterable[str]) -> dict[str, str]:
    """Return the named headers whose values are printable ASCII, and so safe to pass on."""
    return {name: value for name in names if (value := headers.get(name)) and value.isascii() and value.isprintable()}


def error_status(upstream_status: int) -> int:
    """A redirect becomes 502. Following it or passing it on would send a key to a host that nobody chose."""
    return upstream_status if upstream_status >= 400 else 502


def translate_error(
    status: int, body: bytes, upstream: ProtocolName, client: ProtocolName
) -> tuple[StreamsigError, bytes]:
    """Return an upstream's HTTP error, and the body that reports it to the client."""
    if status < 400:
        error = UpstreamError(f"the upstream answered HTTP {status}; redirects are not followed", status=502)
        return error, protocols.error_body(error, client)
    error = http_error(status, body)
    is_native = upstream == client and protocols.is_error(body, DEFAULT_LIMITS)
    return error, body if is_native else protocols.error_body(error, client)
