"""Bad input gets the client's own error event, after everything that came before it."""

import json

import pytest

from streamsig import LimitError, Limits, MalformedError, Transcoder, TruncatedError, UsageError, transcode
from tests.support import signatures
from tests.support.reading import payloads, read, run
from tests.support.streams import (
    CROSS,
    PAIRS,
    PROTOCOLS,
    Say,
    Think,
    Use,
    chat_call,
    chat_chunk,
    claude_block,
    claude_turn,
    events,
    frame,
    sse,
    stream,
)


def begun(upstream):
    """A stream up to and including its text."""
    turn = events(upstream, [Say("so far")])
    return sse(*turn[: next(at for at, event in enumerate(turn) if "so far" in str(event)) + 1])


def failed(upstream, client, *chunks, error, saying, text="so far", **options):
    out, transcoder = run(upstream, client, *chunks, stream(upstream, [Say("later")]), **options)
    seen = read(client, out)
    assert isinstance(transcoder.error, error) and saying in transcoder.error.message
    assert (seen.text, seen.stop) == (text, None) and saying in seen.error["message"]
    return seen


WRONG_TYPES = {
    "claude": {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": 5}},
    "gemini": {"candidates": [{"content": {"parts": [{"text": 5}]}}]},
    "responses": {"type": "response.output_text.delta", "output_index": 0, "delta": 5},
    "chat": chat_chunk({"content": 5}),
}


@pytest.mark.parametrize(("upstream", "client"), PAIRS)
class TestEveryPair:
    @pytest.mark.parametrize("data", [b'{"a":', b'{"type":"\xff","id":"\xff","modelVersion":"\xff"}', b'{"a":NaN}'])
    def test_malformed_json(self, upstream, client, data):
        failed(
            upstream, client, begun(upstream) + b"data: %b\n\n" % data, error=MalformedError, saying="malformed JSON"
        )

    def test_wrong_types(self, upstream, client):
        failed(
            upstream, client, begun(upstream), frame(WRONG_TYPES[upstream]), error=MalformedError, saying="got `int`"
        )

    def test_an_html_page(self, upstream, client):
        failed(upstream, client, b"\n<!DOCTYPE html><h1>502</h1>", error=MalformedError, saying="HTML", text="")

    def test_another_protocol(self, upstream, client):
        for other in set(PROTOCOLS) - {upstream}:
            failed(
                upstream, client, stream(other, [Say("a")]), error=MalformedError, saying=f"these are {other}", text=""
            )

    @pytest.mark.parametrize("raw", [b"", b"Bad Gateway\n"])
    def test_no_stream_at_all(self, upstream, client, raw):
        out, transcoder = run(upstream, client, raw)
        assert (
            isinstance(transcoder.error, TruncatedError) and "empty or no stream" in read(client, out).error["message"]
        )

    def test_an_event_past_the_limit(self, upstream, client):
        for ending in (b"", b'"}\n\n'):
            large = b'data: {"a":"' + b"x" * 2000 + ending
            failed(
                upstream,
                client,
                begun(upstream),
                large,
                error=LimitError,
                saying="max_event_bytes=1500",
                limits=Limits(max_event_bytes=1500),
            )

    def test_json_with_too_many_values(self, upstream, client):
        def holding(count):
            return b'data: {"type":"novel","a":"%b","b":[%b0]}\n\n' % (b"," * 1000, b"0," * count)

        limits = Limits(max_json_values=500)
        failed(upstream, client, begun(upstream), holding(500), error=LimitError, saying="values=500", limits=limits)
        assert run(upstream, client, holding(490), stream(upstream, [Say("a")]), limits=limits)[1].error is None

    def test_json_past_the_depth_limit(self, upstream, client):
        def nested(depth):
            return b'data: {"type":"novel","a":%b"[[["%b}\n\n' % (b"[" * (depth - 1), b"]" * (depth - 1))

        failed(upstream, client, begun(upstream), nested(201), error=LimitError, saying="max_json_depth=200")
        failed(upstream, client, begun(upstream), nested(100_000), error=LimitError, saying="max_json_depth=200")
        assert run(upstream, client, nested(200), stream(upstream, [Say("a")]))[1].error is None


@pytest.mark.parametrize("client", PROTOCOLS)
@pytest.mark.parametrize(
    ("upstream", "event", "saying"),
    [
        (
            "claude",
            {"type": "content_block_delta", "index": 9, "delta": {"type": "text_delta", "text": "x"}},
            "not open",
        ),
        ("claude", {"type": "content_block_start", "index": 0, "content_block": {"type": "text"}}, "already open"),
        ("claude", next(claude_turn([])), "second message_start"),
        ("responses", {"type": "response.function_call_arguments.delta", "output_index": 9, "delta": "{"}, "not open"),
        ("responses", {"type": "response.created", "response": {}}, "second response.created"),
    ],
)
def test_an_event_out_of_order(upstream, client, event, saying):
    failed(upstream, client, begun(upstream), frame(event), error=MalformedError, saying=saying)


def test_arguments_without_a_call():
    failed(
        "chat", "claude", begun("chat"), frame(chat_chunk(chat_call(0, "{}"))), error=MalformedError, saying="no name"
    )


def test_a_cut_call_is_not_completed_when_an_error_follows():
    start = {"type": "tool_use", "id": "a", "name": "f", "input": {}}
    turn = list(claude_turn(claude_block(0, start, {"type": "input_json_delta", "partial_json": '{"n":'})))
    for client in ("gemini", "responses"):
        assert read(client, run("claude", client, sse(*turn[:-2]))[0]).closed_calls == 0


ERRORS = {
    "context_overflow": {
        "claude": {"type": "invalid_request_error", "message": "prompt is too long: 9 tokens > 8 maximum"},
        "gemini": {
            "code": 400,
            "status": "INVALID_ARGUMENT",
            "message": "The input token count (9) exceeds the maximum",
        },
        "responses": {"code": "context_length_exceeded", "message": "Too much."},
        "chat": {"code": 400, "message": "This endpoint's maximum context length is 8 tokens."},
    },
    "rate_limit": {
        "claude": {"type": "rate_limit_error", "message": "Slow."},
        "gemini": {"code": 429, "status": "RESOURCE_EXHAUSTED", "message": "Slow."},
        "responses": {"code": "rate_limit_exceeded", "message": "Slow."},
        "chat": {"code": 429, "message": "Slow."},
    },
    "overloaded": {
        "claude": {"type": "overloaded_error", "message": "Busy."},
        "gemini": {"code": 503, "status": "UNAVAILABLE", "message": "Busy."},
        "responses": {"code": "server_is_overloaded", "message": "Busy."},
        "chat": {"code": 503, "message": "Busy."},
    },
}
TOLD = {
    "claude": ("type", ["invalid_request_error", "rate_limit_error", "overloaded_error"]),
    "gemini": ("code", [400, 429, 503]),
    "responses": ("code", ["context_length_exceeded", "rate_limit_exceeded", "server_error"]),
    "chat": ("code", ["context_length_exceeded", "rate_limit_exceeded", "server_error"]),
}


@pytest.mark.parametrize(("upstream", "client"), CROSS)
@pytest.mark.parametrize("kind", ERRORS)
def test_errors_keep_their_kind_and_wording(upstream, client, kind):
    error = ERRORS[kind][upstream]
    event = {"error": error} | ({"type": "error"} if upstream in ("claude", "responses") else {})
    out, transcoder = run(upstream, client, begun(upstream), frame(event))
    field, values = TOLD[client]
    assert transcoder.error.kind == kind
    assert read(client, out).error[field] == values[list(ERRORS).index(kind)]
    assert error["message"] in read(client, out).error["message"]


def test_a_responses_client_is_told_twice_after_response_created():
    assert [event["type"] for event in payloads(run("chat", "responses", b"")[0])] == [
        "response.created",
        "response.in_progress",
        "error",
        "response.failed",
    ]


@pytest.mark.parametrize("upstream", ["chat", "gemini"])
def test_a_gemini_error_is_bare_and_a_write_of_its_own(upstream):
    *_, text, error = transcode(
        [begun(upstream) + frame({"error": {"message": "No.", "code": 500}})], upstream=upstream, client="gemini"
    )
    assert b"so far" in text and json.loads(error)["error"]["message"] == "No."


def test_no_success_follows_an_error_between_equal_protocols():
    out, _ = run("chat", "chat", begun("chat"), sse({"error": {"message": "No."}}, chat_chunk({}, "stop"), "[DONE]"))
    assert out == begun("chat") + frame({"error": {"message": "No."}})


def test_an_error_does_not_repeat_a_signature():
    signature = signatures.gpt()
    out, transcoder = run("chat", "claude", frame({"error": {"message": f"The content {signature} is bad"}}))
    assert (
        signature.encode() not in out and signature not in repr(transcoder.error) and "is bad" in str(transcoder.error)
    )


@pytest.mark.parametrize(
    ("client", "raw"),
    [
        ("responses", stream("claude", [Say("x" * 9000)], 100)),
        ("chat", stream("claude", [Think("x" * 9000, "S")], 100)),
        ("gemini", stream("claude", [Use("a", "f", {"a": "x" * 9000})], 100)),
    ],
    ids=["text", "reasoning", "call"],
)
def test_held_data_is_limited(client, raw):
    limits = Limits(max_held_bytes=5000)
    assert "max_held_bytes=5000" in read(client, run("claude", client, raw, limits=limits)[0]).error["message"]
    assert run("claude", "claude", raw, limits=limits)[1].error is None


def test_an_endless_queue_of_overlapping_calls_is_refused():
    chunks = (frame(chat_chunk(chat_call(index, "{", f"c{index}", "f"))) for index in range(10**9))
    out = b"".join(transcode(chunks, upstream="chat", client="claude", limits=Limits(max_held_bytes=100_000)))
    assert "max_held_bytes" in read("claude", out).error["message"]


def test_a_source_that_raises_still_tells_the_client():
    def chunks():
        yield begun("chat")
        raise ConnectionResetError

    pieces = []
    with pytest.raises(ConnectionResetError):
        for piece in transcode(chunks(), upstream="chat", client="claude"):
            pieces += [piece]
    assert "ConnectionResetError" in read("claude", b"".join(pieces)).error["message"]


def test_only_misuse_raises():
    with pytest.raises(UsageError, match="unknown protocol 'openai'"):
        Transcoder(upstream="openai", client="chat")
    transcoder = Transcoder(upstream="chat", client="claude")
    with pytest.raises(UsageError, match="bytes, not str"):
        transcoder.feed("data: ")
    assert transcoder.close() and transcoder.close() == b""
    with pytest.raises(UsageError, match="after close"):
        transcoder.feed(b"")
