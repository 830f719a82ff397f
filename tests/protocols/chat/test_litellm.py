"""Histories that have been through LiteLLM."""

import json
import sys

import pytest

from streamsig import translate_request, translate_response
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


ITEM = {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "why"}]}


@pytest.mark.parametrize("client", ["claude", "responses", "chat"])
@pytest.mark.parametrize(
    ("model", "fields", "on_call"),
    [
        ("claude-sonnet-4-5", {"thinking_blocks": [THINKING, REDACTED]}, {}),
        ("gpt-5", {"reasoning_items": [ITEM | {"encrypted_content": signatures.gpt()}]}, {}),
        ("gemini-3-flash", {}, ON_CALL),
    ],
)
def test_litellms_proxy_gets_signatures_back_in_the_fields_where_it_gave_them(client, model, fields, on_call):
    call_id = f"c1__thought__{GEMINI}" if on_call else "c1"  # LiteLLM gives a call's signature in both places
    call = {"id": call_id, "type": "function", "function": {"name": "f", "arguments": "{}"}}
    given = {"role": "assistant", "content": None, "tool_calls": [call | on_call]} | fields
    whole = {"id": "1", "model": model, "choices": [{"index": 0, "message": given, "finish_reason": "tool_calls"}]}
    raw = json.dumps(whole).encode()
    if client == "responses":
        history = {"input": [user("U"), *json.loads(translate_response(raw, upstream="chat", client=client))["output"]]}
    else:
        content = json.loads(translate_response(raw, upstream="chat", client="claude"))["content"]
        history = {"messages": [user("U"), {"role": "assistant", "content": content}]}
    if client == "chat":  # a history that has only `reasoning_details`
        history = translate(history, "claude", "chat", model)[0]
    step = translate(history, client, "chat", model, provider="litellm")[0]["messages"][1]
    assert {key: step[key] for key in fields} == fields
    assert {key: step["tool_calls"][0][key] for key in on_call} == on_call


def test_litellms_own_history_reaches_its_proxy_untouched():
    raw = json.dumps(CLAUDES[0]).encode()
    assert translate_request(raw, client="chat", upstream="chat", provider="litellm").body == raw


def lines_run(call_count):
    """Count the lines that run while a message with this many calls, and a carrier for each, is reviewed."""
    carriers = [THINKING | {"signature": f"claude:{signatures.claude(n)}"} for n in range(call_count)]
    messages = chat_step(*((f"c{n}", "f") for n in range(call_count)), thinking_blocks=carriers)
    count = 0

    def trace(*_):
        nonlocal count
        count += 1
        return trace

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        body, _ = translate({"messages": [user("U"), *messages]}, "chat", "chat", "claude-sonnet-4-5")
    finally:
        sys.settrace(earlier)
    assert len(body["messages"][1]["reasoning_details"]) == call_count
    return count


def test_moving_carriers_takes_linear_work():
    lines_run(1)  # fills the caches
    assert lines_run(200) < 4.2 * lines_run(50)
