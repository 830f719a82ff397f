"""Decode an Interactions stream, in which numbered steps start, receive deltas and stop."""

from collections.abc import Iterator
from itertools import filterfalse

import msgspec

from streamsig import events as ev
from streamsig.errors import MalformedError, StreamsigError, TruncatedError
from streamsig.formats.access import object_at, objects_at
from streamsig.formats.jsonio import DECODE_ERRORS, JSONObject, dump_text
from streamsig.protocols.errors import raise_if_error
from streamsig.protocols.interactions import wire
from streamsig.protocols.interactions.searches import WebSteps
from streamsig.protocols.interactions.wire import failed_status, raise_step_error, reported_error
from streamsig.provenance.carried import INTERACTIONS, INTERACTIONS_NEXT, Carried
from streamsig.streams.blocks import Blocks
from streamsig.streams.calls import StreamedCall
from streamsig.streams.codec import WireDecoder, meaning_of
from streamsig.streams.context import RECORD_BYTES
from streamsig.streams.renaming import CallPlace
from streamsig.streams.search import Offsets

_FIELDS_READ = {
    "model_output": ("content",),
    "thought": ("summary",),
    "function_call": ("name", "arguments"),
    **dict.fromkeys(wire.WEB_STEPS, ("call_id", "arguments", "result", "is_error", "search_type")),
}
_CALL_DELTAS = ("arguments_delta", "arguments", "function_call", "thought_signature")
_parse_usual = msgspec.json.Decoder(wire.UsualDelta).decode


class _OpenStep(msgspec.Struct):
    step: wire.Step
    call: StreamedCall | None = None
    held: int = 0  # bytes charged to the budget


