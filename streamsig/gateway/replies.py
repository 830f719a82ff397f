"""Turns an upstream's answer into the status, headers and body that a client is sent."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from streamsig import protocols
from streamsig.errors import StreamsigError, UpstreamError
from streamsig.limits import DEFAULT_LIMITS
from streamsig.protocols.upstream_errors import http_error
from streamsig.translate.transcoder import Transcoder

JSON = {"content-type": "application/json"}
EVENT_STREAM = {"content-type": "text/event-stream", "cache-control": "no-cache", "x-accel-buffering": "no"}

# A client acts on these headers of an upstream's. The others may hold cookies and account details.
_KEPT_HEADERS = ("retry-after", "retry-after-ms", "request-id", "x-request-id", "x-should-retry")
_MAX_ERROR_BYTES = 256 * 1024


class Reply(Struct, frozen=True):
    """A complete response for the client."""

    status: int
    body: bytes
    headers: dict[str, str] = {}


def safe_headers(headers: Mapping[str, str], names: Iterable[str]) -> dict[str, str]:
    """Return the named headers whose values are printable ASCII, and so safe to pass on."""
    return {name: value for name in names if (value := headers.get(name)) and value.isascii() and value.isprintable()}


class Answer:
    """Transcodes a stream at once. Any other body, such as an error's, is collected in `body` up to a limit."""

    def __init__(self, status: int, headers: Mapping[str, str], transcoder: Transcoder, expects_stream: bool) -> None:
        self.status, self.headers = status, safe_headers(headers, _KEPT_HEADERS)
        self.is_success = 200 <= status < 300
        self.is_stream = self.is_success and expects_stream
        self.body = bytearray()
        self._max_bytes = transcoder.limits.max_event_bytes if self.is_success else _MAX_ERROR_BYTES
        self._transcoder = transcoder

    @property
    def is_done(self) -> bool:
        """True if the rest of the body cannot matter, so that it need not be read."""
        return self._transcoder.is_spent if self.is_stream else len(self.body) > self._max_bytes

    def feed(self, chunk: bytes) -> list[bytes]:
        """Return the pieces to write to the client."""
        if self.is_stream:
            return self._transcoder.writes(self._transcoder.feed(chunk))
        self.body += chunk
        return []

    def keepalive(self) -> list[bytes]:
        return self._transcoder.writes(self._transcoder.keepalive()) if self.is_stream else []

    def end_stream(self, failure: StreamsigError | None) -> list[bytes]:
        return self._transcoder.writes(self._transcoder.close(failure))

    def translate_error(self, body: bytes) -> tuple[StreamsigError, bytes]:
        """Return the error that the status and `body` report, and the body that reports it to the client."""
        upstream, client = self._transcoder.upstream, self._transcoder.client
        if self.status < 400:  # following a redirect or passing it on would send a key to a host that nobody chose
            error = UpstreamError(f"the upstream answered HTTP {self.status}; redirects are not followed", status=502)
            return error, protocols.error_body(error, client)
        error = http_error(self.status, body)
        is_native = upstream == client and protocols.is_error(body, DEFAULT_LIMITS)
        return error, body if is_native else protocols.error_body(error, client)
