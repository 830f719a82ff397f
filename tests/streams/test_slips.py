"""Synthetic answers from servers that are nearly compatible, each of which has only one right reading."""

import json

import pytest

from streamsig import Transcoder
from streamsig.protocols import NAMES
from streamsig.protocols.chat import details
from tests.support.reading import payloads, read, run, seen_by
from tests.support.streams import (
    Say,
    Use,
    chat_call,
    chat_turn,
    claude_block,
    claude_turn,
    events,
    frame,
    gemini_turn,
    pieces,
    responses_turn,
    sse,
    whole,
)

ARGUMENTS = {"a": {"a": 'say "{hi}"'}, "b": [1.5, True]}
TEXT = json.dumps(ARGUMENTS)
STREAMS_ARGUMENTS = ("chat", "claude", "responses")


def other(upstream):
    return "claude" if upstream == "chat" else "chat"


def event(kind, **members):
    return {"type": f"response.{kind}", "output_index": 0, **members}


def call_in(upstream, fragments, final="", is_cut=False):
    if upstream == "chat":
        deltas = [chat_call(0, fragment) for fragment in fragments]
        return sse(*chat_turn(chat_call(0, "", "c", "f"), *deltas, stop="length" if is_cut else "tool_calls"))
    if upstream == "claude":
        deltas = [{"type": "input_json_delta", "partial_json": fragment} for fragment in fragments]
        block = claude_block(0, {"type": "tool_use", "id": "c", "name": "f", "input": {}}, *deltas)
        return sse(*claude_turn(block, "max_tokens" if is_cut else "tool_use"))
    item = {"type": "function_call", "call_id": "c", "name": "f"}
    deltas = [event("function_call_arguments.delta", delta=fragment) for fragment in fragments]
    done = event("output_item.done", item=item | {"arguments": final})
    return sse(*responses_turn([event("output_item.added", item=item), *deltas, done]))


def assert_calls_with(arguments, upstream, raw):
    out, transcoder = run(upstream, other(upstream), raw)
    seen = read(other(upstream), out)
    assert (seen.parsed_calls, transcoder.notes) == ([("f", arguments)], [])
    assert seen.stop in ("tool_use", "tool_calls")


@pytest.mark.parametrize("upstream", STREAMS_ARGUMENTS)
def test_cumulative_arguments_are_sent_once(upstream):
    for first in range(1, len(TEXT)):
        for step in (1, 7, 100):
            fragments = [TEXT[:end] for end in range(first, len(TEXT), step)] + [TEXT]
            assert_calls_with(ARGUMENTS, upstream, call_in(upstream, fragments, TEXT))


@pytest.mark.parametrize("upstream", STREAMS_ARGUMENTS)
@pytest.mark.parametrize(
    "fragments", [['{"a":', '{"a":1}', "}"], ['{"a":', '{"a":', '{"a":1.', "5}}}"], ['{"', '{"', ":1}"]]
)
def test_a_nested_object_is_not_taken_for_cumulative_arguments(upstream, fragments):
    assert_calls_with(json.loads("".join(fragments)), upstream, call_in(upstream, fragments))


@pytest.mark.parametrize("upstream", STREAMS_ARGUMENTS)
def test_a_later_fragment_may_equal_the_first(upstream):
    assert_calls_with({"a": {"a": {"b": 1}}}, upstream, call_in(upstream, ['{"a":', " ", '{"a":', '{"b":1}}}']))
    assert_calls_with({"a": [{"{": 1}]}, upstream, call_in(upstream, ['{"', 'a":[', '{"', '{"', ":1}]}"]))


@pytest.mark.parametrize("upstream", ["chat", "claude"])
@pytest.mark.parametrize("fragments", [['{"a":', '{"a":1}'], ['"{\\"a\\":'], ['"no object"']])
def test_a_cut_call_is_not_repaired(upstream, fragments):
    seen = seen_by(other(upstream), upstream, call_in(upstream, fragments, is_cut=True))
    assert seen.calls == [["f", "".join(fragments)]]


@pytest.mark.parametrize("upstream", STREAMS_ARGUMENTS)
@pytest.mark.parametrize("arguments", [ARGUMENTS, {}])
@pytest.mark.parametrize("size", [1, 5, 1000])
def test_arguments_that_were_encoded_twice_are_decoded(upstream, arguments, size):
    quoted = json.dumps(json.dumps(arguments))
    assert_calls_with(arguments, upstream, call_in(upstream, pieces(quoted, size), quoted))


def test_gemini_arguments_may_be_a_string():
    assert_calls_with(ARGUMENTS, "gemini", sse(*gemini_turn({"functionCall": {"name": "f", "args": TEXT}})))


def changed(value, change, path=()):
    if isinstance(value, dict):
        return {key: changed(member, change, (*path, key)) for key, member in value.items()}
    if isinstance(value, list):
        return [changed(member, change, path) for member in value]
    return change(value, path)


