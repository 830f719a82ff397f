"""Decode each type of output item. Its content may come in deltas, in done events or in both, and is sent once."""

from collections import deque
from typing import get_args

from streamsig import events as ev
from streamsig.errors import MalformedError
from streamsig.formats.jsonio import arguments_text, dump_text
from streamsig.protocols.responses import wire
from streamsig.protocols.responses.search_items import search_in
from streamsig.provenance.carried import RESPONSES, Carried
from streamsig.provenance.inspection import is_prose
from streamsig.streams.blocks import Blocks
from streamsig.streams.calls import StreamedCall
from streamsig.streams.context import RECORD_BYTES, Budget

_TEXT_DELTAS = (wire.TextDelta, wire.RefusalDelta)


class _Announced:
    """The texts that `added` events gave for one list of parts.

    Hosts put there all of a part, its beginning, or a copy of its deltas. A text waits until later events show which.
    """

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self.parts: deque[tuple[int, str]] = deque()

    def add(self, index: int, text: str) -> None:
        if text and not (self.parts and index <= self.parts[-1][0]):
            self._budget.hold(RECORD_BYTES + len(text))
            self.parts.append((index, text))

    def take(self, up_to: float = float("inf"), following: str | None = "") -> list[tuple[int, str]]:
        """Return the texts to send before `following`, the first delta of part `up_to`, or None for its final text."""
        taken = []
        while self.parts and self.parts[0][0] <= up_to:
            index, text = self.parts.popleft()
            self._budget.release(RECORD_BYTES + len(text))
            if index < up_to or not (following is None or text.startswith(following) or following.startswith(text)):
                taken.append((index, text))
        return taken


class OpenItem:
    """Ignores every event. It serves the items that are left out, and is the base of the others."""

    fields_read: tuple[str, ...] = ()

    def __init__(self, blocks: Blocks, item: wire.Item) -> None:
        self.blocks = blocks
        self.key = item.call_id or item.id

    def announce_item(self, item: wire.Item) -> None:
        for index, part in enumerate(item.summary or ()):
            self.announce(index, part.words, is_summary=True)
        for index, part in enumerate(_parts(item)):
            self.announce(index, part.words, is_summary=False)

    def announce(self, index: int, text: str, is_summary: bool) -> None:
        """Take the text that a part had when it was added."""

    def send_announced(self) -> None:
        """Send the announced text of the parts that no other event has brought."""

    def delta(self, event: wire.Delta) -> None:
        pass

    def part_done(self, event: wire.ItemEvent, text: str) -> None:
        pass

    def done(self, item: wire.Item) -> None:
        pass


class Message(OpenItem):
    fields_read = ("content",)

    def __init__(self, blocks: Blocks, item: wire.Item) -> None:
        super().__init__(blocks, item)
        self._part = -1  # the index of the last part that had text
        self._first_character = blocks.characters
        self._has_annotations = False
        self._last_delta, self._size = "", 0  # of that part
        self._announced = _Announced(blocks.context.budget)

    def announce(self, index: int, text: str, is_summary: bool) -> None:
        if index > self._part:
            self._announced.add(index, text)

    def send_announced(self) -> None:
        self._send(self._announced.take())

    def _send(self, parts: list[tuple[int, str]]) -> None:
        for index, text in parts:
            self.delta(wire.TextDelta(text, content_index=index))

    def delta(self, event: wire.Delta) -> None:
        if not isinstance(event, _TEXT_DELTAS):
            raise _misplaced(event)
        if not (text := event.delta):
            return
        if event.content_index != self._part:
            self._send(self._announced.take(index := event.content_index, text))
            if index != self._part:  # unless the announced text has begun it
                self._part, self._first_character, self._size = index, self.blocks.characters, 0
        self._last_delta = text
        self._size += len(text)
        self.blocks.text(text)

    def part_done(self, event: wire.ItemEvent, text: str) -> None:
        if event.content_index > self._part:  # no delta brought this part's text
            self._send(self._announced.take(event.content_index, None) if text else [])
            self._send([(event.content_index, text)])
        elif event.content_index == self._part and len(text) > self._size:
            if text.endswith(self._last_delta, 0, self._size):  # the deltas stopped short
                self.delta(wire.TextDelta(text[self._size :], content_index=self._part))
            else:
                self._size = len(text)
                self.blocks.context.note("content_dropped", "message", "its final text has more than its deltas had")

    def annotate(self, annotation: wire.Annotation) -> None:
        self._has_annotations = True
        if annotation.url:
            start, end = (self._first_character + (at or 0) for at in (annotation.start_index, annotation.end_index))
            self.blocks.cite(ev.Citation(annotation.url, annotation.title or "", start, end))
        else:
            self.blocks.context.note("content_dropped", "annotations", "a citation's source is not a web page")

    def done(self, item: wire.Item) -> None:
        were_streamed = self._has_annotations
        for index, part in enumerate(_parts(item)):
            self.part_done(wire.TextDone(content_index=index), part.words)
            for annotation in () if were_streamed else part.annotations or ():
                self.annotate(annotation)
        self.send_announced()
        self.blocks.end_text(item.phase if item.phase in get_args(ev.Phase) else None)


