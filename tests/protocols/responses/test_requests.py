"""Responses requests: the reader, the writer and the review."""

import json

from tests.support.reading import payloads
from tests.support.requests import SCHEMA, client_stream, translate, user
from tests.support.streams import Use


def test_codex_tools_are_plain_functions_upstream_and_themselves_on_the_way_back():
    def function(name, **fields):
        return {"type": "function", "name": name, "parameters": SCHEMA} | fields

    custom = {
        "type": "custom",
        "name": "exec",
        "format": {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"},
    }
    declared = [
        {"type": "namespace", "name": "functions", "tools": [custom]},
        {"type": "namespace", "name": "clock", "tools": [function("sleep")]},
    ]
    items = [
        {"type": "additional_tools", "role": "developer", "tools": declared},
        user("U"),
        {"type": "custom_tool_call", "call_id": "a", "name": "exec", "input": "ls"},
        {"type": "custom_tool_call_output", "call_id": "a", "output": "done"},
        {"type": "tool_search_call", "call_id": "b", "execution": "client", "arguments": {"query": "goal"}},
        {
            "type": "tool_search_output",
            "call_id": "b",
            "execution": "client",
            "tools": [function("found", defer_loading=True)],
        },
    ]
    tools = [
        {"type": "tool_search", "execution": "client"},
        {"type": "web_search", "external_web_access": False},
        function("hidden", defer_loading=True),
    ]
    body, turn = translate({"input": items, "tools": tools}, "responses", "claude")
    assert [tool["name"] for tool in body["tools"]] == ["tool_search", "exec", "clock__sleep", "found"]
    assert "start: /.+/" in json.dumps(body["tools"][1]) and body["messages"][1]["content"][0]["input"] == {
        "input": "ls"
    }
    assert ("tool_dropped", "tools[1]") in [(note.code, note.place) for note in turn.notes]
    out = client_stream(
        turn,
        Use("1", "exec", {"input": 'a\n"b"'}),
        Use("2", "clock__sleep", {}),
        Use("3", "tool_search", {"query": "q"}),
    )
    expected = [
        {"type": "custom_tool_call", "name": "exec", "input": 'a\n"b"'},
        {"type": "function_call", "name": "sleep", "namespace": "clock"},
        {"type": "tool_search_call", "execution": "client", "arguments": {"query": "q"}},
    ]
    output = payloads(out)[-1]["response"]["output"]
    assert [{key: item[key] for key in want} for item, want in zip(output, expected, strict=True)] == expected
    assert "namespace" not in output[0]
