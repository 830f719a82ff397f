"""Interactions streams that fail in odd ways, or put things in odd places. All are synthetic."""

import json

import pytest

from streamsig import LimitError, Limits, StreamsigError, translate_response
from tests.support import signatures
from tests.support.clients import replayed
from tests.support.reading import read, run, seen_by, steady
from tests.support.streams import PROTOCOLS, interactions_turn, sse

OTHERS = [name for name in PROTOCOLS if name != "interactions"]
FIRST, SECOND = signatures.gemini("first"), signatures.gemini("second")
TEXT = {"type": "model_output"}, {"type": "text", "text": "so far"}
CALL = {"type": "function_call", "id": "a", "name": "f", "arguments": {}}
BOOM = {"code": "internal", "message": "boom"}


def update(status):
    return {"event_type": "interaction.status_update", "interaction_id": "", "status": status}


def before_the_end(*events):
    *opening, completed, done = interactions_turn(TEXT)
    return [*opening, *events, completed, done]


def ending_with(*steps, **fields):
    turn = interactions_turn(*steps)
    turn[-2]["interaction"] |= fields
    return turn


def unstopped(turn):
    return [event for event in turn if "step.stop" not in str(event)]


def arguments(value):
    return {"type": "arguments_delta", "arguments": value}


def signature(value):
    return {"type": "thought_signature", "signature": value}


FAILURES = [
    (before_the_end(update("failed")), "failed"),
    (before_the_end(update("cancelled"))[:-2], "cancelled"),
    (before_the_end(update("failed"), {"event_type": "error", "error": BOOM}), "boom"),
    (before_the_end({"event_type": "interaction.cancelled"}), "cancelled"),
    (before_the_end({"event_type": "interaction.failed", "interaction": {"errors": [BOOM]}}), "boom"),
    (before_the_end({"event_type": "step.progress", "error": BOOM}), "boom"),
    (before_the_end({"error": BOOM}), "boom"),
    (ending_with(TEXT, error=BOOM), "boom"),
    (ending_with(TEXT, status=None, errors=[BOOM]), "boom"),
    (ending_with(TEXT, status="cancelled", errors=[BOOM]), "boom"),
    (ending_with(TEXT, status="IN_PROGRESS"), "still"),
    (interactions_turn((*TEXT, {"type": "error", "error": BOOM})), "boom"),
]


@pytest.mark.parametrize("client", PROTOCOLS)
@pytest.mark.parametrize(("turn", "wording"), FAILURES)
def test_a_failure_in_any_place_reaches_the_client(turn, wording, client):
    out, transcoder = run("interactions", client, sse(*turn))
    seen = read(client, out)
    assert wording in transcoder.error.message
    assert (seen.text, seen.stop) == ("so far", None) and wording in str(seen.error)


def test_a_steps_error_follows_its_content_and_keeps_its_kind():
    step = {"type": "model_output", "content": [TEXT[1]], "error": {"code": 8, "message": "boom"}}
    out, transcoder = run("interactions", "claude", sse(*interactions_turn((step,))))
    assert (read("claude", out).text, transcoder.error.kind) == ("so far", "rate_limit")
    with pytest.raises(StreamsigError, match="boom"):
        body = json.dumps({"status": "completed", "steps": [step]}).encode()
        translate_response(body, upstream="interactions", client="chat")
    step["error"] = {"code": 0}
    assert seen_by("claude", "interactions", sse(*interactions_turn((step,)))).stop == "end_turn"


def test_diagnostics_of_a_success_are_noted():
    _, transcoder = run("interactions", "claude", sse(*ending_with(TEXT, errors=[BOOM])))
    assert (transcoder.error, [note.place for note in transcoder.notes]) == (None, ["errors"])


def test_a_cut_that_a_status_update_announced_stands():
    assert seen_by("claude", "interactions", sse(*before_the_end(update("incomplete")))).stop == "max_tokens"


@pytest.mark.parametrize(
    "turn",
    [
        unstopped(interactions_turn((CALL,))),
        unstopped(interactions_turn((CALL, arguments('{"n":')))),
        interactions_turn((CALL | {"arguments": []},)),
        interactions_turn((CALL, arguments({"n": 1}), arguments({"m": 2}))),
        interactions_turn((CALL, {"type": "json_patch", "patch": "n=1"})),
    ],
)
def test_arguments_are_never_made_up(turn):
    seen = seen_by("claude", "interactions", sse(*turn))
    assert seen.stop == "max_tokens" and seen.calls != [["f", "{}"]]


