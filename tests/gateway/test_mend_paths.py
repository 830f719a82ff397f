"""Every kind of mend works for a translated request, and for one that keeps its protocol. The hosts are synthetic."""

import json

import pytest

from streamsig.http import Upstream
from tests.support import signatures
from tests.support.gateways import Gateway, fine, refused
from tests.support.requests import PNG, SCHEMA, TOOLS, chat_step, translate, user

ALL = "claude chat responses gemini interactions"
ANSWER = {"role": "assistant", "content": "A"}
STEP = [user("U"), *chat_step(("a_long_call_id", "f"))]
IMAGE = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}}
SHOWN = {"messages": [*STEP[:2], STEP[2] | {"content": [IMAGE]}]}
FORMAT = {"response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA}}}
FORCED = {"tools": TOOLS, "tool_choice": "required"}
LATER = {"messages": [user("U"), {"role": "system", "content": "S"}, user("U")]}
SIGNED = {"type": "reasoning.text", "format": "anthropic-claude-v1", "text": "T", "signature": signatures.claude()}
THOUGHT = {"messages": [user("U"), ANSWER | {"reasoning_details": [SIGNED]}, user("U")], "reasoning_effort": "low"}


def has(*words):
    return lambda text: any(word in text for word in words)


def lacks_reasoning(text):
    return any(m["role"] == "assistant" and "reasoning_content" not in m for m in json.loads(text)["messages"])


def is_forced_while_thinking(text):
    return is_forced(text) and not is_off(text)


is_forced = has('"required"', '"ANY"', '"any"')
is_off = has('"none"', '"disabled"', '"thinkingBudget":0')
has_schema = has("json_schema", "responseJsonSchema", '"schema"')

# The refusal, the protocols in which it can occur, a Chat request that meets it, and what the host objects to.
KINDS = [
    ("max_tokens must be at most 777", ALL, {"max_tokens": 5000}, has("5000")),
    ("maximum context length is 8000 tokens (9 in the messages)", ALL, {"max_tokens": 9000}, has("9000")),
    ("Unsupported parameter: 'top_p'", ALL, {"top_p": 0.25}, has("0.25")),
    ("Unsupported parameter: 'max_tokens'", "chat", {"max_tokens": 9}, has('"max_tokens"')),
    ("unknown variant `developer`", "responses", LATER, has("developer")),
    ("System message must be first", "chat responses interactions", LATER, has('"system', "developer")),
    ("Unexpected role 'user' after role 'tool'", "chat", {"messages": [*STEP, user("U")]}, has('"r0"},{"role":"user')),
    ("It must end with a user message", ALL, {"messages": [user("U"), ANSWER]}, lambda text: "(continue)" not in text),
    ("Multimodal function responses are not supported", "gemini", SHOWN, has('""},"parts"')),
    ("Multimodal function responses are not supported", "interactions", SHOWN, has('"result":[{"type":"image')),
    ("Image input is not supported", "claude responses gemini interactions", SHOWN, has(PNG)),
    ("Tool call id must have a length of 9", ALL, {"messages": STEP}, has("a_long_call_id")),
    ("reasoning_content is missing", "chat", {"messages": STEP}, lacks_reasoning),
    (
        "reasoning_content must be passed back",
        "chat",
        {"messages": [*STEP, ANSWER, user("U")], "tools": TOOLS},
        lacks_reasoning,
    ),
    ("Tools with reasoning_effort are not supported", "chat", {"tools": TOOLS, "reasoning_effort": "low"}, has("low")),
    ("tool_choice is incompatible with thinking", ALL, FORCED, is_forced_while_thinking),
    ("Forced tool use is not supported", ALL, FORCED, is_forced),
    ("JSON mode cannot be combined with tools", ALL, FORMAT | {"tools": TOOLS}, has_schema),
    ("This response_format type is unavailable now", ALL, FORMAT, has_schema),
    ("thinking.type.enabled is not supported", "claude", {"reasoning_effort": "low"}, has("budget_tokens")),
    ("Adaptive thinking is not supported", "claude:claude-opus-4-7", {"reasoning_effort": "low"}, has("adaptive")),
    ("Thinking level is not supported", "gemini:gemini-3-pro", {"reasoning_effort": "low"}, has("thinkingLevel")),
    (
        "Invalid effort. Supported values are: medium, high",
        "claude:claude-opus-4-7 chat responses gemini:gemini-3-pro interactions",
        {"reasoning_effort": "low"},
        has('"low"', '"LOW"'),
    ),
    ("The thinking budget 256 is invalid", "interactions", {"reasoning_effort": "low"}, has('"low"')),
    ("Reasoning is mandatory", "claude chat responses gemini", {"reasoning_effort": "none"}, is_off),
    ("This model does not support thinking", ALL, {"reasoning_effort": "low"}, has("low", "udget")),
    ("Invalid signature in thinking block", "claude", THOUGHT, has(signatures.claude())),
    ("It is bound to a different conversation", "claude", THOUGHT, lambda text: "block_binding" not in text),
    (
        "web_search is not supported",
        "claude:claude-opus-4-7 responses:gpt-5 gemini:gemini-3-pro",
        {"tools": TOOLS, "web_search_options": {}},
        has('"web_search"', "googleSearch"),
    ),
]
CASES = [(words, served, *rest) for words, protocols, *rest in KINDS for served in protocols.split()]


@pytest.mark.parametrize("is_native", [True, False])
@pytest.mark.parametrize(("words", "served", "fields", "objects"), CASES, ids=[f"{c[1]} {c[0]}" for c in CASES])
def test_a_mend_works_on_both_paths(words, served, fields, objects, is_native):
    upstream, _, model = served.partition(":")
    client = upstream if is_native else "responses" if upstream == "chat" else "chat"
    body = translate(
        {"messages": [user("U")], "stream": True, "max_tokens": 4000} | fields, "chat", client, model or "m"
    )[0]

    def answer(request):
        text = json.dumps(json.loads(request.content), separators=(",", ":"))
        return refused(words) if objects(text) else fine(upstream)

    gateway = Gateway(Upstream(upstream, "http://127.0.0.1:9", api_key="", model=model or "m"), answer)
    assert gateway.ask(client, **body).status_code == 200
    assert len(gateway.sent) > 1
