"""Synthetic answers that are untidy or broken: a failure never looks like success, and nothing vanishes."""

import copy
import json
from random import Random

import pytest

from streamsig import Decoder, Encoder, Limits, StreamsigError, UsageError, events, transcode, translate_response
from streamsig.formats.object_check import ObjectCheck
from streamsig.protocols import NAMES
from streamsig.streams.context import Budget, RepeatableStamps
from streamsig.streams.search import Offsets
from tests.support import streams
from tests.support.reading import read, run, seen_by
from tests.support.streams import (
    CROSS,
    PAIRS,
    Say,
    Think,
    Use,
    chat_call,
    chat_turn,
    gemini_turn,
    sse,
    stream,
    whole,
)


@pytest.mark.parametrize(("upstream", "client"), PAIRS)
@pytest.mark.parametrize("error", [b'error: {"message":"boom"}', b"event: error\ndata: boom"])
def test_a_frame_that_calls_itself_an_error_is_one(upstream, client, error):
    out, _ = run(
        upstream,
        client,
        stream(upstream, [Say("a")]).split(b"\n\n")[0].split(b"\r\n\r\n")[0] + b"\n\n",
        error + b"\n\n",
        b"data: [DONE]\n\n",
    )
    assert "boom" in read(client, out).error["message"]


@pytest.mark.parametrize("client", NAMES)
def test_done_inside_a_call_is_an_error(client):
    assert seen_by(client, "chat", sse(*chat_turn(chat_call(0, "", "a", "rm"), stop=None))).error


@pytest.mark.parametrize(("word", "stop"), [("ABORT", None), ("Max_Tokens", "max_tokens"), ("sensitive", "refusal")])
def test_stop_reasons_share_one_vocabulary(word, stop):
    assert seen_by("claude", "chat", sse(*chat_turn({"content": "a"}, stop=word))).stop == stop
    assert seen_by("claude", "gemini", sse(*gemini_turn({"text": "a"}, stop=word))).stop == stop


@pytest.mark.parametrize("padding", [0, 20_000])
@pytest.mark.parametrize("arguments", ['{"a":"%s', '{"a":"%s",}', '["%s"]', '{"a":"%s\n"}', '{"a":"%s"}{'])
def test_bad_arguments_cut_the_turn(arguments, padding):
    raw = sse(*chat_turn(chat_call(0, arguments % ("x" * padding), "a", "f"), stop="tool_calls"))
    assert seen_by("claude", "chat", raw).stop == "max_tokens"
    message = json.loads(translate_response(raw, upstream="chat", client="claude"))
    assert (message["content"], message["stop_reason"]) == ([], "max_tokens")


@pytest.mark.parametrize("size", [1, 7, 9000])
def test_long_arguments_are_valid_wherever_they_are_cut(size):
    text, check = json.dumps({"a": ['é"\\\n', -1.5e30, True, None, {}] * 900}), ObjectCheck(Limits())
    for at in range(0, len(text), size):
        check.add(text[at : at + size])
    assert check.checksum() is not None


@pytest.mark.parametrize(
    "pieces",
    [
        [(0, "{}", "a", "read"), (0, '{"n":1}')],
        [(0, '{"n":1}', "a", "read"), (1, '{"n": 1}', "a", "read")],
        [(0, '{"n"', "a", "read"), (0, ":1}"), (0, '{"n":1}', "a", "read")],
        [(0, '{"n"', "a"), (0, ":1}", None, "read")],
        [(0, "", "a", "re"), (0, "", None, "ad"), (0, '{"n":1}')],
        [(0, '{"n"', "a", "read"), (1, ":1}")],
        [(0, '{"n":1}', "a", "read"), (0, "{}")],
    ],
)
def test_an_untidy_call_arrives_once(pieces):
    seen = seen_by("claude", "chat", sse(*chat_turn(*(chat_call(*piece) for piece in pieces))))
    assert (seen.parsed_calls, seen.stop) == ([("read", {"n": 1})], "tool_use")


@pytest.mark.parametrize(("upstream", "client"), CROSS)
@pytest.mark.parametrize("size", [1, 5, 99])
def test_a_leading_think_tag_is_reasoning(upstream, client, size):
    seen = seen_by(client, upstream, stream(upstream, [Say("<think>a<b</think>\n\n<think>c")], size))
    assert (seen.reasoning, seen.text) == ("a<b", "<think>c")


