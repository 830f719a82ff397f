"""Interactions requests: read, written, edited in place and served."""

import json

import httpx
import pytest

from streamsig import RequestError, cli, translate_request
from streamsig.http import Upstream, sdk_client
from streamsig.provenance.call_ids import IdBlock, with_blocks
from streamsig.signature import Carried, without_carried_reasoning, without_reasoning
from streamsig.testing import ReplayTransport
from tests.support import signatures
from tests.support.clients import Interactions, next_request
from tests.support.reading import FOLDER, read_fixture, run
from tests.support.requests import RICH, TOOLS, from_chat, translate, user
from tests.support.streams import MODELS, PROTOCOLS, Think, Use, signed_turn, stream
from tests.support.upstreams import FakeUpstream

OTHERS = [name for name in PROTOCOLS if name != "interactions"]
OWN = signatures.gemini("own")
QUESTION = {"type": "user_input", "content": [{"type": "text", "text": "U"}]}
CALL = {"type": "function_call", "id": "c", "name": "f", "arguments": {}}
RESULT = {"type": "function_result", "call_id": "c", "result": "R"}


def thought(signature):
    return {"type": "thought", "signature": signature}


def native(*steps):
    return translate({"store": False, "input": [QUESTION, *steps]}, "interactions", "interactions")[0]["input"][1:]


@pytest.mark.parametrize("client", OTHERS)
def test_a_translated_request_is_never_stored(client):
    traits = {"*": {"refused_fields": ["store"]}}
    assert translate(RICH[client] | {"store": True}, client, "interactions", traits=traits)[0]["store"] is False


def test_a_native_request_keeps_its_bytes_and_its_storage():
    body = json.dumps({"model": "m", "previous_interaction_id": "v1_a", "input": [thought(OWN), CALL, RESULT]}).encode()
    assert translate_request(body, client="interactions", upstream="interactions").body == body


@pytest.mark.parametrize("field", ["previous_interaction_id", "background", "continuation_token", "agent"])
def test_stored_state_is_refused_by_name(field):
    with pytest.raises(RequestError) as caught:
        translate({"input": "U", field: "x"}, "interactions", "claude")
    assert caught.value.field == field


@pytest.mark.parametrize("upstream", OTHERS)
@pytest.mark.parametrize("client", PROTOCOLS)
def test_its_signatures_reach_no_other_upstream_even_for_the_same_model(client, upstream):
    raw = stream("interactions", [Think("why", OWN), Use("c", "f", {}, signatures.gemini("call"))])
    request = json.loads(next_request(client, run("interactions", client, raw)[0]))
    sent = json.dumps(translate(request, client, upstream, MODELS["interactions"])[0])
    assert [mark for mark in (OWN[8:20], signatures.gemini("call")[8:20], "interactions") if mark in sent] == []


@pytest.mark.parametrize("issuer", OTHERS)
@pytest.mark.parametrize("client", ["interactions", "gemini"])
def test_it_gets_no_other_upstreams_signature(client, issuer):
    request = json.loads(next_request(client, run(issuer, client, stream(issuer, signed_turn(issuer)))[0]))
    steps = translate(request, client, "interactions")[0]["input"]
    assert [step["type"] for step in steps] == ["user_input", "model_output", "function_call", "function_result"]
    assert not any("signature" in step for step in steps)


def test_carriers_are_restored_in_place():
    carried = thought(f"interactions:{OWN}"), thought("claude:EqoB"), thought("interactions-next:QUJD")
    assert native(*carried, CALL, RESULT) == [thought(OWN), CALL | {"signature": "QUJD"}, RESULT]


def test_blocks_in_an_id_are_restored_in_place():
    blocks = [IdBlock(Carried("interactions:", OWN), "", 0), IdBlock(Carried("interactions-next:", "QUJD"), "", 0)]
    long_id = with_blocks("c", blocks)
    steps = native(CALL | {"id": long_id}, RESULT | {"call_id": long_id})
    assert steps == [thought(OWN), CALL | {"signature": "QUJD"}, RESULT]


def test_a_search_that_we_showed_is_not_sent_to_google():
    request = next_request("interactions", run("claude", "interactions", read_fixture("claude/redacted-search.sse"))[0])
    assert b"google_search_call" in request
    assert {step["type"] for step in json.loads(without_carried_reasoning(request))["input"]} == {
        "user_input",
        "model_output",
    }


def test_all_reasoning_can_be_stripped():
    body = json.dumps({"input": [thought(OWN), {"type": "thought"}, CALL | {"signature": OWN}, RESULT]}).encode()
    assert json.loads(without_reasoning(body, "interactions"))["input"] == [CALL, RESULT]


