"""Decides each step of one request: what to send upstream, whether to retry, and what the client gets."""

import logging
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from streamsig import protocols
from streamsig.errors import MalformedError, StreamsigError, excerpt
from streamsig.formats.jsonio import dumps, load_object
from streamsig.formats.sse import OutputReader
from streamsig.gateway import replies
from streamsig.gateway.incoming import ENDPOINTS, Incoming
from streamsig.gateway.recorder import Recording
from streamsig.gateway.replies import Answer, Reply
from streamsig.gateway.upstreams import Upstream, url_of
from streamsig.limits import UNLIMITED
from streamsig.protocols.endpoint import Operation
from streamsig.protocols.upstream_errors import is_signature_refusal
from streamsig.signature.stripping import without_reasoning
from streamsig.translate.turn import Turn
from streamsig.translate.whole import translate_whole

log = logging.getLogger("streamsig")

_CLIENT_WENT_AWAY = 499
_SHORTEST_KEY = 8  # a shorter key is a placeholder, and hiding it would garble ordinary words


class Send(Struct, frozen=True):
    """POST this request to an upstream."""

    url: str
    headers: dict[str, str]
    body: bytes

    def __repr__(self) -> str:
        return f"<Send {len(self.body)} bytes>"  # the headers hold a key, and the body holds signatures


class Finish(Struct, frozen=True):
    """Write these last pieces of the client's stream, and end it."""

    pieces: list[bytes]


class Attempt:
    """Holds everything that depends on the upstream: the translated body, the URL, the key and the transcoder."""

    def __init__(self, incoming: Incoming, upstream: Upstream, turn: Turn) -> None:
        self.turn, self.transcoder = turn, turn.transcoder()
        self._key = upstream.api_key or ""
        self._endpoint = ENDPOINTS[upstream.protocol]
        self._counting = self._endpoint.counting if incoming.operation == "count" else None
        operation: Operation = "count" if self._counting else "stream" if turn.stream else "generate"
        self._url = url_of(upstream, turn.model or "", operation)
        self._headers = self._build_headers(incoming.headers)
        self._body = turn.body

    def request(self) -> Send:
        body = self._body
        if self._counting:
            body = dumps(self._counting.request(load_object(body, UNLIMITED), self.turn.model or ""))
        return Send(self._url, self._headers, body)

    def drop_reasoning(self) -> bool:
        """Take the reasoning out of the request, and start a new transcoder. Return False if there was none."""
        turn = self.turn
        stripped = without_reasoning(self._body, turn.upstream, traits={"*": turn.traits}, limits=UNLIMITED)
        if stripped is None:
            return False
        self._body, self.transcoder = stripped, turn.transcoder()
        return True

    def translate_count(self, body: bytes) -> bytes:
        """Return the client's body for the upstream's token count."""
        theirs, ours = self._counting, ENDPOINTS[self.turn.client].counting
        assert theirs and ours
        count = load_object(body, self.turn.limits).get(theirs.count_field)
        if not isinstance(count, int):
            raise MalformedError(f"the upstream's count has no {theirs.count_field}")
        return body if ours is theirs else dumps({**ours.extra_fields, ours.count_field: count})

    def hide_key(self, data: bytes) -> bytes:
        """Some upstreams quote the key in their errors."""
        return data.replace(self._key.encode(), b"(the key)") if len(self._key) >= _SHORTEST_KEY else data

    def _build_headers(self, client_headers: Mapping[str, str]) -> dict[str, str]:
        """The headers are built from nothing, so that the client's credentials and cookies cannot be among them."""
        endpoint = self._endpoint
        headers = {**replies.JSON, "user-agent": "streamsig", "accept-encoding": "gzip", **endpoint.headers}
        if self.turn.client == self.turn.upstream:
            headers |= replies.safe_headers(client_headers, endpoint.relayed_headers)
        if self._key:
            headers[endpoint.key_header] = endpoint.key_prefix + self._key
        return headers