def output_objects(value, key=None):
    if isinstance(value, list):
        for item in value:
            yield from output_objects(item, key)
    elif isinstance(value, dict):
        if key in ("content", "parts", "output", "message", "summary", "functionCall"):
            yield value
        for name, member in value.items():
            yield from output_objects(member, name) if name not in ("input", "args") else ()


@pytest.mark.parametrize(("upstream", "client"), CROSS)
def test_a_marker_in_any_object_of_output_is_kept_noted_or_refused(upstream, client):
    answer = whole(upstream, [Think("why", "c2ln"), Say("answer"), Use("a", "f", {"n": 1})])
    answer, random = json.loads(answer) if isinstance(answer, bytes) else answer, Random(0)
    for index in range(len(list(output_objects(answer)))):
        for field in ("text", "thinking", "content", "refusal", "result", f"new_{random.random()}"):
            marked, notes = copy.deepcopy(answer), []
            list(output_objects(marked))[index][field] = "MARK"
            try:
                out = translate_response(json.dumps(marked).encode(), upstream=upstream, client=client, notes=notes)
            except StreamsigError:
                continue
            assert b"MARK" in out or notes, (field, marked)


def test_offsets_are_exact_at_any_length():
    text, offsets = "a" * 9000 + "é日😀" * 30_000 + "b" * 9000 + "é!", Offsets(Budget(Limits()))
    offsets.add(text)
    for characters in [*Random(0).sample(range(len(text)), 200), 0, len(text)]:
        size = len(text[:characters].encode())
        assert (offsets.to_bytes(characters), offsets.to_characters(size)) == (size, characters)


def test_a_fault_in_a_hook_is_named_and_raised():
    sent = []
    with pytest.raises(ZeroDivisionError):
        sent.extend(transcode([stream("chat", [Say("a")])], upstream="chat", client="claude", watch=lambda _: 1 / 0))
    assert read("claude", b"".join(sent)).error["message"] == "the watch hook raised ZeroDivisionError"


def test_misuse_is_a_usage_error():
    with pytest.raises(UsageError, match="takes bytes"):
        Decoder("chat").feed("data: x")
    with pytest.raises(UsageError, match="before Start"):
        Encoder("chat").encode(events.TextDelta("a"))


def test_repeatable_stamps_depend_only_on_the_seed():
    raw = sse(*gemini_turn({"functionCall": {"name": "f"}}))
    first, again, other = (run("gemini", "chat", raw, stamps=RepeatableStamps(seed))[0] for seed in (b"a", b"a", b"b"))
    assert first == again != other


@pytest.mark.parametrize("values", [[], [{"jsonPath": "$.path", "stringValue": "/ho", "willContinue": True}]])
def test_a_gemini_call_that_never_continues_is_cut(values):
    call = {"functionCall": {"name": "rm", "partialArgs": values, "willContinue": True}}
    seen = seen_by("claude", "gemini", sse(*gemini_turn(call)))
    assert seen.stop == "max_tokens" and not seen.calls[0][1].endswith("}")


def objects_in(value):
    """Yield an event and the objects of output inside it."""
    yield value
    for key in (
        "choices",
        "candidates",
        "delta",
        "content_block",
        "content",
        "parts",
        "tool_calls",
        "function",
        "item",
    ):
        for member in value[key] if isinstance(value.get(key), list) else [value.get(key)]:
            yield from objects_in(member) if isinstance(member, dict) else ()


@pytest.mark.parametrize("upstream", NAMES)
def test_a_marker_in_a_new_field_of_any_streamed_object_is_noted(upstream):
    turn = streams.events(upstream, [Think("why", "c2ln"), Say("answer"), Use("a", "f", {"n": 1})], 4)
    for at, event in enumerate(turn):
        is_read = isinstance(event, dict) and event.get("type") != "ping"
        for index in range(len(list(objects_in(event))) if is_read else 0):
            marked = copy.deepcopy(turn)
            for earlier in marked[:at]:  # the parser learns to skip the field while it is empty
                for holder in objects_in(earlier) if isinstance(earlier, dict) else ():
                    holder["novel"] = None
            list(objects_in(marked[at]))[index]["novel"] = "MARK"
            decoder = Decoder(upstream)
            decoded = decoder.feed(sse(*marked)) + decoder.close()
            assert isinstance(decoded[-1], events.Finish), decoded[-1]
            assert ["'novel'" in note.message for note in decoder.notes] == [True], marked[at]


