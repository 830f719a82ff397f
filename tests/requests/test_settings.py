"""Request settings: effort, limits, sampling, tool choice and output formats."""

import pytest

from tests.support.requests import RICH, SCHEMA, TOOLS, from_chat, thinking_of, translate, user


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


@pytest.mark.parametrize(("temperature", "top_p", "is_routine"), [(0, 1, True), (1, 0.95, True), (0.3, 0.5, False)])
def test_only_an_agents_usual_sampling_is_dropped_as_routine(temperature, top_p, is_routine):
    body = {"contents": [{"parts": [{"text": "Q"}]}], "generationConfig": {"temperature": temperature, "topP": top_p}}
    notes = translate(body, "gemini", "claude", "claude-opus-5-5")[1].notes
    assert {note.place: note.is_routine for note in notes} == {"temperature": is_routine, "top_p": is_routine}


def gemini_request(**thinking):
    return {"contents": [{"parts": [{"text": "U"}]}], "generationConfig": {"thinkingConfig": thinking}}


@pytest.mark.parametrize("model", ["claude-sonnet-4-5", "claude-opus-4-6"])
@pytest.mark.parametrize(
    ("client", "body", "thinks"),
    [
        ("gemini", gemini_request(includeThoughts=False), False),
        ("gemini", gemini_request(includeThoughts=False, thinkingBudget=-1), True),
        ("gemini", gemini_request(includeThoughts=True), True),
        ("chat", {"messages": [user("U")], "reasoning": {"exclude": True}}, False),
        ("chat", {"messages": [user("U")], "reasoning": {"exclude": True, "enabled": True}}, True),
        ("chat", {"messages": [user("U")], "reasoning": {"exclude": True}, "reasoning_effort": "low"}, True),
        ("responses", {"input": "U", "reasoning": {"summary": "none"}}, False),
        ("responses", {"input": "U", "reasoning": {"summary": "auto"}}, True),
    ],
)
def test_hiding_thoughts_does_not_switch_thinking_on(client, body, thinks, model):
    sent, turn = translate(body, client, "claude", model)
    assert ("thinking" in sent) == thinks
    assert thinks or len(turn.notes) == 1
