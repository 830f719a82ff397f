"""Fit tool names and call ids to what an upstream accepts. The same history always gives the same ones."""

import re
from hashlib import blake2s, shake_128

from msgspec import Struct

from streamsig.conversation import MADE_UP_CALL, ToolName
from streamsig.errors import excerpt
from streamsig.formats.access import text_at
from streamsig.formats.jsonio import JSONObject
from streamsig.notes import Notes

PLACEHOLDER_NAME = "unnamed_tool"
"""The name of a call that was stored without one."""

_LONGEST_NAME = 64
_NOT_PLAIN = re.compile(r"[^A-Za-z0-9_-]")


class Rules(Struct, frozen=True):
    tool_name: re.Pattern[str] = re.compile(r"[A-Za-z0-9_-]{1,64}")
    call_id: re.Pattern[str] = re.compile(r"[A-Za-z0-9_-]+")


GEMINI_RULES = Rules(re.compile(r"[A-Za-z_][A-Za-z0-9_.:-]{0,63}"), re.compile(r".+"))
"""Both of Gemini's protocols have these."""


class ToolNames:
    """Assigns names in order of arrival, so that a tool declared later never renames an earlier one."""

    def __init__(self, rules: Rules) -> None:
        self.by_upstream_name: dict[str, ToolName] = {}
        self._pattern = rules.tool_name
        self._assigned: dict[tuple[str, str], str] = {}

    def upstream(self, name: str, namespace: str = "") -> str:
        return self._assigned.get((name, namespace)) or self.declare(ToolName(name, namespace))

    def declare(self, tool: ToolName) -> str:
        key = tool.name, tool.namespace
        if key in self._assigned:
            return self._assigned[key]
        name = f"{tool.namespace}__{tool.name}" if tool.namespace else tool.name
        while name in self.by_upstream_name or not self._pattern.fullmatch(name):
            plain = _NOT_PLAIN.sub("_", name[:_LONGEST_NAME])
            start = plain if plain[:1].isalpha() else f"_{plain}"
            name = f"{start[: _LONGEST_NAME - 9]}_{_digest(f'{key}{name}')[:8]}"
        self._assigned[key] = name
        self.by_upstream_name[name] = tool
        return name


class CallIds:
    """Replaces each missing, repeated or unacceptable id with one made from the id and its place in the history."""

    def __init__(self, rules: Rules, notes: Notes, length: int | None = None) -> None:
        """If `length` is given, every id must be exactly that many letters and digits."""
        pattern = re.compile(f"[A-Za-z0-9]{{{length}}}") if length else rules.call_id
        self._fits, self._notes, self._length = pattern.fullmatch, notes, length
        self.taken: set[str] = set()
        self._latest: dict[str | None, str] = {}

    def take(self, given: str) -> bool:
        """Take an id if it can stay as it is, and return True. Otherwise the call needs `for_call`."""
        if given in self.taken or not self._fits(given):
            return False
        self.taken.add(given)
        return True

    def for_call(self, given: str | None, place: str) -> str:
        """Return the id to send. Pass None for a call that need not have had an id: it gets one without a note."""
        call_id = given or ""
        while call_id in self.taken or not self._fits(call_id):
            call_id = self._made_up(f"{len(self.taken)}:{call_id}")
        if given is not None and call_id != given:
            self._notes.add("renamed", place, f"the id {excerpt(given)} became {call_id}", is_routine=True)
        self.taken.add(call_id)
        self._latest[given] = call_id
        return call_id

    def _made_up(self, seed: str) -> str:
        if self._length:
            return shake_128(seed.encode("utf-8", "surrogatepass")).hexdigest(self._length)[: self._length]
        return MADE_UP_CALL + _digest(seed)

    def update_result(self, result: JSONObject, key: str) -> None:
        """Give a result the id that its call was given."""
        if call_id := self._latest.get(text_at(result, key)):
            result[key] = call_id


def _digest(text: str) -> str:
    return blake2s(text.encode("utf-8", "surrogatepass"), digest_size=12).hexdigest()
