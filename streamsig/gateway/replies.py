"""The steps that an exchange gives its driver, and how an upstream's response becomes what the client is sent."""

import math
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import TypeAlias

from msgspec import Struct

from streamsig import protocols
from streamsig.errors import StreamsigError, UpstreamError
from streamsig.gateway.recorder import SEED_HEADER, OriginalRequest
from streamsig.gateway.secrets import Secrets
from streamsig.gateway.upstreams import Upstream, name_in_error
from streamsig.limits import DEFAULT_LIMITS
from streamsig.protocols import ProtocolName
from streamsig.protocols.endpoint import safe_headers
from streamsig.protocols.errors import http_error
from streamsig.streams.context import RepeatableStamps, Stamps
from streamsig.translate.transcoder import Transcoder
from streamsig.translate.whole import WholeAnswer

JSON = {"content-type": "application/json"}
EVENT_STREAM = {"content-type": "text/event-stream", "cache-control": "no-cache", "x-accel-buffering": "no"}

# Clients act on these response headers. The others may hold cookies and account details.
_KEPT_HEADER = re.compile(r"(retry-after|(x-|anthropic-)?ratelimit)[a-z0-9_-]{0,60}|x-should-retry")
_is_kept = lru_cache(maxsize=256)(_KEPT_HEADER.fullmatch)
_REQUEST_IDS = ("request-id", "x-request-id", "x-amzn-requestid", "apim-request-id")
_MAX_ERROR_BYTES = 256 * 1024
_ERROR_FIELD = re.compile(rb'"error": ?["{]')  # what follows the last event is relayed without being decoded
_COMMENT = re.compile(rb"(?<![^\r\n]):[^\r\n]*")


class Reply(Struct, frozen=True):
    """A complete response for the client."""

    status: int
    body: bytes
    headers: dict[str, str] = {}


Head: TypeAlias = dict[str, str]
"""The headers of a stream, whose status is 200."""
Output: TypeAlias = Reply | Head | bytes
"""A client gets one `Reply`, or a `Head` and then bytes."""


class Send(Struct, frozen=True):
    """Send this request to an upstream. The outcome is None, or why it could not be sent or its answer not be read."""

    url: str
    headers: dict[str, str]
    body: bytes
    needs_new_connection: bool = False
    timeout: float | None = None
    """The upstream's own, which replaces the gateway's."""
    original: OriginalRequest | None = None
    """The client's request, while recording or replaying."""
    method: str = "POST"

    def __repr__(self) -> str:
        return f"<Send {len(self.body)} bytes>"  # the headers hold a key, and the body holds signatures


class Authorize(Struct, frozen=True):
    """Fetch the credentials for one request. The outcome is their headers, or an error."""

    upstream: Upstream
    url: str
    body: bytes
    method: str = "POST"

    def __repr__(self) -> str:
        return f"<Authorize {self.upstream!r}>"


class End(Struct, frozen=True):
    """Write these last outputs, and end the response."""

    outputs: list[Output]


def kept_headers(headers: Mapping[str, str]) -> dict[str, str]:
    kept = safe_headers(headers, filter(_is_kept, headers))
    if request_id := next(iter(safe_headers(headers, _REQUEST_IDS).values()), None):
        kept["request-id"] = kept["x-request-id"] = request_id  # Anthropic's SDK reads one, and OpenAI's the other
    return kept


def replay_stamps(headers: Mapping[str, str], default_seed: str | None = None) -> Stamps | None:
    """Return repeatable ids and times if an answer's headers say that it is a replay, or there is a default seed."""
    seed = headers.get(SEED_HEADER, default_seed)
    return RepeatableStamps(seed.encode()) if seed else None


def error_reply(error: StreamsigError, client: ProtocolName) -> Reply:
    """Return the error in the client's protocol, with headers that say whether and when to retry."""
    headers = dict(JSON)
    if error.retry_after is not None:
        headers["retry-after"] = str(math.ceil(error.retry_after))
    if error.kind in ("authentication", "quota"):  # Claude Code would retry these for minutes, in silence
        headers["x-should-retry"] = "false"
    return Reply(error.status, protocols.error_body(error, client), headers)


class Progress:
    """How far an upstream's response has been read. Drivers look at it after each chunk."""

    backlog = 0
    """How many bytes have come since the last output. The next call may have to translate them all."""
    is_done = False
    """True if the rest of the body cannot matter, so that it need not be read."""
    has_ended = False
    """True once the client has its last event. The rest of the body is worth only a short wait."""
    is_relayed = False
    """True if what follows the last event is passed on too, such as `[DONE]` after a Responses stream."""


