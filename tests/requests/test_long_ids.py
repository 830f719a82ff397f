"""Signatures that ride in call ids."""

import base64
import json

import httpx
import pytest

from streamsig import LimitError, Limits, cli, inspect_signature, translate_request
from streamsig.http import Transport, Upstream
from streamsig.protocols.chat.details import carry_fields
from streamsig.provenance.call_ids import IdBlock, with_blocks
from streamsig.provenance.carried import Carried
from streamsig.signature import (
    SENTINEL,
    check_history,
    sanitise,
    signatures_in,
    without_carried_reasoning,
    without_reasoning,
)
from tests.support import rules, signatures
from tests.support.forgetful import REMEMBERED, after_one_step, answer, events_in
from tests.support.long_ids import CARRIERS, CLAUDE, GEMINI, GPT, ISSUED, ITEM_ID, THINKING, history, id_from, long_id
from tests.support.requests import chat_step, translate, user
from tests.support.streams import MODELS, PROTOCOLS, Say, Think, Use
from tests.support.upstreams import FakeUpstream

FORGETFUL = [(client, upstream) for client in REMEMBERED for upstream in PROTOCOLS if client != upstream]


def signed_in(body, upstream):
    """Return the signatures in a request, once the upstream's rules have accepted it."""
    stateless = {"store": False, "include": ["reasoning.encrypted_content"]}
    return [signature for signature, _ in rules.CHECKS[upstream](stateless | body)]


def codes(turn):
    return [note.code for note in turn.notes]


def claudes_step(request, client="chat"):
    return translate(request, client, "claude")[0]["messages"][1]["content"]


@pytest.mark.parametrize("is_stream", [True, False])
@pytest.mark.parametrize(("client", "upstream"), FORGETFUL)
def test_a_forgetful_client_brings_every_signature_home(client, upstream, is_stream):
    fake = FakeUpstream(upstream, [[("f", {"n": 1}), ("f", {"n": 2})], [("f", {"n": 3})], [("f", {})]])
    route = Upstream(upstream, "http://upstream.test", model=MODELS[upstream])
    http = httpx.Client(transport=Transport(route, transport=httpx.MockTransport(fake.handle)))
    field, remembered = REMEMBERED[client]
    request = {"model": "m", "stream": is_stream, "reasoning": {"effort": "low"}, field: [user("U")]}
    for _ in range(4):
        path = "chat/completions" if client == "chat" else "responses"
        response = http.post(f"http://127.0.0.1/v1/{path}", json=request)
        request[field] += remembered(events_in(response.content) if is_stream else response.json())
    fake.assert_every_signature_came_back()
    assert len(fake.returned[-1][0]) == 3
    assert "__ss_" not in json.dumps(fake.requests)
    assert json.dumps(fake.requests[-1]).count("Step") == (0 if upstream == "gemini" else 3)
    assert upstream != "claude" or all(sent["thinking"]["type"] == "enabled" for sent in fake.requests)


@pytest.mark.parametrize("is_stream", [True, False])
@pytest.mark.parametrize("client", REMEMBERED)
def test_blocks_return_between_the_texts_and_calls_where_they_were(client, is_stream):
    first, second, third = (Think(f"thought {n}", signatures.claude(n)) for n in range(3))
    blocks = [first, Say("é😀"), second, Say("more"), Use("a", "f", {}), third, Use("b", "f", {})]
    step = claudes_step(after_one_step(client, "claude", blocks, is_stream), client)
    assert [block.get("signature") or block.get("text") or block["id"] for block in step] == [
        *(first.signature, "é😀", second.signature, "more", "a", third.signature, "b")
    ]


@pytest.mark.parametrize("issuer", ISSUED)
@pytest.mark.parametrize("upstream", PROTOCOLS)
@pytest.mark.parametrize("client", PROTOCOLS)
def test_on_every_path_the_suffix_comes_off_and_only_the_issuer_gets_the_signature(client, upstream, issuer):
    body, turn = translate(history(client, id_from(issuer)), client, upstream)
    assert b"__ss_" not in turn.body and turn.body.count(b'"c1"') >= 2
    assert turn.body.count(ISSUED[issuer].encode()) == (issuer == upstream)
    assert ("signature_dropped" in codes(turn)) == (issuer != upstream)
    assert signed_in(body, upstream) == [ISSUED[issuer]] * (issuer == upstream)


