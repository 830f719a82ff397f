"""Fit one request's schemas to its upstream. What a rewrite loses is put in words in the schema, or noted."""

import re

from streamsig.formats.access import object_at
from streamsig.formats.jsonio import JSONObject, dump_body
from streamsig.limits import Limits
from streamsig.notes import Notes
from streamsig.requests.schemas.openapi import to_openapi
from streamsig.requests.schemas.references import (
    COMBINATORS,
    Growth,
    References,
    all_schemas,
    has_type,
    in_words,
    members,
    with_subschemas,
    without,
)

_SHAPES = ("type", "enum", "const", "anyOf", "$ref")
_KEYWORDS = (*_SHAPES, "title", "description", "properties", "required", "items", "$defs", "definitions")
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_OPENAI_KEYWORDS = (
    *(*_KEYWORDS, "$schema", "additionalProperties", "pattern", "format", "minItems", "maxItems"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
)
_OPENAI_MOST_PROPERTIES = 5000
_OPENAI_MOST_CHOICES = 1000
_OPENAI_DEEPEST = 10
# Searching a schema's text is much faster than walking it, and most schemas need no repair.
_REQUIRED_IS_NO_LIST = re.compile(rb'"required":[tfn]')
_MAY_LACK_ITEMS = re.compile(rb'"array"(?!(?:,"\w+":(?:\d++|"[^"\\]*+")){0,3},"items":\{)')
_UNICODE_CLASS = re.compile(r"\\[pP]\{")


class SchemaRewriter:
    """Make one for each request, so that the growth of all its schemas is counted together."""

    def __init__(self, notes: Notes, limits: Limits) -> None:
        self._notes, self._growth = notes, Growth(limits)

    def for_tool(self, schema: JSONObject, place: str) -> JSONObject:
        """Return a tool's schema with one object at its root, since upstreams reject a reference or a union there."""
        return self._with_object_root(_repaired(schema), place)

    def _with_object_root(self, schema: JSONObject, place: str) -> JSONObject:
        if not schema.keys().isdisjoint(COMBINATORS):
            self._notes.add(
                "setting_changed", place, "the schemas at the root were merged into one object", is_routine=True
            )
        if not schema.keys().isdisjoint(("$ref", *COMBINATORS)):
            schema = References(schema, place, self._growth).merged(schema)
        return schema | {"type": "object", "properties": object_at(schema, "properties")}

    def for_openai_tool(self, schema: JSONObject, place: str) -> JSONObject:
        text = dump_body(schema)  # printing it once instead of twice saves 3% of an agent's request
        return _for_openai(self._with_object_root(_repaired(schema, text), place), text)

    def for_openapi_tool(self, schema: JSONObject, place: str) -> JSONObject:
        """Return a tool's schema for Gemini's `parameters`."""
        schema = _repaired(schema)
        root = self._with_object_root(schema, place)
        narrowed = to_openapi(root, References(schema, place, self._growth))
        if narrowed != root:
            self._notes.add(
                "setting_changed", place, "the schema was narrowed to what `parameters` takes", is_routine=True
            )
        return narrowed

    def for_openai_output(self, schema: JSONObject, place: str) -> JSONObject:
        return _for_openai(_repaired(schema), dump_body(schema))

    def for_claude_output(self, schema: JSONObject, place: str) -> JSONObject:
        """Return a schema for Claude's structured output, or for a strict tool."""
        if has_map(schema):
            self._notes.add("setting_changed", place, "Claude writes only the keys that the schema lists by name")
        return closed(_repaired(schema))


def closed(schema: JSONObject) -> JSONObject:
    """Close every object, and put in words what Claude cannot enforce, as Anthropic's SDK does."""
    schema = dict(schema)
    if "oneOf" in schema and "anyOf" not in schema:
        schema["anyOf"] = schema.pop("oneOf")
    if isinstance(schema.get("type"), list) and ("enum" in schema or "const" in schema):
        del schema["type"]  # Claude rejects a choice that does not have each of the types
    rejected = [keyword for keyword, value in schema.items() if not _claude_enforces(keyword, value)]
    if "anyOf" in schema and not schema.keys().isdisjoint(("type", "properties")):
        rejected.append("anyOf")  # Anthropic documents that it rejects a union beside these
    schema = with_subschemas(in_words(schema, rejected), closed)
    return schema | {"additionalProperties": False} if _is_object(schema) else schema


def _claude_enforces(keyword: str, value: object) -> bool:
    match keyword:
        case "format":
            return value in (*_FORMATS, "uri")
        case "minItems":
            return value in (0, 1)
        case "additionalProperties":
            return value is False
        case "items":
            return isinstance(value, dict)
    return keyword in (*_KEYWORDS, "allOf")


def has_map(root: JSONObject, even_if_nullable: bool = True) -> bool:
    """True if an object is meant to have keys that the schema does not list, so that closing it would lose them.

    An object that lists no keys at all counts too. With `even_if_nullable` false, it does not if it may be null.
    """
    return any(
        schema.get("additionalProperties") not in (None, False)
        or "patternProperties" in schema
        or (_lists_no_keys(schema) and (even_if_nullable or not has_type(schema, "null")))
        for schema in all_schemas(root)
    )


def _lists_no_keys(schema: JSONObject) -> bool:
    return has_type(schema, "object") and schema.keys().isdisjoint(("properties", "additionalProperties"))


def can_be_strict(root: JSONObject) -> bool:
    """True if the schema, as it is, keeps to what OpenAI documents for `strict: true`."""
    schemas = list(all_schemas(root))
    return (
        root.get("type") == "object"
        and "anyOf" not in root
        and all(map(_openai_enforces, schemas))
        and sum(len(object_at(schema, "properties")) for schema in schemas) <= _OPENAI_MOST_PROPERTIES
        and sum(len(members(schema, "enum", object)) for schema in schemas) <= _OPENAI_MOST_CHOICES
        and _levels(root) <= _OPENAI_DEEPEST
    )


def _openai_enforces(schema: JSONObject) -> bool:
    if "$ref" in schema:
        return len(schema) == 1
    if schema.keys().isdisjoint(_SHAPES) or any(keyword not in _OPENAI_KEYWORDS for keyword in schema):
        return False
    if "format" in schema and schema["format"] not in _FORMATS:
        return False
    if has_type(schema, "array") and not isinstance(schema.get("items"), dict):
        return False
    if not _is_object(schema):
        return True
    requires_all = set(members(schema, "required", str)) == object_at(schema, "properties").keys()
    return requires_all and schema.get("additionalProperties") is False


def _levels(schema: object) -> int:
    if not isinstance(schema, dict):
        return 0
    inside = (*object_at(schema, "properties").values(), schema.get("items"), *members(schema, "anyOf", dict))
    return _is_object(schema) + max(map(_levels, inside))


def _is_object(schema: JSONObject) -> bool:
    return has_type(schema, "object") or "properties" in schema


def _repaired(schema: JSONObject, text: bytes = b"") -> JSONObject:
    """`text` is the schema's JSON, if the caller has it."""
    return _with_required_lists(schema) if _REQUIRED_IS_NO_LIST.search(text or dump_body(schema)) else schema


def _with_required_lists(schema: JSONObject) -> JSONObject:
    """Move draft 3's `required: true` from a property to its object's list."""
    properties = object_at(schema, "properties").items()
    flagged = [name for name, value in properties if isinstance(value, dict) and value.get("required") is True]
    if not isinstance(schema.get("required"), list):
        schema = without(schema, "required")
    if flagged:
        schema = schema | {"required": list(dict.fromkeys(members(schema, "required", str) + flagged))}
    return with_subschemas(schema, _with_required_lists)


def _for_openai(schema: JSONObject, text: bytes) -> JSONObject:
    """`text` is the JSON of the schema as the client gave it."""
    may_be_rejected = (b'"array"' in text and _MAY_LACK_ITEMS.search(text)) or b"\\p{" in text or b"\\P{" in text
    return _with_items_and_plain_patterns(schema) if may_be_rejected else schema


def _with_items_and_plain_patterns(schema: JSONObject) -> JSONObject:
    """OpenAI rejects an array without `items`, and a pattern with a Unicode class."""
    if has_type(schema, "array") and schema.get("items") is None:
        schema = schema | {"items": {}}
    if isinstance(pattern := schema.get("pattern"), str) and _UNICODE_CLASS.search(pattern):
        schema = in_words(schema, ["pattern"])
    if isinstance(patterns := schema.get("patternProperties"), dict) and any(map(_UNICODE_CLASS.search, patterns)):
        schema = in_words(without(schema, "additionalProperties"), ["patternProperties"])
    return with_subschemas(schema, _with_items_and_plain_patterns)
