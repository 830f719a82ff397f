"""The subsets of JSON Schema that Anthropic and OpenAI can enforce."""

from streamsig.formats.jsonio import JSONObject
from streamsig.requests.schemas.walking import all_schemas, has_type, in_words, members, properties_of, with_subschemas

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
        and sum(len(properties_of(schema)) for schema in schemas) <= _OPENAI_MOST_PROPERTIES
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
    requires_all = set(members(schema, "required", str)) == properties_of(schema).keys()
    return requires_all and schema.get("additionalProperties") is False


def _levels(schema: object) -> int:
    if not isinstance(schema, dict):
        return 0
    inside = (*properties_of(schema).values(), schema.get("items"), *members(schema, "anyOf", dict))
    return _is_object(schema) + max(map(_levels, inside))


def _is_object(schema: JSONObject) -> bool:
    return has_type(schema, "object") or "properties" in schema
