"""Decode a Chat Completions stream: chunks of deltas, then a finish reason, perhaps usage, and `[DONE]`."""

import msgspec

from streamsig import events as ev
from streamsig.errors import MalformedError
from streamsig.formats.jsonio import JSONObject, dump_text
from streamsig.formats.media import split_data_url
from streamsig.protocols.chat import wire
from streamsig.protocols.chat.reasoning import ReasoningDecoder
from streamsig.protocols.upstream_errors import upstream_error
from streamsig.streams.blocks import Blocks
from streamsig.streams.budget import RECORD_BYTES
from streamsig.streams.calls import StreamedCall
from streamsig.streams.codec import WireDecoder


class _Slot(msgspec.Struct):
    """The tool call at one index of `tool_calls`. `call` is None until its name arrives, which may be after its id."""

    id: str | None = None
    call: StreamedCall | None = None
    signature: str | None = None
    is_custom: bool = False

    def is_ended_by(self, call_id: str | None, arguments: str) -> bool:
        """True if a named fragment starts a new call. Some hosts reuse an index; others name every fragment."""
        has_new_id = bool(call_id and self.id and call_id != self.id)
        return self.call is not None and (has_new_id or (bool(arguments.strip()) and self.call.is_complete()))


class ChatDecoder(WireDecoder[wire.Chunk]):
    parser = msgspec.json.Decoder(wire.Chunk)
    stop_reasons = {
        **dict.fromkeys(("stop", "tool_calls", "function_call"), "end"),
        **dict.fromkeys(("length", "model_length"), "length"),
        "content_filter": "filter",
        **dict.fromkeys(("error", "network_error", "insufficient_system_resource")),
    }

    def __init__(self, blocks: Blocks) -> None:
        super().__init__(blocks)
        self._reasoning = ReasoningDecoder(blocks)
        self._slots: dict[int | None, _Slot] = {}
        self._late_signatures: list[str] = []  # each came after its call had begun, and is sent at the end

    def handle(self, event: wire.Chunk) -> None:
        if usage := event.usage or (event.x_groq and event.x_groq.usage):
            self.counts = usage
        if event.error or (event.message and event.choices is None and isinstance(event.message, str)):
            raise upstream_error(event.error or event.message)
        if not event.choices:
            return
        if not self.blocks.started:
            self.start(event.id, event.model)
        for choice in event.choices:
            if choice.index:
                self.leave_out("choices", "a further choice")
                continue
            if self.reads_content and choice.delta:
                self._delta(choice.delta)
            elif self.reads_content and choice.message:
                for index, call in enumerate(choice.message.tool_calls or ()):
                    call.index = index
                self._delta(choice.message)
            if choice.error:
                raise upstream_error(choice.error)
            if choice.finish_reason:
                self.raw_reason = choice.finish_reason
                if self.stop_reason(self.raw_reason) == "end":
                    self._end_calls()

    def is_whole(self, payload: JSONObject) -> bool:
        match payload.get("choices"):
            case [{"message": dict()} as choice, *_]:
                return choice.get("delta") is None
        return False

    def done(self) -> None:
        self.start(None, None)
        if self.stop_reason(self.raw_reason) == "end":
            self._end_calls()
        self._reasoning.end()
        for signature in self._late_signatures:
            self.blocks.sign_next(signature)
        self.finish(self.raw_reason)

    def end_of_input(self) -> None:
        if self.raw_reason or self.was_whole:
            self.done()

    def _delta(self, delta: wire.Delta) -> None:
        plain = delta.reasoning_content or delta.reasoning
        if delta.reasoning_details:
            first_call_id = delta.tool_calls[0].id if delta.tool_calls else None
            self._reasoning.add_entries(delta.reasoning_details, plain, first_call_id)
        elif plain:
            self._reasoning.add_plain(plain)
        if delta.extra_content and delta.extra_content.signature:
            # Google's endpoint may put the signature of the first call on the message instead.
            if not delta.tool_calls:
                self.blocks.sign_next(delta.extra_content.signature)
            elif not delta.tool_calls[0].extra_content:
                delta.tool_calls[0].extra_content = delta.extra_content
        if isinstance(delta.content, str):
            self.blocks.text(delta.content)
        elif delta.content:
            self._content_parts(delta.content)
        if delta.refusal or delta.annotations or delta.images or delta.audio or delta.function_call:
            self._rare_fields(delta)
        for piece in delta.tool_calls or ():
            self._call(piece)

    def _content_parts(self, parts: list[wire.ContentPart]) -> None:
        for part in parts:
            if isinstance(part.thinking, list):
                self.blocks.reasoning("".join(piece.text or "" for piece in part.thinking))
            elif part.thinking is not None:
                self.blocks.reasoning(part.thinking)
            elif part.text is not None:
                self.blocks.text(part.text)
            else:
                self.leave_out("content", part.type)

    def _rare_fields(self, delta: wire.Delta) -> None:
        self.blocks.text(delta.refusal or "")
        for annotation in delta.annotations or ():
            if source := annotation.url_citation:
                span = source.start_index or 0, source.end_index or 0
                self.blocks.cite(ev.Citation(source.url, source.title or "", *span, source.content or ""))
            else:
                self.leave_out("annotations", annotation.type)
        for image in delta.images or ():
            if inline := split_data_url(image.image_url.url):
                if signature := self._reasoning.signatures.pop(image.id or "", None):
                    self.blocks.sign_next(signature)
                self.blocks.image(ev.Image(*inline))
            else:
                self.leave_out("images", "an image by URL")
        if delta.audio and (delta.audio.data or delta.audio.transcript):
            self.leave_out("audio", "audio")
        if delta.function_call and (delta.function_call.name or delta.function_call.arguments):
            self._call(wire.ToolCall(function=delta.function_call))

    def _call(self, piece: wire.ToolCall) -> None:
        function, custom = piece.function, piece.custom
        name = (function and function.name) or (custom and custom.name)
        arguments = (function and function.arguments) or (custom and custom.input) or ""
        if not isinstance(arguments, str):
            arguments = dump_text(arguments)

        slot = self._slots.get(piece.index)
        if slot is None or (name and slot.is_ended_by(piece.id, arguments)):
            if slot:
                self._end_call(slot)
            self.context.budget.hold(RECORD_BYTES)
            # Without an index, a fragment continues the latest call.
            slot = self._slots[piece.index] = self._slots[None] = _Slot()
        slot.id = slot.id or piece.id
        if piece.extra_content and not slot.signature:
            slot.signature = piece.extra_content.signature
            if slot.call and slot.signature:
                self._late_signatures.append(slot.signature)

        if slot.call is None and name:
            if signature := self._reasoning.signatures.pop(slot.id or "", None) or slot.signature:
                self.blocks.sign_next(signature)
            # A custom tool takes free text, which becomes the arguments {"input": text}.
            slot.call, slot.is_custom = self.blocks.call(slot.id, name), not (function and function.name)
            self.blocks.arguments(slot.call, '{"input":"' if slot.is_custom else "")
        if slot.call:
            self.blocks.arguments(slot.call, dump_text(arguments)[1:-1] if slot.is_custom else arguments)
        elif arguments:
            raise MalformedError("arguments arrived for a tool call that has no name")

    def _end_calls(self) -> None:
        for slot in self._slots.values():
            self._end_call(slot)

    def _end_call(self, slot: _Slot) -> None:
        if slot.call and not slot.call.ended:
            self.blocks.arguments(slot.call, '"}' if slot.is_custom else "")
            self.blocks.end_call(slot.call)
