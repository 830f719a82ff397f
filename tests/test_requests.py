"""Request translation: content, tools and bad input."""

import json
import subprocess
import sys

import pytest

from streamsig import LimitError, Limits, RequestError, error_body, translate_request
from tests.support import rules, signatures
from tests.support.clients import next_request
from tests.support.reading import FOLDER, payloads, read
from tests.support.requests import PDF, PNG, RICH, SCHEMA, chat_step, claude_media, translate, user
from tests.support.streams import CROSS, PROTOCOLS, Say, Use, stream, whole


def answer(turn, *blocks):
    transcoder = turn.transcoder()
    return transcoder.feed(stream(turn.upstream, blocks)) + transcoder.close()


NATIVE_IMAGE = {
    "claude": claude_media("image", "image/png", PNG),
    "gemini": {"inlineData": {"mimeType": "image/png", "data": PNG}},
    "responses": {"type": "input_image", "image_url": f"data:image/png;base64,{PNG}", "detail": "auto"},
    "chat": {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}},
}


@pytest.mark.parametrize(("upstream", "client"), CROSS)
def test_everything_arrives_in_its_place(upstream, client):
    body, _ = translate(RICH[client], client, upstream)
    rules.CHECKS[upstream](body)
    text = json.dumps(body)
    places = [text.index(mark) for mark in ("S1", "U1", PDF, "example.com/a.png", "A1", "X1", "R1", PNG, "U2", "S2")]
    assert places == sorted(places)
    assert json.dumps(NATIVE_IMAGE[upstream])[:-1] in text and json.dumps(SCHEMA) in text