def answers(upstream, change):
    blocks = [Say("Hi"), Use("c1", "f", {"a": "b"})]
    body = whole(upstream, blocks)
    yield sse(*changed(list(events(upstream, blocks)), change))
    yield json.dumps(changed(json.loads(body) if isinstance(body, bytes) else body, change)).encode()


@pytest.mark.parametrize("upstream", NAMES)
def test_numbers_may_be_strings_and_ids_numbers(upstream):
    def slip(value, path):
        if path and path[-1] in ("id", "call_id", "item_id", "responseId"):
            return 7
        return str(value) if type(value) is int else value

    for odd, clean in zip(answers(upstream, slip), answers(upstream, lambda value, _: value), strict=True):
        assert seen_by(other(upstream), upstream, odd) == seen_by(other(upstream), upstream, clean)
        assert run(upstream, upstream, odd)[1].error is None


@pytest.mark.parametrize("upstream", NAMES)
@pytest.mark.parametrize("bad", ["unknown", 1.5, True, [1], {"total": 1}])
def test_a_bad_count_costs_only_itself(upstream, bad):
    for raw in answers(upstream, lambda value, path: bad if "usage" in "".join(path) else value):
        out, transcoder = run(upstream, other(upstream), raw)
        seen = read(other(upstream), out)
        assert (seen.text, seen.parsed_calls, seen.error) == ("Hi", [("f", {"a": "b"})], None)
        assert "usage" in {note.place for note in transcoder.notes}


@pytest.mark.parametrize("is_reasoning", [False, True])
@pytest.mark.parametrize("in_item", [False, True])
@pytest.mark.parametrize("is_done", [False, True])
@pytest.mark.parametrize(("announced", "deltas"), [("Hi you", []), ("Hi", [" you"]), ("Hi you", ["Hi", " you"])])
def test_text_in_an_added_event_is_sent_once(is_reasoning, in_item, is_done, announced, deltas):
    kind, field, part_event, delta_event = ("message", "content", "content_part", "output_text")
    if is_reasoning:
        kind, field, part_event, delta_event = (
            "reasoning",
            "summary",
            "reasoning_summary_part",
            "reasoning_summary_text",
        )
    item, part = {"type": kind, "id": "i"}, {"text": announced}
    sent = [event("output_item.added", item=item | {field: [part] if in_item else []})]
    sent += [] if in_item else [event(f"{part_event}.added", part=part)]
    sent += [event(f"{delta_event}.delta", delta=delta) for delta in deltas]
    sent += [event("output_item.done", item=item)] if is_done else []
    seen = seen_by("chat", "responses", sse(*responses_turn(sent)))
    assert (seen.reasoning, seen.text) == (("Hi you", "") if is_reasoning else ("", "Hi you"))


def test_ciphertext_that_only_an_added_event_has_is_noted():
    item = {"type": "reasoning", "id": "rs_1"}
    sent = [event("output_item.added", item=item | {"encrypted_content": "x"}), event("output_item.done", item=item)]
    _, transcoder = run("responses", "chat", sse(*responses_turn(sent)))
    assert [note.code for note in transcoder.notes] == ["signature_dropped"]


def test_a_signature_in_litellms_own_field_is_carried():
    delta = chat_call(0, "{}", "c", "f")
    delta["tool_calls"][0]["provider_specific_fields"] = {"thought_signature": "c2ln"}
    assert seen_by("claude", "chat", sse(*chat_turn(delta, stop="tool_calls"))).carriers == ["gemini-next:c2ln"]


def test_an_entry_that_keeps_gaining_keys_is_encoded_once(monkeypatch):
    encoded = []
    carry_entry = details.carry_entry
    monkeypatch.setattr(details, "carry_entry", lambda fields: encoded.append(len(fields)) or carry_entry(fields))
    entry = {"type": "reasoning.text", "format": "other-v1", "index": 0, "text": "x"}
    deltas = [{"reasoning_details": [entry | {f"key{number}": 1}]} for number in range(500)]
    assert seen_by("claude", "chat", sse(*chat_turn(*deltas))).reasoning == "x" * 500
    assert encoded == [504]


@pytest.mark.parametrize("first_number", [0, 1, 10])
def test_keepalives_in_a_relayed_stream_leave_the_numbers_in_order(first_number):
    sent = [one | {"sequence_number": first_number + at} for at, one in enumerate(events("responses", [Say("Hi")]))]
    transcoder = Transcoder("responses", "responses")
    out = b"".join(transcoder.feed(frame(one)) + transcoder.keepalive() + transcoder.keepalive() for one in sent)
    seen = list(payloads(out))
    assert [one["sequence_number"] for one in seen] == list(range(first_number, first_number + 3 * len(sent) - 2))
    assert [one | {"sequence_number": 0} for one in seen[::3]] == [one | {"sequence_number": 0} for one in sent]
