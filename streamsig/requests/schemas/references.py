"""Walk the schemas inside a schema, follow references and merge unions, within a bound on their growth."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any
from urllib.parse import unquote

from streamsig.errors import RequestError
from streamsig.formats.access import object_at
from streamsig.formats.jsonio import JSONObject, dump_text
from streamsig.limits import Limits

COMBINATORS = ("anyOf", "oneOf", "allOf")
_FREE_GROWTH = 1024 * 1024
_GROWTH_FACTOR = 10
_DEEPEST = 60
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


def has_type(schema: JSONObject, kind: str) -> bool:
    return schema.get("type") == kind or kind in members(schema, "type", str)


def without(schema: JSONObject, *keywords: str) -> JSONObject:
    return {key: value for key, value in schema.items() if key not in keywords}


def _with_remark(schema: JSONObject, remark: str) -> JSONObject:
    return schema | {"description": f"{schema.get('description') or ''} ({remark})".lstrip()}


def in_words(schema: JSONObject, keywords: Iterable[str]) -> JSONObject:
    """Return a copy whose description says what these keywords said.

    Call it before rewriting the schemas inside. Otherwise their descriptions would be escaped again at every level.
    """
    moved = {keyword: schema[keyword] for keyword in keywords}
    kept = {key: value for key, value in schema.items() if key not in moved}
    remarks = [f"{key}: {dump_text(value)}" for key, value in moved.items() if key not in _BOOKKEEPING]
    return _with_remark(kept, ", ".join(remarks)) if remarks else kept


class Growth:
    """Counts what the rewrites of one request copy. References that each name the next twice double at every level."""

    def __init__(self, limits: Limits) -> None:
        self._most = limits.max_request_bytes
        self._allowed = _FREE_GROWTH
        self._used = 0

    def allow_for(self, schema: JSONObject) -> None:
        self._allowed += _GROWTH_FACTOR * len(dump_text(schema))

    def count(self, copied: object, place: str) -> None:
        self._used += len(dump_text(copied))
        if self._used > (most := min(self._allowed, self._most)):
            raise RequestError(place, f"with their references written out, the request's schemas exceed {most} bytes")


class References:
    """Resolves the references of one schema."""

    def __init__(self, root: JSONObject, place: str, growth: Growth) -> None:
        self._root, self._place, self._growth = root, place, growth
        growth.allow_for(root)

    def check_depth(self, depth: int) -> None:
        if depth > _DEEPEST:
            raise RequestError(self._place, f"with its references written out, the schema exceeds {_DEEPEST} levels")

    def written_out(self, schema: JSONObject, within: tuple[str, ...]) -> JSONObject:
        """Return the schema with its `$ref` replaced. `within` holds the references that are being written out."""
        reference, beside = schema["$ref"], without(schema, "$ref")
        if reference in within:
            return _with_remark({"type": "object"} | beside, f"shaped like the enclosing {reference}")
        target = self._target(reference)
        if target is None:
            return _with_remark(beside, f"defined at {reference}")
        self._growth.count(target, self._place)
        return all_of([beside, target]) if beside else target

    def merged(self, schema: JSONObject, within: tuple[str, ...] = (), depth: int = 0) -> JSONObject:
        """Return one schema, with no reference or combinator at its top, that accepts whatever this one does."""
        self.check_depth(depth)
        if isinstance(reference := schema.get("$ref"), str):
            return self.merged(self.written_out(schema, within), (*within, reference), depth + 1)
        result = without(schema, "$ref", *COMBINATORS)
        for keyword in COMBINATORS:
            if branches := [self.merged(branch, within, depth + 1) for branch in members(schema, keyword, dict)]:
                result = all_of([result, *branches]) if keyword == "allOf" else self._any_of(result, branches)
        return result

    def _any_of(self, schema: JSONObject, branches: list[JSONObject]) -> JSONObject:
        always = set.intersection(*(set(members(branch, "required", str)) for branch in branches))
        required = sorted(always.union(members(schema, "required", str)))
        result = schema | {"properties": _joined_properties([schema, *branches]), "required": required}
        if len(branches) == 1:
            return branches[0] | result
        forms = "; or ".join(map(_form_in_words, branches))
        self._growth.count(forms, self._place)
        return _with_remark(result, f"use one of these forms: {forms}")

    def _target(self, reference: str) -> JSONObject | None:
        document, *steps = unquote(reference).split("/")
        node: object = self._root if document == "#" else None
        for step in steps:
            if isinstance(node, list) and step.isdecimal() and len(step) < 10 and int(step) < len(node):
                node = node[int(step)]
            else:
                node = node.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(node, dict) else None
        return node if isinstance(node, dict) else None


def all_of(schemas: list[JSONObject]) -> JSONObject:
    """Return a schema with the keywords of all. Properties and `required` add up; otherwise the first wins."""
    result: JSONObject = {}
    for schema in schemas:
        result |= {key: value for key, value in schema.items() if key not in result}
    if properties := _joined_properties(schemas):
        result["properties"] = properties
    if required := {name for schema in schemas for name in members(schema, "required", str)}:
        result["required"] = sorted(required)
    return result


def _joined_properties(schemas: list[JSONObject]) -> JSONObject:
    variants: dict[str, list[object]] = {}
    for schema in schemas:
        for name, value in object_at(schema, "properties").items():
            variants.setdefault(name, []).append(value)
    return {name: _either(values) for name, values in variants.items()}


def _either(values: list[object]) -> object:
    distinct = list({dump_text(value): value for value in values}.values()) if len(values) > 1 else values
    return {"anyOf": distinct} if len(distinct) > 1 else distinct[0]


def _form_in_words(branch: JSONObject) -> str:
    """Return, for example, `kind="file", path, optional mode`."""
    required, properties = dict.fromkeys(members(branch, "required", str)), object_at(branch, "properties")
    fields = []
    for name in properties | required:
        value = properties.get(name)
        fixed = f"={dump_text(value['const'])}" if isinstance(value, dict) and "const" in value else ""
        fields.append(f"{'' if name in required else 'optional '}{name}{fixed}")
    form = ", ".join(fields) or "no fields"
    return f"{form} [{branch['description']}]" if branch.get("description") else form
