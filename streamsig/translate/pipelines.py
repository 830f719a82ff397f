"""What a transcoder does with each frame: encode its events for the client, or relay it unchanged."""

import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from types import CoroutineType
from typing import TypeAlias, TypeVar

from streamsig import events as ev
from streamsig import protocols
from streamsig.errors import FailedStopError, StreamsigError, UpstreamError, UsageError
from streamsig.formats.jsonio import JSONObject, dumps, load_object
from streamsig.protocols import ProtocolName
from streamsig.streams.blocks import EventSink, Sink
from streamsig.streams.codec import WireEncoder
from streamsig.streams.context import Context
from streamsig.streams.renaming import ArgumentNames, RelayedNames
from streamsig.streams.stop_sequences import StopSequences
from streamsig.streams.summary import Summariser
from streamsig.translate.decoding import StreamReader

log = logging.getLogger("streamsig")

Result = TypeVar("Result")
Watch: TypeAlias = Callable[[ev.Event], object]
Edit: TypeAlias = Callable[[ev.Event], Iterable[ev.Event]]


class HookGuard:
    """Runs `watch` and `edit`. If one raises, the stream ends with an error that names the hook.

    The exception is kept in `fault` for the transcoder's caller, or logged if `logs_faults` is set.
    """

    def __init__(self, watch: Watch | None, edit: Edit | None, logs_faults: bool = False) -> None:
        self.fault: Exception | None = None
        self.watch: Watch | None = watch and partial(self._run, "watch", watch)
        self.edit: Edit | None = edit and partial(self._run, "edit", partial(_checked_edit, edit))
        self._logs_faults = logs_faults

    def _run(self, name: str, hook: Callable[[ev.Event], Result], event: ev.Event) -> Result | tuple[()]:
        try:
            result = () if self.fault else hook(event)
            if type(result) is CoroutineType:
                result.close()
                raise UsageError(f"the {name} hook returned a coroutine; give the async function itself")
            return result
        except Exception as error:
            has_failed = isinstance(event, ev.Failure)  # the stream has its error already
            if isinstance(error, StreamsigError) and not has_failed:  # its words are meant for the client
                raise
            message = f"the {name} hook raised {type(error).__name__}"
            if self._logs_faults:
                log.error("%s", message, exc_info=error)
            else:
                self.fault = error
            if has_failed:
                return ()
            raise StreamsigError(message) from self.fault


def _checked_edit(edit: Edit, event: ev.Event) -> list[ev.Event]:
    """Run the hook at once, even a generator. Raises UsageError if its events cannot be sent, or leave no ending."""
    edited = list(edit(event))
    if not all(isinstance(each, ev.Event) for each in edited):
        raise UsageError("the edit hook returned something that is not an event")
    if isinstance(event, ev.Finish) and not any(isinstance(each, ev.Finish | ev.Failure) for each in edited):
        raise UsageError("the edit hook dropped Finish, so the answer has no ending")
    return edited


class Reencoder:
    """Encodes each event for the client, after the request's own filters, `watch` and `edit` if there are any."""

    def __init__(
        self, upstream: ProtocolName, client: ProtocolName, context: Context, watch: Watch | None, edit: Edit | None
    ) -> None:
        self._watch, self._edit = watch, edit
        self._was_ended_by_edit = False
        self.encoder = protocols.get(client).encoder(context)
        facts = context.request_facts
        is_summary = facts is not None and facts.is_summary
        self._encode = Summariser(self.encoder).encode if is_summary else self.encoder.encode
        self._names = ArgumentNames(facts) if facts and facts.argument_names else None
        self._stop = StopSequences(set(facts.stop) - {""}) if facts and any(facts.stop) and not is_summary else None
        sink: Sink = self.encoder
        if self._names or self._stop:
            sink = EventSink(self._filter)
        elif watch or edit or is_summary:
            sink = EventSink(self._run_hooks)
        self.reader: StreamReader[bytes] = StreamReader(upstream, context, sink)

    def _filter(self, event: ev.Event) -> bytes:
        reader, stop, output = self.reader, self._stop, b""
        events = self._names.filter(event) if self._names else [event]
        reader.is_answered = False  # a hook that raises still fails the stream
        for each in [kept for one in events for kept in stop.filter(one)] if stop else events:
            reader.blocks.out.append(output)
            output = self._run_hooks(each)
        reader.is_answered = bool(stop and stop.found)
        return output

    def _run_hooks(self, event: ev.Event) -> bytes:
        if self._watch and not self._was_ended_by_edit:
            self._watch(event)
        if isinstance(event, ev.Failure):  # never edited, so that a failed stream cannot look finished
            return self._encode(event)
        if self._was_ended_by_edit:
            return b""
        for edited in self._edit(event) if self._edit else (event,):
            is_ending = isinstance(edited, ev.Finish | ev.Failure)
            if is_ending and self.reader.error:  # the stream is failing already, and that ending wins
                self._was_ended_by_edit = True
                break
            if isinstance(edited, ev.Failure):
                self._was_ended_by_edit = True
                raise edited.error  # the reader reports it like any other fault
            self.reader.blocks.out.append(self._encode(edited))
            if isinstance(edited, ev.Finish):
                self.reader.blocks.stop_reason = edited.reason
                self._was_ended_by_edit = self.reader.blocks.over = self.reader.is_spent = True
                break
        return b""


