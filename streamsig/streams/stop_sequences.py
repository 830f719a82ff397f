"""End an answer at a stop sequence that the upstream was not given."""

import re
from collections.abc import Collection

from msgspec.structs import replace

from streamsig import events as ev
from streamsig.streams.renaming import Prefixes


class StopSequences:
    """Filters events. Text that may begin a sequence is held, and all output after a sequence is dropped.

    The upstream's stream is still read to its end, because only that has the token counts.
    """

    def __init__(self, sequences: Collection[str]) -> None:
        self.found = ""
        """The sequence that ended the answer."""
        self._sequences = sequences
        self._prefixes = Prefixes(sequences)
        self._first_characters = re.compile("|".join({re.escape(sequence[0]) for sequence in sequences}))
        self._held = ""
        self._seam: list[ev.Event] = []  # what came after the held text, and may only part two blocks of one text
        self._characters = 0  # of the text that was sent
        self._text_is_open = self._has_calls = self._awaits_signature = False

    def filter(self, event: ev.Event) -> list[ev.Event]:
        if self.found:
            return self._after_the_stop(event)
        if type(event) is ev.TextDelta:
            text, seam, self._seam = self._take(event.text), self._seam, []
            return [*seam, *self._sent(text)] if text or not self.found else []
        if self._held and _parts_text(event):
            self._seam.append(event)
            return []
        earlier: list[ev.Event] = []
        if self._held and (self._seam or isinstance(event, ev.TextEnd | ev.Failure)):
            earlier, self._held, self._seam = [*self._sent(self._held), *self._seam], "", []
        self._has_calls |= isinstance(event, ev.CallStart)
        if isinstance(event, ev.ReasoningEnd):
            self._awaits_signature = event.carried.is_unsigned
        return [*earlier, event]

    def _take(self, delta: str) -> str:
        """Return the text that can be sent now."""
        text, self._held = self._held + delta, ""
        if not self._first_characters.search(text):
            return text
        # The sequence that is complete first wins, as it would upstream. So it does not matter how the text was cut.
        if matches := [(at + len(one), at, one) for one in self._sequences if (at := text.find(one)) >= 0]:
            _, start, self.found = min(matches)
            self._text_is_open = True
            return text[:start]
        for first in self._first_characters.finditer(text, max(len(text) - self._prefixes.longest, 0)):
            if text[first.start() :] in self._prefixes:
                self._held = text[first.start() :]
                break
        return text.removesuffix(self._held)

    def _sent(self, text: str) -> list[ev.Event]:
        self._characters += len(text)
        return [ev.TextDelta(text)] if text else []

    def _after_the_stop(self, event: ev.Event) -> list[ev.Event]:
        """Keep only the ending, and what comes late for output before the stop: its citations and signatures."""
        match event:
            case ev.Citation() if self._text_is_open and event.start < self._characters:
                return [replace(event, end=min(event.end, self._characters))]
            case ev.TextEnd():
                return self._end_text()
            case ev.ReasoningDelta():
                self._awaits_signature = False
            case ev.ReasoningEnd() if self._awaits_signature and event.carried.family:
                self._awaits_signature = False
                return [ev.ReasoningStart(event.carried.item_id), event]
            case ev.PartSignature(signs="first_call") if self._has_calls:
                return [event]
            case ev.Finish():
                reason: ev.StopReason = "tool_calls" if self._has_calls else "end"
                return [*self._end_text(), ev.Finish(reason, event.usage, event.raw_reason, self.found)]
            case ev.KeepAlive() | ev.Failure():
                return [event]
        return []

    def _end_text(self) -> list[ev.Event]:
        was_open, self._text_is_open = self._text_is_open, False
        return [ev.TextEnd(None if self._has_calls else "final_answer")] if was_open else []


def _parts_text(event: ev.Event) -> bool:
    """True for the events around a signature that Gemini puts in the middle of its text."""
    return event in (ev.TextEnd(), ev.TextStart()) or (isinstance(event, ev.PartSignature) and event.signs == "text")
