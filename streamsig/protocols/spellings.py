"""Respell a request in the plainest form that its protocol has. Each rule says what is kept, not what is removed."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from hashlib import blake2s

from msgspec.structs import replace

from streamsig.conversation import ToolName
from streamsig.formats.access import object_at, objects_at, text_at
from streamsig.formats.jsonio import JSONObject, complete_arguments, dump_text, dumps
from streamsig.limits import Limits
from streamsig.models.traits import Spelling
from streamsig.protocols.draft import Draft, Slot
from streamsig.requests.job import wrapped_arguments
from streamsig.requests.names import PLACEHOLDER_NAME
from streamsig.requests.schemas import has_map, plain
from streamsig.requests.schemas.references import Growth, References, all_schemas
from streamsig.streams.context import RequestFacts

# A dialect names a host whose rules are known: Moonshot's for tools, and Anthropic's for the top level of arguments.
# After a refusal they are not, so a name must then be one that any host takes.
_KNOWN_TOOL_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")
_KNOWN_ARGUMENT_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_PLAINEST_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,62}")
_LONGEST_STEM = 54  # it leaves room for a digest
_EMPTY = "(empty)"


class Speller:
    """Each method that `SPELLINGS` lists returns True if it changed the request."""

    def __init__(self, draft: Draft, facts: RequestFacts, limits: Limits, is_guess: bool) -> None:
        """`is_guess` says that the host's rules are unknown. `facts` gains the names that the answer must restore."""
        self._draft, self.facts, self._limits, self._is_guess = draft, facts, limits, is_guess

    def call_ids(self) -> bool:
        return self._draft.respell_ids()

    def tool_names(self) -> bool:
        draft = self._draft
        named = list(draft.objects(f"{draft.functions} {draft.calls}"))
        pattern = _PLAINEST_NAME if self._is_guess else _KNOWN_TOOL_NAME
        if not (names := _new_names([text_at(each, "name") for each in named], pattern, "tool")):
            return False
        for each in named:
            each["name"] = names.get(text_at(each, "name"), each.get("name"))
        for holder, key in draft.slots(f"{draft.chosen_names} {draft.other_names}"):
            holder[key] = _renamed_strings(holder[key], names)
        tools, arguments = dict(self.facts.tools), self.facts.argument_names
        for old in filter(None, names):
            tools[names[old]] = tools.pop(old, ToolName(old))
        arguments = {names.get(name, name): keys for name, keys in arguments.items()}
        self.facts = replace(self.facts, tools=tools, argument_names=arguments)
        return True

    def argument_names(self) -> bool:
        pattern = _PLAINEST_NAME if self._is_guess else _KNOWN_ARGUMENT_NAME
        by_function: dict[str, dict[str, str]] = {}
        for function, key in self._schemas():
            schema = function[key]
            if not self._is_guess and all(map(pattern.fullmatch, object_at(schema, "properties"))):
                continue
            keys = [name for inner in all_schemas(schema) for name in object_at(inner, "properties")]
            # A key is restored wherever it appears, so it must not be one that the model may put in a free-form map.
            if names := _new_names(keys, pattern, "arg", needs_digest=has_map(schema)):
                function[key] = plain.with_renamed_properties(schema, names)
                by_function[text_at(function, "name")] = names
        for call in self._draft.objects(self._draft.calls) if by_function else ():
            names, arguments = by_function.get(text_at(call, "name"), {}), self._arguments_of(call)
            if names and arguments and (renamed := _renamed_keys(arguments, names)) != arguments:
                self._set_arguments(call, renamed)
        for name, names in by_function.items():
            earlier = self.facts.argument_names.get(name, {})
            restored = {**earlier, **{new: earlier.get(old, old) for old, new in names.items()}}
            self.facts = replace(self.facts, argument_names={**self.facts.argument_names, name: restored})
        return bool(by_function)

    def schemas(self) -> bool:
        draft, is_changed = self._draft, False
        root: JSONObject = {"type": "object", "properties": {}} if draft.needs_schema else {}
        for function in draft.objects(draft.functions) if root else ():
            if function.get(draft.schema_keys[0]) is None:
                function[draft.schema_keys[0]], is_changed = dict(root), True
        return self._rewrite_schemas(lambda schema: root | plain.respelt(schema)) or is_changed

    def tuples(self) -> bool:
        may_have_one = self._is_guess or b'"items":[' in dumps(self._draft.request.get("tools"))
        return may_have_one and self._rewrite_schemas(plain.with_prefix_items)

    def property_types(self) -> bool:
        return self._rewrite_schemas(lambda schema: plain.with_types(schema) if plain.lacks_types(schema) else schema)

    def schema_subset(self) -> bool:
        growth, oldest_key = Growth(self._limits), self._draft.schema_keys[0]
        is_changed = self._rewrite_schemas(lambda root: plain.in_common_subset(root, References(root, "tools", growth)))
        for function, key in self._schemas():
            if not (self._draft.needs_schema or function[key].get("properties")):
                del function[key]
                is_changed = True
            elif key != oldest_key:
                function[oldest_key], is_changed = function.pop(key), True
        return is_changed

    def arguments(self) -> bool:
        draft, is_changed = self._draft, False
        for call in draft.objects(draft.calls):
            given, arguments = call.get(draft.arguments_key), self._arguments_of(call)
            if arguments is None or not given or isinstance(given, str) != draft.has_text_arguments:
                text = given if isinstance(given, str) else dump_text(given)
                self._set_arguments(call, wrapped_arguments(text) if arguments is None else arguments)
                is_changed |= call[draft.arguments_key] != given
        return is_changed

    def blank_text(self) -> bool:
        draft, is_changed = self._draft, False
        for holder, key in self._contents():
            given = holder[key]
            kept = [part for part in given if not _is_blank_part(part)] if isinstance(given, list) else given
            if kept == [] or (isinstance(kept, str) and not kept.strip()):
                is_changed = True
                if holder is draft.request or draft.has_call(holder):
                    del holder[key]
                else:  # the message stays, because it keeps the roles alternating
                    holder[key] = [given[0] | {"text": _EMPTY}] if given and isinstance(given, list) else _EMPTY
            elif kept != given:
                holder[key], is_changed = kept, True
        for function in draft.objects(draft.functions):
            if not text_at(function, "description").strip():  # some hosts need one, and others refuse a blank one
                function["description"], is_changed = text_at(function, "name"), True
        return is_changed

    def null_content(self) -> bool:
        return self._delete(slot for slot in self._contents() if slot[0][slot[1]] is None)

    def empty_content(self) -> bool:
        draft = self._draft
        lacking = [each for each in draft.objects("messages") if each.get("content") is None]
        for message in lacking:
            message["content"] = ""
        return bool(lacking)

    def result_names(self) -> bool:
        """A host that passes Chat on to Gemini may need the name that older clients gave each tool's message."""
        names: dict[str, str] = {}
        is_changed = False
        for message in self._draft.objects("messages"):
            calls = objects_at(message, ("tool_calls",))
            names |= {text_at(call, "id"): text_at(call, "function", "name") for call in calls}
            name = names.get(text_at(message, "tool_call_id"))
            if name and message.get("role") == "tool" and not message.get("name"):
                message["name"], is_changed = name, True
        return is_changed

    def text_parts(self) -> bool:
        return self._draft.has_string_contents and sum(join_text(holder, key) for holder, key in self._contents()) > 0

    def marked_text_parts(self) -> bool:
        """A string cannot hold a cache mark, so the mark moves to its message."""
        is_changed = False
        for message in self._draft.objects("messages") if self._draft.has_marks_on_messages else ():
            parts = list(objects_at(message, ("content",)))
            marks = [part["cache_control"] for part in parts if "cache_control" in part]
            if marks and all(part.get("type") == "text" for part in parts):
                message |= {"content": "\n\n".join(text_at(part, "text") for part in parts), "cache_control": marks[-1]}
                is_changed = True
        return is_changed

    def item_keys(self) -> bool:
        unknown = (
            (item, key)
            for paths, known in self._draft.known_keys.items()
            for item in self._draft.objects(paths)
            for key, value in item.items()
            if value is None or not (key in known.split() or _is_precious(key, value))
        )
        return self._delete(unknown) | self._draft.respell_own_keys()

    def labels(self) -> bool:
        draft, request = self._draft, self._draft.request
        needless = [(holder, key) for holder, key in draft.slots(draft.labels) if not _names_user(holder[key])]
        needless += [(request, key) for key, value in request.items() if value is None or (key, value) == ("tools", [])]
        for paths, default in draft.defaults.items():
            needless += [(holder, key) for holder, key in draft.slots(paths) if holder[key] == default]
        if not request.get("tools") and not draft.forces_tool() and not draft.slots("input.tools"):
            needless += draft.slots("tool_choice parallel_tool_calls")
        return self._delete(needless)

    def _delete(self, slots: Iterable[Slot]) -> bool:
        self._draft.delete(listed := list(slots))
        return bool(listed)

    def _contents(self) -> list[Slot]:
        return [slot for slot in self._draft.slots(self._draft.contents) if self._draft.holds_text(slot[0])]

    def _schemas(self) -> Iterator[Slot]:
        for function in self._draft.objects(self._draft.functions):
            for key in self._draft.schema_keys:
                if isinstance(function.get(key), dict):
                    yield function, key
                    break

    def _rewrite_schemas(self, rewrite: Callable[[JSONObject], JSONObject]) -> bool:
        """A strict schema is a guarantee, and stays as it is."""
        is_changed = False
        for function, key in self._schemas():
            if not function.get("strict") and (schema := rewrite(function[key])) != function[key]:
                function[key], is_changed = schema, True
        return is_changed

    def _arguments_of(self, call: JSONObject) -> JSONObject | None:
        given = call.get(self._draft.arguments_key) or {}
        if isinstance(given, str):
            return complete_arguments(given, self._limits)
        return given if isinstance(given, dict) else None

    def _set_arguments(self, call: JSONObject, arguments: object) -> None:
        call[self._draft.arguments_key] = dump_text(arguments) if self._draft.has_text_arguments else arguments


