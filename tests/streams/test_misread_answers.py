"""Synthetic answers that hold a call or a signature twice, or in an unusual place. Each must arrive once."""

import json

import pytest

from streamsig import translate_request
from tests.support.reading import read, run
from tests.support.streams import (
    Say,
    chat_call,
    chat_chunk,
    chat_turn,
    compact,
    gemini_turn,
    responses_body,
    sse,
    whole,
)

SIGNATURE, OTHER = "c2lnbmF0dXJl", "b3RoZXI="


def function(arguments, name=None):
    return {"arguments": arguments} | ({"name": name} if name else {})


def legacy(arguments, name=None):
    return {"function_call": function(arguments, name)}


def body_of(*messages, stop="tool_calls"):
    return compact({"id": "c", "choices": [{"message": one, "finish_reason": stop} for one in messages]}).encode()


def seen_in(raw, client="claude"):
    """Return what the client gets, and check that nothing is reported as lost."""
    out, transcoder = run("chat", client, raw + b"\n")
    assert (transcoder.error, [note for note in transcoder.notes if not note.is_routine]) == (None, [])
    return read(client, out)


def streamed(*deltas, stop="tool_calls"):
    return seen_in(sse(*chat_turn(*deltas, stop=stop)))


A, B = '{"n":1}', '{"n":2}'
NEW, OLD = [chat_call(0, A[:3], "a", "f"), chat_call(0, A[3:])], [legacy(A[:3], "f"), legacy(A[3:])]


@pytest.mark.parametrize(
    "deltas",
    [
        [NEW[0] | OLD[0], NEW[1] | OLD[1]],
        [chat_call(0, part, "a", "f") | legacy(part, "f") for part in A],
        [*NEW, *OLD],
        [*OLD, *NEW],
        [NEW[0], OLD[0], NEW[1], OLD[1]],
        [NEW[0], NEW[1] | legacy('{"n": 1}', "f")],
    ],
)
def test_a_call_that_is_mirrored_in_function_call_is_one_call(deltas):
    assert streamed(*deltas).parsed_calls == [("f", {"n": 1})]
    raw = sse(*chat_turn(*deltas, stop="tool_calls"))
    assert run("chat", "chat", raw)[0] == raw


@pytest.mark.parametrize("mirrored", [A, B, '{"n": 2}'])
def test_a_whole_answer_may_mirror_any_of_its_calls(mirrored):
    calls = {"tool_calls": [{"id": "a", "function": function(A, "f")}, {"id": "b", "function": function(B, "f")}]}
    seen = seen_in(body_of(calls | legacy(mirrored, "f")))
    assert (seen.ids, seen.parsed_calls) == (["a", "b"], [("f", {"n": 1}), ("f", {"n": 2})])


@pytest.mark.parametrize("deltas", [NEW, OLD])
def test_a_last_message_may_repeat_the_call_in_both_fields(deltas):
    last = chat_chunk({}, "tool_calls")
    last["choices"][0]["message"] = chat_call(0, A, "a", "f") | legacy(A, "f")
    assert seen_in(sse(*map(chat_chunk, deltas), last, "[DONE]")).parsed_calls == [("f", {"n": 1})]


@pytest.mark.parametrize(("name", "arguments"), [("f", B), ("g", A)])
def test_another_call_in_function_call_is_kept(name, arguments):
    expected = [("f", {"n": 1}), (name, json.loads(arguments))]
    assert streamed(chat_call(0, A, "a", "f") | legacy(arguments, name)).parsed_calls == expected
    seen = streamed(*OLD, chat_call(0, arguments, "b", name))
    assert (seen.parsed_calls, seen.ids[1]) == (expected, "b")


def test_choices_without_an_index_are_parts_of_one_answer():
    parts = {"content": "One. "}, chat_call(0, A, None, "f"), {"content": "Two."} | chat_call(0, B, None, "f")
    chunk = {"choices": [{"delta": part} for part in parts]}
    for raw in body_of(*parts), sse(chunk, chat_chunk({}, "tool_calls")):
        seen = seen_in(raw)
        assert (seen.text, seen.parsed_calls) == ("One. Two.", [("f", {"n": 1}), ("f", {"n": 2})])


PLACES = [
    {"extra_content": {"vertex": {"thought_signature": SIGNATURE}}},
    {"extra_content": {"gateway": {"thoughtSignature": SIGNATURE}}},
    {"extra_content": {"thought_signature": SIGNATURE}},
    {"provider_specific_fields": {"thought_signatures": [SIGNATURE]}},
    {"thought_signature": SIGNATURE, "extra_content": {"google": {"thought_signature": SIGNATURE}}},
    {"thoughtSignature": SIGNATURE},
]


@pytest.mark.parametrize("fields", PLACES)
@pytest.mark.parametrize("holders", [["message"], ["call"], ["function"], ["message", "call"]])
def test_geminis_signature_of_a_call_is_found_wherever_a_gateway_puts_it(fields, holders):
    message = chat_call(0, A, "a", "f")
    call = message["tool_calls"][0]
    for holder in holders:
        {"message": message, "call": call, "function": call["function"]}[holder].update(fields)
    for raw in body_of(message), sse(*chat_turn(message, stop="tool_calls")):
        assert seen_in(raw).carriers == [f"gemini-next:{SIGNATURE}"]


