"""Turn `partialArgs`, which set one value at a time by JSON path, into JSON text as they arrive.

Text can follow the paths only while they come in the order of the document, as they do in practice. If one goes back,
the rest is gathered, and the arguments that it touched are written again at the end: in JSON, a key's last value wins.
"""

import re
from typing import Any

from msgspec import Struct

from streamsig.errors import MalformedError, excerpt
from streamsig.formats.jsonio import JSONObject, dump_text, loads, quote
from streamsig.protocols.gemini import wire
from streamsig.streams.context import Context

_STEP = re.compile(r"""\.([^.\[]+)|\[([0-9]{1,400})\]|\[('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")\]|.""", re.S)
_VALUE_BYTES = 200
_LONGEST_PATH = 16_384


class _Container(Struct):
    """An object or array that has been opened in the text, and not yet closed."""

    start: str
    """Of every path inside it, such as "$.stops." or "$.stops["."""
    closer: str
    members: set[str]
    """Each as its path goes on, such as "name" or "0]"."""
    outer: "_Container | None"


class PartialArguments:
    __slots__ = ("_context", "_gathered", "_held", "_innermost", "_open_string", "_written")

    def __init__(self, context: Context, given: JSONObject | None) -> None:
        self._context = context
        self._written: list[str] = []
        self._held = 0  # what that costs; like HeldText, it may use what the budget has left
        self._gathered = _Gathered(context, given, rewrites=list(given)) if given else None
        self._innermost = _Container("$.", "}", set(), None)
        self._open_string: str | None = None  # the path of a string whose closing quote is still to come

    def add(self, argument: wire.PartialArg) -> str:
        string, json_path = argument.string_value, argument.json_path
        if string is not None and json_path == self._open_string:
            if not string:
                return ""
            text = quote(string)[1:-1]
        elif self._gathered is None and (lead_in := self._lead_in(json_path)):
            self._open_string = None if string is None else json_path
            text = lead_in + (dump_text(_scalar(argument)) if string is None else quote(string)[:-1])
        else:
            return self._gather(argument)
        self._written.append(text)
        self._held += _VALUE_BYTES + len(text)
        if self._held > self._context.budget.left:
            self._context.budget.hold(self._held)
        return text

    def close(self) -> str:
        if self._gathered:
            return ("," if self._written else "{") + self._gathered.close()[1:]
        return self._close_values() + "}" if self._written else "{}"

    def _lead_in(self, json_path: str) -> str | None:
        """The text from the last value up to this one. None unless that is next in the document."""
        if len(json_path) > 2 * self._context.limits.max_json_depth:  # it may be too deep; gathering checks
            return None
        container, text = self._innermost, "" if self._open_string is None else '"'
        while not json_path.startswith(container.start):
            if container.outer is None:
                return None
            container, text = container.outer, text + container.closer
        start, members = container.start, container.members
        step, *inner = json_path[len(start) :].replace("[", ".[").split(".")
        if container.closer == "]":
            if step != f"{len(members)}]":
                return None
            text += ","
        elif step and step not in members:
            text += f"{',' if members else '{'}{quote(step)}:"
        else:
            return None
        last = step
        for later in inner:
            if later == "[0]":
                start, last, text = f"{start}{last}[", "0]", text + "["
                container = _Container(start, "]", {last}, container)
            elif later and later[0] != "[":
                start, last, text = f"{start}{last}.", later, f"{text}{{{quote(later)}:"
                container = _Container(start, "}", {last}, container)
            else:
                return None
        members.add(step)
        self._innermost = container
        return text

    def _close_values(self) -> str:
        """The text that ends the last value, and every container but the arguments themselves."""
        text, container = "" if self._open_string is None else '"', self._innermost
        while container.outer:
            container, text = container.outer, text + container.closer
        self._innermost, self._open_string = container, None
        return text

    def _gather(self, argument: wire.PartialArg) -> str:
        closing = ""
        if self._gathered is None:
            closing = self._close_values()
            self._context.budget.hold(self._held)
            so_far = loads("".join(self._written) + closing + "}", self._context.limits) if self._written else {}
            self._gathered = _Gathered(self._context, so_far, rewrites=[])
        self._gathered.add(argument)
        return closing


class _Pieces(list[str]):
    """A string that is still arriving."""


class _Gathered:
    """Values by path, in any order."""

    def __init__(self, context: Context, root: JSONObject, rewrites: list[str]) -> None:
        self._context, self._root = context, root
        self._rewrites = dict.fromkeys(rewrites)

    def add(self, argument: wire.PartialArg) -> None:
        path, string = self._parse(argument.json_path), argument.string_value
        self._context.budget.hold(_VALUE_BYTES * len(path) + len(argument.json_path) + len(string or ""))
        self._rewrites[str(path[0])] = None
        node: Any = self._root
        for step, following in zip(path, (*path[1:], None), strict=True):
            earlier = self._member(node, step)
            if following is not None:
                node[step] = node = ({} if isinstance(following, str) else []) if earlier is None else earlier
            elif string is None:
                node[step] = _scalar(argument)
            elif isinstance(earlier, _Pieces):
                earlier.append(string)
            else:
                node[step] = _Pieces((earlier, string) if isinstance(earlier, str) else (string,))

    def close(self) -> str:
        return dump_text({key: _joined(self._root[key]) for key in self._rewrites})

    def _member(self, node: object, step: str | int) -> Any:
        if isinstance(node, dict) and isinstance(step, str):
            return node.get(step)
        if type(node) is not list or isinstance(step, str):
            raise MalformedError("two paths of partialArgs contradict each other")
        gap = max(step + 1 - len(node), 0)
        self._context.budget.hold(_VALUE_BYTES * gap)
        node += [None] * gap
        return node[step]

    def _parse(self, json_path: str) -> list[str | int]:
        limits = self._context.limits
        steps = _STEP.findall(json_path[:_LONGEST_PATH], 1)
        if len(steps) >= limits.max_json_depth:
            raise limits.exceeded("max_json_depth", "a path in partialArgs")
        if (
            not (json_path.startswith("$") and steps)
            or steps[0][1]
            or ("", "", "") in steps
            or json_path[_LONGEST_PATH:]
        ):
            raise MalformedError(f"partialArgs has the path {excerpt(json_path)}, which names no argument")
        return [key or (int(index) if index else re.sub(r"\\(.)", r"\1", quoted[1:-1])) for key, index, quoted in steps]


def _scalar(argument: wire.PartialArg) -> object:
    return argument.bool_value if argument.number_value is None else argument.number_value


def _joined(value: object) -> object:
    if isinstance(value, _Pieces):
        return "".join(value)
    if isinstance(value, list):
        return list(map(_joined, value))
    if isinstance(value, dict):
        return dict(zip(value, map(_joined, value.values()), strict=True))
    return value
