"""One request's way to an upstream and back. No I/O."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path

import httpx
from msgspec import Struct

from streamsig import protocols
from streamsig.errors import MalformedError, StreamsigError, excerpt
from streamsig.formats.jsonio import dumps, load_object
from streamsig.formats.sse import Framer
from streamsig.gateway import replies
from streamsig.gateway.recorder import Recording
from streamsig.gateway.replies import Reply
from streamsig.gateway.upstreams import Upstream
from streamsig.limits import UNLIMITED
from streamsig.protocols.endpoint import Operation
from streamsig.protocols.upstream_errors import is_signature_refusal
from streamsig.signature.stripping import without_reasoning
from streamsig.translate.turn import Turn
from streamsig.translate.whole import translate_whole

log = logging.getLogger("streamsig")

_SHORTEST_KEY = 8  # anything shorter is a placeholder, and hiding it would garble ordinary words


class Route(Struct, frozen=True):
    client: str
    operation: Operation
    model: str | None
    """If the path names it."""
    wants_array: bool
    """A Gemini stream without alt=sse."""


class Exchange:
    def __init__(
        self,
        route: Route,
        upstream: Upstream,
        turn: Turn,
        client_headers: Mapping[str, str],
        record: Path | None,
    ) -> None:
        self.turn = turn
        self.transcoder = turn.transcoder()
        self.error: StreamsigError | None = None
        self._upstream, self._record = upstream, record
        self._endpoint = protocols.get(upstream.protocol).endpoint
        self._counting = self._endpoint.counting if route.operation == "count" else None
        self._url = upstream.url(
            turn.model or "", "count" if self._counting else "stream" if turn.stream else "generate"
        )
        self._headers = self._upstream_headers(client_headers)
        self._body = turn.body
        self._may_retry = True
        self._has_begun = False
        self._array = _ArrayWriter() if route.wants_array else None
        self._began = time.monotonic()
        self._is_logged = False

    def request(self, timeout: httpx.Timeout) -> httpx.Request:
        body = self._body
        if self._counting:
            body = dumps(self._counting.request(load_object(body, UNLIMITED), self.turn.model or ""))
        extensions = {"timeout": timeout.as_dict()}
        return httpx.Request("POST", self._url, headers=self._headers, content=body, extensions=extensions)

    def is_stream(self, response: httpx.Response) -> bool:
        return self.turn.stream and response.is_success

    def most_bytes(self, response: httpx.Response) -> int:
        return self.turn.limits.max_event_bytes if response.is_success else replies.MOST_ERROR_BYTES

    def retries(self, status: int, body: bytes | str) -> bool:
        """Whether to send the request again, now without its reasoning."""
        if not (self._may_retry and is_signature_refusal(status, body)):
            return False
        self._may_retry = False
        turn = self.turn
        stripped = without_reasoning(self._body, turn.upstream, traits={"*": turn.traits}, limits=UNLIMITED)
        if stripped is None:
            return False
        log.warning("%s: the upstream refused a signature; retrying once without reasoning", self._name)
        self._body, self.transcoder = stripped, turn.transcoder()
        return True

    def piece_unless_retrying(self, data: bytes) -> bytes | None:
        """None to send the request again: a refusal came as an event, before the client was sent any of the turn."""
        error = self.transcoder.error
        if error and not self._has_begun and self.retries(400, error.message):
            return None
        self._has_begun = self.transcoder.started
        return self.piece(data)

    def tap(self, suffix: str = ".sse") -> Callable[[bytes], None] | None:
        return Recording(self._record, self.turn.upstream, suffix).write if self._record else None

    def stream_headers(self, response: httpx.Response) -> dict[str, str]:
        return (replies.JSON if self._array else replies.EVENT_STREAM) | replies.kept_headers(response.headers)

    def piece(self, data: bytes) -> bytes:
        """A piece of the client's stream, as this client wants it."""
        if self.transcoder.error:
            data = self._without_key(data)
        return self._array.write(data) if self._array else data

    def last_piece(self) -> bytes:
        return self._array.close() if self._array else b""

    def reply(self, response: httpx.Response, body: bytes) -> Reply:
        """The client's answer for one that is no stream."""
        turn, headers = self.turn, replies.JSON | replies.kept_headers(response.headers)
        if not response.is_success:
            error, body = replies.refusal(response.status_code, self._without_key(body), turn.upstream, turn.client)
            self.log(error.status, error)
            return Reply(error.status, body, headers)
        try:
            answer = self._count(body) if self._counting else self._whole(body)
        except StreamsigError as error:
            status = 502 if error.status == 500 else error.status
            return self.failure(StreamsigError(error.message, kind=error.kind, status=status))
        self.log(200)
        return Reply(200, answer, headers)

    def failure(self, error: StreamsigError) -> Reply:
        self.log(error.status, error)
        return Reply(error.status, self._without_key(protocols.error_body(error, self.turn.client)), replies.JSON)

    def log(self, status: int, error: StreamsigError | None = None) -> None:
        """The request's one line."""
        if self._is_logged:
            return
        self._is_logged = True
        self.error = error = error or self.transcoder.error
        usage = self.transcoder.usage
        codes = Counter(note.code for note in (*self.turn.notes, *self.transcoder.notes))
        log.info(
            "%s status=%d tokens=%s notes=%s time=%.0fms%s",
            self._name,
            status,
            f"{usage.input_tokens}+{usage.output_tokens}" if usage else "none",
            ",".join(f"{code}*{count}" for code, count in codes.items()) or "none",
            (time.monotonic() - self._began) * 1000,
            self._without_key(f" error={error.message!r}".encode()).decode()[:400] if error else "",
        )

    @property
    def _name(self) -> str:
        return f"{self.turn.client}>{self.turn.upstream} model={excerpt(self.turn.model or '')}"

    def _whole(self, body: bytes) -> bytes:
        if write := self.tap(".json"):
            write(body)
        return translate_whole(body, self.transcoder)

    def _count(self, body: bytes) -> bytes:
        theirs, ours = self._counting, protocols.get(self.turn.client).endpoint.counting
        assert theirs and ours
        count = load_object(body, self.turn.limits).get(theirs.field)
        if not isinstance(count, int):
            raise MalformedError(f"the upstream's count has no {theirs.field}")
        return body if ours is theirs else dumps({**ours.extra_fields, ours.field: count})

    def _upstream_headers(self, client_headers: Mapping[str, str]) -> dict[str, str]:
        """Made afresh, so that no credential or cookie of the client's can be among them."""
        endpoint = self._endpoint
        headers = {**replies.JSON, "user-agent": "streamsig", "accept-encoding": "gzip", **endpoint.headers}
        if self.turn.client == self.turn.upstream:
            headers |= replies.plain_headers(client_headers, endpoint.relayed_headers)
        if key := self._upstream.api_key:
            name, scheme = endpoint.key_header
            headers[name] = scheme + key
        return headers

    def _without_key(self, data: bytes) -> bytes:
        """Some upstreams quote the key in an error."""
        key = self._upstream.api_key or ""
        return data.replace(key.encode(), b"(the key)") if len(key) >= _SHORTEST_KEY else data


class _ArrayWriter:
    """Our SSE as a JSON array."""

    def __init__(self) -> None:
        self._framer = Framer(UNLIMITED)
        self._separator = b"["

    def write(self, stream: bytes) -> bytes:
        out: list[bytes] = []
        for data, _ in self._framer.feed(stream):
            if data and data.lstrip().startswith(b"{"):
                out += (self._separator, data)
                self._separator = b",\n"
        return b"".join(out) or b"\n"  # white space is its keep-alive

    def close(self) -> bytes:
        return b"[]" if self._separator == b"[" else b"]"