def test_error_flags():
    step = [{"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "f", "input": {}}]}]
    body = {
        "messages": [
            user("U"),
            *step,
            user({"type": "tool_result", "tool_use_id": "c", "content": "no", "is_error": True}),
        ]
    }
    gemini, _ = translate(body, "claude", "gemini")
    assert gemini["contents"][2]["parts"][0]["functionResponse"]["response"] == {"error": "no"}
    assert translate(gemini, "gemini", "claude")[0]["messages"][2]["content"][0]["is_error"] is True
    assert translate(body, "claude", "chat")[0]["messages"][2]["content"] == "Error: no"


def test_parallel_calls_become_one_content_and_their_responses_one_in_the_calls_order():
    calls = [{"type": "function_call", "call_id": name, "name": name, "arguments": ""} for name in "ab"]
    outputs = [{"type": "function_call_output", "call_id": name, "output": name} for name in "ba"]
    body, turn = translate({"input": [user("U"), *calls, outputs[0], user("wait"), outputs[1]]}, "responses", "gemini")
    _, step, responses, later = (content["parts"] for content in body["contents"])
    assert [part.get("thoughtSignature") for part in step] == [rules.SENTINEL, None]
    assert [part["functionResponse"]["response"]["output"] for part in responses] == ["a", "b"]
    assert (later, [note.code for note in turn.notes]) == ([{"text": "wait"}], ["sentinel_added"])


@pytest.mark.parametrize("upstream", ["claude", "gemini", "chat"])
def test_what_a_retry_or_a_cut_history_leaves_behind(upstream):
    dangling = {
        "type": "reasoning",
        "summary": [],
        "encrypted_content": {"claude": "claude:SIGN", "gemini": "gemini:SIGN", "chat": "chat:"}[upstream],
    }
    orphan = {"type": "function_call_output", "call_id": "gone", "output": "kept words"}
    items = [orphan, {"type": "function_call", "call_id": "c", "name": "f", "arguments": '{"cut'}, user("U"), dangling]
    body, turn = translate({"input": items}, "responses", upstream)
    assert rules.CHECKS[upstream](body) == []
    assert all(words in json.dumps(body) for words in ("kept words", "(no result)", "cut"))
    assert {"content_moved", "content_added", "signature_dropped"} <= {note.code for note in turn.notes}


def test_fragments_in_a_chat_history_replay_as_one_block():
    fragment = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
    details = [fragment | {"text": "a", "signature": ""}, fragment | {"text": "b"}, fragment | {"signature": "S"}]
    body, _ = translate(
        {
            "messages": [
                user("U"),
                {"role": "assistant", "content": "A", "reasoning": "ab", "reasoning_details": details},
                user("U"),
            ]
        },
        "chat",
        "claude",
    )
    assert body["messages"][1]["content"] == [
        {"type": "thinking", "thinking": "ab", "signature": "S"},
        {"type": "text", "text": "A"},
    ]


def test_deepseek_gets_its_reasoning_and_an_empty_one_for_anothers_tool_turn():
    def step(call_id, carrier):
        blocks = [
            {"type": "thinking", "thinking": "why", "signature": carrier},
            {"type": "tool_use", "id": call_id, "name": "f", "input": {}},
        ]
        return {"role": "assistant", "content": blocks}, user({"type": "tool_result", "tool_use_id": call_id})

    body, _ = translate(
        {"messages": [user("U"), *step("a", "chat:"), *step("b", signatures.claude())]},
        "claude",
        "chat",
        "deepseek-reasoner",
    )
    assert [message["reasoning_content"] for message in body["messages"][1::2]] == ["why", ""]
    assert "reasoning_details" not in json.dumps(body)


def test_gemini_3_behind_a_chat_host_gets_the_sentinel():
    body, _ = translate(RICH["claude"], "claude", "chat", "google/gemini-3-pro-preview")
    assert [(entry["id"], entry["data"]) for entry in body["messages"][2]["reasoning_details"]] == [
        ("c", rules.SENTINEL)
    ]


@pytest.mark.parametrize("upstream", ["claude", "gemini", "responses"])
def test_names_and_ids_are_rewritten_stably_and_mapped_back(upstream):
    names = ["x" * 65, "x" * 66, "a.b", "a_b", "1/2"]
    tools = [{"type": "function", "function": {"name": name}} for name in names]
    history = [
        user("U"),
        *chat_step(("functions.Bash:0", names[0]), ("functions_Bash_0", "a.b"), ("i" * 70, "1/2")),
        *chat_step(("functions.Bash:0", "a_b")),
    ]
    body, turn = translate({"model": "asked-for", "tools": tools, "messages": history}, "chat", upstream)
    rules.CHECKS[upstream](body)
    assert turn.body == translate({"model": "asked-for", "tools": tools, "messages": history}, "chat", upstream)[1].body
    declared = [
        tool["name"] for tool in (body["tools"][0]["functionDeclarations"] if upstream == "gemini" else body["tools"])
    ]
    calls = [Use("functions_Bash_0", name, {}) for name in declared]
    out = answer(turn, *calls)
    assert [name for name, _ in read("chat", out).calls] == names and payloads(out)[0]["model"] == "asked-for"
    assert all(call_id.startswith("call_ss_") for call_id in read("chat", out).ids)
    message = json.loads(turn.translate_response(json.dumps(whole(upstream, calls)).encode()))["choices"][0]["message"]
    assert [call["function"]["name"] for call in message["tool_calls"]] == names


def test_codex_tools_are_plain_functions_upstream_and_themselves_on_the_way_back():
    def function(name, **fields):
        return {"type": "function", "name": name, "parameters": SCHEMA} | fields

    custom = {
        "type": "custom",
        "name": "exec",
        "format": {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"},
    }
    declared = [
        {"type": "namespace", "name": "functions", "tools": [custom]},
        {"type": "namespace", "name": "clock", "tools": [function("sleep")]},
    ]
    items = [
        {"type": "additional_tools", "role": "developer", "tools": declared},
        user("U"),
        {"type": "custom_tool_call", "call_id": "a", "name": "exec", "input": "ls"},
        {"type": "custom_tool_call_output", "call_id": "a", "output": "done"},
        {"type": "tool_search_call", "call_id": "b", "execution": "client", "arguments": {"query": "goal"}},
        {
            "type": "tool_search_output",
            "call_id": "b",
            "execution": "client",
            "tools": [function("found", defer_loading=True)],
        },
    ]
    tools = [
        {"type": "tool_search", "execution": "client"},
        {"type": "web_search"},
        function("hidden", defer_loading=True),
    ]
    body, turn = translate({"input": items, "tools": tools}, "responses", "claude")
    assert [tool["name"] for tool in body["tools"]] == ["tool_search", "exec", "clock__sleep", "found"]
    assert "start: /.+/" in json.dumps(body["tools"][1]) and body["messages"][1]["content"][0]["input"] == {
        "input": "ls"
    }
    assert ("tool_dropped", "tools[1]") in [(note.code, note.place) for note in turn.notes]
    out = answer(
        turn,
        Use("1", "exec", {"input": 'a\n"b"'}),
        Use("2", "clock__sleep", {}),
        Use("3", "tool_search", {"query": "q"}),
    )
    expected = [
        {"type": "custom_tool_call", "name": "exec", "input": 'a\n"b"'},
        {"type": "function_call", "name": "sleep", "namespace": "clock"},
        {"type": "tool_search_call", "execution": "client", "arguments": {"query": "q"}},
    ]
    output = payloads(out)[-1]["response"]["output"]
    assert [{key: item[key] for key in want} for item, want in zip(output, expected, strict=True)] == expected
    assert "namespace" not in output[0]


def test_claude_codes_deferred_tools_and_billing_header():
    tools = [
        {"name": name, "input_schema": SCHEMA, "defer_loading": name != "Search"}
        for name in ("Late", "Never", "Search")
    ]
    found = {"type": "tool_result", "tool_use_id": "c", "content": [{"type": "tool_reference", "tool_name": "Late"}]}
    messages = [
        user("U"),
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "Search", "input": {}}]},
        user(found),
    ]
    system = [{"type": "text", "text": "x-anthropic-billing-header: cc_version=1"}, {"type": "text", "text": "S"}]
    body, _ = translate({"system": system, "tools": tools, "messages": messages}, "claude", "responses")
    assert ([tool["name"] for tool in body["tools"]], body["instructions"]) == (["Search", "Late"], "S")
    assert "Late" in body["input"][-1]["output"]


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


