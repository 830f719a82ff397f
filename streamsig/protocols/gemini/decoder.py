"""Decode a Gemini stream. Each chunk is a small response whose parts continue those before it."""

import msgspec

from streamsig import events as ev
from streamsig.errors import MalformedError
from streamsig.formats.jsonio import dump_text
from streamsig.protocols.gemini import wire
from streamsig.protocols.gemini.offsets import Offsets
from streamsig.protocols.gemini.partial_args import PartialArguments
from streamsig.protocols.upstream_errors import upstream_error
from streamsig.provenance.carried import GEMINI, Carried
from streamsig.streams.blocks import Blocks
from streamsig.streams.calls import StreamedCall
from streamsig.streams.codec import WireDecoder

_FILTERS = """SAFETY RECITATION LANGUAGE BLOCKLIST PROHIBITED_CONTENT SPII IMAGE_SAFETY IMAGE_PROHIBITED_CONTENT
    IMAGE_RECITATION MODEL_ARMOR ESCALATION"""
_FAILURES = """MALFORMED_FUNCTION_CALL UNEXPECTED_TOOL_CALL TOO_MANY_TOOL_CALLS MISSING_THOUGHT_SIGNATURE
    MALFORMED_RESPONSE PUP_LIMITED_DISABLED NO_IMAGE IMAGE_OTHER OTHER"""


class GeminiDecoder(WireDecoder[wire.Chunk]):
    parser = msgspec.json.Decoder(wire.Chunk)
    has_whole_form = False  # a whole response is the same as one chunk
    stop_reasons = {
        "STOP": "end",
        "MAX_TOKENS": "length",
        "CONTINUATION": "length",
        **dict.fromkeys(_FILTERS.split(), "filter"),
        **dict.fromkeys(_FAILURES.split()),
    }

    def __init__(self, blocks: Blocks) -> None:
        super().__init__(blocks)
        blocks.unsigned = Carried(GEMINI)
        self._is_blocked = False
        self._streamed_call: tuple[StreamedCall, PartialArguments] | None = None
        self._offsets = Offsets()

    def handle(self, event: wire.Chunk) -> None:
        if event.error:
            raise upstream_error(event.error)
        if (usage := event.usage_metadata) and usage.prompt_token_count is not None:
            self.counts = usage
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
        if self.reads_content:
            for part in (candidate.content and candidate.content.parts) or ():
                if part.function_call:
                    self._call(part.function_call, part.thought_signature)
                else:
                    self._part(part)
            if (grounding := candidate.grounding_metadata) and grounding.grounding_chunks:
                self._cite(grounding.grounding_chunks, grounding.grounding_supports or [])
        if candidate.finish_reason and candidate.finish_reason != "FINISH_REASON_UNSPECIFIED":
            self.raw_reason = candidate.finish_reason
            if self.stop_reason(self.raw_reason, candidate.finish_message) == "end":
                self._end_streamed_call()

    def end_of_input(self) -> None:
        """Finish only now: Gemini has no final event, usage may follow STOP, and some hosts put STOP on every chunk."""
        if self._is_blocked:
            self.blocks.finish("filter", self.raw_reason, self.usage())
        elif self.raw_reason:
            self.finish(self.raw_reason)

    def _without_candidates(self, chunk: wire.Chunk) -> None:
        if chunk.response:
            self.handle(chunk.response)
        elif chunk.usage_metadata or chunk.prompt_feedback:
            self.start(chunk.response_id, chunk.model_version)
        if chunk.prompt_feedback and chunk.prompt_feedback.block_reason:
            self.raw_reason, self._is_blocked = chunk.prompt_feedback.block_reason, True

    def _part(self, part: wire.Part) -> None:
        blocks, signature = self.blocks, part.thought_signature
        if part.text is None and (kind := _unsupported_kind(part)) is not None:
            self.leave_out("parts", kind)
        elif part.thought:
            blocks.reasoning(part.text or "")
            if signature:
                blocks.sign(Carried(GEMINI, signature))
        else:
            if signature:
                blocks.sign_next(signature)
            if part.text:
                self._offsets.add(part.text)
                blocks.text(part.text)
            elif part.text is None and part.inline_data:
                blocks.image(ev.Image(part.inline_data.mime_type, part.inline_data.data))

    def _call(self, piece: wire.FunctionCall, signature: str | None) -> None:
        if piece.name:
            self._end_streamed_call()
        if signature:
            self.blocks.sign_next(signature)
        if piece.name:
            call = self.blocks.call(piece.id, piece.name)
            if piece.will_continue or piece.partial_args:
                self._streamed_call = call, PartialArguments(self.context, piece.args)
            else:
                self._end_call(call, dump_text(piece.args or {}))
        if self._streamed_call:
            call, arguments = self._streamed_call
            for argument in piece.partial_args or ():
                if text := arguments.add(argument):
                    self.blocks.arguments(call, text)
            if not piece.will_continue:
                self._end_streamed_call()
        elif not piece.name and (piece.partial_args or piece.args):
            raise MalformedError("a functionCall has arguments but no name, and continues no call")

    def _end_call(self, call: StreamedCall, last_text: str) -> None:
        self.blocks.arguments(call, last_text)
        call.is_known_complete = True
        self.blocks.end_call(call)

    def _end_streamed_call(self) -> None:
        if self._streamed_call:
            (call, arguments), self._streamed_call = self._streamed_call, None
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


def _unsupported_kind(part: wire.Part) -> str | None:
    """Return what a part holds if other protocols have nothing like it."""
    if blob := part.inline_data:
        if part.thought:
            return "a draft image"
        return None if blob.mime_type.startswith("image/") else blob.mime_type
    return next((kind for kind in ("file_data", *wire.SERVER_TOOL_FIELDS) if getattr(part, kind)), None)
