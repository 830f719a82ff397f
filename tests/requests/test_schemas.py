"""Tool schemas that an upstream accepts only in a narrower form."""

import json
import random
from contextlib import suppress

import pytest

from streamsig import Limits, RequestError
from streamsig.notes import Notes
from streamsig.requests.schemas import SchemaRewriter, can_be_strict, from_openapi
from streamsig.requests.schemas.rewriter import closed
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
    assert schema["description"] == '(use one of these forms: kind="a", a; or kind="b", b)'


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
            "properties": {"type": "string", "nullable": True, "description": '(format: "uri")'},
            "const": {"type": "string", "enum": ["x"]},
            "pair": {
                "type": "array",
                "items": {
                    "anyOf": [{"type": "number", "description": "(exclusiveMinimum: 0)"}],
                    "description": "One item of each kind, in this order.",
                },
            },
            "tree": {
                "type": "object",
                "properties": {"child": {"type": "object", "description": "(shaped like the enclosing #/$defs/tree)"}},
            },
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
    with pytest.raises(RequestError, match=r"tools\[0\].*exceed \d+ bytes"):
        translate(with_schema({"$ref": "#/$defs/0", "$defs": levels}), "chat", "gemini", antigravity=True)


TEXT = {"type": "string"}
FORMS = ["for_tool", "for_openai_tool", "for_openapi_tool", "for_openai_output", "for_claude_output"]


def holding(**properties):
    return {"type": "object", "properties": properties}


def rewritten(form, schema):
    notes = Notes()
    return getattr(SchemaRewriter(notes, Limits()), form)(schema, "here"), notes


def test_growth_is_counted_across_the_request():
    schema = holding(**{f"p{n}": {"$ref": "#/$defs/a"} for n in range(100)})
    schema["$defs"] = {"a": {"description": "d" * 7000}}
    rewriter = SchemaRewriter(Notes(), Limits())
    assert len(rewriter.for_openapi_tool(schema, "first")["properties"]["p99"]["description"]) == 7000
    with pytest.raises(RequestError, match=r"second: .*exceed"):
        rewriter.for_openapi_tool(schema, "second")


def test_a_root_union_that_doubles_at_every_level_is_refused():
    levels = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(25)}
    with pytest.raises(RequestError, match="exceed"):
        rewritten("for_tool", {"$ref": "#/$defs/0", "$defs": levels})


def test_a_wide_root_union_keeps_every_branch_and_their_shared_base():
    forms = {f"f{n}": {"allOf": [{"$ref": "#/$defs/base"}, holding(**{f"p{n}": TEXT})]} for n in range(100)}
    base = holding(id=TEXT) | {"required": ["id"]}
    root = {"oneOf": [{"$ref": f"#/$defs/{name}"} for name in forms], "$defs": forms | {"base": base}}
    schema, notes = rewritten("for_tool", root)
    assert (len(schema["properties"]), schema["required"], len(notes)) == (101, ["id"], 1)


@pytest.mark.parametrize("form", FORMS)
def test_a_boolean_required_moves_to_its_object(form):
    schema, _ = rewritten(form, holding(a=TEXT | {"required": True}, required=TEXT | {"required": False}))
    assert (schema["required"], schema["properties"]) == (["a"], {"a": TEXT, "required": TEXT})


@pytest.mark.parametrize("form", ["for_openai_tool", "for_openai_output"])
def test_openai_gets_items_and_no_unicode_class(form):
    schema, _ = rewritten(form, holding(a={"type": ["array", "null"]}, b={"pattern": r"\p{L}"}, c={"pattern": "x"}))
    assert schema["properties"] == {
        "a": {"type": ["array", "null"], "items": {}},
        "b": {"description": r'(pattern: "\\p{L}")'},
        "c": {"pattern": "x"},
    }


def test_claudes_output_schema_says_in_words_what_it_cannot_enforce():
    size = from_openapi({"type": "STRING", "enum": ["big"], "nullable": True})
    names = {"type": ["object", "null"], "additionalProperties": TEXT}
    schema, notes = rewritten("for_claude_output", holding(size=size, file=TEXT | {"format": "path"}, names=names))
    assert schema["properties"] == {
        "size": {"enum": ["big", None]},
        "file": TEXT | {"description": '(format: "path")'},
        "names": names | {"additionalProperties": False, "description": '(additionalProperties: {"type":"string"})'},
    }
    assert [note.code for note in notes] == ["setting_changed"]


@pytest.mark.parametrize("form", FORMS)
def test_words_are_not_escaped_again_at_every_level(form):
    schema = TEXT
    for _ in range(20):
        schema = {"type": "object", "additionalProperties": schema, "patternProperties": {r"\p{L}": TEXT}}
    assert len(json.dumps(rewritten(form, schema)[0])) < 2 * len(json.dumps(schema))


@pytest.mark.parametrize(
    ("member", "expected"),
    [
        ({"type": ["string", "null"], "format": "date"}, True),
        ({"type": "array", "items": {"$ref": "#"}}, True),
        ({"type": "array"}, False),
        ({}, False),
        ({"oneOf": [TEXT]}, False),
        (TEXT | {"format": "path"}, False),
        (holding(a=TEXT) | {"required": ["a"]}, False),
        (holding(a=TEXT) | {"additionalProperties": False}, False),
    ],
)
def test_whether_openai_can_enforce_a_schema(member, expected):
    assert can_be_strict(holding(a=member) | {"required": ["a"], "additionalProperties": False}) is expected


def test_odd_schemas_are_rewritten_or_refused_and_never_changed_in_place():
    chance = random.Random(1)
    keywords = "type properties required items prefixItems anyOf oneOf allOf $ref $defs enum const format pattern"
    keywords += " description additionalProperties patternProperties nullable minItems"
    leaves = [None, True, 1, "object", "array", "null", "#", "#/anyOf/0", "#/$defs/type", r"\p{L}"]

    def value(depth):
        if depth == 0 or chance.random() < 0.3:
            return chance.choice(leaves)
        return [value(depth - 1), value(depth - 1)] if chance.random() < 0.4 else schema(depth - 1)

    def schema(depth):
        return {keyword: value(depth) for keyword in chance.sample(keywords.split(), 4)}

    for _ in range(400):
        odd = schema(3)
        before = json.dumps(odd)
        can_be_strict(from_openapi(odd))
        for form in FORMS:
            with suppress(RequestError):
                assert isinstance(rewritten(form, odd)[0], dict)
        assert json.dumps(odd) == before


def test_properties_beside_a_reference_add_to_its_own():
    schema, _ = rewritten("for_openapi_tool", holding(b=TEXT) | {"$ref": "#/$defs/a", "$defs": {"a": holding(a=TEXT)}})
    assert schema == holding(a=TEXT, b=TEXT)


def test_a_union_beside_a_type_is_put_in_words_for_claude():
    schema = {"type": "string", "anyOf": [{"format": "date"}, {"format": "time"}]}
    assert closed(schema) == {"type": "string", "description": '(anyOf: [{"format":"date"},{"format":"time"}])'}
