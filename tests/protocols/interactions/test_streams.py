"""Interactions streams and whole responses, in both directions."""

import json

import pytest
from google import genai

from streamsig import Decoder, MalformedError, StreamsigError, TruncatedError, translate_response
from streamsig import events as ev
from streamsig.protocols import recognise
from tests.support import signatures
from tests.support.clients import KEY, SHARED_TLS, answering, replayed
from tests.support.reading import payloads, read, read_fixture, run, seen_by
from tests.support.streams import (
    PROTOCOLS,
    Say,
    Think,
    Use,
    events,
    interactions_turn,
    signed_turn,
    sse,
    stream,
    unfinished_stream,
    whole,
)

OTHERS = [name for name in PROTOCOLS if name != "interactions"]
THOUGHT, CALL = signatures.gemini("thought"), signatures.shapeless("call")
SIGNED = [Think("why", THOUGHT), Say("answer"), Use("a", "f", {"n": 1}, CALL), Use("b", "f", {})]
TEXT = {"type": "model_output"}, {"type": "text", "text": "so far"}


def decoded(raw):
    decoder = Decoder("interactions")
    return decoder.feed(raw) + decoder.close(), decoder.notes


def sdk_events(raw):
    options = {"base_url": "http://127.0.0.1", "httpx_client": answering(raw)} | SHARED_TLS
    client = genai.Client(api_key=KEY, http_options=options)
    return list(client.interactions.create(model="m", input="Hi", stream=True))


@pytest.mark.parametrize("client", PROTOCOLS)
def test_signatures_come_home_on_their_steps(client):
    steps = replayed("interactions", client, stream("interactions", SIGNED))["input"]
    assert [(step["type"], step.get("signature") or None) for step in steps[1:5]] == [
        ("thought", THOUGHT),
        ("model_output", None),
        ("function_call", CALL),
        ("function_call", None),
    ]
    assert steps[1]["summary"] == [{"type": "text", "text": "why"}]


def test_a_text_that_was_kept_delta_by_delta_goes_back_as_one():
    content = replayed("claude", "interactions", stream("claude", [Say("a b")], size=1))["messages"][1]["content"]
    assert [block["text"] for block in content] == ["a b"]


@pytest.mark.parametrize("client", OTHERS)
def test_a_signed_search_comes_home_whole(client):
    raw = read_fixture("interactions/signed-search.sse")
    _, _, call, result, answer, _ = replayed("interactions", client, raw)["input"]
    assert (call["id"], call["arguments"], result["call_id"]) == (
        "s4t6w2hb",
        {"queries": ["Zürich weather"]},
        call["id"],
    )
    assert call["signature"] == result["signature"] == signatures.gemini()
    assert answer["content"][0]["text"] == "In Zürich, it is 4 °C."


def test_a_signature_that_follows_its_call_is_put_back_on_it():
    call = {"type": "function_call", "id": "a", "name": "f"}, {"type": "thought_signature", "signature": CALL}
    raw = sse(*interactions_turn(call, ({"type": "function_call", "id": "b", "name": "f"},)))
    assert [step.get("signature") for step in replayed("interactions", "responses", raw)["input"][1:3]] == [CALL, None]


@pytest.mark.parametrize("upstream", PROTOCOLS)
def test_the_sdk_is_told_that_a_cut_stream_failed(upstream):
    *_, error, last = sdk_events(run(upstream, "interactions", unfinished_stream(upstream))[0])
    assert "ended before" in error.error.message
    assert (last.event_type, last.interaction.status) == ("interaction.completed", "failed")


def test_an_early_done_does_not_hide_the_failure_from_the_sdk():
    out, transcoder = run("interactions", "interactions", unfinished_stream("interactions") + sse("[DONE]"))
    assert isinstance(transcoder.error, TruncatedError)
    assert sdk_events(out)[-1].interaction.status == "failed"


def test_a_failure_is_relayed_with_both_its_events():
    raw = run("claude", "interactions", read_fixture("claude/overloaded.sse"))[0]
    out, transcoder = run("interactions", "interactions", raw)
    assert (out, transcoder.error.kind) == (raw, "overloaded")


@pytest.mark.parametrize(
    ("status", "stop"),
    [
        ("completed", "end_turn"),
        *((cut, "max_tokens") for cut in ("incomplete", "budget_exceeded", "requires_continuation")),
        *((failure, None) for failure in ("failed", "cancelled", "in_progress")),
    ],
)
def test_each_status_ends_the_turn_honestly(status, stop):
    seen = seen_by("claude", "interactions", sse(*interactions_turn(TEXT, status=status)))
    assert (seen.text, seen.stop, bool(seen.error)) == ("so far", stop, stop is None)


def test_a_cut_call_never_stops():
    call = {"type": "function_call", "id": "a", "name": "f"}, {"type": "arguments_delta", "arguments": '{"n":'}
    raw = run("interactions", "claude", sse(*interactions_turn(call, status="requires_action")))[0]
    seen = seen_by("interactions", "claude", raw)
    assert (seen.closed_calls, seen.stop) == (0, "incomplete")
    assert json.loads(translate_response(raw, upstream="claude", client="interactions"))["steps"] == []


