"""The two halves of a transcoder, for programs that work with the events between them."""

import re

from streamsig import events as ev
from streamsig import protocols
from streamsig.blocks import Blocks
from streamsig.context import Context
from streamsig.errors import InvalidJSONError, MalformedError, StreamsigError, TruncatedError, UsageError
from streamsig.framing import Framer
from streamsig.limits import Limits

_COMMENT = re.compile(rb"(?<![^\r\n]):")
_MOST_KEEPALIVES = 10_000  # an answer to a two-byte comment can take hundreds


class StreamReader:
    """Frames, one protocol's decoder, and the rules for how a stream may begin and end."""

    def __init__(self, protocol: str, context: Context) -> None:
        self._protocol = protocol
        self._framer = Framer(context.limits)
        self._blocks = Blocks(context)
        self._wire = protocols.get(protocol).decoder(self._blocks)

    @property
    def usage(self) -> ev.Usage | None:
        return self._blocks.usage

    @property
    def started(self) -> bool:
        return self._blocks.started is not None

    def _decode_opening(self, data: bytes) -> None:
        """Until the turn has started, an event that we skip or refuse may be another protocol's."""
        try:
            self._wire.decode(data)
        except MalformedError:
            self._refuse_other_protocol(data)
            raise
        if not self._blocks.started:
            self._refuse_other_protocol(data)

    def _refuse_other_protocol(self, data: bytes) -> None:
        if (other := protocols.recognise(data)) not in (None, self._protocol):
            raise MalformedError(f"wrong protocol: expected {self._protocol} events, but these are {other}")

    def _decode_last(self, data: bytes) -> bool:
        """Decode a frame that lacked its blank line. False if it turns out to be cut."""
        try:
            (self._wire.decode if self._blocks.started else self._decode_opening)(data)
        except InvalidJSONError:
            self._blocks.context.note("ending", "stream", "the input ended inside an event, which was left out")
            return False
        return True

    def _end(self, cause: StreamsigError | None) -> None:
        if not self._blocks.over:
            self._wire.end_of_input()
        if self._blocks.over:
            return
        if self._blocks.started:
            raise cause or TruncatedError("the upstream's stream ended before the response was complete")
        raise cause or TruncatedError(f"the input ended without any {self._protocol} event: it is empty or no stream")


class Decoder(StreamReader):
    """An upstream's bytes in, events out. A fault is a last `Failure` event, not an exception."""

    def __init__(self, protocol: str, *, limits: Limits | None = None, context: Context | None = None) -> None:
        super().__init__(protocol, context or Context(limits=limits))
        self.notes = self._blocks.context.notes
        self._keepalives_left = _MOST_KEEPALIVES

    def feed(self, chunk: bytes) -> list[ev.Event]:
        blocks = self._blocks
        if blocks.over:
            return []
        try:
            for data, raw in self._framer.feed(chunk):
                if data is None:
                    self._answer_comments(raw or b"")
                elif blocks.started:
                    self._wire.decode(data)
                else:
                    self._decode_opening(data)
                if blocks.over:
                    break
        except StreamsigError as error:
            blocks.fail(error)
        events, blocks.events = blocks.events, []
        return events

    def close(self, cause: StreamsigError | None = None) -> list[ev.Event]:
        """The input has ended. If that is too early, `cause` is the error to report."""
        blocks = self._blocks
        if blocks.over:
            return []
        try:
            if (last := self._framer.close()) and last[0]:
                self._decode_last(last[0])
            self._end(cause)
        except StreamsigError as error:
            blocks.fail(error)
        events, blocks.events = blocks.events, []
        return events

    def _answer_comments(self, raw: bytes) -> None:
        if self._keepalives_left and raw[:1] in b":\r\n":
            count = min(len(_COMMENT.findall(raw)), self._keepalives_left)
            self._keepalives_left -= count
            self._blocks.events += [ev.KeepAlive()] * count


class Encoder:
    """Events in, a client's bytes out. The events must keep the order that `streamsig.events` describes."""

    def __init__(self, protocol: str, *, model: str | None = None, limits: Limits | None = None) -> None:
        context = Context(model, limits)
        self.notes = context.notes
        self._wire = protocols.get(protocol).encoder(context)

    def encode(self, event: ev.Event) -> bytes:
        """Raises LimitError if the protocol would have to hold too much."""
        if not isinstance(event, ev.Event):
            raise UsageError(f"expected an event, got {type(event).__name__}")
        data: bytes = getattr(self._wire, event.kind)(event)
        return data
