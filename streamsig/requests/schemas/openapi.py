"""Convert between JSON Schema and the OpenAPI dialect of Gemini's `parameters`."""

from streamsig.formats.access import object_at
from streamsig.formats.jsonio import JSONObject
from streamsig.requests.schemas.references import References, all_of, in_words, members, with_subschemas, without

_COUNTS = ("minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties")
_KEYWORDS = (
    *("type", "format", "title", "description", "nullable", "enum", "default", "anyOf"),
    *("items", "properties", "required", "pattern", "minimum", "maximum", *_COUNTS),
)
_FORMATS = ("date-time", "enum", "float", "double", "int32", "int64")


def camel_case(key: str) -> str:
    first, *rest = key.split("_")
    return first + "".join(map(str.capitalize, rest)) if first else key


def from_openapi(schema: JSONObject) -> JSONObject:
    """Convert Gemini's dialect (upper-case types, `nullable`, counts as strings, snake case) to JSON Schema."""
    renamed = {f"${key}" if key in ("ref", "defs") else camel_case(key): value for key, value in schema.items()}
    schema = with_subschemas(renamed, from_openapi)
    schema.pop("propertyOrdering", None)
    if schema.get("type") == "TYPE_UNSPECIFIED":
        del schema["type"]
    if isinstance(kind := schema.get("type"), str):
        schema["type"] = kind.lower()
    if isinstance(reference := schema.get("$ref"), str):
        schema["$ref"] = reference.replace("#/defs/", "#/$defs/")
    for keyword in _COUNTS:
        if isinstance(count := schema.get(keyword), str) and count.isdecimal() and len(count) < 20:
            schema[keyword] = int(count)
    return _or_null(schema) if schema.pop("nullable", False) else schema


def _or_null(schema: JSONObject) -> JSONObject:
    """Add null to every keyword that would otherwise exclude it."""
    if "$ref" in schema:
        return without(schema, "$ref") | {"anyOf": [{"$ref": schema["$ref"]}, {"type": "null"}]}
    if isinstance(kind := schema.get("type"), str):
        schema["type"] = [kind]
    for keyword, null in (("type", "null"), ("enum", None), ("anyOf", {"type": "null"})):
        if isinstance(choices := schema.get(keyword), list) and null not in choices:
            schema[keyword] = [*choices, null]
    return schema


def to_openapi(schema: JSONObject, references: References, within: tuple[str, ...] = (), depth: int = 0) -> JSONObject:
    """Write references out in full, and put in words the keywords that `parameters` rejects."""

    def convert(member: JSONObject) -> JSONObject:
        return to_openapi(member, references, within, depth + 1)

    references.check_depth(depth)
    if isinstance(reference := schema.get("$ref"), str):
        return to_openapi(references.written_out(schema, within), references, (*within, reference), depth + 1)
    if branches := members(schema, "allOf", dict):
        return all_of([convert(branch) for branch in (without(schema, "allOf"), *branches)])
    schema = _in_openapi_terms(schema)
    return with_subschemas(in_words(schema, [key for key in schema if not _is_accepted(key, schema[key])]), convert)


def _is_accepted(keyword: str, value: object) -> bool:
    if keyword == "enum":
        return isinstance(value, list) and all(isinstance(choice, str) for choice in value)
    if keyword == "items":
        return isinstance(value, dict)
    return value in _FORMATS if keyword == "format" else keyword in _KEYWORDS


def _in_openapi_terms(schema: JSONObject) -> JSONObject:
    schema = dict(schema)
    if isinstance(schema.get("additionalProperties"), bool):  # the model writes only declared properties anyway
        del schema["additionalProperties"]
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
    if "oneOf" in schema and "anyOf" not in schema:
        schema["anyOf"] = schema.pop("oneOf")
    if isinstance(kinds := schema.get("type"), list):
        others = [kind for kind in kinds if kind != "null"] or ["string"]
        del schema["type"]
        if len(others) == 1:
            schema["type"] = others[0]
        else:
            schema.setdefault("anyOf", [{"type": kind} for kind in others])
        if "null" in kinds:
            schema["nullable"] = True
    if isinstance(choices := schema.get("enum"), list) and None in choices and len(choices) > 1:
        schema |= {"enum": [choice for choice in choices if choice is not None], "nullable": True}
    if _is_accepted("enum", schema.get("enum")):
        schema.setdefault("type", "string")
    if schema.get("type") == "array" and not isinstance(schema.get("items"), dict):
        places = members(schema, "prefixItems", dict) or members(schema, "items", dict)
        items = {"anyOf": places, "description": "One item of each kind, in this order."} if places else {}
        schema = without(schema, "prefixItems") | {"items": items}
    if properties := object_at(schema, "properties"):
        schema["properties"] = {name: value if isinstance(value, dict) else {} for name, value in properties.items()}
    return schema