@pytest.mark.parametrize("model", ["anthropic/claude-sonnet-4.5", "gemini-3-pro-preview"])
def test_a_chat_upstream_gets_the_signatures_of_its_models_family(model):
    issuer = "claude" if "claude" in model else "gemini"
    request = json.dumps(history("chat", id_from(issuer)) | {"model": model}).encode()
    step = json.loads(translate_request(request, client="chat", upstream="chat").body)["messages"][1]
    (entry,) = step["reasoning_details"]
    assert (entry.get("signature") or entry["data"], entry.get("id", "c1")) == (ISSUED[issuer], "c1")


@pytest.mark.parametrize("upstream", PROTOCOLS)
@pytest.mark.parametrize("client", PROTOCOLS)
@pytest.mark.parametrize("damaged", [id_from("claude")[:40], "c1__ss_", "c1__ss", "c1__s", "c1__ss_!", "c1__ss_W10"])
def test_a_damaged_suffix_is_dropped_with_a_note_and_the_call_still_pairs(damaged, client, upstream):
    body, turn = translate(history(client, damaged), client, upstream)
    assert b"__s" not in turn.body and b"no result" not in turn.body and b"r0" in turn.body
    assert "signature_dropped" in codes(turn)
    assert signed_in(body, upstream) == []


@pytest.mark.parametrize("client", PROTOCOLS)
@pytest.mark.parametrize("length", [3, 4, 5, 7, 40])
@pytest.mark.parametrize("is_call_cut", [True, False])
def test_one_whole_copy_of_the_id_is_enough(client, length, is_call_cut):
    ids = id_from("claude")[:length], id_from("claude")
    body, turn = translate(history(client, *(ids if is_call_cut else reversed(ids))), client, "claude")
    thinking, _, call = body["messages"][1]["content"]
    assert (thinking, call["id"], body["messages"][2]["content"][0]["tool_use_id"]) == (THINKING, "c1", "c1")
    assert b"r0" in turn.body and turn.notes


@pytest.mark.parametrize("rows", [[["plain", "", 0]], [["claude:x", "", -1]], [["claude:x"]], {}, [[1, 2, 3]]])
def test_a_suffix_may_hold_only_carriers(rows):
    call_id = "c1__ss_" + base64.urlsafe_b64encode(json.dumps(rows).encode()).decode().rstrip("=")
    body, turn = translate(history("chat", call_id), "chat", "claude")
    assert [block["type"] for block in body["messages"][1]["content"]] == ["text", "tool_use"]
    assert "signature_dropped" in codes(turn)


@pytest.mark.parametrize("upstream", ["chat", "claude"])
def test_what_a_suffix_holds_counts_against_the_limits(upstream):
    request = history("chat", long_id(*[("chat:", "", 0)] * 100))
    with pytest.raises(LimitError, match="max_json_values"):
        translate(request, "chat", upstream, limits=Limits(max_json_values=200))


@pytest.mark.parametrize("call_id", ["functions.mcp__ss_find:0", "call_a__", "call_a_", "a__b"])
def test_an_id_that_only_resembles_a_long_one_is_untouched(call_id):
    request = json.dumps(history("chat", call_id) | {"model": "kimi-k2"}).encode()
    assert translate_request(request, client="chat", upstream="chat").body is request


@pytest.mark.parametrize("upstream", ["claude", "chat"])
@pytest.mark.parametrize("returned", [CLAUDE, signatures.claude("another")])
def test_the_usual_field_wins_and_nothing_is_doubled(returned, upstream):
    request = history("chat", id_from("claude"))
    entry = {"type": "reasoning.text", "format": "anthropic-claude-v1", "text": "why", "signature": returned}
    request["messages"][1] |= {"reasoning_details": [entry], "reasoning_content": "why"}
    _, turn = translate(request, "chat", upstream, MODELS["claude"])
    assert [found.carried.signature for found in signatures_in(turn.body, upstream)] == [returned]


