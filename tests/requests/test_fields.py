"""Every field of a request is translated, noted or refused."""

import copy
import json
import random

import pytest

from streamsig import LimitError, Limits, RequestError
from streamsig.provenance.carried import Carried
from streamsig.provenance.packing import carry_entry, pack
from tests.support import signatures
from tests.support.requests import PNG, RICH, SCHEMA, chat_step, claude_media, translate, user
from tests.support.streams import CROSS

CLOSED = SCHEMA | {"required": ["city"], "additionalProperties": False}
FORMAT = {"name": "report", "description": "D1", "schema": CLOSED, "strict": True}
SETTINGS = {
    "interactions": {
        "generation_config": {
            "seed": 4,
            "stop_sequences": ["E1"],
            "thinking_level": "low",
            "tool_choice": {"allowed_tools": {"mode": "any", "tools": ["weather"]}},
        },
        "response_format": {"type": "text", "mime_type": "application/json", "schema": CLOSED},
    },
    "claude": {
        "max_tokens": 9000,
        "top_k": 5,
        "stop_sequences": ["E1"],
        "tool_choice": {"type": "tool", "name": "weather"},
        "thinking": {"type": "enabled", "budget_tokens": 2000, "display": "omitted"},
        "output_config": {"format": {"type": "json_schema", "schema": CLOSED}},
    },
    "gemini": {
        "toolConfig": {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["weather"]}},
        "generationConfig": {"seed": 4, "stopSequences": ["E1"], "thinkingConfig": {"thinkingLevel": "LOW"}},
    },
    "responses": {
        "top_p": 0.5,
        "tool_choice": {"type": "function", "name": "weather"},
        "reasoning": {"effort": "low", "summary": "auto"},
        "text": {"format": {"type": "json_schema", **FORMAT}},
    },
    "chat": {
        "seed": 4,
        "stop": ["E1"],
        "tool_choice": {"type": "function", "function": {"name": "weather"}},
        "reasoning": {"effort": "low", "exclude": True},
        "response_format": {"type": "json_schema", "json_schema": FORMAT},
    },
}
HISTORY = ("messages", "contents", "input")
FREE_FORM = ("input_schema", "parameters", "schema")
# Fields that are valid on some object of some protocol, and one that is valid on none.
KEYS = """text content refusal title context filename description arguments output data url thinking signature
    tool_call_id instructions detail novel""".split()  # noqa: SIM905


def objects_in(value, path=()):
    if isinstance(value, dict):
        yield path, value
    members = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, member in members:
        if key not in FREE_FORM:
            yield from objects_in(member, (*path, key))


def planted(body, path, key, value):
    body = holder = copy.deepcopy(body)
    for step in path:
        holder = holder[step]
    holder[key] = value
    return body


def outcome(body, client, upstream, marker, usual_notes):
    try:
        written, turn = translate(body, client, upstream)
    except RequestError:
        return "refused"
    return "kept" if marker in json.dumps(written) else "noted" if set(turn.notes) - usual_notes else "lost"


@pytest.mark.parametrize(("upstream", "client"), CROSS)
def test_a_marker_in_any_field_is_kept_noted_or_refused(upstream, client):
    body, chance = RICH[client] | SETTINGS[client], random.Random(client + upstream)
    usual_notes = set(translate(body, client, upstream)[1].notes)
    lost = []
    for path, holder in objects_in(body):
        strings = [key for key, value in holder.items() if isinstance(value, str) and key not in ("type", "role")]
        for key in sorted({*strings, *chance.sample(KEYS, 8), "novel"}):
            marker = f"mark{chance.randrange(10**9)}"
            # A setting that was already noted as left out has no further note when its value changes.
            is_noted = key in holder and any(note.place.rpartition(".")[2] in (key, *path) for note in usual_notes)
            is_noted |= any(note.place == ".".join(map(str, (*path, key))) for note in usual_notes)
            is_noted |= key == "filename" and any("file's name" in note.message for note in usual_notes)
            result = outcome(planted(body, path, key, marker), client, upstream, marker, usual_notes)
            if result == "lost" and not is_noted:
                lost.append((path, key))
    assert lost == []


@pytest.mark.parametrize(("upstream", "client"), CROSS)
def test_words_anywhere_in_the_history_are_kept_or_refused(upstream, client):
    for path, _ in objects_in(RICH[client]):
        if path and path[0] in HISTORY:
            for key, value in ("text", "marker"), ("novel", "mind the marker"), ("novel", [{"text": "marker"}]):
                body = planted(RICH[client], path, key, value)
                assert outcome(body, client, upstream, "marker", set()) in ("kept", "refused"), (path, key)


def test_an_answers_annotations_are_noted_only_if_it_has_some():
    for annotations, places in (
        ([], []),
        ([{"type": "url_citation", "start_index": 1}], ["input[1].content[0].annotations"]),
    ):
        part = {"type": "output_text", "text": "A", "annotations": annotations, "logprobs": []}
        body, turn = translate({"input": [user("U"), {"role": "assistant", "content": [part]}]}, "responses", "chat")
        assert (body["messages"][1]["content"], [note.place for note in turn.notes]) == ("A", places)


