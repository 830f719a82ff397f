"""Rewrite a tool's schema for a host that takes only plain ones. Each function returns a copy."""

from collections.abc import Mapping

from streamsig.formats.access import object_at
from streamsig.formats.jsonio import JSONObject
from streamsig.requests.schemas.references import (
    COMBINATORS,
    References,
    all_of,
    has_type,
    in_words,
    members,
    with_subschemas,
    without,
)

_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}
_ANY_TYPE = ["string", "number", "boolean", "object", "array", "null"]
_TYPE_BY_KEYWORD = {
    **dict.fromkeys(("properties", "required", "additionalProperties"), "object"),
    **dict.fromkeys(("items", "prefixItems", "minItems", "maxItems"), "array"),
    **dict.fromkeys(("pattern", "format", "minLength", "maxLength"), "string"),
    **dict.fromkeys(("minimum", "maximum", "multipleOf"), "number"),
}
_TYPED = ("type", "$ref", *COMBINATORS)
_HOLDERS = {"properties", "items", "$defs", "definitions", *COMBINATORS}
_COMMON_KEYWORDS = ("type", "description", "properties", "required", "items", "enum")


def with_prefix_items(schema: JSONObject) -> JSONObject:
    """Spell each tuple as draft 2020-12 does, instead of as a list in `items`."""
    if isinstance(places := schema.get("items"), list):
        rest = {"items": schema["additionalItems"]} if "additionalItems" in schema else {}
        schema = without(schema, "items", "additionalItems") | ({"prefixItems": places} if places else {}) | rest
    return with_subschemas(schema, with_prefix_items)


def lacks_types(schema: JSONObject) -> bool:
    """True if `with_types` may change the schema. It copies nothing, so it is quick."""
    waiting: list[object] = [schema]
    for each in waiting:
        if type(each) is not dict or each.keys().isdisjoint(_TYPED):
            return True
        for keyword in each.keys() & _HOLDERS:
            value = each[keyword]
            waiting += value if type(value) is list else [value] if keyword == "items" else object_at(value).values()
    return False


def with_types(schema: JSONObject) -> JSONObject:
    """Give each property and item the type that its other keywords imply, or else every type."""

    def typed(inner: object) -> object:
        inner = {} if inner is True else inner
        is_untyped = isinstance(inner, dict) and inner.keys().isdisjoint(_TYPED)
        return {"type": _implied_type(inner), **inner} if isinstance(inner, dict) and is_untyped else inner

    schema = with_subschemas(schema, with_types)
    if properties := object_at(schema, "properties"):
        schema["properties"] = {name: typed(inner) for name, inner in properties.items()}
    if isinstance(schema.get("items"), dict):
        schema["items"] = typed(schema["items"])
    return schema


def _implied_type(schema: JSONObject) -> str | list[str]:
    choices = [schema["const"]] if "const" in schema else members(schema, "enum", object)
    implied = [_TYPES.get(type(choice), "null") for choice in choices]
    kinds = list(dict.fromkeys(implied or filter(None, map(_TYPE_BY_KEYWORD.get, schema))))
    return kinds[0] if len(kinds) == 1 else kinds or list(_ANY_TYPE)


def respelt(schema: JSONObject) -> JSONObject:
    """Return a schema that accepts the same values, spelt in the way that most hosts expect."""
    schema = {key: value for key, value in schema.items() if value is not None or key in ("const", "default")}
    schema = without(schema, "$schema", "$comment")
    if "const" in schema and "enum" not in schema:
        schema["enum"] = [schema.pop("const")]
    if isinstance(kinds := schema.get("type"), list) and len(kinds) == 1:
        schema["type"] = kinds[0]
    if has_type(schema, "array"):
        schema.setdefault("items", {})
    for exclusive, bound in ("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum"):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:  # draft 4
            schema[exclusive] = schema.pop(bound)
    properties = object_at(schema, "properties").items()
    flagged = [
        name for name, inner in properties if isinstance(inner, dict) and inner.get("required") is True
    ]  # draft 3
    required = list(dict.fromkeys(members(schema, "required", str) + flagged))
    schema = schema | {"required": required} if required else without(schema, "required")
    return with_subschemas(schema, respelt)


def in_common_subset(root: JSONObject, references: References) -> JSONObject:
    """Keep the six keywords that every host takes, and put what the others said in words."""
    return _common(references.merged(root) | {"type": "object"}, references, (), 0)


def _common(schema: JSONObject, references: References, within: tuple[str, ...], depth: int) -> JSONObject:
    references.check_depth(depth)
    if isinstance(reference := schema.get("$ref"), str):
        return _common(references.written_out(schema, within), references, (*within, reference), depth + 1)
    if branches := members(schema, "allOf", dict):
        parts = (without(schema, "allOf"), *branches)
        merged = all_of([references.merged(part, within, depth + 1) if "$ref" in part else part for part in parts])
        return _common(merged, references, within, depth + 1)
    for union in ("anyOf", "oneOf"):
        if branches := [branch for branch in members(schema, union, dict) if not has_type(branch, "null")]:
            # The first form is the one that is enforced. The words offer the others.
            said = in_words(schema, [union]) if len(branches) > 1 else without(schema, union)
            return _common(all_of([said, branches[0]]), references, within, depth + 1)

    given = schema.get("type") or _implied_type(schema)
    kinds = [kind.lower() for kind in (given if isinstance(given, list) else [given]) if isinstance(kind, str)]
    kinds = [kind for kind in kinds if kind != "null"] or ["string"]
    schema = without(schema, "title", "nullable", *(["additionalProperties"] if _is_closed_or_open(schema) else []))
    unsaid = [key for key, value in schema.items() if not _is_common(key, value, len(kinds))]
    schema = in_words(schema, unsaid) | {"type": kinds[0]}
    if kinds[0] == "array":
        schema.setdefault("items", {})
    if properties := object_at(schema, "properties"):
        schema["properties"] = {name: inner if isinstance(inner, dict) else {} for name, inner in properties.items()}
    if "required" in schema:
        schema["required"] = [name for name in members(schema, "required", str) if name in properties]
    return with_subschemas(schema, lambda inner: _common(inner, references, within, depth + 1))


def _is_closed_or_open(schema: JSONObject) -> bool:
    return isinstance(schema.get("additionalProperties"), bool)  # the model writes only declared properties anyway


def _is_common(keyword: str, value: object, count_of_types: int) -> bool:
    match keyword:
        case "type":
            return count_of_types == 1
        case "enum":
            return isinstance(value, list) and all(isinstance(choice, str) and choice for choice in value)
        case "description":
            return isinstance(value, str)
        case "items" | "properties":
            return isinstance(value, dict)
    return keyword in _COMMON_KEYWORDS


def with_renamed_properties(schema: JSONObject, names: Mapping[str, str]) -> JSONObject:
    schema = with_subschemas(schema, lambda inner: with_renamed_properties(inner, names))
    if properties := object_at(schema, "properties"):
        schema["properties"] = {names.get(name, name): inner for name, inner in properties.items()}
    for keyword in ("required", "propertyOrdering"):
        if listed := members(schema, keyword, str):
            schema[keyword] = [names.get(name, name) for name in listed]
    if isinstance(reference := schema.get("$ref"), str):
        first, *rest = reference.split("/properties/")
        steps = (step.partition("/") for step in rest)
        schema["$ref"] = "/properties/".join(
            [first, *(names.get(name, name) + slash + more for name, slash, more in steps)]
        )
    return schema
