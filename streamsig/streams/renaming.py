"""Give an answer's calls the client's own names for tools and arguments, where the upstream was given others."""

import re
from bisect import bisect_left
from collections.abc import Collection, Iterable, Mapping
from typing import Literal, NamedTuple, TypeAlias

from streamsig import events as ev
from streamsig.formats.access import text_at
from streamsig.formats.jsonio import JSONObject, dump_text, loads, quote
from streamsig.limits import UNLIMITED
from streamsig.streams.context import RECORD_BYTES, Budget, RequestFacts

ArgumentsForm: TypeAlias = Literal["whole", "fragment", "path"]

# A JSON string. Either it is closed, and `after` is a colon or the end of the text if one follows; or the text ends
# inside it, perhaps in the middle of an escape.
_STRING = re.compile(r'"(?P<content>(?:[^"\\]|\\.)*+)(?:"\s*+(?P<after>:|\Z)?|(?P<open>\\?)\Z)', re.S)
_NO_KEY = '"\0'  # stands for the part of an open string that has been sent
_PATH_STEP = re.compile(r"""\.([^.\[]+)|\[['"]([\w.-]+)['"]\]""")


class Prefixes:
    """Holds every text with which one of the `words` starts."""

    def __init__(self, words: Collection[str]) -> None:
        self._words = sorted(words)
        self.longest = max(map(len, words), default=0)

    def __contains__(self, text: str) -> bool:
        at = bisect_left(self._words, text)
        return at < len(self._words) and self._words[at].startswith(text)


class _Keys:
    """Renames the keys, at any depth, of JSON that arrives in fragments. It holds a string while that may be one."""

    def __init__(self, names: Mapping[str, str]) -> None:
        self._names, self._prefixes = names, Prefixes(names)
        self.held = ""
        self._open_string = ""

    def add(self, fragment: str) -> str:
        """Return the JSON that can be sent now."""
        already_sent, text = len(self._open_string), self._open_string + self.held + fragment
        self._open_string = self.held = ""
        return _STRING.sub(self._renamed, text)[already_sent:]

    def in_path(self, json_path: str) -> str:
        def renamed(step: re.Match[str]) -> str:
            if (name := self._names.get(step[1] or step[2])) is None:
                return step[0]
            return f"[{quote(name)}]" if "." in name or "[" in name else f".{name}"

        return _PATH_STEP.sub(renamed, json_path)

    def _renamed(self, string: re.Match[str]) -> str:
        content, after = string["content"], string["after"]
        if string["open"] is not None:
            if content + string["open"] in self._prefixes:
                self.held = string[0]
                return ""
            self._open_string = _NO_KEY + string["open"]
        elif content in self._names and after is not None:
            self.held = "" if after else f'"{content}"'  # only a colon shows that it is a key, and not a value
            return after and quote(self._names[content]) + after
        return string[0]


class ArgumentNames:
    """Filters events that will be encoded. The encoder itself restores the names of tools."""

    def __init__(self, facts: RequestFacts) -> None:
        self._names = facts.argument_names
        self._keys: _Keys | None = None  # of the open call

    def filter(self, event: ev.Event) -> list[ev.Event]:
        if type(event) is ev.CallStart:
            self._keys = _Keys(self._names[event.name]) if event.name in self._names else None
        elif self._keys and type(event) is ev.ArgumentsDelta:
            return [ev.ArgumentsDelta(text)] if (text := self._keys.add(event.text)) else []
        elif self._keys and type(event) is ev.CallEnd and self._keys.held:
            return [ev.ArgumentsDelta(self._keys.held), event]
        return [event]


class CallPlace(NamedTuple):
    """An object in an upstream's event that may hold a call's `name`, and its arguments under `field`."""

    holder: JSONObject
    field: str
    form: ArgumentsForm = "whole"
    call: object = None
    """What the events of one call have in common, such as an index."""


class RelayedNames:
    """Restores both kinds of name in events that are relayed, and leaves the rest of them as it is."""

    def __init__(self, facts: RequestFacts, budget: Budget) -> None:
        self._facts, self._budget = facts, budget
        self._calls: dict[str, tuple[str, _Keys | None]] = {}  # the upstream's name for the tool of each, and its keys

    def restore(self, places: Iterable[CallPlace]) -> bool:
        """Edit the places in one event. Return True if any changed."""
        return any([self._restore(place) for place in places])  # noqa: C419  (each place must be visited)

    def _restore(self, place: CallPlace) -> bool:
        holder, field, before = place.holder, place.field, dict(place.holder)
        call = str(place.call)
        name, keys = self._calls.get(call, ("", None))
        if given := text_at(holder, "name"):
            if given != name:  # some hosts repeat the name in every fragment
                self._budget.hold(0 if name else RECORD_BYTES + len(call) + len(given))
                names = self._facts.argument_names.get(given)
                name, keys = self._calls[call] = given, _Keys(names) if names else None
            if tool := self._facts.tools.get(name):
                holder["name"] = tool.name
        if keys and (arguments := holder.get(field)):
            if not isinstance(arguments, str):
                holder[field] = loads(self._whole(name, dump_text(arguments)), UNLIMITED)
            elif place.form == "whole":
                holder[field] = self._whole(name, arguments)
            else:
                holder[field] = keys.add(arguments) if place.form == "fragment" else keys.in_path(arguments)
        return holder != before

    def _whole(self, tool: str, arguments: str) -> str:
        keys = _Keys(self._facts.argument_names[tool])
        return keys.add(arguments) + keys.held