class Exchange:
    """Call `next_step` until it returns `Reply` or `Finish`.

    After each `Send`, pass the response's status and headers to `begin_answer`. Then pass its body to `feed`, until
    the body ends or `is_done`. The exchange writes the request's log line and its recordings itself.
    """

    def __init__(self, incoming: Incoming, attempt: Attempt, record: Path | None) -> None:
        self._incoming, self._attempt, self._record = incoming, attempt, record
        self._answer: Answer | None = None
        self._recording: Recording | None = None
        self._array = _ArrayWriter() if incoming.wants_array else None
        self._must_send = self._may_retry = True
        self._has_sent_headers = self._has_sent_events = self._has_logged = False
        self._start_time = time.monotonic()

    def next_step(self, failure: StreamsigError | None = None) -> Send | Reply | Finish:
        """`failure` says why the last request could not be sent, or why its answer could not be read."""
        if not self._must_send and (last_step := self._conclude(failure)):
            return last_step
        self._must_send, self._answer = False, None
        return self._attempt.request()

    def begin_answer(self, status: int, headers: Mapping[str, str]) -> dict[str, str] | None:
        """Return the client's headers if its stream starts now, with status 200."""
        answer = self._answer = Answer(status, headers, self._attempt.transcoder, self._attempt.turn.stream)
        self._recording = self._new_recording(".sse") if answer.is_stream else None
        if self._has_sent_headers or not answer.is_stream:
            return None
        self._has_sent_headers = True
        return (replies.JSON if self._array else replies.EVENT_STREAM) | answer.headers

    def feed(self, chunk: bytes) -> list[bytes]:
        """Return the pieces to write to the client."""
        assert self._answer
        if self._recording:
            self._recording.write(chunk)
        return self._release(self._answer.feed(chunk))

    @property
    def is_done(self) -> bool:
        """True if the rest of this answer need not be read."""
        return self._must_send or self._answer is None or self._answer.is_done

    def keepalive(self) -> list[bytes]:
        sign = self._attempt.transcoder.keepalive() if self._has_sent_headers else b""
        return [self._for_client(sign)] if sign else []

    def close(self) -> None:
        """Log the request as abandoned by the client, unless it has ended."""
        self._log(_CLIENT_WENT_AWAY)

    def _conclude(self, failure: StreamsigError | None) -> Reply | Finish | None:
        """Return the last step, or None to retry."""
        answer = self._answer
        if answer and answer.is_stream:
            pieces = self._release(answer.end_stream(failure))
            return None if self._must_send else self._finish(pieces)
        if failure:
            return self._fail(failure)
        assert answer
        body, headers = bytes(answer.body), replies.JSON | answer.headers
        if answer.is_success:
            return self._reply(body, headers)
        if self._prepare_retry(answer.status, body):
            return None
        error, body = answer.translate_error(self._attempt.hide_key(body))
        return self._report(error, Reply(error.status, body, headers))

    def _prepare_retry(self, status: int, error_text: bytes | str) -> bool:
        """If the upstream rejected a signature, arrange one retry without reasoning, and return True."""
        if self._may_retry and is_signature_refusal(status, error_text):
            self._may_retry = False
            self._must_send = self._attempt.drop_reasoning()
            if self._must_send:
                log.warning("%s: the upstream refused a signature; retrying once without reasoning", self._name)
        return self._must_send

    def _release(self, pieces: list[bytes]) -> list[bytes]:
        """Return the client's pieces, or nothing if they report an early error that a retry will replace."""
        if not pieces:
            return pieces
        transcoder = self._attempt.transcoder
        if transcoder.error and not self._has_sent_events and self._prepare_retry(400, transcoder.error.message):
            return []
        self._has_sent_events = transcoder.started
        return [self._for_client(piece) for piece in pieces]

    def _for_client(self, piece: bytes) -> bytes:
        if self._attempt.transcoder.error:
            piece = self._attempt.hide_key(piece)
        return self._array.write(piece) if self._array else piece

    def _finish(self, pieces: list[bytes]) -> Finish:
        self._log(200)
        return Finish([*pieces, self._array.close()] if self._array else pieces)

    def _reply(self, body: bytes, headers: dict[str, str]) -> Reply | Finish:
        try:
            if self._incoming.operation == "count":
                body = self._attempt.translate_count(body)
            else:
                if recording := self._new_recording(".json"):
                    recording.write(body)
                body = translate_whole(body, self._attempt.transcoder)
        except StreamsigError as error:
            status = 502 if error.status == 500 else error.status
            return self._fail(StreamsigError(error.message, kind=error.kind, status=status))
        self._log(200)
        return Reply(200, body, headers)

    def _fail(self, error: StreamsigError) -> Reply | Finish:
        body = self._attempt.hide_key(protocols.error_body(error, self._incoming.client))
        return self._report(error, Reply(error.status, body, replies.JSON))

    def _report(self, error: StreamsigError, reply: Reply) -> Reply | Finish:
        """Return `reply`, unless the client's stream has started. Then the error can only be sent as an event."""
        self._log(error.status, error)
        if self._has_sent_headers:
            return self._finish([self._for_client(self._attempt.transcoder.close(error))])
        return reply

    def _new_recording(self, suffix: str) -> Recording | None:
        return Recording(self._record, self._attempt.turn.upstream, suffix) if self._record else None

    def _log(self, status: int, error: StreamsigError | None = None) -> None:
        """Only the first call logs, so that each request has one line."""
        if self._has_logged:
            return
        self._has_logged = True
        attempt = self._attempt
        error, usage = error or attempt.transcoder.error, attempt.transcoder.usage
        codes = Counter(note.code for note in (*attempt.turn.notes, *attempt.transcoder.notes))
        log.info(
            "%s status=%d tokens=%s notes=%s time=%.0fms%s",
            self._name,
            status,
            f"{usage.input_tokens}+{usage.output_tokens}" if usage else "none",
            ",".join(f"{code}*{count}" for code, count in codes.items()) or "none",
            (time.monotonic() - self._start_time) * 1000,
            attempt.hide_key(f" error={error.message!r}".encode()).decode()[:400] if error else "",
        )

    @property
    def _name(self) -> str:
        turn = self._attempt.turn
        return f"{turn.client}>{turn.upstream} model={excerpt(turn.model or '')}"


class _ArrayWriter:
    """Rewrites our own SSE as a JSON array."""

    def __init__(self) -> None:
        self._reader = OutputReader()
        self._separator = b"["

    def write(self, stream: bytes) -> bytes:
        out: list[bytes] = []
        for payload in self._reader.payloads(stream):
            out += (self._separator, payload)
            self._separator = b",\n"
        return b"".join(out) or b"\n"  # white space serves as an array's keep-alive

    def close(self) -> bytes:
        return b"[]" if self._separator == b"[" else b"]"