class UpstreamResponse(Progress):
    """One response from an upstream. A stream is transcoded at once, and any other body is collected up to a limit.

    Keys are hidden in all that it returns but a model's own output, which must arrive unchanged. `translate` returns
    the client's body for a collected one, or None if the turn is paused.
    """

    def __init__(
        self,
        status: int,
        headers: Mapping[str, str],
        transcoder: Transcoder,
        wants_stream: bool,
        secrets: Secrets,
        translate: Callable[[bytes], bytes | None] | None = None,
        upstream: Upstream | None = None,
    ) -> None:
        self.status, self.transcoder = status, transcoder
        self.headers = secrets.hide_in_headers(kept_headers(headers))
        self.is_success = 200 <= status < 300
        self.is_stream = self.is_success and wants_stream
        self.body = bytearray()
        self.error: StreamsigError | None = None
        self.backlog, self.is_done, self.has_ended, self.is_relayed = 0, False, False, transcoder.is_native
        self._is_flowing = False
        self._max_bytes = transcoder.limits.max_event_bytes if self.is_success else _MAX_ERROR_BYTES
        self._secrets, self._translate = secrets, translate or WholeAnswer(transcoder).translate
        self._exception, self._upstream = headers.get("x-amzn-errortype", ""), upstream

    @property
    def is_paused(self) -> bool:
        return self.transcoder.is_paused and not self.error

    @property
    def client_status(self) -> int:
        """The client's status, as far as the upstream's decides it. Only an error's status is passed on."""
        return 200 if self.is_success else self.status if 400 <= self.status < 600 else 502

    def feed(self, chunk: bytes) -> list[bytes]:
        """Return the pieces to write to the client."""
        if not self.is_stream:
            self.body += chunk
            self.backlog, self.is_done = len(self.body), len(self.body) > self._max_bytes
            return []
        output = self.transcoder.feed(chunk)
        if output and self._is_flowing and not self.transcoder.has_ended:  # this saves 0.7 of an event's 3 microseconds
            self.backlog = 0
            return self._hide_in_comments(output) if self.is_relayed else [output]
        self.backlog += len(chunk)
        return self._pieces(output)

    def keepalive(self) -> list[bytes]:
        return self.transcoder.writes(self.transcoder.keepalive()) if self.is_stream else []

    def end_stream(self, failure: StreamsigError | None) -> list[bytes]:
        pieces = self._pieces(self.transcoder.close(failure))
        self._set_error(self.transcoder.error)
        return pieces

    def reply(self, failure: StreamsigError | None) -> Reply:
        """Return the reply for a body that was collected. `failure` says why it could not be read to its end."""
        if not self.is_success:
            return self._http_error_reply(b"" if failure else bytes(self.body))  # a cut body may end inside a key
        if failure:
            return self.error_reply(failure)
        try:
            body = self._translate(bytes(self.body)) or b""
        except StreamsigError as error:
            error.status = 502 if error.status == 500 else error.status
            return self.error_reply(error)
        failure = self.transcoder.error
        if isinstance(failure, UpstreamError) and not self.transcoder.started:  # an SDK would take 200 for an answer
            return self.error_reply(failure, self._hide(body))
        return Reply(200, self._hide(body) if failure else body, JSON | self.headers)

    def _pieces(self, output: bytes) -> list[bytes]:
        transcoder = self.transcoder
        self.is_done, self.has_ended, self._is_flowing = transcoder.is_spent, transcoder.has_ended, transcoder.started
        if not output:
            return []
        self.backlog = 0
        if transcoder.error or not transcoder.started or (self.has_ended and _ERROR_FIELD.search(output)):
            return [self._hide(piece) for piece in transcoder.writes(output)]
        return self._hide_in_comments(output)

    def _hide_in_comments(self, output: bytes) -> list[bytes]:
        if output.startswith(b":") or b"\n:" in output or b"\r:" in output:
            return [_COMMENT.sub(lambda comment: self._secrets.hide(comment[0]), output)]
        return [output]

    def _hide(self, output: bytes) -> bytes:
        """Hide keys in output that is not the model's, and in the transcoder's error."""
        self._set_error(self.transcoder.error)
        return self._secrets.hide(output)

    def _set_error(self, error: StreamsigError | None) -> None:
        self.error = error
        if error:
            self._secrets.hide_in_error(error)
            error.__traceback__ = error.__context__ = None  # their frames would hold the request in a cycle

    def error_reply(self, error: StreamsigError, native_body: bytes | None = None) -> Reply:
        self._set_error(error)
        if self._upstream and not native_body and isinstance(error, UpstreamError) and error.kind == "authentication":
            name_in_error(self._upstream, error)  # or the user would think that their own login had failed
        reply = error_reply(error, self.transcoder.client)
        return Reply(reply.status, native_body or reply.body, reply.headers | self.headers)

    def _http_error_reply(self, body: bytes) -> Reply:
        if 300 <= self.status < 400:  # following a redirect or passing it on would send a key to a host nobody chose
            message = f"the upstream answered HTTP {self.status}; redirects are not followed"
            return self.error_reply(UpstreamError(message, status=self.client_status))
        body = self._secrets.hide(body)
        error = http_error(self.status, body, self._exception)
        is_native = self.transcoder.upstream == self.transcoder.client and protocols.is_error(body, DEFAULT_LIMITS)
        return self.error_reply(error, body if is_native else None)
