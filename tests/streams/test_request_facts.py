"""What a stream does because of the request that it answers. Every answer here is synthetic."""

import json
import random

import pytest

import streamsig
from streamsig import events as ev
from streamsig.conversation import ToolName
from streamsig.streams.context import RepeatableStamps, RequestFacts
from streamsig.translate.whole import translate_whole
from tests.support import signatures
from tests.support.reading import payloads, read, run
from tests.support.streams import (
    CHAT_USAGE,
    PAIRS,
    PROTOCOLS,
    Say,
    Think,
    Use,
    chat_chunk,
    chat_turn,
    compact,
    events,
    frame,
    gemini_chunk,
    gemini_turn,
    sse,
    stream,
    unfinished_stream,
    whole,
)

every_protocol = pytest.mark.parametrize("upstream", PROTOCOLS)
CALL = Use("call_1", "f", {"a": 1})


def answer(upstream, client, *chunks, **facts):
    return run(upstream, client, *chunks, _facts=RequestFacts(**facts))


def whole_answer(upstream, client, body, **facts):
    transcoder = streamsig.Transcoder(upstream, client, _facts=RequestFacts(**facts))
    return json.loads(translate_whole(json.dumps(body).encode(), transcoder)), transcoder


def other(upstream):
    return "chat" if upstream == "claude" else "claude"


@pytest.mark.parametrize(("upstream", "client"), PAIRS)
def test_nothing_after_a_stop_sequence_is_delivered(upstream, client):
    raw = stream(upstream, [Think("END?", "c2ln"), Say("one EN two END three"), CALL], size=4)
    out, transcoder = answer(upstream, client, raw, stop=("END", "never"))
    seen = read(client, out)
    assert (seen.reasoning, seen.text, seen.calls, seen.error) == ("END?", "one EN two ", [], None)
    assert seen.stop in ("stop_sequence", "stop", "STOP", "completed") and b"three" not in out
    assert (transcoder.stop_reason, transcoder.usage.output_tokens) == ("end", 50) and seen.usage


@every_protocol
def test_a_claude_client_is_told_which_sequence_stopped_the_answer(upstream):
    message, _ = whole_answer(upstream, "claude", whole(upstream, [Say("a\n\nQ: b")]), stop=("A:", "\nQ:"))
    assert message["content"] == [{"type": "text", "text": "a\n"}]
    assert (message["stop_reason"], message["stop_sequence"]) == ("stop_sequence", "\nQ:")


def test_the_sequence_that_is_complete_first_wins_however_the_text_is_cut():
    rng = random.Random(1)
    for _ in range(150):
        stop = tuple("".join(rng.choices("ab.", k=rng.randint(2, 4))) for _ in range(2))
        text = "".join(rng.choices("ab.", k=10))
        ends = (
            text[: at - len(one)] for at in range(11) for one in sorted(stop, key=len)[::-1] if text[:at].endswith(one)
        )
        out, _ = answer("chat", "claude", stream("chat", [Say(text)], rng.randint(1, 5)), stop=stop)
        assert read("claude", out).text == next(ends, text), (stop, text)


@pytest.mark.parametrize(("rest", "text", "carriers"), [("D b", "a ", 0), ("E b", "a ENE b", 1), ("", "a EN", 1)])
def test_a_sequence_is_found_across_a_signature_in_the_text(rest, text, carriers):
    raw = sse(*gemini_turn({"text": "a EN"}, {"text": rest, "thoughtSignature": "c2ln"}))
    seen = read("responses", answer("gemini", "responses", raw, stop=("END",))[0])
    assert (seen.text, len(seen.carriers), seen.stop) == (text, carriers, "completed")


def test_only_what_may_begin_a_sequence_is_held_and_a_failure_does_not_lose_it():
    transcoder = streamsig.Transcoder("chat", "claude", _facts=RequestFacts(stop=("far away",)))
    first = transcoder.feed(unfinished_stream("chat"))
    assert read("claude", first).text == "so "
    seen = read("claude", first + transcoder.close())
    assert seen.text == "so far" and seen.error


