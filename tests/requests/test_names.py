"""Tool names and call ids that an upstream would reject."""

import json

import pytest

from tests.support import rules
from tests.support.reading import payloads, read
from tests.support.requests import chat_step, client_stream, translate, user
from tests.support.streams import Use, whole


@pytest.mark.parametrize("upstream", ["claude", "gemini", "responses"])
def test_names_and_ids_are_rewritten_stably_and_mapped_back(upstream):
    names = ["x" * 65, "x" * 66, "a.b", "a_b", "1/2"]
    tools = [{"type": "function", "function": {"name": name}} for name in names]
    history = [
        user("U"),
        *chat_step(("functions.Bash:0", names[0]), ("functions_Bash_0", "a.b"), ("i" * 70, "1/2")),
        *chat_step(("functions.Bash:0", "a_b")),
    ]
    body, turn = translate({"model": "asked-for", "tools": tools, "messages": history}, "chat", upstream)
    rules.CHECKS[upstream](body)
    assert turn.body == translate({"model": "asked-for", "tools": tools, "messages": history}, "chat", upstream)[1].body
    declared = [
        tool["name"] for tool in (body["tools"][0]["functionDeclarations"] if upstream == "gemini" else body["tools"])
    ]
    calls = [Use("functions_Bash_0", name, {}) for name in declared]
    out = client_stream(turn, *calls)
    assert [name for name, _ in read("chat", out).calls] == names and payloads(out)[0]["model"] == "asked-for"
    assert all(call_id.startswith("call_ss_") for call_id in read("chat", out).ids)
    message = json.loads(turn.translate_response(json.dumps(whole(upstream, calls)).encode()))["choices"][0]["message"]
    assert [call["function"]["name"] for call in message["tool_calls"]] == names
