"""Decode an Anthropic Messages stream, in which numbered content blocks start, receive deltas and stop."""

from collections.abc import Iterable, Iterator
from operator import attrgetter

import msgspec

from streamsig import events as ev
from streamsig.errors import MalformedError, excerpt
from streamsig.formats.access import object_at, objects_at, text_at
from streamsig.formats.jsonio import JSONObject, arguments_text, dump_text, dumps
from streamsig.protocols.claude import wire
from streamsig.protocols.claude.message import continue_history
from streamsig.protocols.claude.search import RESULT_TYPES, TOOLS, SearchDecoder
from streamsig.protocols.errors import raise_if_error
from streamsig.provenance.carried import CLAUDE, CLAUDE_REDACTED, Carried
from streamsig.streams.blocks import Blocks
from streamsig.streams.calls import StreamedCall
from streamsig.streams.codec import WireDecoder
from streamsig.streams.context import RECORD_BYTES
from streamsig.streams.renaming import CallPlace

_FIELDS_READ = {
    "text": ("text", "citations"),
    "thinking": ("thinking", "signature"),
    "redacted_thinking": ("data",),
    "tool_use": ("name", "input"),
}
_INPUT_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_input_counts = attrgetter(*_INPUT_COUNTS)
_KNOWN_DELTAS = ("text_delta", "citations_delta", "thinking_delta", "signature_delta", "input_json_delta")


class _OpenBlock(msgspec.Struct):
    type: str
    first_character: int
    call: StreamedCall | None = None
    input: str = ""  # the arguments in a call's start event; used only if no deltas follow
    search: wire.Block | None = None  # the start of a call that Claude runs itself
    search_input: list[str] = []  # in pieces
    signature: list[str] = []  # in pieces
    citations: list[wire.Citation] = []
    held: int = 0  # bytes charged to the budget