@every_protocol
def test_a_failure_after_the_stop_sequence_does_not_spoil_the_answer(upstream):
    out, transcoder = answer(upstream, "claude", unfinished_stream(upstream), stop=("far",))
    seen = read("claude", out)
    assert (seen.text, seen.stop, seen.error, transcoder.error) == ("so ", "stop_sequence", None, None)


def test_a_hook_can_still_refuse_an_answer_that_was_stopped():
    def refuse(event):
        return [ev.Failure(streamsig.StreamsigError("no")) if isinstance(event, ev.Finish) else event]

    out, _ = run("chat", "claude", stream("chat", [Say("a END")]), edit=refuse, _facts=RequestFacts(stop=("END",)))
    assert read("claude", out).error["message"] == "no"


def test_late_citations_and_signatures_of_the_output_before_the_stop_are_kept():
    def cited(start, end):
        return {"url_citation": {"url": f"https://a.test/{start}", "start_index": start, "end_index": end}}

    signed = {"type": "reasoning.text", "format": "anthropic-claude-v1", "signature": "c2ln"}
    deltas = {"reasoning": "r"}, {"content": "yes END no"}, {"annotations": [cited(0, 9), cited(8, 10)]}
    out, _ = answer("chat", "responses", sse(*chat_turn(*deltas, {"reasoning_details": [signed]})), stop=("END",))
    _, message, late = payloads(out)[-1]["response"]["output"]
    assert [(one["start_index"], one["end_index"]) for one in message["content"][0]["annotations"]] == [(0, 4)]
    assert late["encrypted_content"] == "claude:c2ln"


def test_too_many_stop_sequences_are_refused():
    for stop in (tuple(map(str, range(257))), ("x" * 1025,)):
        with pytest.raises(streamsig.RequestError, match="at most 256 stop sequences"):
            RequestFacts(stop=stop)


SENT = {"_top": "_top", "a": [{"_top": {"x_y": '"_top": \\'}}, "_top"], "_topmost": 10**30}
MEANT = {"$top": "_top", "a": [{"$top": {"x y": '"_top": \\'}}, "_top"], "_topmost": 10**30}
RENAMED = {
    "tools": {"odata_get": ToolName("odata.get")},
    "argument_names": {"odata_get": {"_top": "$top", "x_y": "x y"}},
}
TWO_CALLS = [Use("call_1", "odata_get", SENT), Use("call_2", "other", SENT)]


@every_protocol
@pytest.mark.parametrize("size", [1, 3, 1000])
@pytest.mark.parametrize("is_native", [False, True])
def test_names_and_keys_are_restored_in_their_own_tools_calls(upstream, size, is_native):
    client = upstream if is_native else other(upstream)
    out, transcoder = answer(upstream, client, *map(frame, events(upstream, TWO_CALLS, size)), **RENAMED)
    assert read(client, out).parsed_calls == [("odata.get", MEANT), ("other", SENT)]
    assert transcoder.is_native == is_native and b"odata_get" not in out


@every_protocol
def test_a_relayed_whole_answer_changes_only_in_its_names(upstream):
    body = whole(upstream, TWO_CALLS) | {"novel": "kept"}
    expected = whole(upstream, [Use("call_1", "odata.get", MEANT), TWO_CALLS[1]]) | {"novel": "kept"}
    assert whole_answer(upstream, upstream, body, **RENAMED)[0] == expected
    out, _ = answer(upstream, upstream, compact(body).encode() + b"\n", **RENAMED)  # to a client that wants a stream
    assert read(upstream, out).parsed_calls[0] == ("odata.get", MEANT)


def test_a_relayed_path_of_partial_arguments_is_restored():
    values = [{"jsonPath": "$.a[0]._top.x_y", "numberValue": 1}]
    pieces = {"functionCall": {"name": "odata_get", "willContinue": True}}, {"functionCall": {"partialArgs": values}}
    assert b'"$.a[0].$top.x y"' in answer("gemini", "gemini", sse(*gemini_turn(*pieces)), **RENAMED)[0]