SPELLINGS: dict[Spelling, tuple[Callable[[Speller], bool], str, str]] = {
    "item_keys": (Speller.item_keys, "request", "keys that not every host knows were left out of messages and tools"),
    "labels": (Speller.labels, "request", "labels and default values were left out"),
    "call_ids": (Speller.call_ids, "history", "the ids of calls were respelt"),
    "tool_names": (Speller.tool_names, "tools", "tools have plainer names upstream"),
    "arguments": (Speller.arguments, "history", "arguments that are no JSON object were wrapped"),
    "argument_names": (Speller.argument_names, "tools", "arguments have plainer names upstream"),
    "schema_subset": (Speller.schema_subset, "tools", "schemas say in words what not every host can enforce"),
    "tuples": (Speller.tuples, "tools", "a schema's tuples were respelt"),
    "schemas": (Speller.schemas, "tools", "schemas were respelt"),
    "property_types": (Speller.property_types, "tools", "every property of a schema was given a type"),
    "blank_text": (Speller.blank_text, "history", "blank text was left out"),
    "null_content": (Speller.null_content, "history", "null content was left out"),
    "empty_content": (Speller.empty_content, "history", "absent content became an empty string"),
    "result_names": (Speller.result_names, "history", "each tool's result was given the tool's name"),
    "text_parts": (Speller.text_parts, "history", "text parts became one string"),
    "marked_text_parts": (Speller.marked_text_parts, "history", "cache marks moved from text parts to their messages"),
}
"""Each spelling's edit, and the place and message of its note, in the order in which they must run."""
LOSSY_SPELLINGS = ("schema_subset", "marked_text_parts")


