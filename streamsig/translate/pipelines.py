"""The ways through a transcoder: by way of events, or, between equal protocols, unchanged."""

from collections.abc import Callable, Iterable
from typing import TypeAlias

from streamsig import events as ev
from streamsig import protocols
from streamsig.errors import FailedStopError, StreamsigError, UpstreamError
from streamsig.formats.jsonio import dumps, load_object
from streamsig.streams.context import Context
from streamsig.streams.sink import EventSink, Sink
from streamsig.translate.decoding import StreamReader

Watch: TypeAlias = Callable[[ev.Event], object]
Edit: TypeAlias = Callable[[ev.Event], Iterable[ev.Event]]


class Recode(StreamReader[bytes]):
    """From the decoder straight to the encoder."""

    def __init__(self, upstream: str, client: str, context: Context) -> None:
        self.error_bytes = b""
        self.is_spent = False
        self._encoder = protocols.get(client).encoder(context)
        super().__init__(upstream, context, self._sink())

    def recover(self, error: StreamsigError, data: bytes, raw: bytes) -> bytes:
        """The client's bytes for a frame whose decoding failed."""
        self._fail(error)
        return b"".join(self.blocks.out)

    def keepalive(self) -> bytes:
        return b"" if self.blocks.over else self._encoder.keepalive(ev.KeepAlive())

    def _sink(self) -> Sink:
        return self._encoder

    def _fail(self, error: StreamsigError) -> None:
        super()._fail(error)
        self.error_bytes, self.is_spent = self.blocks.out[-1], True


class Hooked(Recode):
    """With the program's own functions between decoder and encoder."""

    def __init__(self, upstream: str, client: str, context: Context, watch: Watch | None, edit: Edit | None) -> None:
        self._watch, self._edit = watch, edit
        self._has_ended = False  # for the client; an edit may end the stream before the upstream does
        super().__init__(upstream, client, context)

    def _sink(self) -> Sink:
        return EventSink(self._pass_on)

    def _fail(self, error: StreamsigError) -> None:
        self.blocks.fail(error)

    def _pass_on(self, event: ev.Event) -> bytes:
        if self._has_ended:
            return b""
        if self._watch:
            self._watch(event)
        is_editable = not isinstance(event, ev.Failure)  # nothing may make a failed stream look finished
        for made in self._edit(event) if self._edit and is_editable else (event,):
            self.blocks.out.append(self._encoder.encode(made))
            if isinstance(made, ev.Failure):
                self.error, self.error_bytes, self.is_spent = made.error, self.blocks.out[-1], True
            if isinstance(made, ev.Finish | ev.Failure):
                self._has_ended = True
                self.blocks.end()
                break
        return b""


class Relay(Recode):
    """Each frame is parsed, so that faults and usage are known, and then sent on as it came."""

    def __init__(self, protocol: str, context: Context, watch: Watch | None) -> None:
        self.events_sent = 0
        self._watch = watch
        self._owes_line_feed = False  # a frame ends at its CR, but some clients know only CRLF
        super().__init__(protocol, protocol, Context(context.model, context.limits))  # it has nothing to note
        self.wire.reads_content = watch is not None

    def recover(self, error: StreamsigError, data: bytes, raw: bytes) -> bytes:
        return self._relay_error(error, data, raw) if isinstance(error, UpstreamError) else self._report(error)

    def renamed(self, data: bytes, raw: bytes | None) -> bytes:
        """The frame of an event, with the model's name replaced if one was given."""
        context = self.blocks.context
        try:
            if context.model and b'"model' in data:
                payload = load_object(data, context.limits)
                if protocols.get(self._protocol).rename_model(payload, context.model):
                    return self._encoder.frame(dumps(payload))
            return raw or self._encoder.frame(data)
        except StreamsigError:  # only after the end, where frames are not decoded
            return raw or b""

    def read(self, chunk: bytes) -> list[bytes]:
        out: list[bytes] = []
        if self.is_spent:
            return out
        try:
            for data, raw in self.framer.feed(chunk):
                out.append(self._relay(data, raw))
                self._owes_line_feed = out[-1].endswith(b"\r")
        except StreamsigError as error:
            out.append(self._report(error))
        return out

    def end(self, cause: StreamsigError | None) -> list[bytes]:
        out = []
        try:
            if not self.is_spent:
                out.append(self._relay(*self._last_frame()))
                self._require_ending(cause)
        except StreamsigError as error:
            out.append(self._report(error))
        return out

    def keepalive(self) -> bytes:
        self._resume()
        return super().keepalive()

    def _sink(self) -> Sink:
        return EventSink(self._show)

    def _show(self, event: ev.Event) -> bytes:
        if self._watch:
            self._watch(event)
        return self._encoder.encode(event) if self.wire.was_whole and not isinstance(event, ev.Failure) else b""

    def _relay(self, data: bytes | None, raw: bytes | None) -> bytes:
        if data is None:
            return raw or b""
        if self.blocks.over:  # after an error event only more of that error passes: Responses says it twice
            is_held = self.error_bytes and not protocols.is_error(data, self.blocks.context.limits)
            return b"" if is_held or self.wire.was_whole else self.renamed(data, raw)
        self.blocks.out.clear()
        try:
            (self.wire.decode if self.blocks.started else self._decode_opening)(data)
        except UpstreamError as error:
            if self.wire.was_whole:
                raise
            return self._relay_error(error, data, raw)
        if self.wire.was_whole:  # a client that streams cannot take it as it is
            self.wire.end_of_input()
            return b"".join(self.blocks.out)
        self.events_sent += 1
        return self.renamed(data, raw)

    def _relay_error(self, error: UpstreamError, data: bytes, raw: bytes | None) -> bytes:
        self.error = error
        self.blocks.fail(error)
        frame = self.renamed(data, raw)
        if not isinstance(error, FailedStopError):
            frame = self.error_bytes = self._encoder.relay_error(data, frame)
        return frame

    def _report(self, error: StreamsigError) -> bytes:
        """A fault that we found ourselves."""
        self.is_spent = True
        if self.blocks.over:
            return b""
        self._resume()
        self.error = error
        self.blocks.fail(error)
        self.error_bytes = self._encoder.failure(ev.Failure(error))
        return b"\n" * self._owes_line_feed + self.error_bytes

    def _resume(self) -> None:
        if self.blocks.started and self.events_sent:
            self._encoder.resume(self.blocks.started, self.events_sent)