@pytest.mark.parametrize("client", PROTOCOLS)
def test_claude_behind_antigravity(client):
    options = {
        "client": client,
        "upstream": "gemini",
        "model": "claude-sonnet-4-6",
        "antigravity": True,
        "project": "p",
    }
    transcoder = translate_request(json.dumps(RICH[client]).encode(), **options).transcoder()
    out = transcoder.feed((FOLDER / "gemini/antigravity-claude.sse").read_bytes()) + transcoder.close()
    body = json.loads(translate_request(next_request(client, out), **options).body)
    assert (body["model"], body["project"]) == ("claude-sonnet-4-6", "p")
    _, step, responses = (content["parts"] for content in body["request"]["contents"])
    thought = {"thought": True, "text": "One lookup will do.", "thoughtSignature": signatures.antigravity(5)}
    assert step == [thought, {"functionCall": {"id": "toolu_vrtx_01", "name": "weather", "args": {"city": "Kyoto"}}}]
    assert responses[0]["functionResponse"]["id"] == "toolu_vrtx_01"
    assert (
        signatures.antigravity(5).encode()
        not in translate_request(next_request(client, out), **options | {"model": "gemini-3-pro"}).body
    )


def test_antigravitys_rules_for_a_claude_model():
    def thinking(text, signature):
        return {"type": "thinking", "thinking": text, "signature": signature}

    e_form = signatures.claude(channel={2: 2})
    blocks = [
        thinking("a", "gemini:"),
        thinking("", f"gemini-next:{e_form}"),
        thinking("", f"gemini:{signatures.antigravity(1)}"),
        thinking("b", f"gemini:{signatures.gemini()}"),
    ]
    blocks += [{"type": "tool_use", "id": "call_ss_1", "name": "f", "input": {}}, {"type": "text", "text": "late"}]
    body, _ = translate(
        {"messages": [user("U"), {"role": "assistant", "content": blocks}]},
        "claude",
        "gemini",
        "claude-opus-4-6",
        antigravity=True,
    )
    assert body["request"]["contents"][1]["parts"] == [
        {"thought": True, "text": "a", "thoughtSignature": signatures.b64(e_form)},
        {"text": "late"},
        {"functionCall": {"id": "call_ss_1", "name": "f", "args": {}}},
    ]


@pytest.mark.parametrize("upstream", PROTOCOLS)
@pytest.mark.parametrize(
    "value",
    [
        "c3RyZWFtc2lnOg",
        "c3RyZWFtc2lnO!",
        signatures.b64('streamsig:[["claude:","a"],["chat:%%","b"],["responses:x","c"]]'),
        signatures.b64('streamsig:[["bare","a"]]'),
    ],
)
def test_a_damaged_carrier_is_stripped_with_a_note(upstream, value):
    contents = [
        {"role": role, "parts": [{"text": "T"} | fields]}
        for role, fields in (("user", {}), ("model", {"thoughtSignature": value}), ("user", {}))
    ]
    body, turn = translate({"contents": contents}, "gemini", upstream)
    assert rules.CHECKS[upstream](body) == [] and "signature_dropped" in [note.code for note in turn.notes]


