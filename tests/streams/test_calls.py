"""Tool calls in a stream: their ids and arguments."""

import pytest

from tests.support.reading import seen_by
from tests.support.streams import (
    CROSS,
    GEMINI_CALL,
    Use,
    chat_call,
    chat_turn,
    claude_block,
    claude_turn,
    gemini_turn,
    interactions_turn,
    responses_item,
    responses_of_items,
    sse,
)


@pytest.mark.parametrize(
    ("upstream", "turn"),
    [
        ("gemini", gemini_turn(GEMINI_CALL, GEMINI_CALL)),
        ("chat", chat_turn(*[chat_call(None, '{"city":"Oslo"}', name="weather")] * 2)),
        (
            "chat",
            chat_turn(
                chat_call(None, '{"city":', "a", "weather"),
                chat_call(None, '"Oslo"}'),
                chat_call(None, '{"city":"Oslo"}', "b", "weather"),
            ),
        ),
        ("chat", chat_turn(*(chat_call(0, '{"city":"Oslo"}', call_id, "weather") for call_id in "ab"))),
        ("chat", chat_turn(*(chat_call(index, '{"city":"Oslo"}', None, "weather") for index in (3, 10**12)))),
    ],
)
@pytest.mark.parametrize("client", ["claude", "responses"])
def test_calls_with_one_name_and_no_usable_index_or_id_stay_apart(upstream, turn, client):
    seen = seen_by(client, upstream, sse(*turn))
    assert seen.parsed_calls == [("weather", {"city": "Oslo"})] * 2
    assert len(set(seen.ids)) == 2


def test_made_up_ids_differ_between_turns():
    first, second = (seen_by("chat", "gemini", sse(*gemini_turn(GEMINI_CALL))).ids[0] for _ in range(2))
    assert first != second and first.startswith("call_ss_") and len(first) <= 40


@pytest.mark.parametrize(("upstream", "client"), CROSS)
def test_a_call_without_arguments_gets_an_empty_object_once(upstream, client):
    turn = {
        "claude": claude_turn(claude_block(0, {"type": "tool_use", "id": "a", "name": "f", "input": {}})),
        "gemini": gemini_turn({"functionCall": {"name": "f"}}),
        "responses": responses_of_items([responses_item(0, Use("a", "f", {})) | {"arguments": ""}]),
        "chat": chat_turn(chat_call(0, "", "a", "f")),
        "interactions": interactions_turn([{"type": "function_call", "id": "a", "name": "f", "arguments": {}}]),
    }[upstream]
    assert seen_by(client, upstream, sse(*turn)).calls == [["f", "{}"]]


@pytest.mark.parametrize(("stop", "expected"), [("length", "MAX_TOKENS"), ("tool_calls", "MALFORMED_FUNCTION_CALL")])
def test_arguments_that_the_upstream_cut_pass_on_except_to_gemini(stop, expected):
    raw = sse(*chat_turn(chat_call(0, '{"n":', "a", "f"), stop=stop))
    assert seen_by("claude", "chat", raw).calls == [["f", '{"n":']]
    assert (seen_by("gemini", "chat", raw).calls, seen_by("gemini", "chat", raw).stop) == ([], expected)
