"""A change of effort, format or tools inside the history applies in order, and outranks the request's own."""

import json

import httpx
import pytest

from streamsig import RequestError
from streamsig.http import Upstream, sdk_client
from tests.support.requests import SCHEMA, translate, user

SEARCH = {"type": "web_search_20250305", "name": "web_search"}
FORMAT = {"format": {"type": "json_schema", "name": "place", "schema": SCHEMA}}


def names(body):
    return [(tool.get("function") or tool).get("name") or tool["type"] for tool in body.get("tools", ())]


def system(*blocks, **fields):
    return {"role": "system", **({"content": list(blocks)} if blocks else {}), **fields}


def addition(tool):
    subject = {"type": "tool_reference", "name": tool} if isinstance(tool, str) else {"definition": tool}
    return {"type": "tool_addition", "tool": subject}


def removal(name):
    return {"type": "tool_removal", "tool": {"type": "tool_reference", "name": name}}


def from_claude(*messages, **fields):
    return translate({"messages": [user("U"), *messages], **fields}, "claude", "responses", "gpt-5.5")


def from_responses(*updates, **fields):
    items = [user("U"), *({"type": "configuration_update", **update} for update in updates)]
    return translate({"input": items, **fields}, "responses", "chat", "m")


def function(name, **fields):
    return {"type": "function", "name": name, **fields}


@pytest.mark.parametrize(
    ("blocks", "offered"),
    [
        ([], ["a", "web_search"]),
        ([addition({"name": "b"}), addition("later")], ["a", "b", "later", "web_search"]),
        ([removal("a"), removal("web_search")], []),
        ([removal("a"), addition("a")], ["a", "web_search"]),
        ([addition({"name": "b"}), removal("b")], ["a", "web_search"]),
        ([addition({"name": "b", "defer_loading": True}), removal("unknown")], ["a", "web_search"]),
        ([addition({"type": "bash_20250124", "name": "bash"})], ["a", "bash", "web_search"]),
    ],
)
def test_claudes_tool_changes(blocks, offered):
    tools = [{"name": "a"}, {"name": "later", "defer_loading": True}, SEARCH]
    body, turn = from_claude(system(*blocks, {"type": "text", "text": "S"}), tools=tools)
    assert (names(body), body["input"][1]["content"][0]["text"]) == (offered, "S")
    assert all(note.is_routine for note in turn.notes)


def test_a_call_does_not_bring_a_removed_tool_back():
    call = {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "a"}]}
    result = user({"type": "tool_result", "tool_use_id": "c"})
    assert names(from_claude(system(removal("a")), call, result, tools=[{"name": "a"}, {"name": "b"}])[0]) == ["b"]


def test_a_compaction_keeps_the_changes_that_it_replaced():
    block = {"type": "compaction", "content": "Summary", "tool_changes": [addition({"name": "b"}), removal("a")]}
    assert names(from_claude({"role": "assistant", "content": [block]}, user("U"), tools=[{"name": "a"}])[0]) == ["b"]


def test_the_last_effort_outranks_the_requests_effort_and_budget():
    changes = [system(output_config={"effort": effort}) for effort in ("medium", "high")]
    thinking = {"type": "enabled", "budget_tokens": 1024}
    body, turn = from_claude(*changes, thinking=thinking, output_config={"effort": "low"})
    assert (body["reasoning"]["effort"], len(body["input"]), turn.notes) == ("high", 1, [])
    assert from_claude(*changes, thinking={"type": "disabled"})[0]["reasoning"] == {"effort": "none"}


def test_a_message_needs_content_or_a_change():
    with pytest.raises(RequestError, match=r"messages\[1\].content"):
        from_claude(system())


def test_a_system_message_is_cleared_by_the_next_users_if_it_says_so():
    passing = {"role": "system", "content": "Hurry", "clear_at": "next_user_message"}
    assert "Hurry" in json.dumps(from_claude(passing)[0])
    assert "Hurry" not in json.dumps(from_claude(passing, {"role": "assistant", "content": "A"}, user("U"))[0])


@pytest.mark.parametrize(
    ("updates", "offered"),
    [
        ([{"add": [{"definition": function("c")}], "remove": [function("a")]}], ["n__b", "c"]),
        ([{"remove": [{"type": "namespace", "name": "n"}]}], ["a"]),
        ([{"replace": []}], []),
        ([{"replace": [{"reference": function("b", namespace="n")}]}], ["n__b"]),
        ([{"replace": []}, {"add": [{"reference": {"type": "namespace", "name": "n"}}]}], ["n__b"]),
    ],
)
def test_a_configuration_update_changes_tools(updates, offered):
    tools = [function("a"), {"type": "namespace", "name": "n", "tools": [function("b")]}]
    assert names(from_responses(*({"tools": update} for update in updates), tools=tools)[0]) == offered


def test_a_later_definition_replaces_the_earlier_without_a_loss():
    body, turn = from_responses(
        {"tools": {"add": [{"definition": function("a", description="new")}]}}, tools=[function("a")]
    )
    assert ([tool["function"]["description"] for tool in body["tools"]], turn.notes) == (["new"], [])


def test_a_configuration_update_sets_effort_and_format_until_the_next():
    first, plain = {"reasoning": {"effort": "high"}, "text": FORMAT}, {"text": {"format": {"type": "text"}}}
    body, _ = from_responses(first, reasoning={"effort": "none"})
    assert (body["reasoning_effort"], body["response_format"]["json_schema"]["schema"]) == ("high", SCHEMA)
    body, _ = from_responses(first, plain, text=FORMAT)
    assert (body["reasoning_effort"], "response_format" in body) == ("high", False)


def test_a_chat_system_message_adds_tools():
    tools = [{"type": "function", "function": {"name": name}} for name in "ab"]
    body, _ = translate({"messages": [user("U"), system(tools=tools[1:])], "tools": tools[:1]}, "chat", "claude")
    assert (names(body), len(body["messages"])) == (["a", "b"], 1)


@pytest.mark.parametrize(
    ("fields", "reasoning"),
    [
        ({}, {"effort": "high"}),
        ({"thinking": {"type": "adaptive"}}, {"effort": "high", "summary": "auto"}),
        ({"thinking": {"type": "enabled", "budget_tokens": 1024}}, {"effort": "low", "summary": "auto"}),
        ({"thinking": {"type": "disabled"}}, {"effort": "none"}),
    ],
)
def test_an_upstreams_effort_holds_only_for_a_request_that_gives_none(fields, reasoning):
    seen = []
    network = httpx.MockTransport(lambda request: seen.append(request) or httpx.Response(401))
    http = sdk_client(Upstream("responses", "http://up.test", model="gpt-5.5", effort="high"), transport=network)
    http.post("http://127.0.0.1/v1/messages", json={"model": "m", "messages": [user("U")], **fields})
    assert json.loads(seen[0].content)["reasoning"] == reasoning
