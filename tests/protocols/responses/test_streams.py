"""Responses streams: the decoder and the encoder."""

import pytest

from tests.support import signatures
from tests.support.clients import replayed
from tests.support.reading import payloads, read_fixture, run, seen_by
from tests.support.streams import Say, Think, Use, events, foreign_clients, responses_item, responses_of_items, sse


@foreign_clients("responses")
def test_ciphertext_that_only_the_last_event_holds_comes_home(client):
    turn = events("responses", [Think("why", signatures.gpt()), Use("call_1", "weather", {})])
    for event in turn[:-1]:
        if "item" in event:
            event["item"] = {key: value for key, value in event["item"].items() if key != "encrypted_content"}
    _, reasoning, call, _ = replayed("responses", client, sse(*turn))["input"]
    assert (reasoning["encrypted_content"], reasoning["summary"][0]["text"]) == (signatures.gpt(), "why")
    assert call["call_id"] == "call_1"


@foreign_clients("responses")
def test_interleaved_responses_calls_arrive_whole(client):
    turn = events("responses", [Use("a", "f", {"n": 0}), Use("b", "f", {"n": 1})], size=4)
    first, second = turn[1:6], turn[6:11]
    interleaved = [event for pair in zip(second, first, strict=True) for event in pair]
    assert seen_by(client, "responses", sse(turn[0], *interleaved, turn[-1])).parsed_calls == [
        ("f", {"n": 1}),
        ("f", {"n": 0}),
    ]


@foreign_clients("responses")
@pytest.mark.parametrize(
    "left_out",
    [
        (),
        (".delta",),
        (".delta", "text.done", "arguments.done"),
        (".delta", "part.done", "item.done"),
        (".delta", "t.added", "text.done", "part.done", "arguments.done"),
        (".delta", ".added", ".done"),
    ],
)
def test_responses_content_is_sent_once_whichever_event_has_it(client, left_out):
    turn = events("responses", [Think("why", signatures.gpt()), Say("answer"), Use("a", "f", {"n": 1})])
    seen = seen_by(client, "responses", sse(*(event for event in turn if not event["type"].endswith(left_out))))
    assert (seen.reasoning, seen.text, seen.parsed_calls) == ("why", "answer", [("f", {"n": 1})])


def test_summary_parts_are_joined_with_a_blank_line_and_a_custom_call_has_one_argument():
    item = responses_item(0, Think("one", "C")) | {
        "summary": [{"type": "summary_text", "text": t} for t in ("one", "two")]
    }
    assert seen_by("claude", "responses", sse(*responses_of_items([item]))).reasoning == "one\n\ntwo"
    assert seen_by("chat", "responses", read_fixture("responses/custom-tool.sse")).parsed_calls == [
        ("sql", {"input": 'SELECT "name"\nFROM cities'})
    ]


def test_a_responses_client_is_told_twice_after_response_created():
    assert [event["type"] for event in payloads(run("chat", "responses", b"")[0])] == [
        "response.created",
        "response.in_progress",
        "error",
        "response.failed",
    ]
