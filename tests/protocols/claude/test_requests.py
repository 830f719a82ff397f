"""Claude requests: the reader, the writer and the review."""

import json

import pytest

from tests.support.requests import RICH, SCHEMA, TOOLS, chat_step, from_chat, translate, user


def test_claude_codes_deferred_tools_and_billing_header():
    tools = [
        {"name": name, "input_schema": SCHEMA, "defer_loading": name != "Search"}
        for name in ("Late", "Never", "Search")
    ]
    found = {"type": "tool_result", "tool_use_id": "c", "content": [{"type": "tool_reference", "tool_name": "Late"}]}
    messages = [
        user("U"),
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "Search", "input": {}}]},
        user(found),
    ]
    system = [{"type": "text", "text": "x-anthropic-billing-header: cc_version=1"}, {"type": "text", "text": "S"}]
    body, _ = translate({"system": system, "tools": tools, "messages": messages}, "claude", "responses")
    assert ([tool["name"] for tool in body["tools"]], body["instructions"]) == (["Search", "Late"], "S")
    assert "Late" in body["input"][-1]["output"]


@pytest.mark.parametrize(
    ("settings", "budget"),
    [
        ({"max_tokens": 4000}, 3000),
        ({"max_tokens": 1000}, None),
        ({"tools": TOOLS, "tool_choice": "required"}, None),
        ({"messages": [user("U"), *chat_step(("c", "f"))]}, None),
        ({"messages": [user("U"), *chat_step(("c", "f")), {"role": "assistant", "content": "A"}, user("U")]}, 16384),
        ({"messages": [user("U"), {"role": "assistant", "content": "A"}]}, None),
    ],
)
def test_claude_gets_a_budget_only_where_it_takes_one(settings, budget):
    body, turn = from_chat("claude", reasoning_effort="high", **settings)
    assert body.get("thinking", {}).get("budget_tokens") == budget
    assert ("reasoning" in [note.place for note in turn.notes]) == (budget != 16384)


def test_the_newest_claude_is_neither_forced_nor_prefilled():
    body, _ = from_chat(
        "claude",
        "claude-opus-5-5",
        tools=TOOLS,
        tool_choice="required",
        temperature=0,
        messages=[user("U"), {"role": "assistant", "content": "A"}],
    )
    assert (body["tool_choice"], body["messages"][-1]["role"], "temperature" in body) == (
        {"type": "auto"},
        "user",
        False,
    )


def test_claude_gets_cache_breakpoints():
    body, _ = translate(RICH["chat"], "chat", "claude")
    marked = [body["system"][-1], body["messages"][0]["content"][-1], body["messages"][-1]["content"][-1]]
    assert all(block["cache_control"] == {"type": "ephemeral"} for block in marked)
    assert json.dumps(body).count("cache_control") == 3