def test_an_id_fills_the_gap_in_a_usual_field_that_came_back_in_part():
    request = history("responses", long_id(("claude-redacted:AAAA", "", 0), (CARRIERS["claude"], "why", 0)))
    summary = [{"type": "summary_text", "text": "why"}]
    request["input"].insert(1, {"type": "reasoning", "summary": summary, "encrypted_content": CARRIERS["claude"]})
    assert claudes_step(request, "responses")[:2] == [{"type": "redacted_thinking", "data": "AAAA"}, THINKING]


def test_reasoning_text_that_came_back_unsigned_is_not_reported_as_dropped():
    request = history("chat", id_from("claude"))
    request["messages"][1]["reasoning_content"] = "why"
    body, turn = translate(request, "chat", "claude")
    assert (body["messages"][1]["content"][0], turn.notes) == (THINKING, [])


@pytest.mark.parametrize("content", [None, "Look.", "<think>why</think>\n\nLook."])
@pytest.mark.parametrize("in_googles_field", [None, GEMINI, SENTINEL])
def test_geminis_signature_stays_on_its_call_whatever_became_of_the_text(content, in_googles_field):
    request = history("chat", id_from("gemini"))
    request["messages"][1]["content"] = content
    request["messages"][1]["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": in_googles_field}}
    body, turn = translate(request, "chat", "gemini")
    assert body["contents"][1]["parts"][-1]["thoughtSignature"] == GEMINI
    assert turn.body.count(GEMINI.encode()) == 1


def test_a_step_that_the_client_split_into_two_messages_still_opens_with_its_thinking():
    request = history("chat", id_from("claude"))
    request["messages"].insert(1, {"role": "assistant", "content": request["messages"][1].pop("content")})
    assert [block["type"] for block in claudes_step(request)] == ["thinking", "text", "tool_use"]


def test_a_client_that_replays_calls_as_text_does_not_put_suffixes_in_the_prompt():
    quoted = id_from("claude")
    said = {"role": "assistant", "content": f"Calling [{{'id': '{quoted}'}}] with a__ss_W1sib"}
    body, turn = translate({"messages": [user(quoted), said, user(f"Call {quoted} failed")]}, "chat", "gemini")
    texts = [content["parts"][0]["text"] for content in body["contents"]]
    assert texts == [quoted, "Calling [{'id': 'c1'}] with a__ss_W1sib", "Call c1 failed"]
    assert codes(turn) == ["signature_dropped"]


def test_a_hosts_own_signature_field_returns_from_an_id():
    call_id = long_id((carry_fields({"reasoning_opaque": "b3BhcXVl"}).value, "", 0))
    step = translate(history("chat", call_id), "chat", "chat")[0]["messages"][1]
    assert (step["reasoning_opaque"], "reasoning_details" in step) == ("b3BhcXVl", False)


def test_openai_gets_the_item_from_the_id_in_place_of_one_without_ciphertext():
    request = history("responses", id_from("responses"))
    request["input"].insert(1, {"type": "reasoning", "id": "rs_ours", "summary": []})
    items = translate(request, "responses", "responses")[0]["input"]
    assert [item.get("type") for item in items[1:4]] == ["reasoning", None, "function_call"]
    assert (items[1]["id"], items[1]["encrypted_content"]) == (ITEM_ID, GPT)


@pytest.mark.parametrize(
    ("client", "fields", "options", "is_long"),
    [
        ("chat", {}, {}, True),
        ("chat", {}, {"carry_in_ids": False}, False),
        ("chat", {"messages": [user("U"), {"role": "assistant", "reasoning_details": []}, user("U")]}, {}, True),
        ("chat", {"messages": [user("U"), *chat_step(("c", "f"), reasoning_details=[{"text": "a"}])]}, {}, False),
        ("responses", {}, {}, True),
        ("responses", {"include": ["reasoning.encrypted_content"]}, {}, False),
        ("claude", {}, {}, False),
    ],
)
def test_only_a_client_that_may_lose_the_usual_field_gets_long_ids(client, fields, options, is_long):
    _, turn = translate(history(client, "c0") | fields, client, "gemini", stream=False, **options)
    assert ("__ss_" in json.dumps(answer(turn, [Use("c1", "f", {}, GEMINI)]))) == is_long


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_signature_tools_know_long_ids(protocol):
    body = json.dumps(history(protocol, id_from("claude"))).encode()
    (found,) = signatures_in(body, protocol)
    assert (found.carried.signature, found.is_carrier, found.path.endswith("id")) == (CLAUDE, True, True)
    assert [finding.path for finding in check_history(body, protocol) if finding.tier == "compatibility"] == [
        found.path
    ]
    for cleaned in without_carried_reasoning(body), without_reasoning(body, protocol):
        assert b"__ss_" not in cleaned and CLAUDE.encode() not in cleaned
    assert b"__ss_" not in sanitise(body, protocol)


