"""What differs between a provider's protocols, regions and betas."""

import json

import httpx
import pytest

from streamsig import RequestError, UsageError, traits_of, translate_request
from streamsig.http import Upstream, load_config
from streamsig.providers import ROWS, Provider, implied_by
from tests.support.http import HELLO
from tests.support.providers import exchange, sent_to

URLS = {"chat": "http://127.0.0.1:1/v1", "claude": "http://127.0.0.1:1"}


def sent(body, client, upstream, provider, **options):
    turn = translate_request(json.dumps(body).encode(), client=client, upstream=upstream, provider=provider, **options)
    return json.loads(turn.body), turn


@pytest.mark.parametrize("client", ["chat", "claude"])
def test_a_protocols_dialect_adds_to_the_providers_in_that_protocol_alone(client):
    own = {"claude": {"*": {"refused_fields": ["top_p"]}}}
    mine = Provider("mine", URLS, dialect={"*": {"refused_fields": ["temperature"]}}, protocol_dialects=own)
    body = HELLO | {"model": "m", "temperature": 0.5, "top_p": 0.5}
    kept = {upstream: sent(body, client, upstream, mine)[0].keys() & {"temperature", "top_p"} for upstream in URLS}
    assert kept == {"chat": {"top_p"}, "claude": set()}


@pytest.mark.parametrize("provider", [row.name for row in ROWS if "chat" in row.urls])
def test_a_request_that_keeps_its_protocol_keeps_an_effort_that_no_dialect_names(provider):
    body, _ = sent(HELLO | {"model": "gpt-4.1", "reasoning_effort": "max"}, "chat", "chat", provider)
    assert body["reasoning_effort"] == "max"


def test_a_routing_file_has_protocol_dialects(tmp_path):
    (tmp_path / "routing.toml").write_text(
        '[provider.mine]\nurls.chat = "http://127.0.0.1:1"\nprotocol_dialects.chat."m*".max_output_tokens = 7\n'
        '[[upstream]]\nprovider = "mine"\n'
    )
    [upstream] = load_config(tmp_path / "routing.toml").upstreams
    assert traits_of("m", provider=upstream.provider).max_output_tokens == 7


@pytest.mark.parametrize(
    ("dialects", "words"), [({"gemini": {}}, "no URL for 'gemini'"), ({"chat": {"*": {"x": 1}}}, "no trait 'x'")]
)
def test_a_wrong_protocol_dialect_is_named(dialects, words):
    with pytest.raises(UsageError, match=words):
        Provider("mine", URLS, protocol_dialects=dialects)


@pytest.mark.parametrize("upstream", ["chat", "responses", "claude"])
@pytest.mark.parametrize(("choice", "is_shown"), [("none", False), ("auto", True)])
def test_ollama_is_shown_no_tool_that_it_may_not_call(upstream, choice, is_shown):
    tools = [{"type": "function", "function": {"name": "read", "parameters": {"type": "object"}}}]
    body, _ = sent(HELLO | {"model": "m", "tools": tools, "tool_choice": choice}, "chat", upstream, "ollama")
    assert ("tools" in body) is is_shown


@pytest.mark.parametrize(("upstream", "is_in_words"), [("chat", False), ("responses", True)])
def test_ollama_is_asked_for_json_in_words_where_it_ignores_the_mode(upstream, is_in_words):
    _, turn = sent(HELLO | {"model": "m", "response_format": {"type": "json_object"}}, "chat", upstream, "ollama")
    assert (b"nothing but JSON" in turn.body, b"json_object" not in turn.body) == (is_in_words, is_in_words)


def test_ollama_enforces_a_schema_except_over_messages():
    takes = [traits_of("qwen3", provider="ollama", upstream=name).takes_json_schema for name in (None, "claude")]
    assert takes == [True, False]


@pytest.mark.parametrize(
    ("provider", "region", "host"),
    [
        ("bedrock", "cn-north-1", "bedrock-runtime.cn-north-1.amazonaws.com.cn"),
        ("bedrock-messages", "eusc-de-east-1", "bedrock-runtime.eusc-de-east-1.amazonaws.eu"),
        ("bedrock-mantle", "eusc-de-east-1", "bedrock-mantle.eusc-de-east-1.api.amazonwebservices.eu"),
        ("bedrock", "eu-west-1", "bedrock-runtime.eu-west-1.amazonaws.com"),
    ],
)
def test_a_region_has_its_partitions_domain(provider, region, host):
    url, _, _ = sent_to(Upstream("claude", provider=provider, region=region, api_key="made-up"))
    assert httpx.URL(url).host == host
    assert implied_by(f"https://{host}", "claude").match_origin(f"https://{host}")["region"] == region


def test_a_lookalike_of_a_partitions_domain_is_not_bedrock():
    hosts = ("bedrock-runtime.us-east-1.amazonaws.eu", "bedrock-runtime.cn-north-1.amazonaws.com.cn.example")
    assert [implied_by(f"https://{host}", "claude") for host in hosts] == [None, None]


@pytest.mark.parametrize("prefix", ["", "us-gov.", "arn:aws:bedrock:eu-west-1:1:inference-profile/global."])
def test_bedrock_counts_with_the_foundation_models_id(prefix):
    model = "anthropic.claude-haiku-4-5-20251001-v1:0"
    upstream = Upstream("claude", provider="bedrock", region="eu-west-1", model=prefix + model, api_key="made-up")
    answer = httpx.Response(200, json={"inputTokens": 8})
    _, (request,) = exchange(upstream, path="/v1/messages/count_tokens", answers=[answer])
    assert request.url.path == f"/model/{model}/count-tokens"


def test_content_whose_beta_is_missing_is_said_without_it():
    removal = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "write"}}
    tools = [{"name": name, "input_schema": {"type": "object"}} for name in ("read", "write")]
    messages = [*HELLO["messages"], {"role": "system", "content": [removal]}]
    body = HELLO | {"model": "claude-opus-5-5", "tools": tools, "messages": messages}
    headers = {"anthropic-beta": "mid-conversation-tool-changes-2026-07-01"}

    kept, turn = sent(body, "claude", "claude", Provider("mine", URLS, betas=("mid-*",)), headers=headers)
    assert (kept, turn.headers["anthropic-beta"]) == (body, headers["anthropic-beta"])

    folded, turn = sent(body, "claude", "claude", Provider("mine", URLS, betas=()), headers=headers)
    assert [tool["name"] for tool in folded["tools"]] == ["read"]
    assert b"tool_removal" not in turn.body and "anthropic-beta" not in turn.headers


def test_content_that_cannot_be_said_without_its_beta_is_refused_by_name():
    body = HELLO | {"model": "claude-opus-5-5", "thread": {"type": "continue", "previous_message_id": "msg_1"}}
    with pytest.raises(RequestError, match="thread"):
        sent(body, "claude", "claude", "vertex", headers={"anthropic-beta": "message-threads-2026-08-12"})
