"""Turn `partialArgs`, which set one value at a time by JSON path, into JSON text as they arrive."""

import re
from typing import Any, TypeAlias

from streamsig.context import Context
from streamsig.errors import MalformedError, excerpt
from streamsig.jsonio import JSONObject, dump_text, quote
from streamsig.protocols.gemini import wire

_Path: TypeAlias = list[str | int]

_STEP = re.compile(r"""\.([^.\[]+)|\[([0-9]{1,400})\]|\[('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")\]|.""", re.S)
_VALUE_BYTES = 200
_LONGEST_PATH = 16_384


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
        # Of the last value written: its path, as text and in steps; the containers on the way; and, for a string
        # whose closing quote is still to come, its pieces.
        self._json_path = ""
        self._path: _Path = []
        self._containers: list[Any] = [self._root]
        self._string: _Pieces | None = None

    def add(self, argument: wire.PartialArg) -> str:
        string, json_path = argument.string_value, argument.json_path
        if string is None:
            value: Any = argument.bool_value if argument.number_value is None else argument.number_value
            text, size = dump_text(value), _VALUE_BYTES
        elif json_path == self._json_path and self._string is not None:
            if not string:
                return ""
            self._hold(_VALUE_BYTES + len(string))
            self._string.append(string)
            return quote(string)[1:-1]
        else:
            value, text, size = _Pieces((string,)), quote(string)[:-1], _VALUE_BYTES + len(string)
        self._hold(size + len(json_path))

        lead_in = None if self._rewritten else self._extend(json_path, value)
        if lead_in is None:
            self._store(self._parse(json_path), value)
            self._json_path = ""
            return ""
        self._json_path, self._string = json_path, None if string is None else value
        return lead_in + text

    def close(self) -> str:
        self._context.budget.release(self._held)
        if not self._rewritten:
            return self._close_to(0).removesuffix(",") + "}"
        return self._close_to(0) + dump_text({key: _joined(self._root[key]) for key in self._rewritten})[1:]

    def _extend(self, json_path: str, value: object) -> str | None:
        """Add a value at the end of the document, and return the text that leads up to it. None if it goes elsewhere."""
        parent, _, key = json_path.rpartition(".")
        node, last = self._containers[-1], self._path
        if (
            key.isidentifier()
            and parent == (self._json_path.rpartition(".")[0] or "$")
            and not self._json_path.endswith("]")
        ):
            if key in node:
                return None
            lead_in = self._close_to(len(last) - 1) + quote(key) + ":"  # the next member of the same object
            node[key], last[-1:] = value, (key,)
            return lead_in

        path, depth = self._parse(json_path), 0
        while depth < len(last) - 1 and depth < len(path) - 1 and path[depth] == last[depth]:
            depth += 1
        node, step = self._containers[depth], path[depth]
        is_new = (type(step) is str and step not in node) if type(node) is dict else step == len(node)
        if not is_new or any(type(later) is int and later for later in path[depth + 1 :]):
            return None

        lead_in = self._close_to(depth)
        del self._containers[depth + 1 :]
        for step, following in zip(path[depth:], (*path[depth + 1 :], None), strict=True):
            member = value if following is None else {} if type(following) is str else []
            if type(step) is str:
                lead_in += quote(step) + ":"
                node[step] = member
            else:
                node.append(member)
            if following is not None:
                lead_in += "{" if type(following) is str else "["
                self._containers.append(node := member)
        self._path = path
        return lead_in

    def _close_to(self, depth: int) -> str:
        """The text that ends the last value, up to where a new member of its container at `depth` can begin."""
        if not self._path:
            return "{"
        text = "" if self._string is None else '"'
        for step in self._path[:depth:-1]:
            text += "}" if type(step) is str else "]"
        return text + ","

    def _store(self, path: _Path, value: object) -> None:
        self._rewritten[str(path[0])] = None
        node: Any = self._root
        for step, following in zip(path, (*path[1:], None), strict=True):
            if isinstance(node, dict) and isinstance(step, str):
                earlier = node.get(step)
            elif isinstance(step, int) and type(node) is list:
                gap = max(step + 1 - len(node), 0)
                self._hold(_VALUE_BYTES * gap)
                node += [None] * gap
                earlier = node[step]
            else:
                raise MalformedError("two paths of partialArgs contradict each other")
            holder: Any = node
            if following is not None:
                holder[step] = node = ({} if isinstance(following, str) else []) if earlier is None else earlier
            elif isinstance(earlier, _Pieces) and isinstance(value, _Pieces):
                earlier += value
            else:
                holder[step] = value

    def _parse(self, json_path: str) -> _Path:
        steps = _STEP.findall(json_path, 1) if json_path.startswith("$") and len(json_path) < _LONGEST_PATH else ()
        path = [key or (int(index) if index else re.sub(r"\\(.)", r"\1", quoted[1:-1])) for key, index, quoted in steps]
        if not path or type(path[0]) is int or ("", "", "") in steps:
            raise MalformedError(f"partialArgs has the path {excerpt(json_path)}, which names no argument")
        if len(path) > self._context.limits.max_json_depth:
            raise self._context.limits.exceeded("max_json_depth", "a path in partialArgs")
        self._hold(_VALUE_BYTES * len(path))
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
