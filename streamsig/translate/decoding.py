"""From bytes to events: frames, one protocol's decoder, and the rules for how a stream may begin and end."""

import re
from typing import Generic, TypeVar

from streamsig import events as ev
from streamsig import protocols
from streamsig.errors import MalformedError, StreamsigError, TruncatedError, UsageError
from streamsig.formats.frame import Frame
from streamsig.formats.jsonio import load_object
from streamsig.formats.sse import Framer
from streamsig.limits import Limits
from streamsig.protocols import ProtocolName
from streamsig.streams.blocks import Blocks
from streamsig.streams.context import Context
from streamsig.streams.sink import EventSink, Sink

Out = TypeVar("Out")

_COMMENT = re.compile(rb"(?<![^\r\n]):")
_MOST_KEEPALIVES = 10_000  # the answer to a two-byte comment can take hundreds


class StreamReader(Generic[Out]):
    def __init__(self, protocol: str, context: Context, sink: Sink) -> None:
        self.error: StreamsigError | None = None
        self.blocks = Blocks(context, sink)
        self.wire = protocols.get(protocol).decoder(self.blocks)
        self._protocol = protocol
        self.framer = Framer(context.limits)
        self._keepalives_left = _MOST_KEEPALIVES

    def read(self, chunk: bytes) -> list[Out]:
        """What the sink made of the events that `chunk` completes. A fault is one of them, not an exception."""
        blocks = self.blocks
        out = blocks.out = []
        if blocks.over:
            return out
        try:
            for data, raw in self.framer.feed(chunk):
                if data is None:
                    self._answer_comments(raw or b"")
                elif blocks.started:
                    self.wire.decode(data)
                else:
                    self._decode_opening(data)
                if blocks.over:
                    break
        except StreamsigError as error:
            self._fail(error)
        return out

    def end(self, cause: StreamsigError | None) -> list[Out]:
        """The input has ended. If that is too early, `cause` is the error to report."""
        out = self.blocks.out = []
        try:
            if not self.blocks.over and (data := self._last_frame()[0]):
                (self.wire.decode if self.blocks.started else self._decode_opening)(data)
            self._require_ending(cause)
        except StreamsigError as error:
            self._fail(error)
        return out

    def _fail(self, error: StreamsigError) -> None:
        self.error = error
        self.blocks.fail(error)

    def _decode_opening(self, data: bytes) -> None:
        """Until the turn has started, an event that we skip or refuse may be another protocol's."""
        try:
            payload = load_object(data, self.blocks.context.limits)
        except MalformedError:
            payload = {}
        try:
            if self.wire.is_whole(payload):
                self.wire.begin_whole()
                self.wire.decode_whole(payload)
            else:
                self.wire.decode(data)
        except MalformedError:
            self._refuse_other_protocol(data)
            raise
        if not self.blocks.started:
            self._refuse_other_protocol(data)

    def _refuse_other_protocol(self, data: bytes) -> None:
        if (other := protocols.recognise(data)) not in (None, self._protocol):
            raise MalformedError(f"wrong protocol: expected {self._protocol} events, but these are {other}")

    def _last_frame(self) -> Frame:
        """One that lacks only its blank line counts."""
        data, raw = self.framer.close()
        if data and not protocols.is_event(data, self.blocks.context.limits):
            self.blocks.context.note("ending", "stream", "the input ended inside an event, which was left out")
            return None, None
        return data, raw

    def _require_ending(self, cause: StreamsigError | None) -> None:
        if not self.blocks.over:
            self.wire.end_of_input()
        if self.blocks.over:
            return
        if self.blocks.started:
            raise cause or TruncatedError("the upstream's stream ended before the response was complete")
        raise cause or TruncatedError(f"the input ended without any {self._protocol} event: it is empty or no stream")

    def _answer_comments(self, raw: bytes) -> None:
        if self._keepalives_left and raw[:1] in b":\r\n":
            for _ in zip(range(self._keepalives_left), _COMMENT.finditer(raw), strict=False):
                self._keepalives_left -= 1
                self.blocks.emit(ev.KeepAlive())


class Decoder:
    """An upstream's bytes in, events out. A fault is a last `Failure` event, not an exception."""

    def __init__(self, protocol: ProtocolName, *, limits: Limits | None = None) -> None:
        context = Context(limits=limits)
        self.notes = context.notes
        self._reader = StreamReader[ev.Event](protocol, context, EventSink(lambda event: event))

    def feed(self, chunk: bytes) -> list[ev.Event]:
        return self._reader.read(chunk)

    def close(self) -> list[ev.Event]:
        return self._reader.end(None)


class Encoder:
    """Events in, a client's bytes out. The events must keep the order that `streamsig.events` describes."""

    def __init__(self, protocol: ProtocolName, *, model: str | None = None, limits: Limits | None = None) -> None:
        context = Context(model, limits)
        self.notes = context.notes
        self._wire = protocols.get(protocol).encoder(context)

    def encode(self, event: ev.Event) -> bytes:
        """Raises LimitError if the protocol would have to hold too much."""
        if not isinstance(event, ev.Event):
            raise UsageError(f"expected an event, got {type(event).__name__}")
        return self._wire.encode(event)