@pytest.mark.parametrize(
    ("client", "body", "field"),
    [
        ("claude", {}, "messages"),
        ("claude", {"messages": [user({"type": "text", "text": 5})]}, "messages[0].content[0].text"),
        ("claude", {"messages": [{"role": "robot", "content": ""}]}, "messages[0].role"),
        (
            "claude",
            {"messages": [user({"type": "image", "source": {"type": "file", "file_id": "f"}})]},
            "messages[0].content[0].source.file_id",
        ),
        ("claude", {"messages": [user({"type": "hologram"})]}, "messages[0].content[0].type"),
        (
            "gemini",
            {"contents": [{"parts": [{"inlineData": {"mimeType": "video/mp4", "data": "AA=="}}]}]},
            "contents[0]",
        ),
        (
            "gemini",
            {"contents": [{"parts": [{"fileData": {"mimeType": "image/png", "fileUri": "gs://bucket/a"}}]}]},
            "contents[0]",
        ),
        ("gemini", {"contents": [], "cachedContent": "c"}, "cachedContent"),
        ("responses", {"input": "U", "previous_response_id": "r"}, "previous_response_id"),
        ("responses", {"input": [{"type": "item_reference", "id": "m"}]}, "input[0]"),
        ("responses", {"input": [user({"type": "input_file", "file_id": "f"})]}, "input[0].content[0].file_id"),
        ("chat", {"messages": [{"role": "tool", "content": "r"}]}, "messages[0].tool_call_id"),
        ("chat", [], "body"),
    ],
)
def test_what_cannot_be_translated_names_its_field(client, body, field):
    with pytest.raises(RequestError) as caught:
        translate(body, client, "chat" if client == "responses" else "responses")
    assert (caught.value.field, caught.value.status) == (field, 400)
    assert json.loads(error_body(caught.value, client))["error"]["message"].startswith(f"{field}: ")


@pytest.mark.parametrize("upstream", ["chat", "claude"])
def test_limits_on_a_request(upstream):
    with pytest.raises(LimitError, match="max_request_bytes=50") as caught:
        translate(RICH["chat"], "chat", upstream, limits=Limits(max_request_bytes=50))
    assert caught.value.status == 413
    with pytest.raises(LimitError, match="max_json_depth") as caught:
        translate_request(b'{"a":' + b"[" * 100_000, client="chat", upstream=upstream)
    assert caught.value.status == 400


@pytest.mark.parametrize("innermost", [b"[]", b"{}", b'{"a":"]]["}', b'["\\ud83d"]'])
def test_the_depth_limit_is_exact(innermost):
    def nested(depth):
        return b'{"a":%b%b%b}' % (b"[" * (depth - 2), innermost, b"]" * (depth - 2))

    assert translate_request(nested(200), client="chat", upstream="chat").body == nested(200)
    with pytest.raises(LimitError, match="max_json_depth=200"):
        translate_request(nested(201), client="chat", upstream="chat")


def test_deep_json_is_refused_under_any_recursion_limit():
    program = "sys.setrecursionlimit(10**8); streamsig.translate_request(b'[' * 10**6, client='chat', upstream='chat')"
    failed = subprocess.run([sys.executable, "-c", f"import streamsig, sys; {program}"], capture_output=True)
    assert (failed.returncode, b"max_json_depth=200" in failed.stderr) == (1, True)


def test_a_request_with_too_many_values():
    body, limits = b'{"a":"%b","b":[%b0]}', Limits(max_json_values=500)
    assert translate_request(body % (b"," * 600, b""), client="chat", upstream="chat", limits=limits).notes == []
    with pytest.raises(LimitError, match="max_json_values=500"):
        translate_request(body % (b"", b"0," * 600), client="chat", upstream="chat", limits=limits)


def test_lone_surrogates_and_large_numbers_survive():
    body = {
        "messages": [
            user("\ud83d"),
            {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "f", "input": {"n": 10**30}}]},
        ]
    }
    messages = translate(body, "claude", "chat")[0]["messages"]
    assert (messages[0]["content"], json.loads(messages[1]["tool_calls"][0]["function"]["arguments"])) == (
        "\ud83d",
        {"n": 10**30},
    )


def test_a_turn_gives_every_answer_an_id_of_its_own():
    _, turn = translate(RICH["claude"], "claude", "chat")
    assert len({payloads(answer(turn, Say("a")))[0]["message"]["id"] for _ in range(2)}) == 2