def test_a_cut_call_keeps_the_part_of_a_key_that_came():
    call = {"index": 0, "id": "c", "function": {"name": "odata_get", "arguments": '{"_top" \n:1,"_to'}}
    out, _ = answer("chat", "claude", sse(*chat_turn({"tool_calls": [call]}, stop="length")), **RENAMED)
    assert read("claude", out).calls == [["odata.get", '{"$top":1,"_to']]


def plain_blocks(upstream, body, **facts):
    message, transcoder = whole_answer(upstream, "claude", body, is_plain=True, **facts)
    assert all(note.is_routine for note in transcoder.notes)
    return [block["type"] for block in message["content"]]


@pytest.mark.parametrize("upstream", ["gemini", "responses", "chat", "interactions"])
def test_a_plain_request_gets_no_thinking_block_without_text(upstream):
    def body(text, *rest):
        return whole(upstream, [Think(text, signatures.ISSUE[upstream]()), *rest])

    assert plain_blocks(upstream, body("", Say("Hi"))) == plain_blocks(upstream, body("\n\n", Say("Hi"))) == ["text"]
    assert plain_blocks(upstream, body("why", Say("Hi"))) == ["thinking", "text"]
    assert plain_blocks(upstream, body("why", Say("Hi")), hides_reasoning=True) == ["text"]
    assert plain_blocks(upstream, body("", CALL)) == ["thinking", "tool_use"]
    assert plain_blocks(upstream, body("", Say("Hi")), needs_signatures=True) == ["thinking", "text"]


def test_a_plain_request_keeps_the_signatures_of_an_image_and_of_a_first_call():
    signed = {"thoughtSignature": "c2ln"}
    image = {"inlineData": {"mimeType": "image/png", "data": "AAAA"}}
    assert plain_blocks("gemini", gemini_chunk(image | signed, finishReason="STOP")) == ["thinking", "text"]
    raw = sse(*gemini_turn({"functionCall": {"name": "f"}}, {"text": ""} | signed))
    assert read("claude", answer("gemini", "claude", raw, is_plain=True)[0]).carriers == ["gemini-next:c2ln"]


def test_reasoning_that_begins_with_white_space_keeps_it():
    out, _ = answer("chat", "claude", stream("chat", [Think("\n why")], size=1), is_plain=True)
    assert read("claude", out).reasoning == "\n why"


@every_protocol
@pytest.mark.parametrize("is_native", [False, True])
def test_the_stop_reason_and_the_upstreams_id_are_known_on_every_path(upstream, is_native):
    client = upstream if is_native else other(upstream)
    for blocks, reason in ([Say("Hi")], "end"), ([CALL], "tool_calls"):
        streamed = answer(upstream, client, stream(upstream, blocks))[1]
        for transcoder in streamed, whole_answer(upstream, client, whole(upstream, blocks))[1]:
            assert (transcoder.stop_reason, transcoder.response_id[-11:]) == (reason, whole_id(upstream))
            assert transcoder.is_stored == (upstream == "interactions")
    assert answer(upstream, client, unfinished_stream(upstream))[1].stop_reason is None


def whole_id(upstream):
    return "01Synthetic" if upstream == "claude" else "Synthetic01"


def test_a_made_up_id_is_not_the_upstreams():
    assert answer("gemini", "chat", sse({"candidates": [{"finishReason": "STOP"}]}))[1].response_id is None


def test_a_response_is_stored_if_it_says_so():
    body = whole("responses", [Say("Hi")]) | {"store": True}
    assert whole_answer("responses", "chat", body)[1].is_stored
    assert answer("responses", "responses", frame({"type": "response.created", "response": body}))[1].is_stored


def test_a_named_id_does_not_move_the_streams_own():
    first, second = RepeatableStamps(b"seed"), RepeatableStamps(b"seed")
    named = first.id_for("a")
    assert first.new_id() == second.new_id() and named == second.id_for("a") != second.id_for("b")


