"""Decode an Interactions stream, in which numbered steps start, receive deltas and stop."""

import msgspec

from streamsig import events as ev
from streamsig.errors import MalformedError, TruncatedError
from streamsig.formats.jsonio import JSONObject, dump_text
from streamsig.protocols.error_events import raise_if_error
from streamsig.protocols.interactions import wire
from streamsig.protocols.interactions.searches import WebSteps
from streamsig.protocols.upstream_errors import upstream_error
from streamsig.provenance.carried import INTERACTIONS, INTERACTIONS_NEXT, Carried
from streamsig.streams.blocks import Blocks
from streamsig.streams.budget import RECORD_BYTES
from streamsig.streams.calls import StreamedCall
from streamsig.streams.codec import WireDecoder
from streamsig.streams.offsets import Offsets

_FIELDS_READ = {
    "model_output": ("content",),
    "thought": ("summary",),
    "function_call": ("name", "arguments"),
    **dict.fromkeys(wire.WEB_STEPS, ("call_id", "arguments", "result", "is_error", "search_type")),
}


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
        self._web = WebSteps(blocks)
        self._late_signature = ""
        self._begin_text()

    def handle(self, event: wire.Event) -> None:
        if isinstance(event, wire.StepDelta):
            opened, delta = self._open.get(event.index), event.delta
            if opened is None:
                raise MalformedError(f"step.delta for step {event.index}, which is not open")
            if not self.reads_content:
                return
            if delta.text is not None and opened.step.type == "model_output":
                self._offsets.add(delta.text)
                self.blocks.text(delta.text)
                delta.text = None
            elif opened.call and isinstance(delta.arguments, str):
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
            self.counts = event.usage or self.counts
            self._stop_step(event.index)
        elif isinstance(event, wire.Created):
            if self._has_had_step:
                raise MalformedError("a second interaction.created arrived in the middle of an interaction")
            self.start(event.interaction.id, event.interaction.model)
        elif isinstance(event, wire.Completed):
            self._complete(event.interaction)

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

    def done(self) -> None:
        """Fail now, because the SDK stops reading at `[DONE]` and would miss an error that follows it."""
        raise TruncatedError("the upstream's stream ended before the response was complete")

    def _complete(self, interaction: wire.Interaction) -> None:
        self.counts, status = interaction.usage or self.counts, interaction.status or "completed"
        if interaction.outputs:
            raise _old_schema()
        if not self._has_had_step and (interaction.steps or status != "failed"):
            self.start(interaction.id, interaction.model)
            for index, step in enumerate(interaction.steps or ()):
                self._start_step(index, step)
                self._stop_step(index)
        if status == "failed" and (reason := interaction.errors or interaction.error):
            raise upstream_error(reason)
        if status in ("in_progress", "queued"):
            raise TruncatedError(f"the interaction is still {status}")
        self.record_stop(status)
        for index in list(self._open):
            self._stop_step(index)
        self._web.flush()
        self.searches = self._web.query_count
        if self._late_signature:
            self.blocks.sign_next(self._late_signature)
        self.finish()

    def _start_step(self, index: int, step: wire.Step) -> None:
        self.require_start("step.start")
        if index in self._open:
            raise MalformedError(f"step.start for step {index}, which is already open")
        if step.error:
            raise upstream_error(step.error)
        self._has_had_step = True
        opened = self._open[index] = _OpenStep(step)
        self._hold(opened, step)
        if not self.reads_content:
            return
        if read := _FIELDS_READ.get(step.type):
            self.note_unread_except(step, "type", "id", "signature", *read)
        if step.type not in wire.WEB_STEPS:
            self._web.flush()
        match step.type:
            case "model_output":
                if step.signature:
                    self.blocks.sign_next(step.signature)
                self._begin_text()
                for content in step.content or ():
                    self._begin_text()
                    self._content(content)
            case "thought":
                for content in step.summary or ():
                    self._summary(content)
            case "function_call":
                if not step.name:
                    raise MalformedError("a function_call step has no name")
                opened.call = self.blocks.call(step.id, step.name, signature=step.signature or "")
            case kind if not read:
                self.leave_out(f"steps[{index}]", kind)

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
        elif step.type != "thought":  # the delta fills in the step
            read = ("arguments", "result", "is_error")
            for name in read:
                if (value := getattr(delta, name)) is not None:
                    self._hold(opened, value)
                    setattr(step, name, value)
        self.note_unread_except(delta, "type", "signature", *read)

    def _sign(self, opened: _OpenStep, signature: str) -> None:
        if opened.call:  # the call has been sent, so its signature can only follow the turn
            self._late_signature = self._late_signature or signature
        elif opened.step.type == "model_output":
            self.blocks.sign_next(signature)
        else:
            self._hold(opened, signature)
            opened.step.signature = signature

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
            if step.arguments and not opened.call.size:  # they came whole, and not as deltas
                arguments = step.arguments
                self.blocks.arguments(opened.call, arguments if isinstance(arguments, str) else dump_text(arguments))
            self.blocks.end_call(opened.call)
        elif step.type == "thought" and step.signature:
            self.blocks.sign(Carried(INTERACTIONS, step.signature))
        elif step.type == "thought":
            self.blocks.end_reasoning()
        elif step.type in wire.WEB_STEPS:
            self._web.add(step)


def _old_schema() -> MalformedError:
    return MalformedError("this is the schema of Interactions from before May 2026, which has no steps")
