"""Tool schemas that an upstream accepts only in a narrower form."""

import pytest

from streamsig import RequestError
from tests.support.requests import translate, user


def with_schema(schema):
    return {"messages": [user("U")], "tools": [{"type": "function", "function": {"name": "f", "parameters": schema}}]}


def test_a_root_that_is_no_object_is_merged_into_one():
    first, second = ({"properties": {"kind": {"const": name}, name: {}}, "required": ["kind", name]} for name in "ab")
    schema = translate(
        with_schema({"anyOf": [{"$ref": "#/$defs/a"}, second], "$defs": {"a": first}}), "chat", "claude"
    )[0]["tools"][0]["input_schema"]
    assert (schema["type"], schema["required"], "anyOf" in schema) == ("object", ["kind"], False)
    assert schema["properties"] == {"kind": {"anyOf": [{"const": "a"}, {"const": "b"}]}, "a": {}, "b": {}}


def test_a_narrowed_schema_tells_names_from_keywords():
    properties = {
        "properties": {"type": ["string", "null"], "format": "uri"},
        "const": {"const": "x"},
        "pair": {"type": "array", "prefixItems": [{"type": "number", "exclusiveMinimum": 0}]},
        "tree": {"$ref": "#/$defs/tree"},
    }
    tree = {"type": "object", "properties": {"child": {"$ref": "#/$defs/tree"}}}
    schema = {"type": "object", "properties": properties, "additionalProperties": False, "$defs": {"tree": tree}}
    body, _ = translate(with_schema(schema), "chat", "gemini", antigravity=True)
    assert body["request"]["tools"][0]["functionDeclarations"][0]["parameters"] == {
        "type": "object",
        "properties": {
            "properties": {"type": "string", "nullable": True},
            "const": {"type": "string", "enum": ["x"]},
            "pair": {"type": "array", "items": {"anyOf": [{"type": "number"}]}},
            "tree": {"type": "object", "properties": {"child": {"type": "object"}}},
        },
    }
    assert (
        translate(with_schema(schema), "chat", "gemini")[0]["tools"][0]["functionDeclarations"][0][
            "parametersJsonSchema"
        ]
        == schema
    )


def test_references_that_double_at_every_level_are_refused():
    levels = {str(n): {"properties": dict.fromkeys("ab", {"$ref": f"#/$defs/{n + 1}"})} for n in range(25)}  # noqa: RUF024
    with pytest.raises(RequestError, match=r"tools\[0\].*20000 nodes"):
        translate(with_schema({"$ref": "#/$defs/0", "$defs": levels}), "chat", "gemini", antigravity=True)
