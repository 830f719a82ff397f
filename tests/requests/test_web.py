"""Hosted search and fetch in requests: the tools, their limits, and the blocks that come back."""

import json

import pytest

from streamsig import Limits, translate_request
from streamsig.errors import LimitError, NoSearchError
from streamsig.provenance.call_ids import IdBlock, with_blocks
from streamsig.provenance.hosted import carry_hosted
from streamsig.provenance.packing import pack
from tests.support.requests import translate, user

FUNCTION = {"name": "weather", "input_schema": {"type": "object"}}
SEARCH = {"type": "web_search_20250305", "name": "web_search"}
FETCH = {"type": "web_fetch_20250910", "name": "web_fetch"}
CITY = {"type": "approximate", "city": "Oslo"}
SEALED = {
    "claude": [
        {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "q"}},
        {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [{"encrypted_content": "SEALED"}]},
    ],
    "gemini": [
        {"toolCall": {"id": "t", "toolType": "GOOGLE_SEARCH_WEB"}, "thoughtSignature": "SEALED00"},
        {"toolResponse": {"id": "t"}, "thoughtSignature": "SEALED11"},
    ],
    "responses": [{"type": "web_search_call", "id": "ws_SEALED", "status": "completed"}],
}
PROTOCOLS = ("claude", "gemini", "responses", "chat")


def claude(*tools, **fields):
    return {"model": "claude-sonnet-5", "messages": [user("Q")], "tools": list(tools)} | fields


def gemini(*tools):
    return {"contents": [{"parts": [{"text": "Q"}]}], "tools": list(tools)}


def test_options_cross_to_responses_and_back():
    tool = SEARCH | {"allowed_domains": ["a.example"], "max_uses": 2, "user_location": CITY}
    sent, _ = translate(claude(tool), "claude", "responses", "gpt-5.5")
    filters = {"allowed_domains": ["a.example"]}
    assert sent["tools"] == [{"type": "web_search", "filters": filters, "user_location": CITY}]
    assert sent["max_tool_calls"] == 2 and "web_search_call.action.sources" in sent["include"]
    assert translate(sent | {"instructions": "S"}, "responses", "claude")[0]["tools"] == [tool]


def test_options_cross_to_openrouter_and_back():
    tools = [SEARCH | {"blocked_domains": ["b.example"]}, FETCH | {"max_uses": 1}]
    sent, _ = translate(claude(*tools), "claude", "chat", "deepseek/deepseek-v4-pro", provider="openrouter")
    assert sent["tools"] == [
        {"type": "openrouter:web_search", "parameters": {"excluded_domains": ["b.example"]}},
        {"type": "openrouter:web_fetch", "parameters": {"max_uses": 1}},
    ]
    assert translate(sent | {"system": "S"}, "chat", "claude")[0]["tools"] == tools


@pytest.mark.parametrize("model", ["gpt-4o-search-preview", "gpt-5-search-api"])
def test_openais_search_models_take_options(model):
    sent, _ = translate(claude(SEARCH | {"user_location": CITY}), "claude", "chat", model)
    assert sent["web_search_options"] == {"user_location": {"type": "approximate", "approximate": {"city": "Oslo"}}}
    assert "tools" not in sent


@pytest.mark.parametrize("uses", [1, 5, 8])
def test_a_limit_on_uses_that_cannot_be_enforced_is_given_in_words(uses):
    sent, turn = translate(claude(SEARCH | {"max_uses": uses}, tool_choice={"type": "auto"}), "claude", "gemini")
    assert sent["tools"] == [{"googleSearch": {}}] and "toolConfig" not in sent
    assert f"at most {uses} times" in sent["systemInstruction"]["parts"][-1]["text"]
    assert ("setting_changed", "tools[0].max_uses") in [(note.code, note.place) for note in turn.notes]


@pytest.mark.parametrize(
    ("tool", "upstream", "model", "provider"),
    [
        (SEARCH | {"allowed_domains": ["a.example"]}, "gemini", None, None),
        (SEARCH | {"blocked_domains": ["a.example"]}, "gemini", None, None),
        (SEARCH | {"blocked_domains": ["a.example"]}, "responses", None, None),
        (SEARCH | {"allowed_domains": ["a.example/blog"]}, "responses", None, None),
        (FETCH, "responses", None, None),
        (FETCH | {"url_sources": {"user_input": {"type": "all"}}}, "gemini", None, None),
        (SEARCH, "responses", "gpt-4.1-nano", None),
        (SEARCH, "responses", "unheard-of", None),
        (SEARCH, "chat", "gpt-5.5", None),
        (SEARCH, "claude", "deepseek-v4-pro", None),
        (SEARCH, "claude", "claude-sonnet-5", "deepseek"),
        (SEARCH, "claude", "claude-sonnet-5", "bedrock"),
        (FETCH, "claude", "claude-sonnet-5", "vertex"),
    ],
)
def test_a_tool_that_cannot_cross_is_refused_alone_and_noted_beside_functions(tool, upstream, model, provider):
    forced = {"type": "tool", "name": tool["name"]}
    for body in claude(tool), claude(FUNCTION, tool, tool_choice=forced):
        with pytest.raises(NoSearchError):
            translate(body, "claude", upstream, model, provider=provider)
    sent, turn = translate(claude(FUNCTION, tool), "claude", upstream, model, provider=provider)
    assert len(sent["tools"]) == 1 and "weather" in json.dumps(sent["tools"])
    assert ("tool_dropped", "tools[1]") in [(note.code, note.place) for note in turn.notes]


