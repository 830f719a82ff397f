"""Compaction in requests: asking for a summary, and opening one that comes back."""

import json

import pytest

from streamsig import Limits, RequestError
from streamsig.provenance.hosted import carry_summary
from streamsig.requests.parsing import ParsedRequest
from streamsig.signature import without_carried_reasoning
from streamsig.translate.turn import Destination, Origin, translate_parsed
from tests.support.requests import translate, user

UPSTREAMS = ("claude", "gemini", "responses", "chat")
COMPACTIONS = {
    "claude": {"messages": [user("Q")], "tools": [{"name": "f"}], "compaction": {"type": "summarize"}},
    "responses": {"input": [user("Q"), {"type": "compaction_trigger"}], "tools": [{"type": "function", "name": "f"}]},
}


def compacted(client, carrier):
    if client == "responses":
        return {"input": [{"type": "compaction", "id": "cmp_1", "encrypted_content": carrier}, user("Q")]}
    block = {"type": "compaction", "content": "S", "signature": carrier}
    return {"messages": [{"role": "assistant", "content": [block]}, user("Q")]}


@pytest.mark.parametrize("upstream", UPSTREAMS)
@pytest.mark.parametrize("client", COMPACTIONS)
def test_a_compaction_becomes_a_request_for_a_summary(client, upstream):
    sent, turn = translate(COMPACTIONS[client], client, upstream, traits={"*": {"compacts": False}})
    last = (sent.get("messages") or sent.get("input") or sent["contents"])[-1]
    assert turn.compacts and last["role"] == "user" and "Summarise" in json.dumps(last)
    assert "none" in json.dumps(sent.get("tool_choice") or sent["toolConfig"]).lower()
    assert b"compaction" not in turn.body


@pytest.mark.parametrize(("client", "model"), [("claude", "claude-sonnet-5"), ("responses", "gpt-5.5")])
def test_a_compaction_is_relayed_only_to_a_provider_that_has_it(client, model):
    body = COMPACTIONS[client] | {"model": model}
    sent, turn = translate(body, client, client, model)
    assert sent == body and not turn.compacts
    assert translate(body, client, client, model, provider="openrouter")[1].compacts


def test_claudes_instructions_replace_the_prompt():
    body = COMPACTIONS["claude"] | {"compaction": {"type": "summarize", "instructions": "Keep the code."}}
    assert translate(body, "claude", "chat")[0]["messages"][-1]["content"].startswith("Keep the code.")


@pytest.mark.parametrize("upstream", UPSTREAMS)
def test_the_compact_path_asks_for_a_summary(upstream):
    parsed = ParsedRequest(b'{"model": "local", "input": "Q"}', Limits())
    turn = translate_parsed(parsed, Origin("responses", compact=True), Destination(upstream))
    assert turn.compacts and not turn.stream and b"Summarise" in turn.body


@pytest.mark.parametrize("upstream", UPSTREAMS)
@pytest.mark.parametrize("client", COMPACTIONS)
def test_a_summary_is_user_text_for_every_upstream(client, upstream):
    sent, turn = translate(compacted(client, carry_summary("Tëst done.")), client, upstream)
    first = (sent.get("messages") or sent.get("input") or sent["contents"])[0]
    assert first["role"] == "user" and "Tëst done." in json.dumps(first, ensure_ascii=False)
    assert b'"summary:' not in turn.body
    for damaged in "summary:", "summary:!", "summary:_w":
        with pytest.raises(RequestError, match="summary is damaged"):
            translate(compacted(client, damaged), client, upstream)


@pytest.mark.parametrize("client", COMPACTIONS)
def test_stripping_a_history_opens_its_summary(client):
    assert b"Done." in without_carried_reasoning(json.dumps(compacted(client, carry_summary("Done."))).encode(), client)


def test_openais_own_compaction_does_not_cross():
    with pytest.raises(RequestError, match="stored by one vendor"):
        translate(compacted("responses", "gAAAAsealed"), "responses", "claude")


@pytest.mark.parametrize(
    ("client", "body"),
    [
        ("claude", {"messages": [user("Q")], "context_management": {"edits": [{"type": "compact_20260112"}]}}),
        ("responses", {"input": "Q", "context_management": [{"type": "compaction", "compact_threshold": 9}]}),
    ],
)
def test_automatic_compaction_is_a_real_loss(client, body):
    notes = translate(body, client, "gemini")[1].notes
    assert [note.place for note in notes if not note.is_routine] == ["context_management"]


@pytest.mark.parametrize("upstream", ["claude", "chat"])
def test_a_summary_keeps_the_changes_of_tools_that_it_replaces(upstream):
    changes = [
        {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "f"}},
        {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": {"name": "g"}}},
    ]
    answers = {
        "claude": {"type": "message", "content": [{"type": "text", "text": "S"}], "stop_reason": "end_turn"},
        "chat": {"choices": [{"message": {"content": "S"}, "finish_reason": "stop"}]},
    }
    messages = [user("Q"), {"role": "system", "content": changes}]
    for _ in range(2):  # the second summary replaces the first
        body = COMPACTIONS["claude"] | {"messages": messages}
        turn = translate(body, "claude", upstream, traits={"*": {"compacts": False}})[1]
        blocks = json.loads(turn.translate_response(json.dumps(answers[upstream]).encode()))["content"]
        messages = [{"role": "assistant", "content": blocks}, user("Q")]

    later = {"messages": messages, "tools": [{"name": "f"}]}
    assert [tool["function"]["name"] for tool in translate(later, "claude", "chat")[0]["tools"]] == ["g"]
    assert translate(later, "claude", "claude")[0]["messages"][2:] == [{"role": "system", "content": changes}]


def test_the_compact_path_repeats_a_configuration_update():
    update = {"type": "configuration_update", "reasoning": {"effort": "high"}}
    parsed = ParsedRequest(json.dumps({"model": "local", "input": [update, user("Q")]}).encode(), Limits())
    turn = translate_parsed(parsed, Origin("responses", compact=True), Destination("chat"))
    answer = turn.translate_response(b'{"choices": [{"message": {"content": "S"}, "finish_reason": "stop"}]}')
    assert json.loads(answer)["output"][0] == update