@pytest.mark.parametrize("last", [chat_chunk(), chat_chunk({"content": ""})])
def test_usage_that_only_the_gateway_asked_for_is_counted_and_not_relayed(last):
    frames = [frame(one) for one in (*chat_turn({"content": "Hi"})[:-2], last | {"usage": CHAT_USAGE}, "[DONE]")]
    for chunks in frames, [b"".join(frames)]:
        out, transcoder = answer("chat", "chat", *chunks, hides_usage=True)
        assert (out, transcoder.usage.input_tokens) == (b"".join(frames[:-2] + frames[-1:]), 1000)
        assert answer("chat", "chat", *chunks)[0] == b"".join(frames)


def test_a_chunk_with_usage_and_output_is_relayed():
    raw = sse(*(chunk | {"usage": CHAT_USAGE} for chunk in chat_turn({"content": "Hi"})[:-2]), "[DONE]")
    assert answer("chat", "chat", raw, hides_usage=True)[0] == raw


@every_protocol
@pytest.mark.parametrize("empty", [b"data: \n\n", b"data:\n\n", b"data:  \n\n", b"event: ping\n\n", b"retry: 9\n\n"])
def test_a_frame_without_data_is_not_relayed(upstream, empty):
    frames = [*map(frame, events(upstream, [Say("Hi")])), b": comment\n\n"]
    assert run(upstream, upstream, *(piece for one in frames for piece in (one, empty)))[0] == b"".join(frames)


def prompt(text, **more):
    return json.dumps({"messages": [{"role": "user", "content": text}], **more}).encode()


@every_protocol
@pytest.mark.parametrize("is_native", [False, True])
def test_a_prompt_that_was_certainly_cut_ends_as_an_overflow(upstream, is_native):
    client, sent = upstream if is_native else other(upstream), prompt("word " * 2000)  # each answer counts 1000 tokens
    out, transcoder = answer(upstream, client, stream(upstream, [Say("Hi")]), sent_body=sent)
    assert transcoder.error.kind == "context_overflow" and "read 1000 tokens" in read(client, out).error["message"]
    with pytest.raises(streamsig.UpstreamError, match="cut the rest"):
        whole_answer(upstream, client, whole(upstream, [Say("Hi")]), sent_body=sent)


@pytest.mark.parametrize("client", ["chat", "claude"])
@pytest.mark.parametrize(
    ("sent", "counted", "outcome"),
    [
        (prompt("word " * 900), 1000, "fine"),
        (prompt("word " * 9000), 0, "fine"),
        (prompt([{"type": "image_url", "image_url": {"url": "a/" * 9000}}]), 20, "fine"),
        (prompt("<think>" + "word " * 9000 + "</think>Hi"), 20, "fine"),
        (prompt("=" * 9000), 200, "fine"),
        (prompt("word " * 1200), 1000, "doubt"),
        (prompt("word " * 900), 1024, "doubt"),
        (prompt("word " * 1200), 1024, "cut"),
        (prompt("字" * 9000), 1000, "cut"),
        (prompt("Hi", tools=[{"function": {"description": "word " * 2000}}]), 1000, "cut"),
    ],
    ids=range(10),
)
def test_the_counts_decide_between_an_overflow_and_a_warning(client, sent, counted, outcome):
    body = whole("chat", [Say("Hi")]) | {"usage": {"prompt_tokens": counted, "completion_tokens": 1}}
    try:
        notes = whole_answer("chat", client, body, sent_body=sent)[1].notes
    except streamsig.UpstreamError:
        assert outcome == "cut"
    else:
        assert [(note.place, note.is_routine) for note in notes] == {"fine": [], "doubt": [("prompt", False)]}[outcome]


def test_an_answer_that_used_its_whole_limit_at_such_a_host_was_cut():
    for limit, reason in (50, "max_tokens"), (51, "end_turn"):
        sent = prompt("Hi", max_output_tokens=limit)
        out, _ = answer("responses", "claude", stream("responses", [Say("Hi")]), sent_body=sent)
        assert read("claude", out).stop == reason