def join_text(holder: JSONObject, key: str) -> bool:
    """Turn a list of parts into one string, if they hold nothing but text. Return True if they did."""
    parts = holder.get(key)
    if not (parts and isinstance(parts, list) and all(map(_is_bare_text, parts))):
        return False
    holder[key] = "\n\n".join(part["text"] for part in parts)
    return True


def _is_bare_text(part: object) -> bool:
    if not isinstance(part, dict) or not text_at(part, "type").endswith("text"):
        return False
    return isinstance(part.get("text"), str) and not any(part[key] for key in part.keys() - {"type", "text"})


def _is_blank_part(part: object) -> bool:
    if not isinstance(part, dict) or not isinstance(text := part.get("text"), str) or text.strip():
        return False
    return not any("signature" in key.lower() for key in part)


def _is_precious(key: str, value: object) -> bool:
    """True for tools, a cache mark or a signature under any name. Losing one would not be a matter of spelling."""
    return "cache" in key or key.endswith("tools") or "signature" in f"{key}{dump_text(value)}".lower()


def _names_user(label: object) -> bool:
    return isinstance(label, dict) and "user_id" in label


def _new_names(
    names: Collection[str], pattern: re.Pattern[str], prefix: str, needs_digest: bool = False
) -> dict[str, str]:
    """Return a new name for each one that does not fit. It differs from all the others, and stays readable."""
    taken, renamed = set(names), {}
    for name in dict.fromkeys(names):
        if pattern.fullmatch(name):
            continue
        new = re.sub(r"[^A-Za-z0-9_]+", "_", name).strip("_") or (prefix if name else PLACEHOLDER_NAME)
        new = stem = new if new[0].isalpha() else f"{prefix}_{new}"
        while new in taken or not pattern.fullmatch(new) or (needs_digest and new == stem):
            digest = blake2s((name + new).encode("utf-8", "surrogatepass"), digest_size=4).hexdigest()
            new = f"{stem[:_LONGEST_STEM]}_{digest}"
        taken.add(new)
        renamed[name] = new
    return renamed


def _renamed_strings(value: object, names: Mapping[str, str]) -> object:
    if isinstance(value, list):
        return [_renamed_strings(member, names) for member in value]
    return names.get(value, value) if isinstance(value, str) else value


def _renamed_keys(value: object, names: Mapping[str, str]) -> object:
    if isinstance(value, dict):
        return {names.get(key, key): _renamed_keys(inner, names) for key, inner in value.items()}
    return [_renamed_keys(member, names) for member in value] if isinstance(value, list) else value
