"""Request translation: effort, limits, sampling, output formats and caching."""

import json

import pytest

from streamsig import Traits, traits_of
from tests.support.requests import RICH, SCHEMA, chat_step, translate, user

TOOLS = [{"type": "function", "function": {"name": name}} for name in "fg"]


def from_chat(upstream, model=None, **settings):
    return translate({"messages": [user("U")]} | settings, "chat", upstream, model)


def thinking_of(body):
    claude = body.get("thinking", {}) | body.get("output_config", {})
    others = (
        body.get("generationConfig", {}).get("thinkingConfig")
        or body.get("reasoning")
        or {"effort": body.get("reasoning_effort")}
    )
    return {
        key: value
        for key, value in (claude or others).items()
        if value is not None and key not in ("display", "includeThoughts", "summary")
    }


@pytest.mark.parametrize(
    ("upstream", "model", "effort", "expected"),
    [
        ("claude", "claude-sonnet-4-5-20250929", "high", {"type": "enabled", "budget_tokens": 16384}),
        ("claude", "claude-haiku-4-5", "none", {"type": "disabled"}),
        ("claude", "claude-opus-4-6", "xhigh", {"type": "adaptive", "effort": "max"}),
        ("claude", "claude-opus-5", "none", {"type": "disabled"}),
        ("claude", "claude-fable-5", "none", {"type": "adaptive", "effort": "low"}),
        ("claude", "claude-opus-9", "minimal", {"type": "adaptive", "effort": "low"}),
        ("claude", "claude-3-5-haiku-latest", "high", {}),
        ("claude", "unheard-of", "low", {"type": "enabled", "budget_tokens": 2048}),
        ("gemini", "gemini-2.5-pro", "none", {"thinkingBudget": 128}),
        ("gemini", "gemini-2.5-flash", "none", {"thinkingBudget": 0}),
        ("gemini", "gemini-2.5-flash", "max", {"thinkingBudget": 24576}),
        ("gemini", "gemini-3-pro-preview", "medium", {"thinkingLevel": "HIGH"}),
        ("gemini", "gemini-3-flash-preview", "none", {"thinkingLevel": "MINIMAL"}),
        ("responses", "gpt-5", "max", {"effort": "high"}),
        ("responses", "gpt-5.5", "none", {"effort": "none"}),
        ("responses", "gpt-4o", "high", {}),
    ],
)
def test_one_effort_becomes_what_the_model_takes(upstream, model, effort, expected):
    assert thinking_of(from_chat(upstream, model, reasoning_effort=effort)[0]) == expected


@pytest.mark.parametrize(
    ("upstream", "model", "expected"),
    [
        ("gemini", "gemini-2.5-pro", {"thinkingBudget": 5000}),
        ("gemini", "gemini-3.5-flash", {"thinkingLevel": "MEDIUM"}),
        ("responses", "o3", {"effort": "medium"}),
        ("chat", "unheard-of", {"effort": "medium"}),
    ],
)
def test_a_budget_is_kept_or_converted(upstream, model, expected):
    body = {"messages": [user("U")], "thinking": {"type": "enabled", "budget_tokens": 5000}}
    assert thinking_of(translate(body, "claude", upstream, model)[0]) == expected


def test_traits_can_be_overridden():
    body = {"messages": [user("U")], "reasoning_effort": "low"}
    traits = {"claude-sonnet-*": Traits(family="claude", thinking="adaptive", max_output_tokens=99)}
    written, _ = translate(body, "chat", "claude", traits=traits)
    assert (thinking_of(written), written["max_tokens"]) == ({"type": "adaptive", "effort": "low"}, 99)


@pytest.mark.parametrize(
    ("model", "family"),
    [
        ("us.anthropic.claude-opus-4-1-20250805-v1:0", "claude"),
        ("models/gemini-flash-latest", "gemini"),
        ("openai/o4-mini", "gpt"),
        ("openai/gpt-oss-20b", "gpt-oss"),
        ("x-ai/grok-4", "grok"),
        ("mine", None),
    ],
)
def test_the_family_is_read_from_the_name(model, family):
    assert traits_of(model).family == family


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


def test_sampling_limits_and_stops():
    settings = {
        "temperature": 1.5,
        "top_p": 0.5,
        "top_k": 4,
        "stop": "END",
        "max_completion_tokens": 10**6,
        "logit_bias": {"1": 1},
    }
    claude, turn = from_chat("claude", **settings)
    assert [claude.get(key) for key in ("temperature", "top_p", "top_k", "stop_sequences", "max_tokens")] == [
        1,
        None,
        4,
        ["END"],
        64000,
    ]
    assert {note.place for note in turn.notes} == {"temperature", "top_p", "max_tokens", "logit_bias"}
    assert from_chat("gemini", **settings)[0]["generationConfig"] == {
        "maxOutputTokens": 65536,
        "temperature": 1.5,
        "topP": 0.5,
        "topK": 4,
        "stopSequences": ["END"],
    }
    assert not {"temperature", "top_p", "stop"} & from_chat("responses", **settings)[0].keys()
    assert from_chat("responses", "gpt-4.1", **settings)[0]["temperature"] == 1.5


def test_what_streaming_needs():
    assert translate(RICH["claude"] | {"stream": True}, "claude", "chat")[0]["stream_options"] == {
        "include_usage": True
    }
    assert "stream_options" not in translate(RICH["claude"], "claude", "chat")[0]
    assert [translate(RICH["gemini"], "gemini", "claude", stream=stream)[0]["stream"] for stream in (None, False)] == [
        True,
        False,
    ]


def test_tool_choice_and_parallel_calls_go_all_the_way_round():
    body = {"messages": [user("U")], "tools": TOOLS, "tool_choice": TOOLS[1], "parallel_tool_calls": False}
    claude, _ = translate(body, "chat", "claude")
    assert claude["tool_choice"] == {"type": "tool", "name": "g", "disable_parallel_tool_use": True}
    responses, _ = translate(claude, "claude", "responses")
    assert (responses["tool_choice"], responses["parallel_tool_calls"]) == ({"type": "function", "name": "g"}, False)
    gemini, _ = translate(responses, "responses", "gemini")
    assert gemini["toolConfig"] == {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["g"]}}
    assert translate(gemini, "gemini", "chat")[0]["tool_choice"] == TOOLS[1]


def test_structured_output_goes_all_the_way_round():
    schema = {"type": "OBJECT", "properties": {"city": {"type": "STRING"}}}
    chat, _ = translate({"contents": [], "generationConfig": {"responseJsonSchema": schema}}, "gemini", "chat")
    assert chat["response_format"]["json_schema"]["schema"] == SCHEMA
    responses, _ = translate(chat, "chat", "responses")
    claude, _ = translate(responses, "responses", "claude")
    closed = SCHEMA | {"additionalProperties": False}
    assert claude["output_config"] == {"format": {"type": "json_schema", "schema": closed}}
    assert translate(claude, "claude", "gemini")[0]["generationConfig"] == {
        "maxOutputTokens": 64000,
        "responseMimeType": "application/json",
        "responseJsonSchema": closed,
    }


def test_claude_gets_cache_breakpoints():
    body, _ = translate(RICH["chat"], "chat", "claude")
    marked = [body["system"][-1], body["messages"][0]["content"][-1], body["messages"][-1]["content"][-1]]
    assert all(block["cache_control"] == {"type": "ephemeral"} for block in marked)
    assert json.dumps(body).count("cache_control") == 3
