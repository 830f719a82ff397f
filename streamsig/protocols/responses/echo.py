"""The request's settings, as a response object repeats them. Open Responses requires every one of these members."""

from collections.abc import Callable
from typing import Any

from streamsig.formats.jsonio import JSONObject, dumps

_LONGEST_BRIEF_MEMBER = 256
_EFFORTS = ("none", "low", "medium", "high", "xhigh")
_CHOICES = ("none", "auto", "required")

_Reader = Callable[[Any], object]
"""Returns a request's value in the form that a response has, or None if it has no such form."""


def _of_type(*types: type) -> _Reader:
    return lambda value: value if type(value) in types else None


def _one_of(*words: str) -> _Reader:
    return lambda value: value if value in words else None


_string, _number, _integer = _of_type(str), _of_type(int, float), _of_type(int)
_boolean, _object = _of_type(bool), _of_type(dict)


def _tools(tools: object) -> object:
    """Return the tools that the client runs itself. The others may hold credentials, and no upstream was given them."""
    repeated = []
    for tool in tools if isinstance(tools, list) else ():
        match tool:
            case {"type": "function", "name": str()}:
                repeated.append({"description": None, "parameters": None, "strict": None} | tool)
            case {"type": "custom" | "namespace" | "tool_search"}:
                repeated.append(tool)
    return repeated


def _tool_choice(choice: Any) -> object:
    match choice:
        case {"type": "function", "name": str(name)}:
            return {"type": "function", "name": name}
        case {"type": "allowed_tools", "tools": list(tools)}:
            return {"type": "allowed_tools", "tools": tools, "mode": _one_of(*_CHOICES)(choice.get("mode")) or "auto"}
        case dict():  # the schema cannot name a forced tool of another kind
            return "required"
    return _one_of(*_CHOICES)(choice)


def _text(text: object) -> object:
    if not isinstance(text, dict):
        return None
    repeated: JSONObject = {"format": {"type": "text"}}
    match text.get("format"):
        case {"type": "json_object"}:
            repeated["format"] = {"type": "json_object"}
        case {"type": "json_schema", **given}:
            repeated["format"] = {
                "type": "json_schema",
                "name": _string(given.get("name")) or "",
                "description": _string(given.get("description")),
                "schema": None,  # Open Responses allows no other value
                "strict": given.get("strict") is True,
            }
    if text.get("verbosity") in ("low", "medium", "high"):
        repeated["verbosity"] = text["verbosity"]
    return repeated


def _reasoning(reasoning: object) -> object:
    if not isinstance(reasoning, dict):
        return None
    effort = _one_of(*_EFFORTS)(reasoning.get("effort"))
    return {"effort": effort, "summary": _one_of("auto", "concise", "detailed")(reasoning.get("summary"))}


def _never(value: object) -> None:
    """Ignore the request's value, because only a gateway can store an answer, and nothing here chooses a tier."""


_READERS_AND_DEFAULTS: dict[str, tuple[_Reader, object]] = {
    "instructions": (_string, None),
    "tools": (_tools, []),
    "tool_choice": (_tool_choice, "auto"),
    "parallel_tool_calls": (_boolean, True),
    "max_tool_calls": (_integer, None),
    "text": (_text, {"format": {"type": "text"}}),
    "reasoning": (_reasoning, None),
    "max_output_tokens": (_integer, None),
    "temperature": (_number, 1),
    "top_p": (_number, 1),
    "presence_penalty": (_number, 0),
    "frequency_penalty": (_number, 0),
    "top_logprobs": (_integer, 0),
    "truncation": (_one_of("auto", "disabled"), "disabled"),
    "metadata": (_object, {}),
    "safety_identifier": (_string, None),
    "prompt_cache_key": (_string, None),
    "previous_response_id": (_never, None),
    "store": (_never, False),
    "background": (_never, False),
    "service_tier": (_never, "default"),
}


def _member(name: str, value: object) -> bytes:
    return b'"%b":%b' % (name.encode(), dumps(value))


_DEFAULTS = {name: _member(name, default) for name, (_, default) in _READERS_AND_DEFAULTS.items()}
_ALL_DEFAULTS = b",".join(_DEFAULTS.values())


def echoed(request: JSONObject) -> tuple[bytes, bytes]:
    """Return the settings as JSON members, in full and in brief.

    The brief form is for keep-alives. It has defaults in place of long values, such as an agent's tools.
    """
    if not request:
        return _ALL_DEFAULTS, _ALL_DEFAULTS
    full, brief = dict(_DEFAULTS), dict(_DEFAULTS)
    for name in request.keys() & _DEFAULTS.keys():
        read, _ = _READERS_AND_DEFAULTS[name]
        if (value := read(request[name])) is not None:
            full[name] = _member(name, value)
            if len(full[name]) <= _LONGEST_BRIEF_MEMBER:
                brief[name] = full[name]
    return b",".join(full.values()), b",".join(brief.values())
