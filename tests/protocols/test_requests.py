"""What every reader and writer must handle: content, errors and bad input."""

import json

import pytest

from streamsig import RequestError, error_body
from tests.support import rules
from tests.support.requests import PDF, PNG, RICH, SCHEMA, claude_media, translate, user
from tests.support.streams import CROSS

NATIVE_IMAGE = {
    "interactions": {"type": "image", "mime_type": "image/png", "data": PNG},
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
    assert field in json.loads(error_body(caught.value, client))["error"]["message"]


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
