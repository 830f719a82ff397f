"""Decode a Gemini stream. Each chunk is a small response whose parts continue those before it."""

from collections.abc import Iterator

import msgspec

from streamsig import events as ev
from streamsig.errors import MalformedError
from streamsig.formats.access import objects_at
from streamsig.formats.jsonio import JSONObject, dump_text
from streamsig.formats.unread import fields_with_values
from streamsig.protocols.errors import raise_if_error, upstream_error
from streamsig.protocols.gemini import wire
from streamsig.protocols.gemini.grounding import GroundingDecoder
from streamsig.protocols.gemini.partial_args import PartialArguments
from streamsig.provenance.carried import GEMINI, Carried
from streamsig.streams.blocks import Blocks
from streamsig.streams.calls import StreamedCall
from streamsig.streams.codec import WireDecoder
from streamsig.streams.renaming import CallPlace
from streamsig.streams.search import Offsets

_NO_GROUNDING = wire.Grounding()  # some hosts put an empty one in every chunk
_NOT_BLOCKED = "BLOCK_REASON_UNSPECIFIED"
_NUMBERED_REASONS = {1: "STOP", 2: "MAX_TOKENS", 3: "SAFETY", 4: "RECITATION"}


class GeminiDecoder(WireDecoder[wire.Chunk]):
    parser = msgspec.json.Decoder(wire.Chunk)
    may_stop_early = has_failing_stop = True

    def __init__(self, blocks: Blocks) -> None:
        super().__init__(blocks)
        blocks.unsigned = Carried(GEMINI)
        self._is_blocked = False
        self._streamed_call: tuple[StreamedCall, PartialArguments] | None = None
        self._offsets = Offsets(blocks.context.budget)
        self._web = GroundingDecoder(blocks)
        self._awaits_more: bool | None = False  # the streamed call has no value yet, or only half of one

    def handle(self, event: wire.Chunk) -> None:
        if event.error:
            raise upstream_error(event.error)
        if (usage := event.usage_metadata) and (usage.prompt_token_count or usage.candidates_token_count):
            if not usage.prompt_token_count and self.counts:
                usage.prompt_token_count = self.counts.neutral().input_tokens
            self.counts = usage
        if (feedback := event.prompt_feedback) and feedback.block_reason and feedback.block_reason != _NOT_BLOCKED:
            self.raw_reason, self._is_blocked = str(feedback.block_reason), True
        candidates = event.candidates
        if not candidates:
            self._without_candidates(event)
            return
        if not self.blocks.started:
            self.start(event.response_id, event.model_version)
        candidate = candidates[0]
        if candidate.index or len(candidates) > 1:
            self.leave_out("candidates", "a further candidate")
            candidate = next((one for one in candidates if not one.index), wire.Candidate())
        reason = candidate.finish_reason
        if self.reads_content:
            parts = (candidate.content and candidate.content.parts) or []
            if reason and not self.blocks.has_calls:
                _move_late_signature(parts)
            for part in parts:
                self._part(part)
            if candidate.url_context_metadata:
                self._web.add_fetches(candidate.url_context_metadata)
        elif candidate.content:
            for part in candidate.content.parts or ():
                if part.function_call:
                    self.blocks.has_unread_calls = True
        if (grounding := candidate.grounding_metadata) and grounding != _NO_GROUNDING:
            self._web.add_grounding(grounding)
            if self.reads_content:
                self._cite(grounding.grounding_chunks or [], grounding.grounding_supports or [])
        if reason and self.record_stop(_name_of(reason), candidate.finish_message):
            self._end_streamed_call()

    def handle_untyped(self, payload: JSONObject) -> None:
        if not payload.get("candidates"):
            raise_if_error(payload)
        super().handle_untyped(payload)

    @staticmethod
    def call_places(payload: JSONObject) -> Iterator[CallPlace]:
        for call in objects_at(payload.get("response", payload), ("candidates", "content", "parts", "functionCall")):
            yield CallPlace(call, "args")
            yield from (CallPlace(value, "jsonPath", "path") for value in objects_at(call, ("partialArgs",)))

    def end_of_input(self) -> None:
        """Finish only now: Gemini has no final event, usage may follow STOP, and some hosts put STOP on every chunk."""
        if self._is_blocked:
            self.blocks.finish("filter", self.raw_reason, self.usage())
        elif self.raw_reason:
            self._web.end()
            self.searches = len(self._web.queries)
            self.finish()

    def _without_candidates(self, chunk: wire.Chunk) -> None:
        raise_if_error({"type": chunk.type, "message": chunk.message, "detail": chunk.detail})
        if chunk.response:
            self.handle(chunk.response)
        elif chunk.usage_metadata or chunk.prompt_feedback:
            self.start(chunk.response_id, chunk.model_version)

    def _part(self, part: wire.Part) -> None:
        is_hosted = part.executable_code or part.code_execution_result or part.tool_call or part.tool_response
        if is_hosted or part.inline_data or part.file_data or part.thought_signature or self._web.sealed.held:
            self._any_part(part, bool(is_hosted))  # it reads plain parts too, but skipping it saves 3%
            return
        if part.text:
            if part.thought:
                self.blocks.reasoning(part.text)
            else:
                self._offsets.add(part.text)
                self.blocks.text(part.text)
        if part.function_call:
            self._call(part.function_call, None)

    def _any_part(self, part: wire.Part, is_hosted: bool) -> None:
        blocks, signature = self.blocks, part.thought_signature
        image = part.inline_data
        if is_hosted and self._web.take_web_tool(part):
            part.tool_call = part.tool_response = signature = None
        elif self._web.sealed.held:
            self._web.sealed.flush()
        if image or is_hosted or part.file_data:
            for kind in _unsupported_kinds(part):
                self.leave_out("parts", kind)
            image = image if image and _is_image(part, image) else None
            if not (part.text or image or part.function_call):
                return
        text_signature = None if image or part.function_call else signature
        if part.thought:
            blocks.reasoning(part.text or "")
            if text_signature:
                blocks.sign(Carried(GEMINI, text_signature))
        else:
            if text_signature:
                blocks.sign_next(text_signature)
            if part.text:
                self._offsets.add(part.text)
                blocks.text(part.text)
        if image:
            if signature and not part.function_call:
                blocks.sign_next(signature)
            blocks.image(ev.Image(image.mime_type, image.data))
        if part.function_call:
            self._call(part.function_call, signature)

    def _call(self, piece: wire.FunctionCall, signature: str | None) -> None:
        if piece.thought_signature:
            signature, piece.thought_signature = signature or piece.thought_signature, None
        if piece.name:
            self._begin_call(piece, piece.name, signature or "")
        elif piece.args or (not self._streamed_call and (piece.args is not None or fields_with_values(piece))):
            raise MalformedError("a functionCall has no name, and continues no call")
        elif signature:
            self.blocks.sign_next(signature)
        if self._streamed_call:
            call, arguments = self._streamed_call
            for argument in piece.partial_args or ():
                self._awaits_more = argument.will_continue
                if text := arguments.add(argument):
                    self.blocks.arguments(call, text)
            if not piece.will_continue:
                self._awaits_more = False
                self._end_streamed_call()

    def _begin_call(self, piece: wire.FunctionCall, name: str, signature: str) -> None:
        self._end_streamed_call()
        call = StreamedCall(self.context.limits, is_trusted=True)
        self.blocks.name_call(call, ev.CallStart(piece.id or "", name), signature)
        if piece.will_continue or piece.partial_args:
            self._streamed_call = call, PartialArguments(self.context, piece.args)
            self._awaits_more = not piece.args
        else:
            self._end_call(call, dump_text(piece.args or {}))

    def _end_call(self, call: StreamedCall, last_text: str) -> None:
        self.blocks.arguments(call, last_text)
        self.blocks.end_call(call)

    def _end_streamed_call(self) -> None:
        if self._streamed_call:
            (call, arguments), self._streamed_call = self._streamed_call, None
            if self._awaits_more:
                self.blocks.cut_call(call)
            else:
                self._end_call(call, arguments.close())

    def _cite(self, chunks: list[wire.GroundingChunk], supports: list[wire.GroundingSupport]) -> None:
        sources = {index: chunk.web for index, chunk in enumerate(chunks) if chunk.web}
        if len(sources) < len(chunks):
            self.leave_out("groundingMetadata", "a source that is not a web page")
        uncited, to_characters = dict(sources), self._offsets.to_characters
        for support in supports:
            segment = support.segment or wire.Segment()
            start, end = to_characters(segment.start_index), to_characters(segment.end_index)
            for index in support.grounding_chunk_indices:
                if source := sources.get(index):
                    uncited.pop(index, None)
                    self.blocks.cite(ev.Citation(source.uri, source.title, start, end))
        for source in uncited.values():
            self.blocks.cite(ev.Citation(source.uri, source.title))


def _name_of(reason: str | int) -> str:
    """Google's older SDKs ask for enums as numbers. Its two APIs differ in the higher ones, but none is a success."""
    return reason if isinstance(reason, str) else _NUMBERED_REASONS.get(reason, "OTHER")


def _move_late_signature(parts: list[wire.Part]) -> None:
    """Give the first call a signature that only ends its chunk, so that the call's id can still carry it."""
    call = next((part for part in parts if part.function_call), None)
    signed = [part for part in parts if part.thought_signature]
    if call and len(signed) == 1 and signed[0] is parts[-1]:
        last = parts[-1]
        if last.text == "" and not (last.thought or last.function_call or last.inline_data):
            call.thought_signature, last.thought_signature = last.thought_signature, None


def _is_image(part: wire.Part, blob: wire.Blob) -> bool:
    return not part.thought and blob.mime_type.startswith("image/")


def _unsupported_kinds(part: wire.Part) -> list[str]:
    """Return what a part holds that other protocols have nothing like."""
    kinds = [kind for kind in wire.UNSUPPORTED_FIELDS if getattr(part, kind)]
    if (blob := part.inline_data) and not _is_image(part, blob):
        kinds.append("a draft image" if part.thought else blob.mime_type)
    return kinds
