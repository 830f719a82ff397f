"""Chat Completions requests: the reader, the writer and the review."""

import json

from tests.support import rules, signatures
from tests.support.requests import RICH, translate, user


def test_fragments_in_a_chat_history_replay_as_one_block():
    fragment = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
    details = [fragment | {"text": "a", "signature": ""}, fragment | {"text": "b"}, fragment | {"signature": "S"}]
    body, _ = translate(
        {
            "messages": [
                user("U"),
                {"role": "assistant", "content": "A", "reasoning": "ab", "reasoning_details": details},
                user("U"),
            ]
        },
        "chat",
        "claude",
    )
    assert body["messages"][1]["content"] == [
        {"type": "thinking", "thinking": "ab", "signature": "S"},
        {"type": "text", "text": "A"},
    ]


def test_deepseek_gets_its_reasoning_and_an_empty_one_for_anothers_tool_turn():
    def step(call_id, carrier):
        blocks = [
            {"type": "thinking", "thinking": "why", "signature": carrier},
            {"type": "tool_use", "id": call_id, "name": "f", "input": {}},
        ]
        return {"role": "assistant", "content": blocks}, user({"type": "tool_result", "tool_use_id": call_id})

    body, _ = translate(
        {"messages": [user("U"), *step("a", "chat:"), *step("b", signatures.claude())]},
        "claude",
        "chat",
        "deepseek-reasoner",
    )
    assert [message["reasoning_content"] for message in body["messages"][1::2]] == ["why", ""]
    assert "reasoning_details" not in json.dumps(body)


def test_gemini_3_behind_a_chat_host_gets_the_sentinel():
    body, _ = translate(RICH["claude"], "claude", "chat", "google/gemini-3-pro-preview")
    assert [(entry["id"], entry["data"]) for entry in body["messages"][2]["reasoning_details"]] == [
        ("c", rules.SENTINEL)
    ]
