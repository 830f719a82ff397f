"""Decode an OpenAI Responses stream. This tracks which output items are open, and `items` reads their content."""

from collections import defaultdict, deque
from collections.abc import Iterator

import msgspec

from streamsig import events as ev
from streamsig.errors import MalformedError, TruncatedError, excerpt
from streamsig.formats.access import object_at, objects_at
from streamsig.formats.jsonio import JSONObject
from streamsig.protocols.errors import raise_if_error, upstream_error
from streamsig.protocols.responses import items, search_items, wire
from streamsig.provenance.carried import RESPONSES, Carried
from streamsig.streams.blocks import Blocks
from streamsig.streams.codec import WireDecoder, meaning_of
from streamsig.streams.context import RECORD_BYTES
from streamsig.streams.renaming import CallPlace

_METADATA = """type id call_id status output_format role phase caller format metadata action background quality size
    revised_prompt"""
_NOT_OUTPUT = _METADATA.split()
_CALLS = ("function_call", "custom_tool_call")
_ITEM_OF_TEXT = {
    **dict.fromkeys(("response.output_text.done", "response.refusal.done"), "message"),
    **dict.fromkeys(("response.reasoning_summary_text.done", "response.reasoning_text.done"), "reasoning"),
}


class ResponsesDecoder(WireDecoder[wire.Event]):
    parser = msgspec.json.Decoder(wire.Event)
    has_failing_stop = True
    is_whole = staticmethod(wire.is_whole)

    def __init__(self, blocks: Blocks) -> None:
        super().__init__(blocks)
        self._open: dict[int, items.OpenItem] = {}
        self._opened: list[tuple[int, items.OpenItem]] = []
        self._indexes: dict[str, int] = {}  # by item id
        self._finished_items: dict[int, items.OpenItem] = {}
        self._last_done = -1
        self._unsigned: set[int] = set()  # the indexes of reasoning items that ended without ciphertext
        self._signed_early: set[int] = set()  # those that had ciphertext when they were added

    def handle(self, event: wire.Event) -> None:
        # isinstance is slow for a subclass of a Struct. Testing first for the two commonest events saves 4%.
        if type(event) is wire.TextDelta or type(event) is wire.SummaryDelta or isinstance(event, wire.Delta):
            (self._open.get(event.output_index) or self._open_for_delta(event)).delta(event)
            return
        if isinstance(event, wire.ItemEvent) and event.output_index < 0:
            event.output_index = self._find_index(event)
        match event:
            case wire.ItemAdded():
                self._add(event.output_index, event.item).announce_item(event.item)
                if event.item.encrypted_content:
                    self._signed_early.add(event.output_index)
            case wire.ItemDone() if earlier := self._repeated_item(event.output_index, event.item):
                self._done_again(event.output_index, earlier, event.item)
            case wire.ItemDone():
                self._done(event.output_index, event.item)
            case wire.AnnotationAdded():
                if event.annotation and isinstance(message := self._open.get(event.output_index), items.Message):
                    message.annotate(event.annotation)
            case wire.PartAdded() | wire.SummaryPartAdded():
                if event.part and event.part.words:
                    self._announce(event, event.part)
            case wire.ItemEvent():
                if item := self._open.get(event.output_index) or self._open_for_done(event):
                    item.part_done(event, _text_of(event))
            case wire.Opening() if not self.blocks.started:
                self.is_stored = event.response.store is True
                self.start(event.response.id, event.response.model)
            case wire.Created() if self._opened:
                raise MalformedError("a second response.created arrived in the middle of a response")
            case wire.InProgress() if self._opened:
                self.blocks.emit(ev.KeepAlive())
            case wire.Ending():
                self.counts = event.usage
                self._end(event.response, str(event.__struct_config__.tag).removeprefix("response."))

    @staticmethod
    def call_places(payload: JSONObject) -> Iterator[CallPlace]:
        index = payload.get("output_index")
        for item in (*objects_at(payload.get("response", payload), ("output",)), object_at(payload, "item")):
            if item.get("type") in _CALLS:
                yield CallPlace(item, "arguments", call=index)
        if payload.get("type") == "response.function_call_arguments.delta":
            yield CallPlace(payload, "delta", "fragment", index)
        elif payload.get("type") == "response.function_call_arguments.done":
            yield CallPlace(payload, "arguments", call=index)

    def may_be_whole(self, data: bytes) -> bool:
        return not data.startswith(b'{"type":')

    def decode_whole(self, payload: JSONObject) -> None:
        self._end(self.read_as(payload, wire.Response), outcome=None)

    def handle_untyped(self, payload: JSONObject) -> None:
        event_type = payload.get("type")
        if self.is_whole(payload):  # in place of the final event
            self.decode_whole(payload)
            return
        raise_if_error(payload)
        if event_type == "keepalive":
            self.blocks.emit(ev.KeepAlive())
        elif event_type in wire.EVENT_TYPES or not isinstance(event_type, str):
            super().handle_untyped(payload)

    def _find_index(self, event: wire.ItemEvent) -> int:
        """Return the index for an event that has none: that of its item's id, of the latest item, or a new one."""
        item = event.item if isinstance(event, wire.ItemAdded | wire.ItemDone) else None
        item_id = (item.id or item.call_id) if item else event.item_id
        if not isinstance(event, wire.ItemAdded):
            if item_id in self._indexes:
                return self._indexes[item_id]
            index, latest = self._opened[-1] if self._opened else (-1, None)
            if index in self._open and (item is None or type(latest) is self._kind_of(item)):
                return index
        return max(len(self._opened), self._last_done + 1)

    def _open_for_delta(self, event: wire.Delta) -> items.OpenItem:
        """Find the item of a delta without an index, or open one that was never added. A call would lack its name."""
        self.require_start("a delta")
        if event.output_index < 0:
            event.output_index = self._find_index(event)
            if item := self._open.get(event.output_index):
                return item
        if event.output_index <= self._last_done or isinstance(event, wire.ArgumentsDelta | wire.InputDelta):
            raise MalformedError(f"a delta arrived for output item {event.output_index}, which is not open")
        is_text = isinstance(event, wire.TextDelta | wire.RefusalDelta)
        return self._add(event.output_index, wire.Item("message" if is_text else "reasoning"))

    def _announce(self, event: wire.PartAdded | wire.SummaryPartAdded, part: wire.Part) -> None:
        is_summary = isinstance(event, wire.SummaryPartAdded)
        item = self._open.get(event.output_index)
        if not item and event.output_index > self._last_done:
            kind = "reasoning" if is_summary or part.type == "reasoning_text" else "message"
            item = self._add(event.output_index, wire.Item(kind, event.item_id))
        if item:
            item.announce(event.summary_index if is_summary else event.content_index, part.words, is_summary)

    def _open_for_done(self, event: wire.ItemEvent) -> items.OpenItem | None:
        """Open an item of which nothing has come but a part's final text."""
        kind = _ITEM_OF_TEXT.get(str(event.__struct_config__.tag))
        is_new = event.output_index > self._last_done and (event.item_id or not self._opened)
        return self._add(event.output_index, wire.Item(kind, event.item_id)) if kind and is_new else None

    def _kind_of(self, item: wire.Item) -> type[items.OpenItem]:
        return items.KINDS.get(item.type, items.OpenItem) if self.reads_content else items.OpenItem

    def _add(self, index: int, item: wire.Item) -> items.OpenItem:
        self.require_start("an output item")
        if index in self._open:
            raise MalformedError(f"output item {index} was added twice")
        self.context.budget.hold(RECORD_BYTES + len(item.id or "") + len(item.call_id or ""))
        kind = self._kind_of(item)
        if not self.reads_content:
            self.blocks.has_unread_calls |= item.type in _CALLS
        elif kind is items.OpenItem:
            self.leave_out(f"output[{index}]", item.type)
        self._open[index] = kind(self.blocks, item)
        self._opened.append((index, self._open[index]))
        self._indexes |= {key: index for key in (item.id, item.call_id) if key}
        return self._open[index]

    def _done(self, index: int, item: wire.Item) -> None:
        opened = self._finished_items[index] = self._open.get(index) or self._add(index, item)
        opened.done(item)
        del self._open[index]
        if opened.fields_read:
            self.note_unread_except(item, *opened.fields_read, *_NOT_OUTPUT)
        if item.type == "reasoning" and not item.encrypted_content:
            self._unsigned.add(index)
        if item.type == "web_search_call":
            search = search_items.search_in(item, self.context.limits)
            self.searches += not (search.is_fetch or search.error)
        self._last_done = max(self._last_done, index)

    def _repeated_item(self, index: int, item: wire.Item) -> items.OpenItem | None:
        """Return the finished item that `item` repeats. `Blocks` judges a repeated call, by its arguments."""
        earlier = None if index in self._open or item.call_id else self._finished_items.get(index)
        return (
            earlier if earlier and item.id and earlier.key == item.id and type(earlier) is self._kind_of(item) else None
        )

    def _done_again(self, index: int, earlier: items.OpenItem, item: wire.Item) -> None:
        """Send only what is new in an item that has ended before."""
        if isinstance(earlier, items.FunctionCall | items.Message):
            earlier.done(item)
        elif index in self._unsigned and item.encrypted_content:
            self._unsigned.remove(index)
            self.blocks.sign(Carried(RESPONSES, item.encrypted_content, item.id or ""))

    def _end(self, response: wire.Response, outcome: str | None) -> None:
        """Finish the turn. `outcome` names the final event, such as "failed". It is None for a whole response."""
        self.counts = response.usage or self.counts
        self.is_stored |= response.store is True
        if response.error or "failed" in (outcome, response.status):
            raise upstream_error(response.error)
        if meaning_of(response.status or "") == "failure" or (
            outcome is None and response.status in ("queued", "in_progress")
        ):
            raise TruncatedError(f"the response is {response.status}, not complete")
        self.start(response.id, response.model)
        is_cut = "incomplete" in (outcome, response.status)
        if isinstance(response.output_text, str) and not (response.output or self._opened):
            self.blocks.text(response.output_text)
        self._read_final_output(response.output or [], is_cut)
        match response.tool_usage:
            case {"web_search": {"num_requests": int(count)}}:
                self.searches = count

        reason = (response.incomplete_details and response.incomplete_details.reason) or ""
        if not is_cut or meaning_of(reason) in ("length", "filter", "failure"):
            self.record_stop(reason if is_cut else "completed")
            self.finish()
        else:
            self.context.note("ending", "stop reason", f"incomplete for {excerpt(reason)}, reported as a token limit")
            self.blocks.finish("length", reason, self.usage())

    def _read_final_output(self, output: list[wire.Item], is_cut: bool) -> None:
        """Send the output that only the final event holds. Items match by id, or else by kind and order."""
        keys = {(self._kind_of(item), item.call_id or item.id) for item in output}
        streamed: defaultdict[object, deque[tuple[int, items.OpenItem]]] = defaultdict(deque)
        for index, opened in self._opened:
            key = type(opened), opened.key
            streamed[key if opened.key and key in keys else type(opened)].append((index, opened))
        unused_index = max((index for index, _ in self._opened), default=-1) + 1
        for position, item in enumerate(output):
            kind = self._kind_of(item)
            if not (matches := streamed[kind, item.call_id or item.id] or streamed[kind]):
                self._done(unused_index + position, item)
                continue
            index, opened = matches.popleft()
            if self._open.get(index) is opened:
                self._done(index, item)
            else:
                self._done_again(index, opened, item)
        for index in sorted(self._signed_early & (self._unsigned | self._open.keys())):
            why = "its only ciphertext came when it was added, and may be incomplete"
            self.context.note("signature_dropped", f"output[{index}]", why)
        for opened in self._open.values():
            opened.send_announced()
            if isinstance(opened, items.FunctionCall):
                is_complete = opened.has_final_text and not is_cut
                opened.done(wire.Item("function_call", status="completed" if is_complete else "incomplete"))


def _text_of(done: wire.ItemEvent) -> str:
    holder = done.part if isinstance(done, wire.PartDone | wire.SummaryPartDone) else done
    texts = (getattr(holder, field, None) for field in ("text", "refusal", "arguments", "input"))
    return next(filter(None, texts), "")