def test_geminis_own_protocol_may_have_the_signature_inside_the_call():
    raw = sse(*gemini_turn({"functionCall": {"name": "f", "thoughtSignature": SIGNATURE}}))
    assert read("claude", run("gemini", "claude", raw)[0]).carriers == [f"gemini-next:{SIGNATURE}"]


@pytest.mark.parametrize(("number", "calls"), [(1, 1), (2, 2)])
def test_a_gemini_call_that_came_in_pieces_may_be_repeated_whole(number, calls):
    call = {"id": "a", "name": "f"}
    pieces = call | {"willContinue": True}, {"partialArgs": [{"jsonPath": "$.n", "numberValue": 1}]}
    raw = sse(*gemini_turn(*({"functionCall": one} for one in (*pieces, call | {"args": {"n": number}}))))
    assert read("claude", run("gemini", "claude", raw)[0]).parsed_calls == [("f", {"n": 1}), ("f", {"n": 2})][:calls]


def listed(*signatures):
    return {"provider_specific_fields": {"thought_signatures": signatures, "refusal": None}}


def test_litellms_signature_of_text_is_carried_before_or_after_the_text():
    for deltas in [{"content": "Hi"} | listed(SIGNATURE)], [{"content": "Hi"}, listed(SIGNATURE), listed(SIGNATURE)]:
        seen = seen_in(sse(*chat_turn(*deltas)), "responses")
        assert (seen.text, seen.carriers) == ("Hi", [f"gemini-next:{SIGNATURE}"])


def test_litellms_list_adds_only_the_signatures_that_no_part_has():
    thought = {"thinking_blocks": [{"type": "thinking", "thinking": "why", "signature": OTHER}]}
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}, "thought_signature": "aW1n"}
    call = chat_call(0, A, f"a__thought__{SIGNATURE}", "f")
    message = thought | {"content": "Hi", "images": [image]} | call | listed(OTHER, "dGV4dA==", "aW1n", SIGNATURE)
    next_parts = [f"gemini-next:{one}" for one in ("dGV4dA==", "aW1n", SIGNATURE)]
    assert seen_in(body_of(message)).carriers == [f"gemini:{OTHER}", *next_parts]


def test_other_output_in_litellms_fields_is_noted_and_a_copy_is_not():
    thinking = {"thinking_blocks": [{"type": "thinking", "thinking": "why"}]}
    delta = thinking | {"provider_specific_fields": thinking | {"tool_results": [{"stdout": "1"}]}}
    notes = run("chat", "claude", sse(*chat_turn(delta)))[1].notes
    assert [note.message.split()[0] for note in notes] == ["'tool_results'"]


@pytest.mark.parametrize("value", [{"city": "Oslo"}, {"type": "cat", "age": 3}, {}, [{"a": 1}], ["a"], 0, 1.5, True])
def test_content_that_the_host_has_parsed_is_text_again(value):
    assert json.loads(seen_in(body_of({"content": value}, stop="stop")).text) == value


def test_a_token_that_came_as_a_number_and_a_lone_part_are_text():
    deltas = {"content": "It is "}, {"content": 42}, {"content": {"type": "text", "text": "."}}
    assert streamed(*deltas, stop="stop").text == "It is 42."
    assert streamed({"reasoning": "6 x "}, {"reasoning": 7}, stop="stop").reasoning == "6 x 7"


@pytest.mark.parametrize(
    ("upstream", "extra", "is_routine"),
    [
        ("chat", {"padding": "abcdefghijklmnop", "cost": {"usd": 0.1, "tier": "flex"}}, True),
        ("gemini", {"trafficType": "ON_DEMAND"}, True),
        ("claude", {"region": "eu-west-1"}, True),
        ("chat", {"warning": "The prompt was shortened."}, False),
        ("chat", {"sources": ["https://a.test"]}, False),
        ("gemini", {"answer": "Yes"}, False),
    ],
)
def test_a_hosts_bookkeeping_is_no_warning(upstream, extra, is_routine):
    _, transcoder = run(upstream, "responses", compact(whole(upstream, [Say("Hi")]) | extra).encode())
    assert {note.is_routine for note in transcoder.notes} == {is_routine}


@pytest.mark.parametrize(("thought", "returns"), [("I should look.", True), ("好", True), ("Hmm", False)])
def test_plain_reasoning_in_the_place_of_ciphertext_never_reaches_openai(thought, returns):
    item = {"type": "reasoning", "id": "rs_1", "summary": [{"text": thought}], "encrypted_content": thought}
    (carrier,) = read("claude", run("responses", "claude", compact(responses_body([item])).encode())[0]).carriers
    step = [{"type": "thinking", "thinking": thought, "signature": carrier}, {"type": "text", "text": "Hello"}]
    user = {"role": "user", "content": "Hi"}
    body = compact({"max_tokens": 9, "messages": [user, {"role": "assistant", "content": step}, user]}).encode()

    def ciphertexts(model):
        sent = json.loads(translate_request(body, client="claude", upstream="responses", model=model).body)
        return [item["encrypted_content"] for item in sent["input"] if "encrypted_content" in item]

    assert (ciphertexts("gpt-5.5"), ciphertexts("qwen3")) == ([], [thought] if returns else [])
