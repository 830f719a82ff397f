"""The two ways through a transcoder: by way of events, or, between equal protocols, unchanged."""

from collections.abc import Callable, Iterable
from typing import TypeAlias

from streamsig import events as ev
from streamsig import protocols
from streamsig.context import Context
from streamsig.decoding import Decoder, StreamReader
from streamsig.errors import FailedStopError, StreamsigError, UpstreamError
from streamsig.jsonio import dumps, load_object

Watch: TypeAlias = Callable[[ev.Event], object]
Edit: TypeAlias = Callable[[ev.Event], Iterable[ev.Event]]


class Recode:
    def __init__(self, upstream: str, client: str, context: Context, watch: Watch | None, edit: Edit | None) -> None:
        self.error: StreamsigError | None = None
        self.error_bytes = b""
        self.over = False
        self._decoder = Decoder(upstream, context=context)
        self._encoder = protocols.get(client).encoder(context)
        self._watch, self._edit = watch, edit
        self._is_hooked = bool(watch or edit)

    @property
    def usage(self) -> ev.Usage | None:
        return self._decoder.usage

    @property
    def started(self) -> bool:
        return self._decoder.started

    @property
    def is_stopped(self) -> bool:
        return self.error is not None

    def feed(self, chunk: bytes) -> bytes:
        return b"" if self.over else self._encode(self._decoder.feed(chunk))

    def close(self, cause: StreamsigError | None) -> bytes:
        return b"" if self.over else self._encode(self._decoder.close(cause))

    def keepalive(self) -> bytes:
        return self._encoder.keepalive(ev.KeepAlive())

    def _encode(self, events: list[ev.Event]) -> bytes:
        encoder, out = self._encoder, []
        try:
            for event in self._hooked(events) if self._is_hooked else events:
                if type(event) is ev.Failure:
                    raise event.error
                out.append(getattr(encoder, event.kind)(event))
                if type(event) is ev.Finish:
                    self.over = True
                    break
        except StreamsigError as error:
            self.error, self.over = error, True
            self.error_bytes = encoder.failure(ev.Failure(error))
            out.append(self.error_bytes)
        return b"".join(out)

    def _hooked(self, events: list[ev.Event]) -> Iterable[ev.Event]:
        for event in events:
            if self._watch:
                self._watch(event)
            yield from self._edit(event) if self._edit else (event,)
            if type(event) is ev.Failure:  # an edit cannot make a failed stream look finished
                yield event


class Relay(StreamReader):
    """Every frame is decoded, so that faults and usage are known, and then sent on as it came."""

    def __init__(self, protocol: str, context: Context, watch: Watch | None) -> None:
        super().__init__(protocol, Context(limits=context.limits))  # nothing is left out, so its notes are not kept
        self.error: StreamsigError | None = None
        self.error_bytes = b""
        self._context = context
        self._encoder = protocols.get(protocol).encoder(context)
        self._watch = watch
        self._events_sent = 0
        self.is_stopped = False  # by a fault that we reported ourselves

    @property
    def over(self) -> bool:
        return self._blocks.over

    def feed(self, chunk: bytes) -> bytes:
        if self.is_stopped:
            return b""
        blocks, out = self._blocks, []
        try:
            for data, raw in self._framer.feed(chunk):
                if data is None:
                    out.append(raw or b"")
                elif blocks.over:
                    out.append(self._after_the_end(data, raw))
                else:
                    out.append(self._relay(data, raw, self._wire.decode if blocks.started else self._decode_opening))
        except StreamsigError as error:
            out.append(self._fail(error))
        return b"".join(out)

    def close(self, cause: StreamsigError | None) -> bytes:
        if self.is_stopped:
            return b""
        out = b""
        try:
            data, raw = self._framer.close() or (None, None)
            if data and protocols.is_event(data, self._context.limits):
                out = self._after_the_end(data, raw) if self.over else self._relay(data, raw, self._decode_last)
            self._end(cause)
            self._show_events()
        except StreamsigError as error:
            out += self._fail(error)
        return out

    def keepalive(self) -> bytes:
        self._resume()
        return self._encoder.keepalive(ev.KeepAlive())

    def _relay(self, data: bytes, raw: bytes | None, decode: Callable[[bytes], object]) -> bytes:
        try:
            decode(data)
        except UpstreamError as error:
            if self._wire.was_whole:
                raise
            return self._relay_error(error, data, raw)
        if self._wire.was_whole:
            self.is_stopped = True
            self._wire.end_of_input()
            return b"".join(getattr(self._encoder, event.kind)(event) for event in self._show_events())
        self._events_sent += 1
        if self._watch:
            self._show_events()
        else:
            self._blocks.events.clear()
        return raw if raw and not self._context.model else self._frame(data, raw)

    def _relay_error(self, error: UpstreamError, data: bytes, raw: bytes | None) -> bytes:
        self._record(error)
        frame = self._frame(data, raw)
        if not isinstance(error, FailedStopError):
            frame = self.error_bytes = self._encoder.relay_error(data, frame)
        return frame

    def _after_the_end(self, data: bytes, raw: bytes | None) -> bytes:
        """After an error event only more of that error passes: Responses says it twice."""
        if self.error_bytes and not protocols.is_error(data, self._context.limits):
            return b""
        return self._frame(data, raw)

    def _frame(self, data: bytes, raw: bytes | None) -> bytes:
        if self._context.model and b'"model' in data:
            payload = load_object(data, self._context.limits)
            if protocols.get(self._protocol).rename_model(payload, self._context.model):
                return self._encoder.frame(dumps(payload))
        return raw or self._encoder.frame(data)

    def _fail(self, error: StreamsigError) -> bytes:
        self.is_stopped = True
        if self.over:
            return b""
        self._resume()
        self._record(error)
        self.error_bytes = self._encoder.failure(ev.Failure(error))
        return self.error_bytes

    def _record(self, error: StreamsigError) -> None:
        self.error = error
        self._blocks.fail(error)
        self._show_events()

    def _resume(self) -> None:
        if self._blocks.started and self._events_sent:
            self._encoder.resume(self._blocks.started, self._events_sent)

    def _show_events(self) -> list[ev.Event]:
        events, self._blocks.events = self._blocks.events, []
        if self._watch:
            for event in events:
                self._watch(event)
        return events
