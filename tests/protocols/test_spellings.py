"""Respelling loses nothing, and the common subset of schemas keeps in words what it cannot enforce."""

import json
import re

import pytest

from streamsig import Provider
from streamsig.models.traits import Spelling
from streamsig.protocols.spellings import SPELLINGS
from streamsig.translate.steps import RESPELLING
from tests.support import signatures
from tests.support.reading import read
from tests.support.requests import PDF, PNG, RICH, chat_step, client_stream, translate, user
from tests.support.streams import PROTOCOLS, Use

REFUSAL = b'{"error": {"message": "Look at tools[0]"}}'
MARK = {"cache_control": {"type": "ephemeral"}}
STRING = {"type": "string"}


def respelt(request, client, upstream=None, model="m"):
    turn = translate(request, client, upstream or client, model)[1].mended(400, REFUSAL)
    assert turn.notes and all(note.is_routine for note in turn.notes if note.code == "mended")
    return json.loads(turn.body), turn


def with_tool(name, schema, arguments="{}"):
    call, result = chat_step(("functions.f:0", name))
    call["tool_calls"][0]["function"]["arguments"] = arguments
    tool = {"type": "function", "function": {"name": name, "description": "D", "parameters": schema}}
    choice = {"type": "function", "function": {"name": name}}
    return {"messages": [user("U"), call, result], "tools": [tool], "tool_choice": choice, "stream": True}


def calls_in(client, answer):
    return [(name, json.loads(arguments)) for name, arguments in read(client, answer).calls]


def schema_for(spelling, schema, **fields):
    provider = Provider("own", {"chat": "http://127.0.0.1:9"}, dialect={"*": {"needs_plain": [spelling]}})
    request = {
        "messages": [],
        "tools": [{"type": "function", "function": {"name": "f", "parameters": schema} | fields}],
    }
    return translate(request, "chat", "chat", "m", provider=provider)[0]["tools"][0]["function"]["parameters"]


def test_every_spelling_has_an_edit():
    assert set(RESPELLING.changes["needs_plain"]) < set(SPELLINGS) == set(Spelling.__args__)


@pytest.mark.parametrize("upstream", PROTOCOLS)
@pytest.mark.parametrize("is_native", [True, False])
def test_names_are_plain_upstream_and_the_clients_own_in_the_answer(upstream, is_native):
    inner = {"type": "object", "properties": {"a-b": STRING, "a_b": STRING}}
    schema = {"type": "object", "properties": {"x.y": inner}, "required": ["x.y"]}
    client = upstream if is_native else "claude" if upstream == "chat" else "chat"
    request = translate(with_tool("_my-tool", schema, '{"x.y": {"a-b": "a-b"}}'), "chat", client, "m")[0]
    body, turn = respelt(request, client, upstream)
    text = json.dumps(body).replace("\\", "")
    assert not re.search(r'_my-tool|x\.y|"a-b":|functions\.f', text) and '"a-b"' in text
    clash = re.search(r"a_b_\w+", text)[0]
    answer = client_stream(turn, Use("c", "my_tool", {"x_y": {clash: "1", "a_b": "2"}}))
    assert calls_in(client, answer) == [("_my-tool", {"x.y": {"a-b": "1", "a_b": "2"}})]


def test_a_key_that_was_renamed_for_claude_and_then_again_is_restored():
    schema = {"type": "object", "properties": {"$filter": STRING, "-i": STRING}}
    body, turn = respelt(with_tool("a-b", schema), "chat", "claude", "claude-opus-4-7")
    assert list(body["tools"][0]["input_schema"]["properties"]) == ["filter", "i"]
    answer = client_stream(turn, Use("c", "a_b", {"filter": "1", "i": "2"}))
    assert calls_in("chat", answer) == [("a-b", {"$filter": "1", "-i": "2"})]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_rich_request_keeps_its_words_media_and_unknown_fields(protocol):
    body, _ = respelt(RICH[protocol] | {"unknown": {"a": None}}, protocol)
    text = json.dumps(body)
    assert all(words in text for words in ("S1", "U1", "X1", "R1", "U2", "S2", PNG[:11], PDF, "example.com/a.png"))
    assert body["unknown"] == {"a": None}