class Reasoning(OpenItem):
    fields_read = ("content", "summary", "encrypted_content")

    def __init__(self, blocks: Blocks, item: wire.Item) -> None:
        super().__init__(blocks, item)
        self._id = item.id or ""
        self._summary = self._content = -1  # the index of the last part of each list that had text
        self._announced: dict[bool, _Announced] = {}  # True gives the summary's

    def announce(self, index: int, text: str, is_summary: bool) -> None:
        if text and index > (self._summary if is_summary else self._content):
            self._announced.setdefault(is_summary, _Announced(self.blocks.context.budget)).add(index, text)

    def send_announced(self) -> None:
        for is_summary, announced in self._announced.items():
            parts = announced.take()
            if (self._content if is_summary else self._summary) < 0:
                self._send(parts, is_summary)
            elif parts:
                self._note_second_list()

    def _send(self, parts: list[tuple[int, str]], is_summary: bool) -> None:
        kind = wire.SummaryDelta if is_summary else wire.ReasoningDelta
        for index, text in parts:
            self.delta(kind(text, summary_index=index, content_index=index))

    def _catch_up(self, event: wire.ItemEvent, is_summary: bool, following: str | None) -> None:
        """Send the announced text that belongs before this event's."""
        if announced := self._announced.get(is_summary):
            self._send(
                announced.take(event.summary_index if is_summary else event.content_index, following), is_summary
            )

    def _note_second_list(self) -> None:
        self.blocks.context.note("content_dropped", "reasoning", "of its summary and its content, only one is sent")

    def delta(self, event: wire.Delta) -> None:
        if not event.delta:
            return
        if self._announced:
            self._catch_up(event, isinstance(event, wire.SummaryDelta), event.delta)
        summary, content = self._summary, self._content
        if isinstance(event, wire.SummaryDelta):
            self._summary = event.summary_index
        elif isinstance(event, wire.ReasoningDelta):
            self._content = event.content_index
        else:
            raise _misplaced(event)
        is_new_part = summary != self._summary or content != self._content
        needs_separator = is_new_part and not summary == content == -1
        self.blocks.reasoning("\n\n" + event.delta if needs_separator else event.delta, self._id)

    def part_done(self, event: wire.ItemEvent, text: str) -> None:
        is_summary = isinstance(event, wire.SummaryDone | wire.SummaryPartDone)
        index, last = (event.summary_index, self._summary) if is_summary else (event.content_index, self._content)
        if text and index > last:
            self._catch_up(event, is_summary, None)
            self._send([(index, text)], is_summary)

    def done(self, item: wire.Item) -> None:
        # Summary and content say the same thing, so one is read only if the other has had no text.
        for index, part in enumerate(item.summary or () if self._content < 0 else ()):
            self.part_done(wire.SummaryDone(summary_index=index), part.words)
        for index, part in enumerate(_parts(item) if self._summary < 0 else ()):
            self.part_done(wire.ReasoningDone(content_index=index), part.words)
        self.send_announced()
        summary, content = ([part.words for part in parts] for parts in (item.summary or (), _parts(item)))
        if min(self._summary, self._content) < 0 and summary and content and summary != content:
            self._note_second_list()
        # Ollama's `encrypted_content` repeats the text. The policy knows prose for what it is, but not a single word.
        is_one_word = item.encrypted_content in (*summary, *content) and not is_prose(item.encrypted_content or "")
        if item.encrypted_content and not is_one_word:
            self.blocks.sign(Carried(RESPONSES, item.encrypted_content, item.id or ""))
        else:
            self.blocks.end_reasoning()


