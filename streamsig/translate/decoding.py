"""The one reader of an upstream's frames, and the public `Decoder` and `Encoder`."""

import re
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import Generic, TypeVar

from streamsig import events as ev
from streamsig import protocols
from streamsig.errors import MalformedError, StreamsigError, TruncatedError, UsageError
from streamsig.formats.frame import ErrorData
from streamsig.formats.jsonio import dumps, load_object
from streamsig.formats.sse import Framer
from streamsig.limits import UNLIMITED, Limits
from streamsig.notes import Note
from streamsig.protocols import ProtocolName
from streamsig.protocols.errors import error_in
from streamsig.streams.blocks import Blocks, EventSink, Sink
from streamsig.streams.context import Context

Out = TypeVar("Out")

_COMMENT = re.compile(rb"(?<![^\r\n]):")
_MOST_KEEPALIVES = 10_000  # a comment of two bytes can become a keep-alive of hundreds

_BETWEEN, _ENDED = "between blocks", "after the stream has ended"
_TEXT, _REASONING, _CALL = "inside text", "inside reasoning", "inside a call"
_ORDER: dict[type, tuple[str, str]] = {  # where each event may come, and where the stream is after it
    ev.Start: ("before Start", _BETWEEN),
    ev.TextStart: (_BETWEEN, _TEXT),
    ev.TextDelta: (_TEXT, _TEXT),
    ev.Citation: (_TEXT, _TEXT),
    ev.TextEnd: (_TEXT, _BETWEEN),
    ev.ReasoningStart: (_BETWEEN, _REASONING),
    ev.ReasoningDelta: (_REASONING, _REASONING),
    ev.ReasoningEnd: (_REASONING, _BETWEEN),
    ev.CallStart: (_BETWEEN, _CALL),
    ev.ArgumentsDelta: (_CALL, _CALL),
    ev.CallEnd: (_CALL, _BETWEEN),
    ev.Image: (_BETWEEN, _BETWEEN),
    ev.Search: (_BETWEEN, _BETWEEN),
    ev.PartSignature: (_BETWEEN, _BETWEEN),
    ev.Finish: (_BETWEEN, _ENDED),
}


