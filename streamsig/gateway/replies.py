"""Answers that are complete at once, errors among them."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from streamsig import protocols
from streamsig.errors import StreamsigError, UpstreamError
from streamsig.limits import DEFAULT_LIMITS
from streamsig.protocols.upstream_errors import http_error

JSON = {"content-type": "application/json"}
EVENT_STREAM = {"content-type": "text/event-stream", "cache-control": "no-cache", "x-accel-buffering": "no"}
MOST_ERROR_BYTES = 256 * 1024

_KEPT_HEADERS = ("retry-after", "retry-after-ms", "request-id", "x-request-id", "x-should-retry")


class Reply(Struct, frozen=True):
    status: int
    body: bytes
    headers: dict[str, str] = {}


def error_reply(error: StreamsigError, client: str) -> Reply:
    return Reply(error.status, protocols.error_body(error, client), JSON)


def kept_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Those of the upstream's that a client acts on. Cookies and the account's details stay behind."""
    return plain_headers(headers, _KEPT_HEADERS)


def plain_headers(headers: Mapping[str, str], names: Iterable[str]) -> dict[str, str]:
    """Those of `names` that are set, and safe to send on."""
    return {name: value for name in names if (value := headers.get(name)) and value.isascii() and value.isprintable()}


def client_status(upstream_status: int) -> int:
    """A redirect is neither followed nor passed on: either way the key would go where nobody sent it."""
    return upstream_status if upstream_status >= 400 else 502


def refusal(status: int, body: bytes, upstream: str, client: str) -> tuple[StreamsigError, bytes]:
    """An upstream's HTTP error, and the client's body for it."""
    if status < 400:
        error = UpstreamError(f"the upstream answered HTTP {status}; redirects are not followed", status=502)
        return error, protocols.error_body(error, client)
    error = http_error(status, body)
    is_native = upstream == client and protocols.is_error(body, DEFAULT_LIMITS)
    return error, body if is_native else protocols.error_body(error, client)
