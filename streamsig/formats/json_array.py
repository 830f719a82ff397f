"""Cut a JSON array into its elements. Gemini streams such an array when the URL has no `alt=sse`.

ijson only checks the grammar and finds where each element ends; the original bytes are passed on. It gets a copy
with the strings blanked, because it rejects lone surrogates, and never half a token, which it would scan again.
"""

import re
from collections.abc import Iterator

import ijson

from streamsig.errors import InvalidJSONError, MalformedError
from streamsig.formats.frame import Frame, without_line_ends
from streamsig.formats.nesting import Nesting
from streamsig.limits import Limits

_SLICE = 64 * 1024  # bounds the events that ijson makes at once
_UP_TO_A_BOUNDARY = re.compile(rb"[^}]*+\}|[^}]*[\[\]{,]")
_STEPS = {"start_map": 1, "start_array": 1, "end_map": -1, "end_array": -1}


class ArrayFramer:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._strings = Nesting()
        self._events = ijson.sendable_list()
        self._parser = ijson.basic_parse_coro(self._events)
        self._depth = 0
        self._tokens = 0  # in the current element
        self._element = bytearray()  # the bytes since the last element ended
        self._unparsed = bytearray()

    @property
    def has_begun_event(self) -> bool:
        return self._depth > 1 or (self._depth == 1 and b"," in self._element)

    def feed(self, chunk: bytes) -> Iterator[Frame]:
        for start in range(0, len(chunk), _SLICE):
            data = chunk[start : start + _SLICE]
            outline, at = self._strings.blank_strings(data), 0
            while piece := _UP_TO_A_BOUNDARY.match(outline, at):
                self._gather(data[at : piece.end()], piece[0])
                at = piece.end()
                if self._parse():
                    element = bytes(self._element[self._element.index(b"{") :])
                    self._element.clear()
                    yield without_line_ends(element), None
            self._gather(data[at:], outline[at:])

    def _gather(self, data: bytes, outline: bytes) -> None:
        self._element += data
        self._unparsed += outline
        if len(self._element) > self._limits.max_event_bytes:
            raise self._limits.exceeded("max_event_bytes", "an event")

    def _parse(self) -> bool:
        """Parse what has been gathered. Return True if that ended an element."""
        try:
            self._parser.send(bytes(self._unparsed))
        except (ijson.JSONError, ValueError, ArithmeticError, SystemError):
            raise InvalidJSONError("malformed JSON in the array of events") from None
        self._unparsed.clear()
        name = ""
        for name, _ in self._events:
            if self._depth == 1 and name not in ("start_map", "end_array"):
                raise MalformedError("the JSON array holds something other than events")
            self._depth += _STEPS.get(name, 0)
            if self._depth > self._limits.max_json_depth + 1:
                raise self._limits.too_deep()
        self._tokens = self._tokens + len(self._events) if self._depth > 1 else 0
        if self._tokens > self._limits.max_json_values:
            raise self._limits.too_many_values()
        self._events.clear()
        return name == "end_map" and self._depth == 1
