"""Synthetic answers that end in a host's own way: a failure is one, no call is completed, and usage is found."""

import pytest

from streamsig import UpstreamError
from tests.support.reading import read, run, seen_by
from tests.support.streams import chat_chunk, gemini_chunk, responses_turn, sse

ANSWERS = {"chat": chat_chunk({"content": "a"}, "stop"), "gemini": gemini_chunk({"text": "a"}, finishReason="STOP")}
ERRORS = [
    sse({"Error": {"Message": "boom"}}),
    sse({"error_code": 336501, "error_msg": "boom"}),
    sse({"code": 500, "msg": "boom"}),
    sse({"success": False, "why": "boom"}),
    sse({"object": "error", "message": "boom", "choices": []}),
    b"event: Error\ndata: boom\n\n",
]


@pytest.mark.parametrize("upstream", ANSWERS)
@pytest.mark.parametrize("client", ["claude", "chat", "gemini"])
@pytest.mark.parametrize("error", ERRORS)
def test_an_error_of_any_shape_keeps_its_wording(upstream, client, error):
    out, transcoder = run(upstream, client, sse(ANSWERS[upstream]), error, b"data: [DONE]\n\n")
    assert isinstance(transcoder.error, UpstreamError) and "boom" in read(client, out).error["message"]


def test_an_error_inside_a_delta_is_one():
    raw = sse(chat_chunk({"content": "a"}), chat_chunk({"error": {"message": "boom"}}, "stop"))
    assert seen_by("claude", "chat", raw).error["message"] == "boom"


def test_a_message_of_success_is_no_error():
    last = {"code": 0, "message": "Success", "choices": [], "usage": {"prompt_tokens": 3}}
    _, transcoder = run("chat", "claude", sse(ANSWERS["chat"], last))
    assert (transcoder.error, transcoder.usage.input_tokens) == (None, 3)


@pytest.mark.parametrize(
    ("step", "item"),
    [
        ("added", {"type": "function_call"}),
        ("added", {"type": "custom_tool_call", "input": "rm /"}),
        *(("done", {"type": "function_call", "status": status}) for status in ("in_progress", "incomplete", "failed")),
    ],
)
def test_a_responses_call_that_never_finished_is_cut(step, item):
    event = {"type": f"response.output_item.{step}", "output_index": 0, "item": item | {"call_id": "a", "name": "rm"}}
    seen = seen_by("gemini", "responses", sse(*responses_turn([event])))
    assert (seen.calls, seen.stop) == ([], "MALFORMED_FUNCTION_CALL")


def test_a_claude_call_that_never_finished_is_cut():
    call = {"type": "content_block_start", "index": 0, "content_block": {"type": "tool_use", "id": "a", "name": "rm"}}
    seen = seen_by("chat", "claude", sse({"type": "message_start", "message": {}}, call, {"type": "message_stop"}))
    assert (seen.calls, seen.stop) == ([["rm", ""]], "length")


@pytest.mark.parametrize(("number", "stop"), [(1, "stop"), (2, "length"), (3, "content_filter"), (9, None)])
def test_geminis_stop_reason_may_be_a_number(number, stop):
    assert seen_by("chat", "gemini", sse(gemini_chunk({"text": "a"}, finishReason=number))).stop == stop


def test_a_blocked_prompt_may_come_with_an_empty_candidate():
    raw = sse({"candidates": [{}], "promptFeedback": {"blockReason": "SAFETY"}})
    assert seen_by("chat", "gemini", raw).stop == "content_filter"


COUNTS = {"input_tokens": 5, "output_tokens": 2}
GEMINI_COUNTS = {"promptTokenCount": 5}, {"candidatesTokenCount": 2}, {"promptTokenCount": 0}


@pytest.mark.parametrize(
    ("upstream", "events"),
    [
        ("claude", [{"type": "message_start", "message": {}}, {"type": "message_stop", "usage": COUNTS}]),
        ("responses", [{"type": "response.completed", "response": {}, "usage": COUNTS}]),
        ("responses", [{"output": [], "usage": {"prompt_tokens": 5, "completion_tokens": 2}}]),
        ("gemini", [ANSWERS["gemini"], *({"usageMetadata": counts} for counts in GEMINI_COUNTS)]),
    ],
)
def test_usage_is_found_in_odd_places(upstream, events):
    usage = run(upstream, "chat", sse(*events))[1].usage
    assert (usage.input_tokens, usage.output_tokens) == (5, 2)