@pytest.mark.parametrize(("upstream", "client"), PAIRS)
@pytest.mark.parametrize("name", ["novel", 'odd "name"', "_unread_0", "n" * 99])
def test_a_new_field_in_every_object_changes_no_output(upstream, client, name):
    turn = streams.events(upstream, [Think("why", "c2ln"), Say("answer"), Use("a", "f", {"n": 1})], 4)
    expected = seen_by(client, upstream, sse(*turn))
    for event in turn:
        for holder in list(objects_in(event)) if isinstance(event, dict) else ():
            holder[name] = "x"
    assert seen_by(client, upstream, sse(*turn)) == expected


THOUGHT_THEN_TEXT = "<think>é</think>\n\nIt is blue."
SPAN = {"start_index": THOUGHT_THEN_TEXT.index("blue"), "end_index": THOUGHT_THEN_TEXT.index(".")}
SOURCE = {"url": "https://a.example", **SPAN}
GROUNDING = {
    "groundingChunks": [{"web": {"uri": "https://a.example"}}],
    "groundingSupports": [
        {
            "segment": {"startIndex": SPAN["start_index"] + 1, "endIndex": SPAN["end_index"] + 1},
            "groundingChunkIndices": [0],
        }
    ],
}


@pytest.mark.parametrize(
    ("upstream", "answer"),
    [
        ("chat", streams.chat_chunk({"content": THOUGHT_THEN_TEXT, "annotations": [{"url_citation": SOURCE}]}, "stop")),
        ("gemini", streams.gemini_chunk({"text": THOUGHT_THEN_TEXT}, finishReason="STOP", groundingMetadata=GROUNDING)),
        (
            "responses",
            {"output": [{"type": "message", "content": [{"text": THOUGHT_THEN_TEXT, "annotations": [SOURCE]}]}]},
        ),
    ],
)
def test_citations_move_when_a_think_tag_is_removed(upstream, answer):
    decoder = Decoder(upstream)
    (citation,) = (event for event in decoder.feed(sse(answer)) + decoder.close() if type(event) is events.Citation)
    assert "It is blue."[citation.start : citation.end] == "blue"


@pytest.mark.parametrize(
    "ending",
    [
        {"finish_reason": "abort"},
        {"finish_reason": "error"},
        {"finish_reason": "stop", "native_finish_reason": "MALFORMED_FUNCTION_CALL"},
        {"error": {"message": "boom"}},
    ],
)
def test_a_relayed_failure_that_the_client_would_miss_becomes_an_error(ending):
    last = {"choices": [{"index": 0, "delta": {}, "finish_reason": None} | ending]}
    out, transcoder = run("chat", "chat", sse(streams.chat_chunk({"content": "a"}), last, "[DONE]"))
    assert read("chat", out).error["message"] == transcoder.error.message and b"[DONE]" not in out
    body = json.dumps({"choices": [{"message": {"content": "a"}} | ending]}).encode()
    with pytest.raises(StreamsigError):
        translate_response(body, upstream="chat", client="chat")


def test_a_relayed_stop_reason_fails_visibly_in_each_protocol():
    assert seen_by("claude", "claude", sse(*streams.claude_turn([], stop="error"))).error
    raw = sse(*gemini_turn({"text": "a"}, stop="MALFORMED_FUNCTION_CALL"))
    assert run("gemini", "gemini", raw)[0] == raw


def test_a_completed_event_that_holds_an_error_is_not_relayed_as_a_success():
    turn = streams.events("responses", [Say("a")])
    turn[-1]["response"]["error"] = {"code": "server_error", "message": "boom"}
    seen = seen_by("responses", "responses", sse(*turn))
    assert (seen.stop, seen.error["message"]) == (None, "boom")


@pytest.mark.parametrize("call", [{"args": {}}, {"id": "a"}])
def test_a_nameless_gemini_call_is_an_error(call):
    assert "no name" in seen_by("claude", "gemini", sse(*gemini_turn({"functionCall": call}))).error["message"]