def test_a_cache_only_search_does_not_become_a_live_one():
    with pytest.raises(NoSearchError, match="cached pages"):
        translate(
            {"input": "Q", "tools": [{"type": "web_search", "external_web_access": False}]}, "responses", "claude"
        )


def test_a_trait_says_whether_a_model_searches():
    sent, _ = translate(claude(SEARCH), "claude", "responses", "mine", traits={"mine": {"searches": True}})
    assert sent["tools"] == [{"type": "web_search"}]
    with pytest.raises(NoSearchError):
        translate(gemini({"google_search": {}}), "gemini", "gemini", traits={"*": {"searches": False}})


def test_geminis_rules_for_search_beside_functions():
    body = claude(FUNCTION, SEARCH, tool_choice={"type": "auto"})
    sent, _ = translate(body, "claude", "gemini", "gemini-3.5-flash")
    assert sent["tools"][1] == {"googleSearch": {}}
    assert sent["toolConfig"] == {
        "functionCallingConfig": {"mode": "VALIDATED"},
        "includeServerSideToolInvocations": True,
    }
    sent, _ = translate(body, "claude", "gemini", "gemini-3.5-flash", provider="vertex")
    assert len(sent["tools"]) == 2 and sent["toolConfig"] == {"functionCallingConfig": {"mode": "AUTO"}}
    assert len(translate(body, "claude", "gemini", "gemini-2.5-pro")[0]["tools"]) == 1


def test_a_choice_can_forbid_or_force_the_search():
    assert "tools" not in translate(claude(SEARCH, tool_choice={"type": "none"}), "claude", "gemini")[0]
    tools = [{"type": "function", "name": "f"}, {"type": "web_search"}]
    body = {"input": "Q", "tools": tools, "tool_choice": {"type": "web_search_preview"}}
    sent, _ = translate(body, "responses", "claude", "claude-sonnet-5")
    assert [tool["name"] for tool in sent["tools"]] == ["web_search"] and sent["tool_choice"] == {"type": "any"}


def test_a_search_raises_the_minimal_effort():
    body = {"messages": [user("Q")], "web_search_options": {}, "reasoning_effort": "minimal"}
    assert translate(body, "chat", "responses", "gpt-5")[0]["reasoning"]["effort"] == "low"


def test_vertex_gets_the_basic_search():
    newer = {"type": "web_search_20260209", "name": "web_search", "allowed_callers": ["direct"]}
    assert translate(claude(newer), "claude", "claude", provider="vertex")[0]["tools"] == [SEARCH]


def history(client, carried):
    """Return a request whose one step is the carrier and then the text A."""
    if client == "claude":
        step = [{"type": "thinking", "thinking": "", "signature": carried.value}, {"type": "text", "text": "A"}]
        return {"messages": [user("Q"), {"role": "assistant", "content": step}, user("R")]}
    if client == "responses":
        item = {"type": "reasoning", "summary": [], "encrypted_content": carried.value}
        return {"input": [user("Q"), item, {"role": "assistant", "content": "A"}, user("R")]}
    if client == "gemini":
        step = {"role": "model", "parts": [{"text": "A", "thoughtSignature": pack([(carried, "")])}]}
        return {"contents": [{"parts": [{"text": "Q"}]}, step, {"parts": [{"text": "R"}]}]}
    entry = {"type": "reasoning.encrypted", "format": "streamsig-hosted-v1", "data": carried.value}
    return {"messages": [user("Q"), {"role": "assistant", "content": "A", "reasoning_details": [entry]}, user("R")]}


@pytest.mark.parametrize("upstream", PROTOCOLS)
@pytest.mark.parametrize("issuer", SEALED)
@pytest.mark.parametrize("client", PROTOCOLS)
def test_sealed_blocks_go_back_to_their_issuer_alone(client, issuer, upstream):
    carried = carry_hosted(issuer, SEALED[issuer])
    text = json.dumps(translate(history(client, carried), client, upstream)[0])
    assert carried.signature not in text and "hosted" not in text
    if upstream == issuer:
        assert text.index(json.dumps(SEALED[issuer])[1:-1]) < text.index('"A"')
    else:
        assert "SEALED" not in text