class Relay:
    """Sends each frame on as it came. The frame is still decoded, so that faults and usage are known."""

    def __init__(self, name: ProtocolName, context: Context, watch: Watch | None) -> None:
        facts = context.request_facts
        self._context = Context(context.model, context.limits, facts, context.stamps)
        self._context.makes_up_id, self._context.silent_cuts = False, context.silent_cuts
        self._notes = context.notes  # the decoder's notes are added only if the response is encoded afresh
        self._name, self._protocol, self._watch = name, protocols.get(name), watch
        self._encoder = self._protocol.encoder(self._context)
        self._last_event = self._last_frame = b""
        self._is_relaying_error = False
        self._renumbers = False
        self._names = RelayedNames(facts, context.budget) if facts and (facts.tools or facts.argument_names) else None
        self._encoded_names = ArgumentNames(facts) if facts and facts.argument_names else None
        self._keeps_frames = not (context.model or self._names)
        self.reader: StreamReader[bytes] = StreamReader(
            name, self._context, EventSink(self._on_event), self._relay, reads_content=watch is not None
        )

    @property
    def encoder(self) -> WireEncoder:
        """The encoder, ready to add an event to those that were relayed."""
        if self.reader.blocks.started and self._last_event:
            self._encoder.resume(self.reader.blocks.started, self._last_event)
            if self._encoder.numbers_events:
                self._renumbers, self._keeps_frames = True, False
        return self._encoder

    def pass_on(self, data: bytes, raw: bytes | None) -> bytes:
        """Return the client's bytes for an event that the decoder has accepted."""
        if self.reader.wire.withholds_frame:
            self.reader.wire.withholds_frame = False
            return b""
        self._last_event = data
        self._last_frame = frame = raw if raw and self._keeps_frames else self._frame(data, raw)
        return frame

    def pass_on_whole(self, body: bytes, payload: JSONObject) -> bytes:
        """Return the client's bytes for a whole response that the decoder has accepted."""
        self._notes[:] = [note for note in self._notes if note not in self._context.notes]  # they are the stream's
        return dumps(payload) if self._edit(payload) else body

    def fail_at(self, error: StreamsigError, data: bytes, raw: bytes | None) -> None:
        """End the turn at an event that raised `error`, in such a way that the client knows that it failed."""
        reader, frame = self.reader, self._frame(data, raw)
        is_stop_reason = isinstance(error, FailedStopError)  # it comes in an ordinary event, which may hold output too
        if self._client_sees(error, data):  # the upstream's event is enough, so we write no error of our own
            self._is_relaying_error = True
            reader.fail(error)
            reader.is_spent = False  # the upstream may have more to say about its error
            if not is_stop_reason:
                frame = reader.error_output = self._encoder.relay_error(data, frame)
            reader.blocks.out.append(frame)
        else:  # we write the error, and any output in the upstream's event goes before it
            if is_stop_reason and not reader.wire.was_whole:
                self._last_frame = frame
                reader.blocks.out.append(frame)
            reader.fail(error)

    def _client_sees(self, error: StreamsigError, data: bytes) -> bool:
        """True if the event that raised `error` tells the client, by itself, that the turn failed."""
        if isinstance(error, UpstreamError) and not self.reader.wire.was_whole:
            with suppress(StreamsigError):  # a hook may raise at `[DONE]`, which is no JSON
                return protocols.shows_failure(data, error, self._name, self._context.limits)
        return False

    def _relay(self, data: bytes | None, raw: bytes | None) -> bytes:
        """Decode a frame, and return the bytes that the client gets for it."""
        reader, wire = self.reader, self.reader.wire
        if data is None or not data.strip():  # OpenAI's SDK fails at any frame without data, but for a comment
            self._last_frame = raw if raw and data is None and raw[0] in b":\r\n" else b""
            return self._last_frame
        if reader.blocks.over:  # after an error event only another may pass, because Responses sends two
            is_dropped = reader.error_output and not protocols.is_error(data, self._context.limits)
            return b"" if is_dropped or wire.was_whole else self._frame(data, raw)
        try:
            (wire.decode if reader.blocks.started else reader.decode_opening)(data)
        except UpstreamError as error:
            self.fail_at(error, data, raw)
            return b""
        if wire.was_whole:  # the client expects a stream, so `_on_event` encodes one
            wire.end_of_input()
            self._notes += self._context.notes
            return b""
        return self.pass_on(data, raw)

    def _frame(self, data: bytes, raw: bytes | None) -> bytes:
        """Return an event as SSE. It is parsed again only if `_edit` may change it."""
        try:
            if self._names or self._renumbers or (self._context.model and b'"model' in data):
                payload = load_object(data, self._context.limits)
                if self._edit(payload):
                    return self._encoder.frame(dumps(payload))
            return raw or self._encoder.frame(data)
        except StreamsigError:  # `[DONE]`, or a frame after the turn's end, which is no longer decoded
            return raw or b""

    def _edit(self, payload: JSONObject) -> bool:
        """Give an event the client's names for the model and the tools, and a free number. True if it changed."""
        is_changed = self._renumbers and self._encoder.renumber(payload)
        if self._context.model:
            is_changed |= self._protocol.rename_model(payload, self._context.model)
        if self._names:
            is_changed |= self._names.restore(self._protocol.decoder.call_places(payload))
        return is_changed

    def _on_event(self, event: ev.Event) -> bytes:
        """Encode only what no frame can say: a fault that we found, or a response that was not streamed."""
        if self._watch:
            self._watch(event)
        if isinstance(event, ev.Failure) and not self._is_relaying_error:
            if self._last_frame.endswith(b"\r"):  # a frame ends at its CR, but some clients wait for the LF
                self.reader.blocks.out.append(b"\n")
            return self.encoder.failure(event)
        if not self.reader.wire.was_whole:
            return b""
        events = self._encoded_names.filter(event) if self._encoded_names else (event,)
        return b"".join(map(self._encoder.encode, events))
