"""Chat Completions streams: the decoder and the encoder."""

import pytest

from tests.support import signatures
from tests.support.clients import replayed
from tests.support.reading import read_fixture, seen_by
from tests.support.streams import chat_call, chat_chunk, chat_turn, foreign_clients, sse

SIGNATURE = signatures.gemini()


@foreign_clients("chat")
def test_fragments_whose_signature_comes_after_the_answer_replay_as_one_block(client):
    body = replayed("chat", client, read_fixture("chat/openrouter-claude.sse"), "anthropic/claude-sonnet-4.5")
    entry = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0, "text": "No tool is needed."}
    assert body["messages"][1] == {
        "role": "assistant",
        "content": "Kyoto is in Japan.",
        "reasoning_details": [entry | {"signature": signatures.claude(6)}],
    }


@foreign_clients("chat")
def test_a_signature_in_googles_extra_content_goes_back_there(client):
    delta = chat_call(0, "{}", "c", "weather")
    delta["tool_calls"][0]["extra_content"] = extra = {"google": {"thought_signature": SIGNATURE}}
    message = replayed("chat", client, sse(*chat_turn(delta)), "gemini-3-pro-preview")["messages"][1]
    assert message["tool_calls"][0]["extra_content"] == extra


@foreign_clients("chat")
def test_interleaved_calls_arrive_whole_and_text_between_them_is_kept(client):
    deltas = (
        chat_call(0, '{"n":', "a", "f"),
        chat_call(1, '{"s":"}', "b", "f"),
        {"content": "hm"},
        chat_call(1, '"}'),
        chat_call(0, "0}"),
    )
    seen = seen_by(client, "chat", sse(*chat_turn(*deltas)))
    assert (seen.parsed_calls, seen.text) == ([("f", {"n": 0}), ("f", {"s": "}"})], "hm")


@pytest.mark.parametrize("ending", [[chat_chunk({}, "stop")], ["[DONE]"]])
def test_chat_has_ended_well_at_either_of_its_endings(ending):
    assert seen_by("claude", "chat", sse(chat_chunk({"refusal": "No."}), *ending)).stop == "end_turn"
