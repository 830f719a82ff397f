"""Find and change the schemas inside a schema."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from streamsig.formats.jsonio import JSONObject, dump_text

# Only these keywords hold further schemas. Under any other, an object is plain data.
_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions", "defs")
_IN_LIST = ("anyOf", "oneOf", "allOf", "prefixItems", "items")
_SINGLE = ("items", "additionalProperties", "propertyNames", "not", "contains", "if", "then", "else")
# These tell the model nothing about the value, so they can go without a word.
_BOOKKEEPING = ("$schema", "$id", "$anchor", "$comment", "$defs", "definitions")


def with_subschemas(schema: JSONObject, change: Callable[[JSONObject], JSONObject]) -> JSONObject:
    """Return a copy in which `change` has been applied to each schema directly inside."""

    def apply(member: object) -> object:
        return change(member) if isinstance(member, dict) else member

    copy = dict(schema)
    for keyword, value in schema.items():
        if isinstance(value, list):
            if keyword in _IN_LIST:
                copy[keyword] = list(map(apply, value))
        elif isinstance(value, dict):
            if keyword in _BY_NAME:
                copy[keyword] = {name: apply(member) for name, member in value.items()}
            elif keyword in _SINGLE:
                copy[keyword] = change(value)
    return copy


def all_schemas(root: JSONObject) -> Iterator[JSONObject]:
    """Yield a schema and every schema inside it. References are not followed."""
    waiting = [root]

    def add(schema: JSONObject) -> JSONObject:
        waiting.append(schema)
        return schema

    while waiting:
        yield (schema := waiting.pop())
        with_subschemas(schema, add)


def members(schema: JSONObject, keyword: str, kind: type[Any]) -> list[Any]:
    listed = schema.get(keyword)
    return [member for member in listed if isinstance(member, kind)] if isinstance(listed, list) else []


def properties_of(schema: JSONObject) -> JSONObject:
    properties = schema.get("properties")
    return properties if isinstance(properties, dict) else {}


def has_type(schema: JSONObject, kind: str) -> bool:
    return schema.get("type") == kind or kind in members(schema, "type", str)


def without(schema: JSONObject, *keywords: str) -> JSONObject:
    return {key: value for key, value in schema.items() if key not in keywords}


def with_remark(schema: JSONObject, remark: str) -> JSONObject:
    return schema | {"description": f"{schema.get('description') or ''} ({remark})".lstrip()}


def in_words(schema: JSONObject, keywords: Iterable[str]) -> JSONObject:
    """Return a copy whose description says what these keywords said.

    Call it before rewriting the schemas inside. Otherwise their descriptions would be escaped again at every level.
    """
    moved = {keyword: schema[keyword] for keyword in keywords}
    kept = {key: value for key, value in schema.items() if key not in moved}
    remarks = [f"{key}: {dump_text(value)}" for key, value in moved.items() if key not in _BOOKKEEPING]
    return with_remark(kept, ", ".join(remarks)) if remarks else kept
