"""The signatures that an answer puts in the ids of its calls, for clients that keep nothing else."""

import base64
import json

import pytest

from streamsig import LimitError, Limits, translate_request
from tests.support.reading import payloads, read, seen_by
from tests.support.streams import Say, Think, Use, chat_call, chat_turn, gemini_chunk, gemini_turn, sse, stream, whole

REQUESTS = {"chat": {"messages": [{"role": "user", "content": "U"}]}, "responses": {"input": "U"}}
CALL = {"functionCall": {"name": "f", "args": {}}}
LATE = {"text": "", "thoughtSignature": "c2ln"}
each_client = pytest.mark.parametrize("client", REQUESTS)


def turn_of(client, upstream, **options):
    body = json.dumps(REQUESTS[client]).encode()
    return translate_request(body, client=client, upstream=upstream, model="m", **options)


def streamed_ids(turn, raw):
    return read(turn.client, b"".join(turn.transcoder().stream([raw]))).ids


def whole_ids(turn, answer):
    body = json.loads(turn.translate_response(answer if isinstance(answer, bytes) else json.dumps(answer).encode()))
    if turn.client == "chat":
        return [call["id"] for call in body["choices"][0]["message"]["tool_calls"]]
    return [item["call_id"] for item in body["output"] if "call_id" in item]


def opened(call_id):
    short, _, suffix = call_id.partition("__ss_")
    return short, json.loads(base64.urlsafe_b64decode(suffix + "==")) if suffix else []


@each_client
def test_each_call_carries_the_blocks_since_the_last(client):
    uses = [Use(name, "f", {"n": name}) for name in "abc"]
    blocks = [Think("é\n", "b25l"), Say("日本"), Think("", "dHdv"), uses[0], uses[1], Think("z", "c2l4"), uses[2]]
    expected = [
        ("a", [["claude:b25l", "é\n", 0], ["claude:dHdv", "", 2]]),
        ("b", []),
        ("c", [["claude:c2l4", "z", 2]]),
    ]
    turn = turn_of(client, "claude")
    assert list(map(opened, streamed_ids(turn, stream("claude", blocks)))) == expected
    assert list(map(opened, whole_ids(turn, whole("claude", blocks)))) == expected


@each_client
def test_ids_stay_short_without_a_turn_or_when_switched_off(client):
    raw = stream("claude", [Think("why", "c2ln"), Use("a", "f", {})])
    assert seen_by(client, "claude", raw).ids == ["a"]
    assert streamed_ids(turn_of(client, "claude", carry_in_ids=False), raw) == ["a"]


@each_client
def test_a_late_signature_in_a_whole_answer_reaches_the_first_calls_id(client):
    ids = whole_ids(turn_of(client, "gemini"), gemini_chunk(CALL, CALL, LATE, finishReason="STOP"))
    assert [opened(call_id)[1] for call_id in ids] == [[["gemini-next:c2ln", "", 0]], []]


@pytest.mark.parametrize("parts", [[CALL | {"thoughtSignature": "c2ln"}, CALL], [CALL, CALL, LATE]])
def test_a_chat_client_gets_googles_own_field(parts):
    turn, raw = turn_of("chat", "gemini"), sse(*gemini_turn(*parts))
    expected = {"google": {"thought_signature": "c2ln"}}
    chunks = payloads(b"".join(turn.transcoder().stream([raw])))
    pieces = [piece for chunk in chunks for piece in chunk["choices"][0]["delta"].get("tool_calls", ())]
    assert [(piece["index"], piece["extra_content"]) for piece in pieces if "extra_content" in piece] == [(0, expected)]
    calls = json.loads(turn.translate_response(raw))["choices"][0]["message"]["tool_calls"]
    assert [call.get("extra_content") for call in calls] == [expected, None]


@each_client
@pytest.mark.parametrize("given", ["a__ss_b", "a__ss"])
def test_an_id_that_would_be_cut_at_the_mark_is_replaced(client, given):
    (call_id,) = streamed_ids(turn_of(client, "claude"), stream("claude", [Think("t", "c2ln"), Use(given, "f", {})]))
    short, blocks = opened(call_id)
    assert short.startswith("call_ss_") and blocks == [["claude:c2ln", "t", 0]]


def test_a_signature_in_litellms_id_is_the_calls():
    seen = seen_by("claude", "chat", sse(*chat_turn(chat_call(0, "{}", "call_1__thought__c2ln", "f"))))
    assert (seen.ids, seen.carriers) == (["call_1"], ["gemini-next:c2ln"])


def test_waiting_blocks_count_against_the_limit_until_a_call_takes_them():
    turn, thought = turn_of("chat", "claude", limits=Limits(max_held_bytes=30_000)), Think("x" * 8000, "c2ln")
    with_calls = [block for name in "abcde" for block in (thought, Use(name, "f", {}))]
    assert len(streamed_ids(turn, stream("claude", with_calls, 999))) == 5
    transcoder = turn.transcoder()
    transcoder.feed(stream("claude", [thought] * 5, 999))
    assert isinstance(transcoder.error, LimitError)