@pytest.mark.parametrize("upstream", OTHERS)
def test_a_whole_response_has_the_steps_of_the_stream(upstream):
    body = json.dumps(whole(upstream, signed_turn(upstream))).encode()
    answer = json.loads(translate_response(body, upstream=upstream, client="interactions"))
    thought, text, call = answer["steps"]
    assert (answer["status"], answer["usage"]["total_tokens"]) == ("requires_action", 1050)
    assert (thought["summary"][0]["text"], thought["signature"].partition(":")[0]) == ("why", upstream)
    assert (text["content"][0]["text"], call["arguments"]) == ("answer", {"n": 10**30})


def test_a_whole_response_decodes_as_its_stream_does():
    def meaning(raw):
        return [event for event in decoded(raw)[0] if not isinstance(event, ev.Start | ev.ArgumentsDelta)]

    assert meaning(json.dumps(whole("interactions", SIGNED)).encode()) == meaning(stream("interactions", SIGNED))


def test_a_failed_whole_response_raises_its_error_and_is_relayed_as_it_is():
    error = {"code": "resource_exhausted", "message": "Slow down."}
    body = json.dumps({"object": "interaction", "status": "failed", "errors": [error]}).encode()
    with pytest.raises(StreamsigError, match="Slow down") as caught:
        translate_response(body, upstream="interactions", client="chat")
    assert caught.value.kind == "rate_limit"
    assert translate_response(body, upstream="interactions", client="interactions") == body


def test_citations_count_the_bytes_of_their_own_step():
    source = {"type": "url_citation", "url": "https://example.com", "title": "t", "start_index": 3, "end_index": 7}
    cited = {"type": "model_output"}, {"type": "text", "text": "é 😀"}, {"type": "x", "annotations": [source]}
    raw = sse(*interactions_turn(TEXT, ({"type": "thought", "signature": THOUGHT},), cited))
    assert [(one.start, one.end) for one in decoded(raw)[0] if isinstance(one, ev.Citation)] == [(8, 9)]
    out = run("interactions", "interactions", raw, edit=lambda event: [event])[0]
    assert [event["delta"]["annotations"] for event in payloads(out) if "annotations" in str(event)] == [[source]]


def test_another_upstreams_search_is_shown_and_never_sent_on():
    raw = read_fixture("claude/redacted-search.sse")
    out = run("claude", "interactions", raw)[0]
    searches = [event for event in decoded(out)[0] if isinstance(event, ev.Search)]
    assert [query for search in searches for query in search.queries] == ["Fuji height"]
    assert [source.url in raw.decode() for search in searches for source in search.sources] == [True]
    assert not any("Unknown" in repr(event) for event in sdk_events(out))
    sent = json.dumps(replayed("claude", "interactions", raw))
    assert "srvtoolu_01" in sent and "_ss_" not in sent


def test_an_image_crosses_both_ways():
    raw = read_fixture("gemini/image.sse")
    (image,) = (event for event in decoded(run("gemini", "interactions", raw)[0])[0] if isinstance(event, ev.Image))
    (part,) = (part for part in replayed("gemini", "interactions", raw)["contents"][1]["parts"] if "inlineData" in part)
    assert part["inlineData"] == {"mimeType": image.media_type, "data": image.data}
    assert part["thoughtSignature"] in raw.decode()


@pytest.mark.parametrize(
    "step",
    [
        ({"type": "code_execution_call", "id": "c"}, {"type": "code_execution_call", "arguments": {"code": "1"}}),
        ({"type": "model_output"}, {"type": "audio", "data": "QUJD"}),
        ({"type": "model_output"}, {"type": "text", "text": "", "transcript": "some words"}),
        ({"type": "thought"}, {"type": "thought_summary", "content": {"type": "image", "data": "QUJD"}}),
        ({"type": "thought"}, {"type": "text", "text": "some words"}),
    ],
)
def test_output_without_a_counterpart_is_noted(step):
    out, transcoder = run("interactions", "claude", sse(*interactions_turn(step)))
    seen = read("claude", out)
    assert (seen.text, seen.calls, seen.stop) == ("", [], "end_turn")
    assert {note.code for note in transcoder.notes} == {"content_dropped"}


@pytest.mark.parametrize("left_out", ["interaction.created", "step.start"])
def test_events_out_of_order_are_malformed(left_out):
    turn = [event for event in events("interactions", [Say("a")]) if left_out not in str(event)]
    assert isinstance(run("interactions", "chat", sse(*turn))[1].error, MalformedError)


@pytest.mark.parametrize(("given", "expected"), [("gemini", "interactions"), ("interactions", "gemini")])
def test_googles_two_protocols_are_told_apart(given, expected):
    assert recognise(json.dumps(whole(given, SIGNED)).encode()) == given
    assert f"these are {given}" in run(expected, "chat", stream(given, SIGNED))[1].error.message