class ClaudeDecoder(WireDecoder[wire.Event]):
    parser = msgspec.json.Decoder(wire.Event)
    can_pause = True

    def __init__(self, blocks: Blocks) -> None:
        super().__init__(blocks)
        self._open: dict[int, _OpenBlock] = {}
        self._has_had_block = False
        self._searches = SearchDecoder(blocks)

    def handle(self, event: wire.Event) -> None:
        # `type` would miss the subclasses that skip unknown fields, and an `isinstance` that fails on a Struct is slow.
        if event.kind == "block_delta":
            block, delta = self._open.get(event.index), event.delta
            if block is None:
                raise MalformedError(f"content_block_delta for block {event.index}, which is not open")
            if not self.reads_content:
                return
            if delta.text is not None and block.type == "text":
                self.blocks.text(delta.text)
                delta.text = None
            elif delta.thinking is not None and block.type == "thinking":
                self.blocks.reasoning(delta.thinking)
                delta.thinking = None
            elif delta.partial_json is not None and block.call:
                self.blocks.arguments(block.call, delta.partial_json)
                delta.partial_json = None
            else:
                self._other_delta(block, delta)
                return
            if delta.text or delta.thinking or delta.partial_json or delta.signature or delta.citation:
                self._other_delta(block, delta)  # it has a second payload
        elif event.kind == "block_start":
            self._start_block(event.index, event.content_block)
        elif event.kind == "block_stop":
            self._stop_block(event.index)
        elif event.kind == "message_start":
            self._start(event.message)
        elif event.kind == "message_delta":
            self.require_start("message_delta")
            self._update_usage(event.usage or event.delta.usage)
            self.record_stop(event.delta.stop_reason or self.raw_reason)
            self.stop_sequence = text_at(event.delta.stop_sequence) or self.stop_sequence
        elif event.kind == "message_stop":
            self._update_usage(event.usage)
            self._stop()
        elif self.reads_content:  # a ping
            self.blocks.emit(ev.KeepAlive())

    @staticmethod
    def call_places(payload: JSONObject) -> Iterator[CallPlace]:
        blocks = (*objects_at(payload.get("message", payload), ("content",)), object_at(payload, "content_block"))
        for block in blocks:
            if block.get("type") == "tool_use":
                yield CallPlace(block, "input", call=payload.get("index"))
        yield CallPlace(object_at(payload, "delta"), "partial_json", "fragment", payload.get("index"))

    def may_be_whole(self, data: bytes) -> bool:
        return not data.startswith(b'{"type":"message_start"')

    def is_whole(self, payload: JSONObject) -> bool:
        return payload.get("type") == "message" and not payload.get("error")

    def decode_whole(self, payload: JSONObject) -> None:
        if self.pauses and not self.blocks.started:  # `decode` has kept any later one
            self.pauses.keep(dumps(payload))
        self._start(self.read_as(payload, wire.Message))
        self._stop()

    def resume(self, request: JSONObject, events: Iterable[JSONObject]) -> None:
        continue_history(request, events, self.context.limits)
        self._has_had_block = False

    def handle_untyped(self, payload: JSONObject) -> None:
        event_type = payload.get("type")
        raise_if_error(payload)
        if self.is_whole(payload):  # after message_start; skipping it like an unknown event would lose its content
            self.decode_whole(payload)
        elif event_type in wire.EVENT_TYPES or not isinstance(event_type, str):
            super().handle_untyped(payload)

    def _start(self, message: wire.Message) -> None:
        if self._has_had_block:
            raise MalformedError("a second message_start arrived in the middle of a message")
        self._update_usage(message.usage)
        self.start(message.id, message.model)
        for index, block in enumerate(message.content or ()):
            self._start_block(index, block)
            self._stop_block(index)
        self.record_stop(message.stop_reason or "")
        self.stop_sequence = text_at(message.stop_sequence)

    def _stop(self) -> None:
        self.require_start("message_stop")
        for index, block in list(self._open.items()):
            if block.call and not self.raw_reason:  # nothing says that the call was finished
                block.call.was_cut = True
            self._stop_block(index)
        if self.raw_reason == "pause_turn" and self.pauses and self.pauses.left:
            self.pauses.is_paused = True
        else:
            self._searches.end()
            self.finish()

    def _start_block(self, index: int, start: wire.Block) -> None:
        self.require_start("content_block_start")
        if index in self._open:
            raise MalformedError(f"content_block_start for block {index}, which is already open")
        self._has_had_block = True
        block = self._open[index] = _OpenBlock(start.type, self.blocks.characters)
        self._hold(block, len(start.type))
        if not self.reads_content:
            self.blocks.has_unread_calls |= start.type == "tool_use"
            return
        if read := _FIELDS_READ.get(start.type):
            self.note_unread_except(start, "type", "id", "caller", *read)
            self._searches.sealed.flush()
        match start.type:
            case "text":
                self.blocks.text(start.text or "")
                for citation in start.citations if isinstance(start.citations, list) else ():
                    self._add_citation(block, citation)
            case "thinking":
                self.blocks.reasoning(start.thinking or "")
                self._add_signature(block, start.signature or "")
            case "redacted_thinking" if isinstance(start.data, str):
                self.blocks.end_reasoning()
                self.blocks.sign(Carried(CLAUDE_REDACTED, start.data))
            case "tool_use" if start.name:
                block.call = self.blocks.call(start.id, start.name)
                block.input = arguments_text(start.input)
                self._hold(block, len(block.input))
            case "tool_use" | "redacted_thinking":
                raise MalformedError(f"a {start.type} block lacks its name or data")
            case "server_tool_use" if start.name in TOOLS:
                block.search = start
                self._hold(block, len(dump_text(start.input)) + len(start.id or ""))
            case result if result in RESULT_TYPES:
                self._searches.add_result(start)
            case _:
                self.blocks.end_text()
                self.leave_out(f"content[{index}]", start.type)

    def _other_delta(self, block: _OpenBlock, delta: wire.Delta) -> None:
        if delta.signature is not None and block.type == "thinking":
            self._add_signature(block, delta.signature)
            delta.signature = None
        elif delta.citation and block.type == "text":
            self._add_citation(block, delta.citation)
            delta.citation = None
        elif delta.partial_json and block.search:
            self._hold(block, len(delta.partial_json))
            block.search_input.append(delta.partial_json)
        elif delta.type in _KNOWN_DELTAS and block.type in ("text", "thinking", "tool_use"):
            raise MalformedError(f"{excerpt(delta.type)} is empty, or does not belong in a {block.type} block")
        if block.type in _FIELDS_READ:
            self.note_unread_except(delta, "type")

    def _add_signature(self, block: _OpenBlock, piece: str) -> None:
        if piece and block.signature != [piece]:  # a host may send a signature in pieces, or twice
            self._hold(block, len(piece))
            block.signature.append(piece)

    def _add_citation(self, block: _OpenBlock, citation: wire.Citation) -> None:
        if citation.url:
            self._hold(block, len(citation.url) + len(citation.title or "") + len(citation.cited_text or ""))
            block.citations.append(citation)
        else:
            self.leave_out("citations", citation.type)

    def _hold(self, block: _OpenBlock, size: int) -> None:
        block.held += RECORD_BYTES + size
        self.context.budget.hold(RECORD_BYTES + size)

    def _stop_block(self, index: int) -> None:
        block = self._open.pop(index, None)
        if block is None:
            raise MalformedError(f"content_block_stop for block {index}, which is not open")
        self.context.budget.release(block.held)
        if block.call:
            if block.input and not block.call.size:
                self.blocks.arguments(block.call, block.input)
            self.blocks.end_call(block.call)
        elif block.search:
            self._searches.add_call(block.search, "".join(block.search_input))
        elif block.signature:
            self.blocks.sign(Carried(CLAUDE, "".join(block.signature)))
        elif block.type == "thinking":
            self.blocks.end_reasoning()
        # The text is not ended here, because Claude starts a new block around each cited sentence.
        for source in block.citations:
            span = block.first_character, self.blocks.characters
            self.blocks.cite(ev.Citation(source.url or "", source.title or "", *span, source.cited_text or ""))

    def _update_usage(self, update: wire.Usage | None) -> None:
        if self.counts is None:
            self.counts = update
        elif update:
            has_input = any(_input_counts(update))  # some hosts repeat them as zeros
            for name in update.__struct_fields__:
                if (value := getattr(update, name)) is not None and (has_input or name not in _INPUT_COUNTS):
                    setattr(self.counts, name, value)