def test_chat_messages():
    kept = {"reasoning_content": "T", "provider_specific_fields": {"thought_signatures": [signatures.gemini()]}}
    calls = [{"id": "a1b2c3d4e", "index": 0, "function": {"name": "", "arguments": '{"cut'}}]
    texts = [{"type": "text", "text": text} for text in ("One", " ", "Two")]
    messages = [
        {"role": "system", "content": [texts[0] | MARK]},
        {"role": "user", "content": texts, "name": "Ann", "timestamp": 1},
        {"role": "assistant", "content": None, "refusal": None, "tool_calls": calls} | kept,
        {"role": "tool", "tool_call_id": "a1b2c3d4e", "content": "", "name": ""},
    ]
    labels = {"metadata": {"a": "b"}, "n": 1, "seed": None, "tools": [], "tool_choice": "auto", "store": False}
    function = {"name": "unnamed_tool", "arguments": json.dumps({"unparsed_arguments": '{"cut'}, separators=",:")}
    assert respelt({"messages": messages, "user": "u"} | labels, "chat")[0] == {
        "model": "m",
        "user": "u",
        "messages": [
            messages[0],
            {"role": "user", "content": "One\n\nTwo", "name": "Ann"},
            {"role": "assistant", "tool_calls": [{"id": "a1b2c3d4e", "type": "function", "function": function}]} | kept,
            {"role": "tool", "tool_call_id": "a1b2c3d4e", "content": "(empty)"},
        ],
    }


def test_a_responses_item_keeps_its_id_only_where_openai_looks_for_it():
    said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "A"}]}
    thought = {"type": "reasoning", "encrypted_content": signatures.gpt(), "summary": []}
    more_tools = {"type": "additional_tools", "role": "developer", "tools": [], "own": 1}
    items = [
        said | {"id": "msg_1", "status": "completed"},
        more_tools,
        thought | {"id": "rs_1"},
        said | {"id": "msg_2"},
    ]
    items += [user("U"), thought | {"id": "other"}, said | {"id": "other"}]
    body, _ = respelt({"input": items, "store": False}, "responses")
    plain = said | {"content": "A"}
    assert body["input"] == [plain, *items[1:5], thought, plain] and body["store"] is False


@pytest.mark.parametrize(("order", "has_ids"), [("ab", False), ("ba", True)])
def test_geminis_ids_go_only_if_the_order_pairs_the_results(order, has_ids):
    calls = [{"functionCall": {"id": call_id, "name": "f", "args": {}}} for call_id in "ab"]
    results = [{"function_response": {"id": call_id, "name": "f", "response": {}}} for call_id in order]
    body, _ = respelt({"contents": [{"role": "model", "parts": calls}, {"role": "user", "parts": results}]}, "gemini")
    ids = [[next(iter(part.values())).get("id") for part in content["parts"]] for content in body["contents"]]
    assert (ids[0] == ids[1][::-1], all(ids[0])) == (True, has_ids)


def test_appending_a_turn_only_appends_to_a_respelt_history():
    messages = [user("U"), *chat_step(("same", "f")), *chat_step(("same", "f"))]
    short, long = (respelt({"messages": history}, "chat")[0]["messages"] for history in (messages[:3], messages))
    assert long[:3] == short and long[2]["tool_call_id"] != long[4]["tool_call_id"] == long[3]["tool_calls"][0]["id"]


@pytest.mark.parametrize(
    ("spelling", "given", "expected"),
    [
        ("tuples", {"items": [STRING], "additionalItems": False}, {"prefixItems": [STRING], "items": False}),
        ("property_types", {"enum": ["a"]}, {"type": "string", "enum": ["a"]}),
        ("property_types", {"items": {"minimum": 1}}, {"type": "array", "items": {"type": "number", "minimum": 1}}),
        ("property_types", True, {"type": ["string", "number", "boolean", "object", "array", "null"]}),
        ("schemas", {"type": ["array"], "$comment": "c", "format": None}, {"type": "array", "items": {}}),
        ("schemas", {"const": 1, "minimum": 0, "exclusiveMinimum": True}, {"enum": [1], "exclusiveMinimum": 0}),
        ("schema_subset", {"$ref": "#/$defs/name"}, STRING),
        ("schema_subset", {"anyOf": [{"$ref": "#/$defs/name"}, {"type": "null"}]}, STRING),
        ("schema_subset", {"type": "integer", "enum": [1]}, {"type": "integer", "description": "(enum: [1])"}),
        ("schema_subset", STRING | {"description": 3}, STRING | {"description": "(description: 3)"}),
        ("schema_subset", STRING | {"maxLength": 9}, STRING | {"description": "(maxLength: 9)"}),
        (
            "schema_subset",
            {"oneOf": [STRING, {"type": "number"}]},
            STRING | {"description": '(oneOf: [{"type":"string"},{"type":"number"}])'},
        ),
        (
            "schema_subset",
            {"$ref": "#/properties/x"},
            {"type": "object", "description": "(shaped like the enclosing #/properties/x)"},
        ),
    ],
)
def test_a_property_is_rewritten_unless_its_tool_is_strict(spelling, given, expected):
    schema = {"type": "object", "properties": {"x": given}, "$defs": {"name": STRING}}
    assert schema_for(spelling, schema)["properties"]["x"] == expected
    assert schema_for(spelling, schema, strict=True) == schema