def test_notes_are_few_and_routine_ones_are_marked():
    part = {"type": "input_text", "text": "U", "novel": 1, "annotations": [], "cache_control": {"type": "ephemeral"}}
    body = {"input": [user(part) | {"status": "completed"}] * 50, "store": False}
    notes = translate(body, "responses", "chat")[1].notes
    assert [(note.place, note.is_routine) for note in notes] == [
        ("input[0].content[0].novel", False),
        ("input[0].content[0].cache_control", True),
    ]


@pytest.mark.parametrize(("upstream", "is_kept"), [("claude", True), ("responses", True), ("gemini", False)])
def test_strict_is_kept_or_noted(upstream, is_kept):
    tool = {"type": "function", "function": {"name": "f", "parameters": CLOSED, "strict": True}}
    written, turn = translate({"messages": [user("U")], "tools": [tool]}, "chat", upstream)
    assert written["tools"][0].get("strict", False) is is_kept
    assert [note.place for note in turn.notes] == ([] if is_kept else ["tools[0].strict"])


@pytest.mark.parametrize(
    ("client", "fields", "field"),
    [
        ("claude", {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "tools[0]"),
        ("gemini", {"tools": [{"googleSearch": {}}]}, "tools[0]"),
        ("chat", {"tools": [{"type": "openrouter:datetime"}]}, "tools[0]"),
        (
            "responses",
            {"tools": [{"type": "file_search"}, {"name": "f"}], "tool_choice": {"type": "file_search"}},
            "tool_choice",
        ),
    ],
)
def test_a_needed_hosted_tool_is_refused(client, fields, field):
    with pytest.raises(RequestError) as caught:
        translate(RICH[client] | fields, client, "responses" if client == "chat" else "chat")
    assert caught.value.field == field


def test_an_agents_message_is_user_text_and_assistant_messages_stay_apart():
    task = {"type": "agent_message", "content": [{"type": "encrypted_content", "encrypted_content": "Count."}]}
    said = [{"role": "assistant", "content": text} for text in "AB"]
    messages = translate({"input": [task, *said]}, "responses", "chat")[0]["messages"]
    assert messages == [user("Count."), {"role": "assistant", "content": "A\n\nB"}]


def test_a_markdown_image_is_an_image_again_with_its_signature():
    signature = signatures.ISSUE["gemini"](1)
    carrier = {"type": "thinking", "thinking": "", "signature": f"gemini-next:{signature}"}
    step = {
        "role": "assistant",
        "content": [carrier, {"type": "text", "text": f"![image](data:image/png;base64,{PNG})A"}],
    }
    contents = translate({"messages": [user(""), step, user("U")]}, "claude", "gemini")[0]["contents"]
    image = {"inlineData": {"mimeType": "image/png", "data": PNG}, "thoughtSignature": signature}
    assert [content["parts"] for content in contents[:2]] == [[{"text": "(start)"}], [image, {"text": "A"}]]


def test_claudes_blocks_and_flat_tools_in_a_chat_request():
    use = {"type": "tool_use", "id": "c", "name": "f", "input": {"a": 1}}
    result = {"type": "tool_result", "tool_use_id": "c", "content": [claude_media("image", "image/bmp", "Qk0AAAAA")]}
    tools = [{"name": "f", "input_schema": SCHEMA}, {"type": "custom", "name": "g"}, {"custom": {"name": "h"}}]
    body = {"messages": [user("U"), {"role": "assistant", "content": [use, result]}], "tools": tools}
    written, _ = translate(body, "chat", "claude")
    assert [tool["name"] for tool in written["tools"]] == ["f", "g", "h"]
    assert written["messages"][1]["content"] == [use]
    assert "cannot be shown" in written["messages"][2]["content"][0]["content"][0]["text"]


def test_json_inside_strings_is_counted_together():
    calls, *_ = chat_step(*[(f"c{n}", "f") for n in range(10)])
    for call in calls["tool_calls"]:
        call["function"]["arguments"] = json.dumps({"a": [0] * 200})
    packed = {"text": "A", "thoughtSignature": pack([(Carried("chat:"), "")] * 70)}
    entry = {"type": "thinking", "signature": carry_entry({"a": [0] * 200}).value}
    for client, body in {
        "chat": {"messages": [user("U"), calls]},
        "gemini": {"contents": [{"role": "model", "parts": [packed] * 10}]},
        "claude": {"messages": [{"role": "assistant", "content": [*[entry] * 10, {"type": "text", "text": "A"}]}]},
    }.items():
        translate(body, client, "gemini", limits=Limits(max_json_values=3000))
        with pytest.raises(LimitError, match="max_json_values") as caught:
            translate(body, client, "gemini", limits=Limits(max_json_values=1000))
        assert caught.value.status == 400