WHOLE_CALL = CALL | {"arguments": {"n": 1}}
ONE_CALL = [
    unstopped(interactions_turn((CALL, arguments('{"n":1}')))),
    unstopped(interactions_turn((WHOLE_CALL,))),
    interactions_turn((CALL, arguments("{}"), arguments('{"n":1}'))),
    interactions_turn((CALL, arguments({"n": 1}))),
    interactions_turn((CALL, {"type": "arguments", "partial_arguments": '{"n":1}'})),
    interactions_turn(({"type": "function_call"}, arguments('{"n":'), arguments("1}") | {"id": "a", "name": "f"})),
    interactions_turn((WHOLE_CALL,), (WHOLE_CALL,)),
    ending_with(TEXT, steps=[WHOLE_CALL]),
    ending_with((WHOLE_CALL,), steps=[WHOLE_CALL]),
    ending_with((WHOLE_CALL | {"id": None},), steps=[WHOLE_CALL]),
]


@pytest.mark.parametrize("client", OTHERS)
@pytest.mark.parametrize("turn", ONE_CALL)
def test_a_call_in_any_form_runs_once(turn, client):
    seen = seen_by(client, "interactions", sse(*turn))
    ((name, given),) = seen.calls
    assert (name, json.loads(given) if isinstance(given, str) else given, seen.error) == ("f", {"n": 1}, None)


def test_text_that_the_last_event_repeats_is_sent_once():
    turn = ending_with(TEXT, steps=[{"type": "model_output", "content": [TEXT[1]]}])
    assert seen_by("chat", "interactions", sse(*turn)).text == "so far"


@pytest.mark.parametrize("client", PROTOCOLS)
def test_where_the_bytes_are_cut_changes_nothing(client):
    for turn in (*ONE_CALL, *(turn for turn, _ in FAILURES)):
        raw = sse(*turn)
        bytewise = run("interactions", client, *(raw[at : at + 1] for at in range(len(raw))))[0]
        assert steady(bytewise) == steady(run("interactions", client, raw)[0])


def sent_back(client, turn):
    steps = replayed("interactions", client, sse(*turn))["input"][1:-1]
    return [(step["type"], step.get("signature")) for step in steps]


@pytest.mark.parametrize("client", OTHERS)
def test_a_thought_that_never_stops_is_signed_in_its_place(client):
    turn = unstopped(interactions_turn(({"type": "thought"}, signature(FIRST)), (WHOLE_CALL,)))
    assert sent_back(client, turn) == [("thought", FIRST), ("function_call", None)]


@pytest.mark.parametrize("client", OTHERS)
def test_a_second_signature_does_not_replace_the_first(client):
    turn = interactions_turn(({"type": "thought"}, signature(FIRST), signature(SECOND)), (WHOLE_CALL,))
    assert sent_back(client, turn) == [("thought", FIRST), ("thought", SECOND), ("function_call", None)]


@pytest.mark.parametrize("client", OTHERS)
def test_a_thought_without_a_signature_is_not_sent_back(client):
    summary = {"type": "thought_summary", "content": {"type": "text", "text": "why"}}
    turn = interactions_turn(({"type": "thought", "signature": ""}, summary), (WHOLE_CALL,))
    assert sent_back(client, turn) == [("function_call", None)]


@pytest.mark.parametrize("client", OTHERS)
def test_a_thought_that_is_signed_after_the_call_keeps_its_signature(client):
    turn = interactions_turn(({"type": "thought"}, signature(FIRST)), (WHOLE_CALL,))
    turn[3:7] = turn[5:7] + turn[3:5]
    assert ("thought", FIRST) in sent_back(client, turn)


def test_a_late_signature_that_has_no_place_is_noted():
    turn = interactions_turn((WHOLE_CALL, signature(FIRST)), (WHOLE_CALL | {"id": "b"}, signature(SECOND)))
    assert [note.code for note in run("interactions", "chat", sse(*turn))[1].notes] == ["signature_dropped"]


@pytest.mark.parametrize("client", ["chat", "interactions"])
def test_usage_is_read_wherever_it_comes(client):
    turn = ending_with(TEXT, usage={})
    turn[3]["metadata"] = {"total_usage": {"total_output_tokens": 7}}
    assert run("interactions", client, sse(*turn))[1].usage.output_tokens == 7


@pytest.mark.parametrize("kind", ["model_output", "google_search_call", "function_call"])
def test_what_is_kept_of_each_step_counts_against_the_limit(kind):
    turn = interactions_turn(*(({"type": kind, "id": f"{number:0200}", "name": "f"},) for number in range(200)))
    _, transcoder = run("interactions", "chat", sse(*turn), limits=Limits(max_held_bytes=20_000))
    assert isinstance(transcoder.error, LimitError)
