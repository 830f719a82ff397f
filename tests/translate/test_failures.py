"""Bad input gets the client's own error event, after everything that came before it."""

import pytest

from streamsig import LimitError, Limits, MalformedError, TruncatedError, transcode
from tests.support.reading import read, run
from tests.support.streams import (
    PAIRS,
    PROTOCOLS,
    Say,
    chat_call,
    chat_chunk,
    claude_block,
    claude_turn,
    frame,
    sse,
    stream,
    unfinished_stream,
)


def failed(upstream, client, *chunks, error, saying, text="so far", **options):
    out, transcoder = run(upstream, client, *chunks, stream(upstream, [Say("later")]), **options)
    seen = read(client, out)
    assert isinstance(transcoder.error, error) and saying in transcoder.error.message
    assert (seen.text, seen.stop) == (text, None) and saying in seen.error["message"]
    return seen


WRONG_TYPES = {
    "interactions": {"event_type": "step.delta", "index": 0, "delta": {"type": "text", "text": 5}},
    "claude": {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": 5}},
    "gemini": {"candidates": [{"content": {"parts": [{"text": 5}]}}]},
    "responses": {"type": "response.output_text.delta", "output_index": 0, "delta": 5},
    "chat": chat_chunk({"tool_calls": 5}),
}


@pytest.mark.parametrize(("upstream", "client"), PAIRS)
class TestEveryPair:
    @pytest.mark.parametrize("data", [b'{"a":', b'{"type":"\xff","id":"\xff","modelVersion":"\xff"}', b'{"a":NaN}'])
    def test_malformed_json(self, upstream, client, data):
        failed(
            upstream,
            client,
            unfinished_stream(upstream) + b"data: %b\n\n" % data,
            error=MalformedError,
            saying="malformed JSON",
        )

    def test_wrong_types(self, upstream, client):
        failed(
            upstream,
            client,
            unfinished_stream(upstream),
            frame(WRONG_TYPES[upstream]),
            error=MalformedError,
            saying="got `int`",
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
                unfinished_stream(upstream),
                large,
                error=LimitError,
                saying="max_event_bytes=1500",
                limits=Limits(max_event_bytes=1500),
            )

    def test_json_with_too_many_values(self, upstream, client):
        def holding(count):
            return b'data: {"type":"novel","a":"%b","b":[%b0]}\n\n' % (b"," * 1000, b"0," * count)

        limits = Limits(max_json_values=500)
        failed(
            upstream,
            client,
            unfinished_stream(upstream),
            holding(500),
            error=LimitError,
            saying="values=500",
            limits=limits,
        )
        assert run(upstream, client, holding(490), stream(upstream, [Say("a")]), limits=limits)[1].error is None

    def test_json_past_the_depth_limit(self, upstream, client):
        def nested(depth):
            return b'data: {"type":"novel","a":%b"[[["%b}\n\n' % (b"[" * (depth - 1), b"]" * (depth - 1))

        failed(
            upstream, client, unfinished_stream(upstream), nested(201), error=LimitError, saying="max_json_depth=200"
        )
        failed(
            upstream,
            client,
            unfinished_stream(upstream),
            nested(100_000),
            error=LimitError,
            saying="max_json_depth=200",
        )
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
    failed(upstream, client, unfinished_stream(upstream), frame(event), error=MalformedError, saying=saying)


def test_arguments_without_a_call():
    failed(
        "chat",
        "claude",
        unfinished_stream("chat"),
        frame(chat_chunk(chat_call(0, "{}"), "tool_calls")),
        error=MalformedError,
        saying="no name",
    )


def test_a_cut_call_is_not_completed_when_an_error_follows():
    start = {"type": "tool_use", "id": "a", "name": "f", "input": {}}
    turn = list(claude_turn(claude_block(0, start, {"type": "input_json_delta", "partial_json": '{"n":'})))
    for client in ("gemini", "responses"):
        assert read(client, run("claude", client, sse(*turn[:-2]))[0]).closed_calls == 0


def test_no_success_follows_an_error_between_equal_protocols():
    out, _ = run(
        "chat", "chat", unfinished_stream("chat"), sse({"error": {"message": "No."}}, chat_chunk({}, "stop"), "[DONE]")
    )
    assert out == unfinished_stream("chat") + frame({"error": {"message": "No."}})


def test_a_source_that_raises_still_tells_the_client():
    def chunks():
        yield unfinished_stream("chat")
        raise ConnectionResetError

    pieces = []
    with pytest.raises(ConnectionResetError):
        for piece in transcode(chunks(), upstream="chat", client="claude"):
            pieces += [piece]
    assert "ConnectionResetError" in read("claude", b"".join(pieces)).error["message"]
