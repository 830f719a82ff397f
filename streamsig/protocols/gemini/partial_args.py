"""Turn `partialArgs`, which set one value at a time by JSON path, into JSON text as they arrive."""

import re
from typing import Any, TypeAlias

from streamsig.context import Context
from streamsig.errors import MalformedError, excerpt
from streamsig.jsonio import JSONObject, dump_text
from streamsig.protocols.gemini import wire

_Path: TypeAlias = list[str | int]

_STEP = re.compile(r"""\.([^.\[]+)|\[([0-9]{1,400})\]|\['((?:[^'\\]|\\.)*+)'\]|\["((?:[^"\\]|\\.)*+)"\]|(.)""", re.S)
_VALUE_BYTES = 64


class _Pieces(list[str]):
    """A string that is still arriving."""


class PartialArguments:
    """Text can follow the paths only while they come in the order of the document, as they do in practice.

    So the values are kept too. If a path goes back, the arguments that it touched are written again at the end, and
    in JSON the last value of a key is the one that counts.
    """

    def __init__(self, context: Context, given: JSONObject | None) -> None:
        self._context = context
        self._root: JSONObject = given or {}
        self._rewritten = dict.fromkeys(self._root)
        self._held = 0
        self._written: _Path = []  # the path of the last value written
        self._open_string: _Pieces | None = None  # that value, if its closing quote is still to come
        self._open_path = ""

    def add(self, argument: wire.PartialArg) -> str:
        string = argument.string_value
        self._hold(_VALUE_BYTES + len(string or ""))
        if string is not None and self._open_string is not None and argument.json_path == self._open_path:
            self._open_string.append(string)
            return dump_text(string)[1:-1]

        path = self._parse(argument.json_path)
        scalar = argument.bool_value if argument.number_value is None else argument.number_value
        value = scalar if string is None else _Pieces((string,))
        shared = self._store(path, value)
        if shared is None or self._rewritten:
            self._rewritten[str(path[0])] = None
            self._open_path = ""
            return ""

        text = self._close_to(shared)
        for depth, step in enumerate(path[shared:]):
            if isinstance(step, str):
                text += f"{'{' if depth else ''}{dump_text(step)}:"
            elif depth:
                text += "["
        self._written, self._open_path = path, argument.json_path
        self._open_string = value if isinstance(value, _Pieces) else None
        return text + (dump_text(scalar) if string is None else dump_text(string)[:-1])

    def close(self) -> str:
        self._context.budget.release(self._held)
        opening = self._close_to(0)
        if not self._rewritten:
            return opening.removesuffix(",") + "}"
        return opening + dump_text({key: _joined(self._root[key]) for key in self._rewritten})[1:]

    def _close_to(self, depth: int) -> str:
        """The text that ends the last value, up to where a new member of its container at `depth` can begin."""
        if not self._written:
            return "{"
        brackets = ["}" if isinstance(step, str) else "]" for step in self._written[:depth:-1]]
        return ("" if self._open_string is None else '"') + "".join(brackets) + ","

    def _store(self, path: _Path, value: object) -> int | None:
        """Set a value. If that extends the document at its end, return how many steps it shares with the last one."""
        node: Any = self._root
        first_new, is_in_order = None, True
        for depth, step in enumerate(path):
            expected: type = dict if isinstance(step, str) else list
            if type(node) is not expected:
                raise MalformedError("two paths of partialArgs contradict each other")
            if isinstance(step, str):
                is_new = step not in node
            elif is_new := step >= len(node):
                is_in_order &= step == len(node)
                self._hold(_VALUE_BYTES * (step - len(node)))
                node += [None] * (step + 1 - len(node))
            if is_new and first_new is None:
                first_new = depth
            if depth == len(path) - 1:
                if not is_new and isinstance(node[step], _Pieces) and isinstance(value, _Pieces):
                    node[step] += value
                else:
                    node[step] = value
            elif is_new or node[step] is None:
                self._hold(4 * _VALUE_BYTES)
                node[step] = {} if isinstance(path[depth + 1], str) else []
            node = node[step]
        if first_new is None or not is_in_order or path[:first_new] != self._written[:first_new]:
            return None
        return first_new if first_new < len(self._written) or not self._written else None

    def _parse(self, json_path: str) -> _Path:
        self._hold(len(json_path))
        path: _Path = []
        for step in _STEP.finditer(json_path, 1):
            key, index, single, double, stray = step.groups()
            if stray:
                path.clear()
                break
            path.append(key or (int(index) if index else re.sub(r"\\(.)", r"\1", single or double or "")))
            if len(path) > self._context.limits.max_json_depth:
                raise self._context.limits.exceeded("max_json_depth", "a path in partialArgs")
        if not (json_path.startswith("$") and path and isinstance(path[0], str)):
            raise MalformedError(f"partialArgs has the path {excerpt(json_path)}, which names no argument")
        return path

    def _hold(self, size: int) -> None:
        self._held += size
        self._context.budget.hold(size)


def _joined(value: object) -> object:
    if isinstance(value, _Pieces):
        return "".join(value)
    if isinstance(value, list):
        return list(map(_joined, value))
    if isinstance(value, dict):
        return dict(zip(value, map(_joined, value.values()), strict=True))
    return value
