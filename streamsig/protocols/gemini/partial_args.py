"""Turn `partialArgs`, which set one value at a time by JSON path, into JSON text as they arrive.

Values can be written at once only while their paths come in document order, as they do in practice. After a path that
goes back, values are gathered, and each argument that they change is written again at the end: a repeated key wins.
"""

import re
from typing import Any

from msgspec import Struct

from streamsig.errors import MalformedError, excerpt
from streamsig.formats.jsonio import JSONObject, dump_text, loads, quote
from streamsig.protocols.gemini import wire
from streamsig.streams.context import Context

# One step of a path: .key, [index] or ['quoted key']. Any other character matches with all three groups empty.
_STEP = re.compile(r"""\.([^.\[]+)|\[([0-9]{1,400})\]|\[('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")\]|.""", re.S)
_VALUE_BYTES = 200  # charged to the budget for each value that is kept
_LONGEST_PATH = 16_384


class _Container(Struct):
    """An object or array that has been opened in the text, and not yet closed."""

    prefix: str  # how every path inside it starts, such as "$.stops." or "$.stops["
    closer: str
    members: set[str]  # those written, each as it follows the prefix, such as "name" or "0]"
    outer: "_Container | None"

    def text_before(self, member: str) -> str | None:
        """Return the text that introduces another member, or None if that member cannot come next."""
        if self.closer == "]":
            return "," if member == f"{len(self.members)}]" else None
        if not member or member in self.members:
            return None
        return f"{',' if self.members else '{'}{quote(member)}:"  # only the outermost object is ever empty


class PartialArguments:
    def __init__(self, context: Context, given: JSONObject | None) -> None:
        self._context = context
        self._written: list[str] = []
        self._held = 0  # the size of `_written`, which is charged to the budget only once it no longer fits
        self._gathered = _Gathered(context, given, rewrites=list(given)) if given else None
        self._innermost = _Container("$.", "}", set(), None)
        self._open_string: str | None = None  # the path of a string whose closing quote is still to come

    def add(self, argument: wire.PartialArg) -> str:
        """Return the JSON text that can be sent now."""
        string, json_path = argument.string_value, argument.json_path
        if string is not None and json_path == self._open_string:
            if not string:
                return ""
            text = quote(string)[1:-1]
        elif self._gathered is None and (lead_in := self._advance_to(json_path)):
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
        return self._close_for("")[1] + "}" if self._written else "{}"

    def _advance_to(self, json_path: str) -> str | None:
        """Return the text from the last value up to a new one, or None if its path is not next in the document.

        For example, the text between a string at "$.a.b" and a value at "$.c[0].d" is `"},"c":[{"d":`.
        """
        parent, closing = self._close_for(json_path)
        may_be_too_deep = len(json_path) > 2 * self._context.limits.max_json_depth  # `_Gathered` checks the depth
        if may_be_too_deep or not json_path.startswith(parent.prefix):
            return None
        member, *steps = json_path[len(parent.prefix) :].replace("[", ".[").split(".")  # "c", then "[0]" and "d"
        if (opening := parent.text_before(member)) is None:
            return None
        container, last = parent, member
        for step in steps:  # each opens a container inside the last
            if step == "[0]":
                container = _Container(f"{container.prefix}{last}[", "]", {"0]"}, container)
                last, opening = "0]", opening + "["
            elif step and step[0] != "[":
                container = _Container(f"{container.prefix}{last}.", "}", {step}, container)
                last, opening = step, f"{opening}{{{quote(step)}:"
            else:
                return None
        parent.members.add(member)
        self._innermost = container
        return closing + opening

    def _close_for(self, json_path: str) -> tuple[_Container, str]:
        """Return the innermost container that holds a path, or else the outermost, and the text to get back to it."""
        container, text = self._innermost, "" if self._open_string is None else '"'
        while container.outer and not json_path.startswith(container.prefix):
            container, text = container.outer, text + container.closer
        return container, text

    def _gather(self, argument: wire.PartialArg) -> str:
        closing = ""
        if self._gathered is None:
            self._innermost, closing = self._close_for("")
            self._open_string = None
            self._context.budget.hold(self._held)
            so_far = loads("".join(self._written) + closing + "}", self._context.limits) if self._written else {}
            self._gathered = _Gathered(self._context, so_far, rewrites=[])
        self._gathered.add(argument)
        return closing


class _Pieces(list[str]):
    """A string that is still arriving."""


class _Gathered:
    """Builds the arguments from values in any order. `rewrites` names the arguments that `close` must write."""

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
        if not isinstance(node, list) or isinstance(node, _Pieces) or isinstance(step, str):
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
        is_path = json_path.startswith("$") and len(json_path) <= _LONGEST_PATH and ("", "", "") not in steps
        if not (is_path and steps) or steps[0][1]:  # the first step must be a key, not an index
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
