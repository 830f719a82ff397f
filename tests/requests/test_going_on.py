"""Nothing in an earlier turn fails a translation, and a healthy turn costs no more and warns of nothing."""

import json
from itertools import pairwise

import httpx
import pytest

from streamsig.errors import UnsupportedContentError
from streamsig.http import Upstream, sdk_client
from tests.support.clients import CLIENTS
from tests.support.requests import PNG, RICH, chat_step, claude_media, translate, user
from tests.support.streams import CROSS, MODELS, PROTOCOLS
from tests.support.upstreams import FakeUpstream

UPSTREAMS = ("claude", "gemini", "responses", "interactions")
ANSWER = {"role": "assistant", "content": "A"}
AUDIO = {"type": "input_audio", "input_audio": {"data": "UklGRg==", "format": "wav"}}
STORED = {"type": "file", "file": {"file_id": "file-1"}}
BLIND = {"*": {"takes_images": False}}


@pytest.mark.parametrize(("part", "field"), [(AUDIO, "messages[2]"), (STORED, "messages[2].content[0].file.file_id")])
@pytest.mark.parametrize("upstream", ["claude", "responses"])
def test_media_is_refused_until_it_has_been_answered(upstream, part, field):
    earlier = [user("U"), ANSWER, user(part)]
    for later in [], [user("Forget it")], chat_step(("c", "f")), [ANSWER]:
        with pytest.raises(UnsupportedContentError, match="start a new conversation") as caught:
            translate({"messages": earlier + later}, "chat", upstream)
        assert caught.value.field == field
    body, turn = translate({"messages": [*earlier, ANSWER, user("U")]}, "chat", upstream)
    assert "which you cannot be shown" in json.dumps(body)
    assert [note.code for note in turn.notes if not note.is_routine] == ["content_dropped"]


def test_a_fresh_image_is_refused_in_the_words_that_claude_code_recovers_on():
    with pytest.raises(UnsupportedContentError, match="Could not process image"):
        translate({"messages": [user(claude_media("image", "image/png", PNG))]}, "claude", "chat", traits=BLIND)


def test_media_beside_gemini_clis_response_is_the_tools():
    def history(output):
        response = {"functionResponse": {"name": "f", "response": {"output": output}}}
        image = {"inlineData": {"mimeType": "image/png", "data": PNG}}
        return {
            "contents": [{"role": "model", "parts": [{"functionCall": {"name": "f"}}]}, {"parts": [response, image]}]
        }

    body, _ = translate(history("Binary content provided (1 item(s))."), "gemini", "claude", traits=BLIND)
    assert "cannot be shown" in json.dumps(body["messages"][-1]["content"][0]["content"])
    with pytest.raises(UnsupportedContentError):
        translate(history("Done."), "gemini", "claude", traits=BLIND)


@pytest.mark.parametrize(("upstream", "client"), CROSS)
def test_a_nameless_call_gets_a_placeholder(upstream, client):
    body = {key: value for key, value in RICH[client].items() if key != "tools"}
    written, _ = translate(json.loads(json.dumps(body).replace('"weather"', '""')), client, upstream)
    assert '"name": "unnamed_tool"' in json.dumps(written) and '"name": ""' not in json.dumps(written)
    assert "(no result)" not in json.dumps(written)


@pytest.mark.parametrize("upstream", UPSTREAMS)
def test_cut_arguments_are_kept_inside_an_object(upstream):
    step = chat_step(("c", "f"))
    step[0]["tool_calls"][0]["function"]["arguments"] = '{"path": "cu'
    text = (
        json.dumps(translate({"messages": [user("U"), *step]}, "chat", upstream)[0]).replace("\\", "").replace(" ", "")
    )
    assert '{"unparsed_arguments":"{"path":"cu"}' in text


def marked(value, field):
    """Return the text of each part that has a cache mark."""
    if isinstance(value, dict):
        return ([value.get("text")] if field in value else []) + marked(list(value.values()), field)
    return [text for member in value for text in marked(member, field)] if isinstance(value, list) else []