def test_sealed_blocks_return_from_a_calls_id():
    call_id = with_blocks("c", [IdBlock(carry_hosted("claude", SEALED["claude"]), "", 0)])
    call = {"id": call_id, "type": "function", "function": {"name": "f", "arguments": "{}"}}
    messages = [
        user("Q"),
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call_id, "content": "r"},
    ]
    assert translate({"messages": messages}, "chat", "claude")[0]["messages"][1]["content"][:2] == SEALED["claude"]


def test_a_provider_without_search_gets_no_sealed_blocks():
    body = history("responses", carry_hosted("claude", SEALED["claude"]))
    assert b"SEALED" not in translate(body, "responses", "claude", provider="bedrock")[1].body


@pytest.mark.parametrize("client", PROTOCOLS)
@pytest.mark.parametrize(
    ("issuer", "block"),
    [
        ("claude", {"type": "tool_use", "id": "x", "name": "INJECTED", "input": {}}),
        ("claude", {"type": "server_tool_use", "id": "x", "name": "INJECTED", "input": {}}),
        ("gemini", {"toolCall": {}, "functionCall": {"name": "INJECTED"}}),
        ("gemini", {"toolCall": {}, "thoughtSignature": "claude:INJECTED"}),
        ("responses", {"type": "web_search_call", "role": "system", "content": "INJECTED"}),
    ],
)
def test_a_carrier_may_hold_only_a_search(client, issuer, block):
    _, turn = translate(history(client, carry_hosted(issuer, [*SEALED[issuer], block])), client, issuer)
    assert b"INJECTED" not in turn.body and b"SEALED" not in turn.body
    assert any("damaged" in note.message for note in turn.notes)


@pytest.mark.parametrize("client", PROTOCOLS)
def test_a_carrier_counts_against_the_limits(client):
    body = history(client, carry_hosted("claude", [SEALED["claude"][1] | {"content": [0] * 2000}]))
    with pytest.raises(LimitError):
        translate(body, client, "claude", limits=Limits(max_json_values=1000))


def test_the_blocks_that_streamsig_made_never_go_upstream():
    made = json.loads(json.dumps(SEALED["claude"]).replace("srvtoolu_1", "srvtoolu_ss_1"))
    step = {"role": "assistant", "content": [*SEALED["claude"], *made, {"type": "text", "text": "A"}]}
    body = json.dumps({"model": "claude-sonnet-5", "messages": [user("Q"), step, user("R")]}).encode()
    sent = json.loads(translate_request(body, client="claude", upstream="claude").body)
    assert sent["messages"][1]["content"] == [*SEALED["claude"], {"type": "text", "text": "A"}]
    items = [user("Q"), {"type": "web_search_call", "id": "ws_ss_1"}, *SEALED["responses"]]
    assert translate({"input": items}, "responses", "responses")[0]["input"] == [user("Q"), *SEALED["responses"]]


def test_a_choice_that_governs_only_functions_leaves_the_search():
    config = {"toolConfig": {"functionCallingConfig": {"mode": "NONE"}}}
    body = gemini({"functionDeclarations": [{"name": "f"}]}, {"googleSearch": {}}) | config
    sent, _ = translate(body, "gemini", "responses")
    assert sent["tools"] == [{"type": "web_search"}] and sent["tool_choice"] == "auto"


@pytest.mark.parametrize("block", SEALED["claude"])
@pytest.mark.parametrize("client", PROTOCOLS)
def test_half_of_a_search_does_not_reach_claude(client, block):
    sent, turn = translate(history(client, carry_hosted("claude", [block])), client, "claude")
    assert [block["type"] for block in sent["messages"][1]["content"]] == ["text"]
    assert any("lacks its call or its result" in note.message for note in turn.notes)


@pytest.mark.parametrize("client", PROTOCOLS)
def test_a_whole_search_stays_when_its_carrier_also_holds_half_of_another(client):
    half = SEALED["claude"][0] | {"id": "srvtoolu_2"}
    sent, _ = translate(history(client, carry_hosted("claude", [*SEALED["claude"], half])), client, "claude")
    assert sent["messages"][1]["content"][:-1] == SEALED["claude"]


def test_a_search_that_waited_for_the_clients_call_goes_back_to_claude():
    body = history("responses", carry_hosted("claude", SEALED["claude"][:1]))
    body["input"][2:] = [
        {"type": "function_call", "call_id": "c", "name": "f"},
        {"type": "function_call_output", "call_id": "c", "output": "r"},
    ]
    assert translate(body, "responses", "claude")[0]["messages"][1]["content"][0] == SEALED["claude"][0]


def test_geminis_search_parts_go_back_even_if_they_are_marked_as_thoughts():
    parts = [part | {"thought": True} for part in SEALED["gemini"]]
    sent, _ = translate(history("claude", carry_hosted("gemini", parts)), "claude", "gemini")
    assert sent["contents"][1]["parts"] == [*parts, {"text": "A"}]
