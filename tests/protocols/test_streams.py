"""What every decoder and encoder must handle: stop reasons, usage, text and unknown content."""

import json

import pytest

from tests.support import signatures
from tests.support.reading import read, run, seen_by
from tests.support.streams import (
    CHAT_USAGE,
    CROSS,
    GEMINI_CALL,
    Say,
    Think,
    chat_chunk,
    claude_block,
    claude_turn,
    events,
    gemini_chunk,
    gemini_turn,
    responses_body,
    responses_of_items,
    responses_turn,
    sse,
    stream,
)

SIGNATURE = signatures.gemini()


@pytest.mark.parametrize(
    ("upstream", "turn", "claude", "chat"),
    [
        ("gemini", gemini_turn(GEMINI_CALL), "tool_use", "tool_calls"),
        ("gemini", gemini_turn(stop="SAFETY"), "refusal", "content_filter"),
        ("gemini", [{"promptFeedback": {"blockReason": "OTHER"}}], "refusal", "content_filter"),
        (
            "gemini",
            [gemini_chunk({"text": "a"}, finishReason="STOP"), *gemini_turn(stop="MAX_TOKENS")],
            "max_tokens",
            "length",
        ),
        (
            "responses",
            [
                {
                    "type": "response.incomplete",
                    "response": responses_body([], "incomplete") | {"incomplete_details": {"reason": "content_filter"}},
                }
            ],
            "refusal",
            "content_filter",
        ),
    ],
)
def test_stop_reasons(upstream, turn, claude, chat):
    assert [seen_by(client, upstream, sse(*turn)).stop for client in ("claude", "chat")] == [claude, chat]


def test_usage_keeps_its_totals_even_after_the_finish_reason():
    usage = CHAT_USAGE | {
        "total_tokens": 1070,
        "prompt_tokens_details": {"cached_tokens": 600, "cache_write_tokens": 300},
    }
    raw = sse(chat_chunk({"content": "a"}, "stop"), chat_chunk() | {"usage": usage}, "[DONE]")
    assert seen_by("claude", "chat", raw).usage == {
        "input_tokens": 100,
        "cache_creation_input_tokens": 300,
        "cache_read_input_tokens": 600,
        "output_tokens": 70,
    }
    raw = sse(
        {"candidates": [{"finishReason": "STOP"}]},
        {
            "usageMetadata": {
                "promptTokenCount": 7,
                "toolUsePromptTokenCount": 3,
                "candidatesTokenCount": 1,
                "thoughtsTokenCount": 4,
            }
        },
    )
    usage = seen_by("responses", "gemini", raw).usage
    assert (usage["input_tokens"], usage["output_tokens"], usage["output_tokens_details"]) == (
        10,
        5,
        {"reasoning_tokens": 4},
    )


@pytest.mark.parametrize(("upstream", "client"), CROSS)
def test_unicode_line_breaks_are_text_and_leave_escaped(upstream, client):
    text = "a\u2028b\u2029c\x85d"
    raw = stream(upstream, [Say(text)])
    for character in text[1::2]:
        raw = raw.replace(json.dumps(character)[1:-1].encode(), character.encode())
    out, _ = run(upstream, client, raw)
    assert read(client, out).text == text and out.isascii()


@pytest.mark.parametrize(("upstream", "client"), CROSS)
def test_an_emoji_split_over_two_deltas_passes(upstream, client):
    halves = "\ud83d\ude00"
    seen = seen_by(client, upstream, stream(upstream, [Think(halves, "Uw=="), Say(halves)], size=1))
    assert (seen.text, seen.reasoning, seen.error) == (halves, halves, None)


@pytest.mark.parametrize(
    ("upstream", "turn"),
    [
        (
            "claude",
            claude_turn(
                claude_block(
                    0,
                    {"type": "server_tool_use", "id": "s", "name": "search"},
                    {"type": "input_json_delta", "partial_json": "{}"},
                )
            ),
        ),
        ("gemini", gemini_turn({"executableCode": {"code": "1"}, "thoughtSignature": SIGNATURE})),
        ("gemini", [{"candidates": [{"finishReason": "STOP"}, {"index": 1, "content": {"parts": [{"text": "b"}]}}]}]),
        ("responses", responses_of_items([{"id": "s", "type": "shell_call", "call_id": "c", "action": {}}])),
        ("chat", [chat_chunk() | {"choices": [{"index": 1, "delta": {"content": "b"}}]}, chat_chunk({}, "stop")]),
    ],
)
def test_what_the_client_cannot_take_is_left_out_with_a_note(upstream, turn):
    client = "responses" if upstream == "chat" else "chat"
    out, transcoder = run(upstream, client, sse(*turn))
    seen = read(client, out)
    assert (seen.text, seen.calls, seen.carriers, seen.error) == ("", [], [], None)
    assert [note.code for note in transcoder.notes] == ["content_dropped"]


@pytest.mark.parametrize(("upstream", "client"), CROSS)
def test_unknown_events_and_fields_are_skipped(upstream, client):
    first, *rest = events(upstream, [Say("answer")])
    raw = sse(first | {"novel": [1]}, {"type": "novel", "delta": {"text": 1}}, *rest)
    assert (seen_by(client, upstream, raw).text, seen_by(client, upstream, raw).error) == ("answer", None)


def test_a_repeated_opening_is_ignored_before_any_block():
    claude, responses = events("claude", [Say("a")]), responses_turn([])
    assert seen_by("chat", "claude", sse(claude[0], *claude)).stop == "stop"
    assert seen_by("chat", "responses", sse(responses[0], *responses)).stop == "stop"
