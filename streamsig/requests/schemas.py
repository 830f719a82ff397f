"""Convert JSON Schemas to the forms that upstreams accept."""

from collections.abc import Callable
from typing import Any

from streamsig.errors import RequestError
from streamsig.formats.jsonio import JSONObject

# Only these keywords hold further schemas. Under any other, an object is plain data.
_BY_NAME = ("properties", "patternProperties", "$defs", "definitions", "defs")
_IN_LIST = ("anyOf", "oneOf", "allOf", "prefixItems", "items")
_SINGLE = ("items", "additionalProperties", "not", "contains", "if", "then", "else")
_COMBINATORS = ("anyOf", "oneOf", "allOf")

_OPENAPI_KEYWORDS = """type format title description nullable enum items minItems maxItems properties required
    minProperties maxProperties minLength maxLength pattern minimum maximum anyOf default""".split()  # noqa: SIM905
_OPENAPI_FORMATS = ("date-time", "enum", "float", "double", "int32", "int64")
_COUNTS = ("minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties")
_UNENFORCEABLE = (*_COUNTS, "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "uniqueItems")
_MOST_NODES = 20_000  # references that each name the next twice would otherwise double at every level
_DEEPEST = 60


def with_subschemas(schema: JSONObject, change: Callable[[JSONObject], JSONObject]) -> JSONObject:
    """Return a copy in which `change` has been applied to each schema directly inside."""

    def apply(member: object) -> object:
        return change(member) if isinstance(member, dict) else member

    copy = dict(schema)
    for keyword, value in schema.items():
        if keyword in _BY_NAME and isinstance(value, dict):
            copy[keyword] = dict(zip(value, map(apply, value.values()), strict=True))
        elif keyword in _IN_LIST and isinstance(value, list):
            copy[keyword] = list(map(apply, value))
        elif keyword in _SINGLE:
            copy[keyword] = apply(value)
    return copy


def from_openapi(schema: JSONObject) -> JSONObject:
    """Convert Gemini's dialect (upper-case types, `nullable`, counts as strings, snake case) to JSON Schema."""
    renamed = {f"${key}" if key in ("ref", "defs") else camel_case(key): value for key, value in schema.items()}
    schema = with_subschemas(renamed, from_openapi)
    schema.pop("propertyOrdering", None)
    is_nullable = schema.pop("nullable", False)
    if isinstance(kind := schema.get("type"), str):
        schema["type"] = [kind.lower(), "null"] if is_nullable else kind.lower()
        if kind == "TYPE_UNSPECIFIED":
            del schema["type"]
    if isinstance(reference := schema.get("$ref"), str):
        schema["$ref"] = reference.replace("#/defs/", "#/$defs/")
    for keyword in _COUNTS:
        if isinstance(count := schema.get(keyword), str) and count.isdecimal() and len(count) < 20:
            schema[keyword] = int(count)
    return schema


def camel_case(key: str) -> str:
    first, *rest = key.split("_")
    return first + "".join(map(str.capitalize, rest)) if first else key


def object_root(schema: JSONObject) -> JSONObject:
    """Merge a root that is a reference or a union into one object, since Anthropic and OpenAI reject those."""
    if schema.get("type") == "object" and "properties" in schema and schema.keys().isdisjoint(("$ref", *_COMBINATORS)):
        return schema
    root = _flattened(schema, schema, set())
    return {**root, "type": "object", "properties": root.get("properties") or {}}


def closed(schema: JSONObject) -> JSONObject:
    """Fit a schema to Anthropic's structured output: close objects, and describe in words the bounds it rejects."""
    schema = with_subschemas(schema, closed)
    if schema.get("type") == "object" or "properties" in schema:
        schema["additionalProperties"] = False
    if "oneOf" in schema:
        schema["anyOf"] = schema.pop("oneOf")
    if bounds := [f"{keyword}: {schema.pop(keyword)}" for keyword in _UNENFORCEABLE if keyword in schema]:
        schema["description"] = f"{schema.get('description', '')} ({', '.join(bounds)})".lstrip()
    return schema


def to_openapi(root: JSONObject, field: str) -> JSONObject:
    """Keep only the keywords that Gemini's `parameters` accepts, and write references out in full."""
    nodes = 0

    def narrow(schema: JSONObject, within: tuple[str, ...], depth: int) -> JSONObject:
        nonlocal nodes
        nodes += 1
        if nodes > _MOST_NODES or depth > _DEEPEST:
            raise RequestError(field, f"written out, the schema exceeds {_MOST_NODES} nodes or {_DEEPEST} levels")
        if isinstance(reference := schema.get("$ref"), str):
            if reference in within:
                return {"type": "object"}
            beside = {key: value for key, value in schema.items() if key != "$ref"}
            return narrow(_resolve(root, reference) | beside, (*within, reference), depth + 1)
        if branches := _members(schema, "allOf", dict):
            merged = branches[0] if len(branches) == 1 else _flattened({"allOf": branches}, root, set())
            return narrow(merged | {k: v for k, v in schema.items() if k != "allOf"}, within, depth + 1)
        allowed = {key: value for key, value in _in_openapi_terms(schema).items() if key in _OPENAPI_KEYWORDS}
        return with_subschemas(allowed, lambda member: narrow(member, within, depth + 1))

    return narrow(object_root(root), (), 0)


def _in_openapi_terms(schema: JSONObject) -> JSONObject:
    schema = dict(schema)
    if "const" in schema:
        schema["enum"] = [schema["const"]]
    if "oneOf" in schema:
        schema["anyOf"] = schema["oneOf"]
    if isinstance(kinds := schema.get("type"), list):
        others = [kind for kind in kinds if kind != "null"] or ["string"]
        del schema["type"]
        schema |= {"type": others[0]} if len(others) == 1 else {"anyOf": [{"type": kind} for kind in others]}
        if "null" in kinds:
            schema["nullable"] = True
    if isinstance(values := schema.get("enum"), list):
        if all(isinstance(value, str) for value in values):
            schema.setdefault("type", "string")
        else:
            schema["description"] = f"{schema.get('description', '')} (one of {schema.pop('enum')})".lstrip()
    if schema.get("type") == "array" and not isinstance(schema.get("items"), dict):
        members = _members(schema, "prefixItems", dict) or _members(schema, "items", dict)
        schema["items"] = {"anyOf": members} if members else {}
    if schema.get("format") not in _OPENAPI_FORMATS:
        schema.pop("format", None)
    if isinstance(properties := schema.get("properties"), dict):
        schema["properties"] = {name: value if isinstance(value, dict) else {} for name, value in properties.items()}
    return schema


def _flattened(schema: JSONObject, root: JSONObject, seen: set[str]) -> JSONObject:
    flat = {key: value for key, value in schema.items() if key not in ("$ref", *_COMBINATORS)}
    if isinstance(reference := schema.get("$ref"), str) and reference not in seen and len(seen) < _DEEPEST:
        seen.add(reference)
        flat = _flattened(_resolve(root, reference), root, seen) | flat
    for keyword in _COMBINATORS:
        if not (branches := [_flattened(branch, root, seen) for branch in _members(schema, keyword, dict)]):
            continue
        variants: dict[str, dict[str, object]] = {}
        for branch in (flat, *branches):
            for name, value in branch["properties"].items() if isinstance(branch.get("properties"), dict) else ():
                variants.setdefault(name, {})[repr(value)] = value
        choices = {name: list(found.values()) for name, found in variants.items()}
        flat["properties"] = {name: {"anyOf": found} if found[1:] else found[0] for name, found in choices.items()}
        lists = [set(_members(branch, "required", str)) for branch in branches]
        needed = set.union(*lists) if keyword == "allOf" else set.intersection(*lists)
        flat["required"] = sorted(needed.union(_members(flat, "required", str)))
    return flat


def _members(schema: JSONObject, keyword: str, kind: type[Any]) -> list[Any]:
    members = schema.get(keyword)
    return [member for member in members if isinstance(member, kind)] if isinstance(members, list) else []


def _resolve(root: JSONObject, reference: str) -> JSONObject:
    node: object = root
    for step in reference.split("/")[1:]:
        node = node.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(node, dict) else None
    return node if reference.startswith("#") and isinstance(node, dict) else {}