def test_inspecting_an_id(capsys):
    found = inspect_signature(id_from("claude"))
    assert (found.provider, found.carrier, found.blocks[0].carrier) == ("claude", "call id", "claude:")
    assert "cut short" in inspect_signature(id_from("claude")[:40]).reason
    assert inspect_signature(f"c1__thought__{GEMINI}").provider == "gemini"
    assert cli.main(["inspect", id_from("gemini"), "--for", "gemini"]) == 0
    assert "keep: it is going back to its issuer" in capsys.readouterr().out


def test_a_block_that_the_usual_field_overrules_is_noted():
    in_id, returned = signatures.claude(1), signatures.claude(2)
    call_id = with_blocks("c", [IdBlock(Carried("claude:", in_id), "T", 0)])
    entry = {"type": "reasoning.text", "format": "anthropic-claude-v1", "text": "U", "signature": returned}
    messages = [user("Q"), *chat_step((call_id, "f"), reasoning_details=[entry])]
    sent, turn = translate({"messages": messages}, "chat", "claude")
    assert [block.get("signature") for block in sent["messages"][1]["content"]] == [returned, None]
    assert [(note.code, note.place) for note in turn.notes] == [("signature_dropped", "messages[1]")]


def with_usual_field(protocol, signature):
    """Return a history whose call's id holds a block, and whose usual field holds `signature`."""
    request = history(protocol, id_from("claude" if protocol == "chat" else protocol))
    if protocol == "chat":
        entry = {"type": "reasoning.text", "format": "anthropic-claude-v1", "text": "why", "signature": signature}
        request["messages"][1]["reasoning_details"] = [entry]
    elif protocol == "claude":
        request["messages"][1]["content"].insert(0, THINKING | {"signature": signature})
    elif protocol == "responses":
        request["input"].insert(1, {"type": "reasoning", "id": ITEM_ID, "summary": [], "encrypted_content": signature})
    else:
        request["contents"][1]["parts"][1]["thoughtSignature"] = signature
    return request


@pytest.mark.parametrize(
    ("protocol", "in_id", "other"),
    [
        ("chat", CLAUDE, signatures.claude(7)),
        ("claude", CLAUDE, signatures.claude(7)),
        ("responses", GPT, signatures.gpt(7)),
        ("gemini", GEMINI, signatures.gemini(7)),
    ],
    ids=["chat", "claude", "responses", "gemini"],
)
def test_an_overruled_block_is_noted_in_a_request_that_keeps_its_protocol(protocol, in_id, other):
    model = MODELS["claude" if protocol == "chat" else protocol]
    _, turn = translate(with_usual_field(protocol, other), protocol, protocol, model)
    assert other.encode() in turn.body and in_id.encode() not in turn.body
    assert codes(turn) == ["signature_dropped"] and "overrules" in turn.notes[0].message
    _, turn = translate(with_usual_field(protocol, in_id), protocol, protocol, model)
    assert (turn.body.count(in_id.encode()), turn.notes) == (1, [])


def test_an_overruled_block_is_noted_in_an_interactions_request():
    in_id, other = signatures.gemini(), signatures.gemini(7)
    blocks = json.dumps([[f"interactions-next:{in_id}", "", 0]]).encode()
    call_id = f"c1__ss_{base64.urlsafe_b64encode(blocks).decode().rstrip('=')}"
    call = {"type": "function_call", "id": call_id, "name": "f", "arguments": {}, "signature": other}
    result = {"type": "function_result", "call_id": call_id, "name": "f", "result": "done"}
    request = {"input": [{"type": "user_input", "content": [{"type": "text", "text": "U"}]}, call, result]}
    _, turn = translate(request, "interactions", "interactions", MODELS["gemini"])
    assert other.encode() in turn.body and in_id.encode() not in turn.body
    assert codes(turn) == ["signature_dropped"] and "overrules" in turn.notes[0].message