class StreamReader(Generic[Out]):
    """Cuts bytes into frames and decodes each one into `sink`. Every fault ends in `fail`, and none is raised.

    If `relay` is given, it takes each frame instead, even after the turn has ended, and returns the output for it.
    """

    def __init__(
        self,
        protocol: ProtocolName,
        context: Context,
        sink: Sink,
        relay: Callable[[bytes | None, bytes | None], Out] | None = None,
        reads_content: bool = True,
    ) -> None:
        self.blocks = Blocks(context, sink, reads_content)
        self.wire = protocols.get(protocol).decoder(self.blocks)
        self.error: StreamsigError | None = None
        self.error_output: Out | None = None
        self.is_spent = False
        self.is_answered = False
        """True if the client has all its output, and the stream is read only for its usage."""
        self._protocol, self._context, self._relay = protocol, context, relay
        self.framer = Framer(context.limits)
        self._keepalives_left = _MOST_KEEPALIVES

    def read(self, chunk: bytes) -> list[Out]:
        """Return the output for every frame that `chunk` completes."""
        blocks = self.blocks
        out = blocks.out = []
        try:
            if self._wants_frames():
                for data, raw in self.framer.feed(chunk):
                    self._take(data, raw)
                    if blocks.over and not self._wants_frames():
                        break
        except StreamsigError as error:
            self.fail(error)
        return out

    def end(self, cause: StreamsigError | None) -> list[Out]:
        """Return the last output. If the turn is unfinished, fail with `cause` or a TruncatedError."""
        out = self.blocks.out = []
        try:
            if self._wants_frames():
                data, raw = self.framer.close()  # a frame that lacks only its blank line is accepted
                if data and (isinstance(data, ErrorData) or protocols.is_event(data, self._context.limits)):
                    self._take(data, raw)
                elif self.framer.has_begun_event and not b"[DONE]".startswith(data or b"{"):
                    if not self.blocks.over and (self.wire.may_stop_early or b'"error' in (data or b"")):
                        raise cause or self._truncated()
                    self._context.note("ending", "stream", "the input ended inside an event, which was left out")
            if not self.blocks.over:
                self.wire.end_of_input()
            if not (self.blocks.over or self.is_paused):
                raise cause or self._truncated()
        except StreamsigError as error:
            self.fail(error)
        return out

    @property
    def is_paused(self) -> bool:
        return self.wire.pauses is not None and self.wire.pauses.is_paused and not self.blocks.over

    def resume(self, body: bytes) -> bytes:
        """Return the request that continues the paused answer to `body`, and get ready for its answer."""
        wire = self.wire
        if not (self.is_paused and wire.pauses):
            raise UsageError("resume() was called, but the turn is not paused")
        wire.pauses.is_paused, wire.pauses.earlier_usage = False, wire.usage()
        wire.pauses.left -= 1
        wire.counts, wire.raw_reason = None, ""
        self.framer = Framer(self._context.limits)
        request = load_object(body, UNLIMITED)
        wire.resume(request, wire.pauses.take_events())
        return dumps(request)

    def fail(self, error: StreamsigError) -> None:
        """End the turn with a `Failure` event, unless it has ended already, and take no more input."""
        self.is_spent = True
        if self.is_answered and not self.blocks.over and error.kind != "context_overflow":
            self._context.note("ending", "usage", f"the stream failed after the stop sequence: {error.message}")
            try:
                self.blocks.emit(ev.Finish("end", self.wire.usage()))
            except StreamsigError as later_error:
                error = later_error
        if not self.blocks.over:
            self.error = error
            self.blocks.fail(error)
            self.error_output = self.blocks.out[-1]

    def decode_opening(self, data: bytes) -> None:
        """Decode a payload that comes before the turn has started. It may be a whole response or another protocol's."""
        payload = {}
        if self.wire.may_be_whole(data):
            with suppress(MalformedError):  # `decode` deals with anything that is not a JSON object
                payload = load_object(data, self._context.limits)
        try:
            if self.wire.is_whole(payload):
                self.wire.was_whole = self.wire.reads_content = self.blocks.wants_content = True
                self.wire.decode_whole(payload)
            else:
                self.wire.decode(data)
        except MalformedError:
            self._reject_other_protocol(data)
            raise
        if not self.blocks.started:
            self._reject_other_protocol(data)

    def _wants_frames(self) -> bool:
        return not (self.is_spent if self._relay else self.blocks.over)

    def _take(self, data: bytes | None, raw: bytes | None) -> None:
        if isinstance(data, ErrorData) and not self.blocks.over and not (self._relay and self._is_native_error(data)):
            raise error_in(data, self._context.limits)
        if self._relay:
            self.blocks.out.append(self._relay(data, raw))
        elif data is None:
            if raw and raw[0] in b":\r\n":  # each comment becomes a keep-alive
                for _ in islice(_COMMENT.finditer(raw), self._keepalives_left):
                    self._keepalives_left -= 1
                    self.blocks.emit(ev.KeepAlive())
        else:
            (self.wire.decode if self.blocks.started else self.decode_opening)(data)

    def _is_native_error(self, data: bytes) -> bool:
        """True if the protocol's clients would see the error in this data."""
        return protocols.recognise(data) == self._protocol and (
            protocols.is_error(data, self._context.limits) or load_object(data).get("type") == "error"
        )

    def _reject_other_protocol(self, data: bytes) -> None:
        if (other := protocols.recognise(data)) not in (None, self._protocol):
            raise MalformedError(f"wrong protocol: expected {self._protocol} events, but these are {other}")

    def _truncated(self) -> TruncatedError:
        if self.blocks.started:
            return TruncatedError("the upstream's stream ended before the response was complete")
        return TruncatedError(f"the input ended without any {self._protocol} event: it is empty or no stream")


def as_bytes(chunk: object) -> bytes:
    if not isinstance(chunk, (bytes, bytearray, memoryview)):
        raise UsageError(f"feed() takes bytes, not {type(chunk).__name__}")
    return bytes(chunk)


class Decoder:
    """Turns an upstream's bytes into events. A fault is returned as a last `Failure` event, and never raised."""

    def __init__(self, protocol: ProtocolName, *, limits: Limits | None = None) -> None:
        context = Context(limits=limits)
        self.notes: list[Note] = context.notes
        self._reader: StreamReader[ev.Event] = StreamReader(protocol, context, EventSink(lambda event: event))
        self._is_closed = False

    def feed(self, chunk: bytes) -> list[ev.Event]:
        if self._is_closed:
            raise UsageError("feed() was called after close()")
        return self._reader.read(as_bytes(chunk))

    def close(self) -> list[ev.Event]:
        was_closed, self._is_closed = self._is_closed, True
        return [] if was_closed else self._reader.end(None)


class Encoder:
    """Turns events into a client's bytes. The events must keep the order that `streamsig.events` describes."""

    def __init__(self, protocol: ProtocolName, *, model: str | None = None, limits: Limits | None = None) -> None:
        context = Context(model, limits)
        self.notes: list[Note] = context.notes
        self._wire = protocols.get(protocol).encoder(context)
        self._state = "before Start"

    def encode(self, event: ev.Event) -> bytes:
        """Return the event's bytes. Raises LimitError if the protocol would have to hold back too much."""
        if not isinstance(event, ev.Event):
            raise UsageError(f"expected an event, got {type(event).__name__}")
        needed, following = _ORDER.get(type(event), (self._state, self._state))
        if needed != self._state or self._state == _ENDED:
            raise UsageError(f"{type(event).__name__} cannot come {self._state}")
        self._state = _ENDED if isinstance(event, ev.Failure) else following
        return self._wire.encode(event)