@pytest.mark.parametrize(
    ("upstream", "field"),
    [
        ("claude", "cache_control"),
        ("chat", "cache_control"),
        ("chat", "prompt_cache_breakpoint"),
        ("responses", "prompt_cache_breakpoint"),
    ],
)
def test_only_a_conversation_that_goes_on_is_cached_to_its_end(upstream, field):
    def marks(texts, traits=None, **fields):
        contents = [{"role": "model" if text == "A" else "user", "parts": [{"text": text}]} for text in texts]
        traits = {"*": {"needs_cache_breakpoints": True, "cache_marks": field} | (traits or {})}
        body = {"systemInstruction": "S", "contents": contents, **fields}
        return "".join(marked(translate(body, "gemini", upstream, "m", traits=traits)[0], field))

    assert (marks("1"), marks("12"), marks("1A")) == ("S", "S", "S")
    assert marks("1", tools=[{"functionDeclarations": [{"name": "f"}]}]) == "S1"
    assert marks("1A23A45") == "S35"
    assert marks("1A2", {"takes_cache_breakpoints": False}) == ""


@pytest.mark.parametrize(
    ("fields", "blocks"),
    [
        ({}, ["text"]),
        ({"thinking": {"type": "disabled"}}, ["text"]),
        ({"thinking": {"type": "adaptive"}}, ["thinking", "text"]),
        ({"tools": [{"name": "f"}]}, ["thinking", "text"]),
    ],
)
def test_a_plain_claude_request_gets_its_text_first(fields, blocks):
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "gAAAAAB"}
    message = {"type": "message", "id": "m", "role": "assistant", "content": [{"type": "output_text", "text": "A"}]}
    answer = json.dumps({"id": "resp_1", "status": "completed", "output": [reasoning, message]}).encode()
    _, turn = translate({"messages": [user("U")], **fields}, "claude", "responses")
    assert [block["type"] for block in json.loads(turn.translate_response(answer))["content"]] == blocks


@pytest.mark.parametrize(("upstream", "client"), [pair for pair in CROSS if pair[1] != "interactions"])
def test_a_tools_empty_image_becomes_a_sentence(upstream, client):
    body = json.dumps(RICH[client]).replace(PNG, "").replace("iVBORw0KGgo-_A==", "")
    assert "The tool returned an image that has no data" in json.dumps(translate(json.loads(body), client, upstream)[0])


@pytest.mark.parametrize(("upstream", "client"), list(pairwise((*PROTOCOLS, PROTOCOLS[0]))))
def test_a_faithful_tool_loop_has_only_routine_notes(upstream, client):
    reports, fake, caller = [], FakeUpstream(upstream), CLIENTS[client]()
    model = "grok-4" if upstream == "chat" else MODELS[upstream]
    http = sdk_client(
        Upstream(upstream, "http://up.test"), transport=httpx.MockTransport(fake.handle), on_finish=reports.append
    )
    caller.say("Begin.")
    for calls in [("weather", {"city": "A"})], []:
        fake.script = [calls]
        caller.step(model, "http://127.0.0.1", http, stream=True)
    assert [[note for note in report.notes if not note.is_routine] for report in reports] == [[], []]


@pytest.mark.parametrize(("model", "thinks"), [("claude-sonnet-4-5", False), ("qwen3", True)])
def test_only_claude_stops_thinking_in_a_tool_turn_without_signed_thoughts(model, thinks):
    body = {"messages": [user("U"), *chat_step(("c", "f"), reasoning_content="Hm")], "reasoning_effort": "low"}
    assert ("thinking" in translate(body, "chat", "claude", model)[0]) == thinks


@pytest.mark.parametrize("upstream", ["chat", "responses", "gemini", "interactions"])
@pytest.mark.parametrize("source", [{"type": "base64", "data": "AAAA"}, {"type": "file", "file_id": "f"}])
def test_media_in_a_result_without_a_call_is_not_the_users(upstream, source):
    image, blind = {"type": "image", "source": source}, {"*": {"takes_images": False}}
    orphan = {"type": "tool_result", "tool_use_id": "c", "content": [image]}
    turn = translate({"messages": [user(orphan)]}, "claude", upstream, traits=blind)[1]
    assert b"The tool returned an image" in turn.body
    with pytest.raises(UnsupportedContentError):
        translate({"messages": [user(orphan, image)]}, "claude", upstream, traits=blind)


@pytest.mark.parametrize(("upstream", "model"), [("responses", "gpt-5.5"), ("chat", "deepseek-v4-pro")])
def test_one_step_without_reasoning_is_no_warning_and_two_are(upstream, model):
    step = [
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "f"}]},
        user({"type": "tool_result", "tool_use_id": "c"}),
    ]
    for count in 1, 2:
        body = {"messages": [user("U"), *step * count], "output_config": {"effort": "high"}}
        notes = translate(body, "claude", upstream, model)[1].notes
        assert [note.is_routine for note in notes if note.code == "signature_missing"] == [count == 1]
