"""Histories that have been through LiteLLM."""

import json

import pytest

from streamsig import translate_request
from streamsig.signature import SENTINEL, signatures_in, without_reasoning
from tests.support import signatures
from tests.support.requests import chat_step, from_chat, translate, user

CLAUDE, GEMINI = signatures.claude(), signatures.gemini()
THINKING = {"type": "thinking", "thinking": "why", "signature": CLAUDE}
REDACTED = {"type": "redacted_thinking", "data": "AAAA"}
IN_PIECES = [{"type": "thinking", "thinking": "wh"}, {"type": "thinking", "thinking": "y", "signature": ""}]


def request(call_id="c1", on_call=None, **fields):
    step, result = chat_step((call_id, "f"), **fields)
    step["tool_calls"][0] |= on_call or {}
    return {"model": "m", "messages": [user("U"), step, result]}


CLAUDES = [
    request(thinking_blocks=[THINKING, REDACTED], reasoning_content="why"),
    request(thinking_blocks=[*IN_PIECES, THINKING | {"thinking": ""}, REDACTED]),
    request(thinking_blocks=[*IN_PIECES, THINKING, REDACTED]),
    request(provider_specific_fields={"thinking_blocks": [THINKING, REDACTED], "citations": None}),
    request(thinking_blocks=[THINKING, REDACTED], provider_specific_fields={"thinking_blocks": [THINKING, REDACTED]}),
]
ON_CALL = {"provider_specific_fields": {"thought_signature": GEMINI}}
GEMINIS = [
    request(f"c1__thought__{GEMINI}"),
    request(on_call=ON_CALL),
    request(on_call={"function": {"name": "f", "arguments": "{}"} | ON_CALL}),
    request(provider_specific_fields={"thought_signatures": [GEMINI]}),
    request(f"c1__thought__{GEMINI}", ON_CALL, provider_specific_fields={"thought_signatures": [GEMINI]}),
    request(f"c1__thought__{GEMINI}", thinking_blocks=[THINKING | {"signature": GEMINI}]),
]


@pytest.mark.parametrize("history", CLAUDES)
def test_claudes_blocks_go_home_once(history):
    body, turn = translate(history, "chat", "claude")
    assert (body["messages"][1]["content"][:-1], turn.notes) == ([THINKING, REDACTED], [])


@pytest.mark.parametrize("history", GEMINIS)
def test_geminis_signature_goes_home_on_its_call(history):
    call = {"functionCall": {"id": "c1", "name": "f", "args": {}}, "thoughtSignature": GEMINI}
    assert translate(history, "chat", "gemini")[0]["contents"][1]["parts"] == [call]


def test_a_reasoning_item_goes_home():
    item = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": signatures.gpt()}
    assert translate(request(reasoning_items=[item]), "chat", "responses")[0]["input"][1] == item


@pytest.mark.parametrize("history", CLAUDES + GEMINIS)
def test_no_other_family_sees_them(history):
    raw = json.dumps(history).encode()
    bodies = [translate(history, "chat", upstream, "gpt-5")[1].body for upstream in ("chat", "responses")]
    for body in (*bodies, without_reasoning(raw, "chat")):
        assert CLAUDE.encode() not in body and GEMINI.encode() not in body and body.count(b'"c1"') == 2
    assert {CLAUDE, GEMINI} & {found.carried.signature for found in signatures_in(raw, "chat")}


@pytest.mark.parametrize("history", CLAUDES + GEMINIS)
def test_an_upstream_that_may_be_litellm_gets_them_untouched(history):
    raw = json.dumps(history).encode()
    assert translate_request(raw, client="chat", upstream="chat").body is raw


@pytest.mark.parametrize("history", GEMINIS)
def test_gemini_over_chat_gets_the_signature_and_not_the_sentinel(history):
    body, turn = translate(history, "chat", "chat", "gemini-3-pro-preview")
    assert body["messages"][1]["tool_calls"][0]["extra_content"] == {"google": {"thought_signature": GEMINI}}
    assert SENTINEL.encode() not in turn.body and turn.notes == []


@pytest.mark.parametrize("switch", [{"type": "enabled", "budget_tokens": 2000}, {"type": "disabled"}])
def test_anthropics_thinking_setting_is_read(switch):
    body, turn = from_chat("claude", thinking=switch)
    assert (body["thinking"], turn.notes) == (switch, [])


@pytest.mark.parametrize("carrier", ["gemini:c2lnbmVk", "claude:c2lnbmVk", "chat:", "hosted:claude:W10"])
def test_a_carrier_in_thinking_blocks_never_reaches_a_chat_upstream(carrier):
    step = {"role": "assistant", "content": "A", "thinking_blocks": [{"thinking": "T", "signature": carrier}]}
    body = json.dumps({"model": "claude-sonnet-5", "messages": [{"role": "user", "content": "Q"}, step]}).encode()
    sent = translate_request(body, client="chat", upstream="chat").body
    assert f'"{carrier}"'.encode() not in sent
    assert (b"c2lnbmVk" in sent) == carrier.startswith("claude:")
