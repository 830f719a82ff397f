"""The one reader of an upstream's frames, and the public `Decoder` and `Encoder`."""

import re
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import Generic, TypeVar

from streamsig import events as ev
from streamsig import protocols
from streamsig.errors import MalformedError, StreamsigError, TruncatedError, UsageError
from streamsig.formats.jsonio import load_object
from streamsig.formats.sse import Framer
from streamsig.limits import Limits
from streamsig.notes import Note
from streamsig.protocols import ProtocolName
from streamsig.streams.blocks import Blocks
from streamsig.streams.context import Context
from streamsig.streams.sink import EventSink, Sink

Out = TypeVar("Out")

_COMMENT = re.compile(rb"(?<![^\r\n]):")
_MOST_KEEPALIVES = 10_000  # a comment of two bytes can become a keep-alive of hundreds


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
    ) -> None:
        self.blocks = Blocks(context, sink)
        self.wire = protocols.get(protocol).decoder(self.blocks)
        self.error: StreamsigError | None = None
        self.error_output: Out | None = None
        self.is_spent = False
        self._protocol, self._context, self._relay = protocol, context, relay
        self._framer = Framer(context.limits)
        self._keepalives_left = _MOST_KEEPALIVES

    def read(self, chunk: bytes) -> list[Out]:
        """Return the output for every frame that `chunk` completes."""
        blocks = self.blocks
        out = blocks.out = []
        try:
            # Most chunks are one frame in the middle of a turn. Skipping the loop for them saves 12%.
            if blocks.started and not blocks.over and (data := self._framer.sole_frame(chunk)):
                if self._relay:
                    out.append(self._relay(data, chunk))
                else:
                    self.wire.decode(data)
            elif self._wants_frames():
                for data, raw in self._framer.feed(chunk):
                    self._take(data, raw)
                    if blocks.over and not self._relay:
                        break
        except StreamsigError as error:
            self.fail(error)
        return out

    def end(self, cause: StreamsigError | None) -> list[Out]:
        """Return the last output. If the turn is unfinished, fail with `cause` or a TruncatedError."""
        out = self.blocks.out = []
        try:
            if self._wants_frames():
                data, raw = self._framer.close()  # a frame that lacks only its blank line is accepted
                if data and protocols.is_event(data, self._context.limits):
                    self._take(data, raw)
                elif data:
                    self._context.note("ending", "stream", "the input ended inside an event, which was left out")
            if not self.blocks.over:
                self.wire.end_of_input()
            if not self.blocks.over:
                raise cause or self._truncated()
        except StreamsigError as error:
            self.fail(error)
        return out

    def fail(self, error: StreamsigError) -> None:
        """End the turn with a `Failure` event, unless it has ended already, and take no more input."""
        self.is_spent = True
        if not self.blocks.over:
            self.error = error
            self.blocks.fail(error)
            self.error_output = self.blocks.out[-1]

    def decode_opening(self, data: bytes) -> None:
        """Decode a payload that comes before the turn has started. It may be a whole response or another protocol's."""
        payload = {}
        with suppress(MalformedError):  # `decode` deals with anything that is not a JSON object
            payload = load_object(data, self._context.limits) if self.wire.has_whole_form else {}
        try:
            if self.wire.is_whole(payload):
                self.wire.was_whole = self.wire.reads_content = True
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
        if self._relay:
            self.blocks.out.append(self._relay(data, raw))
        elif data is None:
            if raw and raw[0] in b":\r\n":  # each comment becomes a keep-alive
                for _ in islice(_COMMENT.finditer(raw), self._keepalives_left):
                    self._keepalives_left -= 1
                    self.blocks.emit(ev.KeepAlive())
        else:
            (self.wire.decode if self.blocks.started else self.decode_opening)(data)

    def _reject_other_protocol(self, data: bytes) -> None:
        if (other := protocols.recognise(data)) not in (None, self._protocol):
            raise MalformedError(f"wrong protocol: expected {self._protocol} events, but these are {other}")

    def _truncated(self) -> TruncatedError:
        if self.blocks.started:
            return TruncatedError("the upstream's stream ended before the response was complete")
        return TruncatedError(f"the input ended without any {self._protocol} event: it is empty or no stream")


class Decoder:
    """Turns an upstream's bytes into events. A fault is returned as a last `Failure` event, and never raised."""

    def __init__(self, protocol: ProtocolName, *, limits: Limits | None = None) -> None:
        context = Context(limits=limits)
        self.notes: list[Note] = context.notes
        self._reader: StreamReader[ev.Event] = StreamReader(protocol, context, EventSink(lambda event: event))

    def feed(self, chunk: bytes) -> list[ev.Event]:
        return self._reader.read(chunk)

    def close(self) -> list[ev.Event]:
        return self._reader.end(None)


class Encoder:
    """Turns events into a client's bytes. The events must keep the order that `streamsig.events` describes."""

    def __init__(self, protocol: ProtocolName, *, model: str | None = None, limits: Limits | None = None) -> None:
        context = Context(model, limits)
        self.notes: list[Note] = context.notes
        self._wire = protocols.get(protocol).encoder(context)

    def encode(self, event: ev.Event) -> bytes:
        """Return the event's bytes. Raises LimitError if the protocol would have to hold back too much."""
        if not isinstance(event, ev.Event):
            raise UsageError(f"expected an event, got {type(event).__name__}")
        return self._wire.encode(event)