def test_settings_cross_both_ways():
    schema = {"type": "object", "properties": {}}
    chat = {"max_tokens": 99, "stop": ["E"], "seed": 1, "reasoning_effort": "low", "tools": TOOLS}
    chat |= {"tool_choice": TOOLS[0], "response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}
    body, _ = from_chat("interactions", "m", **chat)
    assert body["response_format"] == {"type": "text", "mime_type": "application/json", "schema": schema}
    assert body["generation_config"] == {
        "max_output_tokens": 99,
        "seed": 1,
        "stop_sequences": ["E"],
        "thinking_level": "low",
        "thinking_summaries": "auto",
        "tool_choice": {"allowed_tools": {"mode": "any", "tools": ["f"]}},
    }
    back, _ = translate(body, "interactions", "chat", "m")
    kept = "max_tokens", "stop", "seed", "reasoning_effort", "tool_choice"
    assert [back[key] for key in kept] == [chat[key] for key in kept]


@pytest.mark.parametrize(
    ("result", "text"), [({"a": 1}, '{"a":1}'), ([{"type": "image"}], '[{"type":"image"}]'), ([], "[]"), (0, "0")]
)
def test_a_result_that_is_json_becomes_its_text(result, text):
    body, _ = translate({"input": [QUESTION, CALL, RESULT | {"result": result}]}, "interactions", "chat")
    assert body["messages"][-1]["content"] == text


def test_a_system_step_adds_and_removes_tools():
    f, g = ({"type": "function", "name": name} for name in "fg")
    change = {"type": "system_input", "added_tools": [g], "removed_tools": [f]}
    body, _ = translate({"tools": [f], "input": [QUESTION, change]}, "interactions", "claude")
    assert [tool["name"] for tool in body["tools"]] == ["g"]


@pytest.mark.parametrize(
    "step", [user("U"), {"type": "novel"}, QUESTION | {"aside": "some words of mine"}, {"type": "image"}]
)
def test_input_that_cannot_cross_is_refused(step):
    with pytest.raises(RequestError, match=r"input\[0\]"):
        translate({"input": [step]}, "interactions", "claude")


def test_search_and_fetch_cross_both_ways():
    request = {"input": "U", "tools": [{"type": "google_search"}, {"type": "url_context"}]}
    body, _ = translate(request, "interactions", "claude")
    assert [tool["name"] for tool in body["tools"]] == ["web_search", "web_fetch"]
    assert translate(body, "claude", "interactions")[0]["tools"] == request["tools"]


@pytest.mark.parametrize(
    "tool", [{"type": "code_execution"}, {"type": "google_search", "search_types": ["image_search"]}]
)
def test_an_only_tool_that_cannot_cross_is_refused(tool):
    with pytest.raises(RequestError, match="no other tool"):
        translate({"input": "U", "tools": [tool]}, "interactions", "claude")


@pytest.mark.parametrize(
    ("options", "url"),
    [
        ({}, "https://generativelanguage.googleapis.com/v1beta/interactions"),
        (
            {"provider": "vertex", "project": "p", "region": "global"},
            "https://aiplatform.googleapis.com/v1beta1/projects/p/locations/global/interactions",
        ),
    ],
)
def test_the_upstream_is_called_at_its_url(options, url):
    replay = ReplayTransport(FOLDER / "interactions/thinking-tools.sse")
    http = sdk_client(Upstream("interactions", api_key="made-up", **options), transport=replay)
    answer = http.post("http://127.0.0.1/v1/chat/completions", json={"model": "m", "messages": [user("U")]})
    assert (str(replay.requests[0].url), answer.json()["choices"][0]["finish_reason"]) == (url, "tool_calls")


def test_a_refused_signature_is_retried_without():
    fake, client = FakeUpstream("interactions"), Interactions()
    client.history = [QUESTION, thought(OWN), CALL, RESULT]
    http = sdk_client(Upstream("interactions", "http://upstream.test"), transport=httpx.MockTransport(fake.handle))
    client.step(MODELS["interactions"], "http://127.0.0.1", http)
    assert (len(fake.refusals), client.text) == (1, "It is sunny.")


def test_the_commands_recognise_it(tmp_path, capsys):
    assert cli.main(["replay", str(FOLDER / "interactions/thinking-tools.sse"), "--to", "claude"]) == 0
    assert "interactions-next:" in capsys.readouterr().out
    (path := tmp_path / "request.json").write_text(json.dumps({"input": [QUESTION, thought(OWN), CALL, RESULT]}))
    assert cli.main(["inspect", str(path)]) == 0
    assert "input[1].signature" in capsys.readouterr().out


def test_a_tools_json_that_resembles_content_keeps_every_field():
    result = [{"type": "text", "text": "found", "score": 0.5}]
    sent, _ = translate({"input": [QUESTION, CALL, RESULT | {"result": result}]}, "interactions", "chat")
    assert json.loads(sent["messages"][-1]["content"]) == result


def test_an_image_beside_an_empty_text_in_a_result_is_an_image():
    result = [{"type": "text", "text": ""}, {"type": "image", "data": "QUJD", "mime_type": "image/png", "uri": None}]
    sent, _ = translate({"input": [QUESTION, CALL, RESULT | {"result": result}]}, "interactions", "claude")
    assert [block["type"] for block in sent["messages"][-1]["content"][0]["content"]] == ["image"]


@pytest.mark.parametrize("summaries", ["none", "detailed"])
def test_only_a_wish_for_summaries_switches_thinking_on(summaries):
    request = {"input": "U", "generation_config": {"thinking_summaries": summaries}}
    sent, turn = translate(request, "interactions", "claude")
    assert "thinking" not in sent and [note.place for note in turn.notes] == ["generation_config.thinking_summaries"]
