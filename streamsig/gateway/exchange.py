"""Decides each step of one request: what to send upstream, whether to retry, and what the client gets."""

import logging
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from streamsig.errors import StreamsigError, excerpt
from streamsig.formats.sse import OutputReader
from streamsig.gateway import replies
from streamsig.gateway.attempt import Attempt, Send
from streamsig.gateway.incoming import Incoming
from streamsig.gateway.replies import Answer, Reply, error_reply
from streamsig.gateway.safe_recorder import SafeRecorder
from streamsig.protocols.upstream_errors import is_signature_refusal

log = logging.getLogger("streamsig")

_CLIENT_WENT_AWAY = 499


class Finish(Struct, frozen=True):
    """Write these last pieces of the client's stream, and end it."""

    pieces: list[bytes]


class Exchange:
    """Call `next_step` until it returns `Reply` or `Finish`.

    After each `Send`, pass the response's status and headers to `begin_answer`. Then pass its body to `feed`, until
    the body ends or `is_done`. The exchange writes the request's log line and its recordings itself.
    """

    def __init__(self, incoming: Incoming, attempt: Attempt, record: Path | None) -> None:
        self._incoming, self._attempt, self._record = incoming, attempt, record
        self._answer: Answer | None = None
        self._recorder: SafeRecorder | None = None
        self._array = _ArrayWriter() if incoming.wants_array else None
        self._must_send = self._may_retry = True
        self._needs_new_connection = False
        self._has_sent_headers = self._has_sent_events = self._has_logged = False
        self._start_time = time.monotonic()

    def next_step(self, failure: StreamsigError | None = None) -> Send | Reply | Finish:
        """`failure` says why the last request could not be sent, or why its answer could not be read."""
        if not self._must_send and (last_step := self._conclude(failure)):
            return last_step
        self._must_send, self._answer = False, None
        self._close_recording()
        step = self._attempt.request(self._needs_new_connection)
        self._recorder = SafeRecorder(self._record, step, self._attempt.secrets) if self._record else None
        return step

    def report_stale_connection(self) -> None:
        """Say that the connection was a reused one, and closed. If no answer came, the request is sent once more."""
        if self._answer is None and not self._needs_new_connection:
            self._must_send = self._needs_new_connection = True

    def interrupt(self, error: StreamsigError) -> Reply | Finish:
        """Return the last step now. Unless its answer is complete, the client is told `error`."""
        self._may_retry = False
        return (None if self._must_send else self._conclude(error)) or self._fail(error)

    def begin_answer(self, status: int, headers: Mapping[str, str]) -> dict[str, str] | None:
        """Return the client's headers if its stream starts now, with status 200."""
        answer = self._answer = self._attempt.begin_answer(status, headers)
        if self._recorder:
            self._recorder.begin(status, headers)
        if self._has_sent_headers or not answer.is_stream:
            return None
        self._has_sent_headers = True
        return (replies.JSON if self._array else replies.EVENT_STREAM) | answer.headers

    def feed(self, chunk: bytes) -> list[bytes]:
        """Return the pieces to write to the client."""
        assert self._answer
        if self._recorder:
            self._recorder.write(chunk)
        return self._release(self._answer.feed(chunk))

    @property
    def is_done(self) -> bool:
        """True if the rest of this answer need not be read."""
        return self._must_send or self._answer is None or self._answer.is_done

    @property
    def has_ended(self) -> bool:
        return self._attempt.transcoder.has_ended

    @property
    def is_relayed(self) -> bool:
        return self._attempt.transcoder.is_native

    @property
    def backlog(self) -> int:
        """How many bytes the next call to `feed` or `next_step` may have to work through."""
        is_streaming = self._has_sent_events and not self._must_send
        request_bytes = 0 if is_streaming else len(self._attempt.turn.body)  # a retry reads the request again
        return max(request_bytes, self._answer.backlog if self._answer else 0)

    def keepalive(self) -> list[bytes]:
        sign = self._attempt.transcoder.keepalive() if self._has_sent_headers else b""
        return [self._for_client(sign)] if sign else []

    def close(self) -> None:
        """Log the request as abandoned by the client, unless it has ended."""
        self._close_recording()
        self._log(200 if self.has_ended else _CLIENT_WENT_AWAY)

    def _conclude(self, failure: StreamsigError | None) -> Reply | Finish | None:
        """Return the last step, or None to retry."""
        self._close_recording(None if self.has_ended else failure)
        answer = self._answer
        if answer and answer.is_stream:
            pieces = self._release(answer.end_stream(failure))
            return None if self._must_send else self._finish(pieces)
        if answer is None:
            assert failure
            return self._fail(failure)
        if not answer.is_success and self._prepare_retry(answer.status, bytes(answer.body)):
            return None
        reply = answer.reply(failure, self._attempt.translate_count if self._incoming.operation == "count" else None)
        return self._report(answer.error, reply)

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
        return self._array.write(piece) if self._array else piece

    def _finish(self, pieces: list[bytes]) -> Finish:
        self._log(200)
        return Finish([*pieces, self._array.close()] if self._array else pieces)

    def _fail(self, error: StreamsigError) -> Reply | Finish:
        self._attempt.secrets.hide_in_error(error)
        return self._report(error, error_reply(error, self._incoming.client))

    def _report(self, error: StreamsigError | None, reply: Reply) -> Reply | Finish:
        """Return `reply`, unless the client's stream has started. Then the error can only be sent as an event."""
        self._log(reply.status, error)
        if self._has_sent_headers:
            return self._finish([self._for_client(self._attempt.transcoder.close(error))])
        return reply

    def _close_recording(self, failure: StreamsigError | None = None) -> None:
        recorder, self._recorder = self._recorder, None
        if recorder:
            recorder.close(failure)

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
            f" error={error.message!r}"[:400] if error else "",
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