class FunctionCall(OpenItem):
    fields_read: tuple[str, ...] = ("name", "namespace", "arguments")

    def __init__(self, blocks: Blocks, item: wire.Item) -> None:
        super().__init__(blocks, item)
        self._call = StreamedCall(blocks.context.limits)
        self.has_final_text = False
        self._opening_text = self._text_of(item)  # used only if no other event has any
        blocks.context.budget.hold(len(self._opening_text))
        self._name(item)

    def delta(self, event: wire.Delta) -> None:
        if not isinstance(event, (wire.ArgumentsDelta, wire.InputDelta)):
            raise _misplaced(event)
        self._add(event.delta)

    def part_done(self, event: wire.ItemEvent, text: str) -> None:
        self.has_final_text = True
        if text:
            self._call.end_repair(is_cut=True)  # the final text has all that the repair held
        self._add(self._unsent(text))

    def done(self, item: wire.Item) -> None:
        self._name(item)
        if not self._call.start.name:
            raise MalformedError(f"a {item.type} item has no name")
        self.part_done(wire.ArgumentsDone(), self._text_of(item) or self._opening_text)
        # Without arguments, only a status shows that the call was finished. Some hosts never update "in_progress".
        self._call.was_cut = item.status not in (None, "completed") and not self._call.has_lone_braces
        if item.status not in ("incomplete", "failed") and not self._call.ended:
            self._end(self._text_of(item))

    def _name(self, item: wire.Item) -> None:
        if item.name and not self._call.start.name:
            self.blocks.name_call(self._call, ev.CallStart(item.call_id or "", item.name, item.namespace or ""))

    def _text_of(self, item: wire.Item) -> str:
        return arguments_text(item.arguments)

    def _unsent(self, final_text: str) -> str:
        return "" if self._call.size and self._call.is_balanced() else final_text[self._call.size :]

    def _add(self, text: str) -> None:
        self.blocks.arguments(self._call, text)

    def _end(self, final_text: str) -> None:
        if self._call.contradicts(final_text):
            raise MalformedError("a call's final arguments differ from those that its deltas brought")
        if self._call.size or self._call.has_lone_braces:  # otherwise the final event may still bring the arguments
            self.blocks.end_call(self._call)


class CustomCall(FunctionCall):
    """A call whose input is free text. It becomes the arguments {"input": text}."""

    fields_read = ("name", "namespace", "input")

    def __init__(self, blocks: Blocks, item: wire.Item) -> None:
        super().__init__(blocks, item)
        self._size = 0
        blocks.arguments(self._call, '{"input":"')

    def _unsent(self, final_text: str) -> str:
        return final_text[self._size :]

    def _text_of(self, item: wire.Item) -> str:
        return arguments_text(item.input)

    def _add(self, text: str) -> None:
        self._size += len(text)
        self.blocks.arguments(self._call, dump_text(text)[1:-1])

    def _end(self, final_text: str) -> None:
        self.blocks.arguments(self._call, '"}')
        super()._end(final_text and dump_text({"input": final_text}))


class GeneratedImage(OpenItem):
    fields_read = ("result",)

    def done(self, item: wire.Item) -> None:
        if item.result and isinstance(item.result, str):
            self.blocks.image(ev.Image(f"image/{item.output_format or 'png'}", item.result))
        else:
            self.blocks.context.note("content_dropped", "output", "an image_generation_call made no image")


class WebSearch(OpenItem):
    fields_read = ("results", "name", "arguments")

    def done(self, item: wire.Item) -> None:
        self.blocks.search(search_in(item, self.blocks.context.limits))


KINDS: dict[str, type[OpenItem]] = {
    "message": Message,
    "reasoning": Reasoning,
    "function_call": FunctionCall,
    "custom_tool_call": CustomCall,
    "image_generation_call": GeneratedImage,
    "web_search_call": WebSearch,
}


def _parts(item: wire.Item) -> list[wire.Part]:
    return [wire.Part(text=item.content)] if isinstance(item.content, str) else item.content or []


def _misplaced(event: wire.Delta) -> MalformedError:
    return MalformedError(f"{event.__struct_config__.tag} arrived for an item of another kind")