class InteractionsDecoder(WireDecoder[wire.Event]):
    parser = msgspec.json.Decoder(wire.Event)
    has_failing_stop = True

    def __init__(self, blocks: Blocks) -> None:
        super().__init__(blocks)
        blocks.unsigned, blocks.next_prefix = Carried(INTERACTIONS), INTERACTIONS_NEXT
        self._open: dict[int, _OpenStep] = {}
        self._has_had_step = False
        self._ids_by_type: dict[str, set[str]] = {}  # of the steps so far; "" stands for a missing id
        self._web = WebSteps(blocks)
        self._thought_signature = ""  # it waits for the end of its thought, because more summary may follow
        self._late_signature = ""
        self._announced_failure: StreamsigError | None = None  # it waits, because a later event may give the reason
        self._begin_text()

    def decode(self, data: bytes) -> None:
        if self.expects_usual:  # saves 20% of a stream
            try:
                event = _parse_usual(data)
            except DECODE_ERRORS:
                pass
            else:
                if opened := self._open.get(event.index):
                    delta, step = event.delta, opened.step
                    if not self.reads_content:
                        return None
                    if type(delta) is wire.UsualText and step.type == "model_output":
                        self._offsets.add(delta.text)
                        return self.blocks.text(delta.text)
                    if type(delta) is wire.UsualSummary and step.type == "thought":
                        return self.blocks.reasoning(delta.content.text)
                    if type(delta) is wire.UsualArguments and opened.call and step.name:
                        return self.blocks.arguments(opened.call, delta.arguments)
            self.expects_usual = False
        return super().decode(data)

    def handle(self, event: wire.Event) -> None:
        if isinstance(event, wire.StepDelta):
            self.expect_usual()
            opened, delta = self._open.get(event.index), event.delta
            if opened is None:
                raise MalformedError(f"step.delta for step {event.index}, which is not open")
            if event.metadata:
                self._count(event.metadata.total_usage)
            if delta.error:
                raise_step_error(delta.error)
            if not self.reads_content:
                return
            if delta.text is not None and opened.step.type == "model_output":
                self._offsets.add(delta.text)
                self.blocks.text(delta.text)
                delta.text = None
            elif isinstance(delta.arguments, str) and opened.call and opened.step.name:
                self.blocks.arguments(opened.call, delta.arguments)
                delta.arguments = None
            elif delta.content and opened.step.type == "thought":
                self._summary(delta.content)
                delta.content = None
            else:
                self._other_delta(opened, delta)
                return
            if delta.signature or delta.annotations or delta.text or delta.content or delta.arguments or delta.data:
                self._other_delta(opened, delta)  # it has a second payload
        elif isinstance(event, wire.StepStart):
            self._start_step(event.index, event.step)
        elif isinstance(event, wire.StepStop):
            self._count(event.usage)
            self._stop_step(event.index)
        elif isinstance(event, wire.Created):
            self._create(event.interaction)
        elif isinstance(event, wire.StatusUpdate):
            self._update(wire.Interaction(status=event.status, usage=event.usage))
        else:
            self._complete(event.interaction)

    @staticmethod
    def call_places(payload: JSONObject) -> Iterator[CallPlace]:
        index, delta = payload.get("index", 0), object_at(payload, "delta")
        for step in (*objects_at(payload.get("interaction", payload), ("steps",)), object_at(payload, "step")):
            if step.get("type") == "function_call":
                yield CallPlace(step, "arguments", call=index)
        if delta.get("type") in _CALL_DELTAS:
            yield CallPlace(
                delta, "partial_arguments" if "partial_arguments" in delta else "arguments", "fragment", index
            )

    def may_be_whole(self, data: bytes) -> bool:
        return b'"event_type":"interaction.created"' not in data

    def is_whole(self, payload: JSONObject) -> bool:
        return wire.is_whole(payload)

    def decode_whole(self, payload: JSONObject) -> None:
        self._complete(self.read_as(payload, wire.Interaction))

    def handle_untyped(self, payload: JSONObject) -> None:
        if self.is_whole(payload):  # after the opening; skipping it like an unknown event would lose its content
            self.decode_whole(payload)
            return
        event_type = payload.get("event_type") or payload.get("type")
        raise_if_error(payload | {"type": event_type})
        if event_type in wire.EVENT_TYPES or not isinstance(event_type, str):
            super().handle_untyped(payload)
        elif event_type.startswith("content."):
            raise _old_schema()
        elif event_type.startswith("interaction."):  # its name may be a status, as in `interaction.failed`
            fields = {"status": event_type.removeprefix("interaction.")} | object_at(payload, "interaction")
            self._update(self.read_as(fields, wire.Interaction))

    def done(self) -> None:
        """Fail now, because the SDK stops reading at `[DONE]` and would miss an error that follows it."""
        self.end_of_input()
        raise TruncatedError("the upstream's stream ended before the response was complete")

    def end_of_input(self) -> None:
        if self._announced_failure and not self.blocks.over:
            raise self._announced_failure

    def _count(self, usage: wire.Usage | None) -> None:
        if usage and usage != wire.Usage():
            self.counts = usage

    def _create(self, interaction: wire.Interaction) -> None:
        if self._has_had_step:
            raise MalformedError("a second interaction.created arrived in the middle of an interaction")
        self._update(interaction)
        self.is_stored = bool(interaction.id)
        self.start(interaction.id, interaction.model)
        if interaction.steps:
            self.leave_out("interaction.created", "steps")

    def _update(self, interaction: wire.Interaction) -> None:
        """Take note of the state of an interaction that has not ended. A failure or a cut stands, whatever follows."""
        self._count(interaction.usage)
        if error := reported_error(interaction):
            raise error
        self._announced_failure = self._announced_failure or failed_status(interaction.status)
        if interaction.status and meaning_of(interaction.status) in ("length", "filter"):
            self.record_stop(interaction.status)

    def _complete(self, interaction: wire.Interaction) -> None:
        self._count(interaction.usage)
        status, error = interaction.status or "completed", reported_error(interaction)
        self.is_stored |= bool(interaction.id)
        if interaction.outputs:
            raise _old_schema()
        if interaction.steps or not (error or failed_status(status)):
            self.start(interaction.id, interaction.model)
        for index, step in enumerate(self._unstreamed(interaction.steps or []), max(self._open, default=-1) + 1):
            self._start_step(index, step)
            self._stop_step(index)
        if error:
            raise error
        if status.lower() in ("in_progress", "queued"):
            raise TruncatedError(f"the interaction is still {status}")
        self.record_stop(status)
        self.end_of_input()
        if interaction.errors:
            self.context.note("ending", "errors", "the interaction did not fail, and its diagnostics are left out")
        for index, opened in list(self._open.items()):
            if opened.call and not (opened.call.has_lone_braces or opened.step.arguments):
                opened.call.was_cut = True  # nothing says that it has no arguments
            self._stop_step(index)
        self._web.flush()
        self.searches = self._web.query_count
        if self._late_signature:
            self.blocks.sign_next(self._late_signature)
        self.finish()

    def _unstreamed(self, steps: list[wire.Step]) -> list[wire.Step]:
        """Return the steps that have not been sent already. A step is matched by its id, or else by its type."""

        def has_streamed(step: wire.Step) -> bool:
            ids = self._ids_by_type.get(step.type, ())
            return bool(ids) and (not step.id or step.id in ids or "" in ids)

        return list(filterfalse(has_streamed, steps))

    def _start_step(self, index: int, step: wire.Step) -> None:
        self.require_start("step.start")
        if index in self._open:
            raise MalformedError(f"step.start for step {index}, which is already open")
        self._has_had_step = True
        opened = self._open[index] = _OpenStep(step)
        self._hold(opened, step)
        if self.reads_content:
            self._read_step(opened, f"steps[{index}]")
        else:
            self.blocks.has_unread_calls |= step.type == "function_call"
        raise_step_error(step.error)

    def _read_step(self, opened: _OpenStep, place: str) -> None:
        step = opened.step
        self._send_thought_signature()  # its thought may lack a `step.stop`
        if step.type not in wire.WEB_STEPS:
            self._web.flush()
        if step.type not in _FIELDS_READ:
            self.leave_out(place, step.type)
            return
        self.note_unread_except(step, "type", "id", "signature", "error", *_FIELDS_READ[step.type])
        if step.id:
            self.context.budget.hold(RECORD_BYTES + len(step.id))
        self._ids_by_type.setdefault(step.type, set()).add(step.id or "")
        if step.type == "model_output":
            if step.signature:
                self.blocks.sign_next(step.signature)
            self._begin_text()
            for content in step.content or ():
                self._begin_text()
                self._content(content)
        elif step.type == "thought":
            self._thought_signature = step.signature or ""
            for content in step.summary or ():
                self._summary(content)
        elif step.type == "function_call":
            opened.call = StreamedCall(self.context.limits)
            self._name_call(opened.call, step)

    def _name_call(self, call: StreamedCall, step: wire.Step) -> None:
        if step.name:
            self.blocks.name_call(call, ev.CallStart(step.id or "", step.name), step.signature or "")

    def _other_delta(self, opened: _OpenStep, delta: wire.Delta) -> None:
        step = opened.step
        if step.type not in _FIELDS_READ:
            return
        read: tuple[str, ...] = ()
        if delta.signature and delta.signature != step.signature:
            self._sign(opened, delta.signature)
        if step.type == "model_output":
            self._content(delta)
            read = wire.Content.__struct_fields__
        elif opened.call:
            self._call_delta(opened.call, step, delta)
            read = ("id", "name", "arguments", "partial_arguments")
        elif step.type in wire.WEB_STEPS:  # the delta fills in the step
            read = ("arguments", "result", "is_error")
            for name in read:
                if (value := getattr(delta, name)) is not None:
                    self._hold(opened, value)
                    setattr(step, name, value)
        self.note_unread_except(delta, "type", "signature", "error", *read)

    def _call_delta(self, call: StreamedCall, step: wire.Step, delta: wire.Delta) -> None:
        if not step.name:
            step.id, step.name = step.id or delta.id, delta.name
            self._name_call(call, step)
        if delta.arguments is not None or delta.partial_arguments:
            self.blocks.arguments(call, delta.partial_arguments or _as_text(delta.arguments))
        elif delta.type not in _CALL_DELTAS and not call.has_lone_braces:
            call.was_cut = True  # it may hold the arguments in a form that we cannot read

    def _sign(self, opened: _OpenStep, signature: str) -> None:
        step = opened.step
        if step.type == "model_output":
            self.blocks.sign_next(signature)
        elif step.type == "thought":
            self._send_thought_signature()  # a second signature must not replace the first
            self._thought_signature = signature
        elif opened.call and step.name:  # the call has been sent, so its signature can only follow the turn
            if self._late_signature:
                self.context.note("signature_dropped", "call", "only one signature can follow the turn's calls")
            self._late_signature = self._late_signature or signature
        self._hold(opened, signature)
        step.signature = signature

    def _send_thought_signature(self) -> None:
        if signature := self._thought_signature:
            self._thought_signature = ""
            self.blocks.sign(Carried(INTERACTIONS, signature))

    def _begin_text(self) -> None:
        """Citations count the bytes of one text, and not of the whole turn."""
        self._offsets, self._first_character = Offsets(self.context.budget), self.blocks.characters

    def _content(self, content: wire.Content) -> None:
        if content.text:
            self._offsets.add(content.text)
            self.blocks.text(content.text)
        if content.data and content.type == "image":
            self.blocks.image(ev.Image(content.mime_type or "image/png", content.data))
        elif content.data or content.uri:
            self.leave_out("content", content.type)
        for source in content.annotations or ():
            if source.type == "url_citation" and source.url:
                span = (self._offsets.to_characters(max(at or 0, 0)) for at in (source.start_index, source.end_index))
                start, end = (self._first_character + at for at in span)
                self.blocks.cite(ev.Citation(source.url, source.title or "", start, end))
            else:
                self.leave_out("annotations", source.type)

    def _summary(self, content: wire.Content) -> None:
        if content.text:
            self.blocks.reasoning(content.text)
        if content.data or content.uri:
            self.leave_out("summary", "a draft image")

    def _hold(self, opened: _OpenStep, value: object) -> None:
        size = RECORD_BYTES + len(dump_text(msgspec.to_builtins(value)))
        opened.held += size
        self.context.budget.hold(size)

    def _stop_step(self, index: int) -> None:
        opened = self._open.pop(index, None)
        if opened is None:
            raise MalformedError(f"step.stop for step {index}, which is not open")
        self.context.budget.release(opened.held)
        step = opened.step
        if not self.reads_content:
            return
        if opened.call:
            if not step.name:
                raise MalformedError("a function_call step has no name")
            if step.arguments not in (None, {}) and not opened.call.size:  # they came whole, and not as deltas
                self.blocks.arguments(opened.call, _as_text(step.arguments))
            self.blocks.end_call(opened.call)
        elif step.type == "thought":
            self._send_thought_signature()
            self.blocks.end_reasoning()
        elif step.type in wire.WEB_STEPS:
            self._web.add(step)


def _as_text(arguments: object) -> str:
    return arguments if isinstance(arguments, str) else dump_text(arguments)


def _old_schema() -> MalformedError:
    return MalformedError("this is the schema of Interactions from before May 2026, which has no steps")
