"""Fit one request's schemas to its upstream. What a rewrite loses is put in words in the schema, or noted."""

import re

from streamsig.formats.jsonio import JSONObject, dump_text
from streamsig.limits import Limits
from streamsig.notes import Notes
from streamsig.requests.schemas.openapi import to_openapi
from streamsig.requests.schemas.references import COMBINATORS, Growth, References
from streamsig.requests.schemas.strictness import closed, has_map
from streamsig.requests.schemas.walking import has_type, in_words, members, properties_of, with_subschemas, without

# Searching a schema's text is much faster than walking it, and most schemas need no repair.
_REQUIRED_IS_NO_LIST = re.compile(r'"required":[tfn]')
_MAY_LACK_ITEMS = re.compile(r'"array"(?!(?:,"\w+":(?:\d++|"[^"\\]*+")){0,3},"items":\{)')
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
            self._notes.add("setting_changed", place, "the schemas at the root were merged into one object")
        if not schema.keys().isdisjoint(("$ref", *COMBINATORS)):
            schema = References(schema, place, self._growth).merged(schema)
        return schema | {"type": "object", "properties": properties_of(schema)}

    def for_openai_tool(self, schema: JSONObject, place: str) -> JSONObject:
        return _for_openai(self.for_tool(schema, place))

    def for_openapi_tool(self, schema: JSONObject, place: str) -> JSONObject:
        """Return a tool's schema for Gemini's `parameters`."""
        schema = _repaired(schema)
        root = self._with_object_root(schema, place)
        narrowed = to_openapi(root, References(schema, place, self._growth))
        if narrowed != root:
            self._notes.add("setting_changed", place, "the schema was narrowed to what `parameters` takes")
        return narrowed

    def for_openai_output(self, schema: JSONObject, place: str) -> JSONObject:
        return _for_openai(_repaired(schema))

    def for_claude_output(self, schema: JSONObject, place: str) -> JSONObject:
        """Return a schema for Claude's structured output, or for a strict tool."""
        if has_map(schema):
            self._notes.add("setting_changed", place, "Claude writes only the keys that the schema lists by name")
        return closed(_repaired(schema))


def _repaired(schema: JSONObject) -> JSONObject:
    return _with_required_lists(schema) if _REQUIRED_IS_NO_LIST.search(dump_text(schema)) else schema


def _with_required_lists(schema: JSONObject) -> JSONObject:
    """Move draft 3's `required: true` from a property to its object's list."""
    properties = properties_of(schema).items()
    flagged = [name for name, value in properties if isinstance(value, dict) and value.get("required") is True]
    if not isinstance(schema.get("required"), list):
        schema = without(schema, "required")
    if flagged:
        schema = schema | {"required": list(dict.fromkeys(members(schema, "required", str) + flagged))}
    return with_subschemas(schema, _with_required_lists)


def _for_openai(schema: JSONObject) -> JSONObject:
    text = dump_text(schema)
    may_be_rejected = _MAY_LACK_ITEMS.search(text) or _UNICODE_CLASS.search(text)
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
