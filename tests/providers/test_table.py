"""Each provider's URL, key and dialect."""

import json

import pytest

from streamsig import UsageError, cli, providers, translate_request
from streamsig.http import Transport, Upstream, load_config
from streamsig.http.credentials import upstream_request
from tests.support.http import HELLO
from tests.support.providers import sent_to
from tests.support.reading import ROOT
from tests.support.streams import Say, whole

CHAT_URLS = {
    "openai": ("https://api.openai.com/v1", "OPENAI_API_KEY"),
    "anthropic": ("https://api.anthropic.com/v1", "ANTHROPIC_API_KEY"),
    "google": ("https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY"),
    "openrouter": ("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    "deepseek": ("https://api.deepseek.com/v1", "DEEPSEEK_API_KEY"),
    "moonshot": ("https://api.moonshot.ai/v1", "MOONSHOT_API_KEY"),
    "Z.ai": ("https://api.z.ai/api/paas/v4", "ZAI_API_KEY"),
    "minimax": ("https://api.minimax.io/v1", "MINIMAX_API_KEY"),
    "alibaba": ("https://dashscope-intl.aliyuncs.com/compatible-mode/v1", "DASHSCOPE_API_KEY"),
    "mistral": ("https://api.mistral.ai/v1", "MISTRAL_API_KEY"),
    "groq": ("https://api.groq.com/openai/v1", "GROQ_API_KEY"),
    "cerebras": ("https://api.cerebras.ai/v1", "CEREBRAS_API_KEY"),
    "xai": ("https://api.x.ai/v1", "XAI_API_KEY"),
    "ollama": ("http://127.0.0.1:11434/v1", "OLLAMA_API_KEY"),
}


def translated(request, client="claude", upstream="chat", **options):
    return translate_request(json.dumps(request).encode(), client=client, upstream=upstream, **options)


@pytest.mark.parametrize("name", CHAT_URLS)
def test_a_name_or_a_url_is_enough(monkeypatch, name):
    base_url, variable = CHAT_URLS[name]
    for _, other in CHAT_URLS.values():
        monkeypatch.setenv(other, f"key-in-{other}")
    for upstream in Upstream("chat", provider=name), Upstream("chat", base_url):
        url, headers, _ = sent_to(upstream)
        assert (url, headers["authorization"]) == (f"{base_url}/chat/completions", f"Bearer key-in-{variable}")


@pytest.mark.parametrize(
    ("options", "key"),
    [
        ({"provider": "openrouter", "base_url": "https://other.test/v1"}, None),
        ({"provider": "openrouter", "base_url": "http://openrouter.ai/api/v1"}, None),
        ({"provider": "openrouter", "base_url": "http://127.0.0.1:9/v1"}, "OPENROUTER_API_KEY"),
        ({"base_url": "https://openrouter.ai.other.test/api/v1"}, None),
        ({"base_url": "https://openrouter.ai:8443/api/v1"}, None),
        ({"base_url": "https://other.test/https://openrouter.ai"}, None),
        ({"base_url": "https://api.groq.com/openai/v1"}, None),
        ({"base_url": "http://localhost:11434/v1"}, None),
        ({"provider": "llama.cpp"}, None),
        ({"provider": "vllm"}, None),
        ({"base_url": "http://127.0.0.1:8080/v1"}, "OPENAI_API_KEY"),
    ],
)
def test_a_key_goes_only_where_it_was_meant_to(monkeypatch, options, key):
    for variable in ("OPENAI_API_KEY", "OPENROUTER_API_KEY"):
        monkeypatch.setenv(variable, variable)
    assert sent_to(Upstream("chat", **options))[1].get("authorization") == (key and f"Bearer {key}")


@pytest.mark.parametrize(
    ("protocol", "key", "path", "header"),
    [
        ("responses", "k", "/openai/v1/responses", ("authorization", "Bearer k")),
        ("claude", "k", "/anthropic/v1/messages", ("x-api-key", "k")),
        ("claude", "eyJ.a.b", "/anthropic/v1/messages", ("authorization", "Bearer eyJ.a.b")),
    ],
)
def test_azure_needs_only_its_endpoint(monkeypatch, protocol, key, path, header):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "https://mine.services.ai.azure.com/")
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", key)
    url, headers, _ = sent_to(Upstream(protocol, provider="azure"))
    assert (url, headers[header[0]]) == (f"https://mine.services.ai.azure.com{path}", header[1])


@pytest.mark.parametrize(
    ("options", "saying"),
    [
        ({"provider": "nobody"}, "choose from openai"),
        ({"provider": "vertex"}, "does not speak chat"),
        ({"provider": "groq"}, "GROQ_API_KEY"),
        ({"provider": "azure"}, "base_url"),
        ({"provider": "bedrock"}, "needs a region"),
        ({"provider": "bedrock", "region": "other.test/MARK"}, "region"),
        ({"project": "../MARK"}, "project"),
        ({"headers": {"x-key": "MARK\r\nhost: other.test"}}, "x-key"),
        ({"headers": {"x-key: MARK": ""}}, "headers"),
        ({"headers": {"Host": "MARK"}}, "Host"),
        ({"credentials": object()}, "credentials"),
    ],
)
def test_a_mistake_is_named_at_once(options, saying):
    with pytest.raises(UsageError, match=saying) as raised:
        Transport(Upstream("chat", **options))
    assert "MARK" not in str(raised.value)


def test_headers_are_sent_and_never_shown():
    provider = providers.Provider("mine", {"chat": "https://mine.test"}, headers={"a": "MARK", "b": "MARK"})
    upstream = Upstream("chat", provider=provider, headers={"B": " MARK2 ", "User-Agent": "me"})
    headers = sent_to(upstream)[1]
    assert (headers["a"], headers["b"], headers["user-agent"]) == ("MARK", "MARK2", "me")
    assert "MARK" not in f"{upstream!r}{provider!r}"


@pytest.mark.parametrize(
    ("provider", "model", "switch"),
    [
        ("openrouter", "deepseek/deepseek-v4-pro", {"reasoning": {"enabled": False}}),
        ("deepseek", "deepseek-v4-pro", {"thinking": {"type": "disabled"}}),
        ("ollama", "deepseek-v4-pro", {"reasoning_effort": "none"}),
        ("alibaba", "qwen3.8-27b", {"enable_thinking": False}),
        ("vllm", "qwen3.8-27b", {"chat_template_kwargs": {"enable_thinking": False}}),
    ],
)
def test_thinking_goes_off_in_the_providers_words(provider, model, switch):
    body = json.loads(translated(HELLO | {"thinking": {"type": "disabled"}}, model=model, provider=provider).body)
    assert {name: body[name] for name in body.keys() - {*HELLO, "stream_options"}} == switch


def test_a_dialect_holds_for_a_request_that_keeps_its_protocol():
    messages = [{"role": "developer", "content": "Rules."}, {"role": "user", "content": "Hi"}]
    request = {"model": "m", "messages": messages, "max_completion_tokens": 5, "store": False, "safe_prompt": True}
    turn = translated(request, "chat", provider="mistral")
    messages[0]["role"] = "system"
    assert json.loads(turn.body) == {"model": "m", "messages": messages, "max_tokens": 5, "safe_prompt": True}
    assert len(turn.notes) == 3
    assert translated(request, "chat", provider="openrouter").body == json.dumps(request).encode()


def test_the_users_traits_outrank_the_dialect():
    request = HELLO | {"seed": 1}
    assert "seed" not in json.loads(translated(request, "chat", provider="mistral").body)
    assert "seed" in json.loads(
        translated(request, "chat", provider="mistral", traits={"*": {"refused_fields": []}}).body
    )


def test_a_routing_file_adds_a_provider(tmp_path, monkeypatch):
    (tmp_path / "routes.toml").write_text("""
        [provider.Mine]
        urls = { chat = "http://gpu.test:8000/v1" }
        key_env = "MY_KEY"
        dialect."grok-*" = { refused_fields = ["temperature"] }
        [[upstream]]
        provider = "mine"
        [[upstream]]
        provider = "vertex"
        model = "claude-sonnet-5"
        fallback = true
        headers = { x-team = "blue" }
    """)
    monkeypatch.setenv("MY_KEY", "made-up")
    mine, vertex = load_config(tmp_path / "routes.toml").upstreams
    request = HELLO | {"temperature": 0.5, "stop_sequences": ["a"]}
    url, headers, body = sent_to(mine, request | {"model": "grok-4"})
    assert (url, headers["authorization"]) == ("http://gpu.test:8000/v1/chat/completions", "Bearer made-up")
    assert not body.keys() & {"temperature", "stop"}
    assert sent_to(mine, request)[2].keys() >= {"temperature", "stop"}
    assert (vertex.protocol, vertex.fallback, vertex.headers) == ("claude", True, {"x-team": "blue"})


@pytest.mark.parametrize(
    ("arguments", "protocol"),
    [
        ("--provider openrouter --model anthropic/claude-sonnet-5", "chat"),
        ("--provider openrouter --upstream claude", "claude"),
        ("--provider deepseek --base-url https://api.deepseek.com/anthropic/", "claude"),
        ("--provider vertex --model gemini-3.1-pro-preview", "gemini"),
        ("--provider vertex --model claude-sonnet-5 --project p", "claude"),
        ("--provider bedrock --model openai.gpt-oss-120b-1:0 --region us-east-1", "chat"),
    ],
)
def test_serve_chooses_the_protocol(monkeypatch, arguments, protocol):
    def stop(upstreams, **_):
        chosen.extend(upstreams)
        raise UsageError("enough")

    chosen = []
    monkeypatch.setattr("streamsig.cli.serve.Proxy", stop)
    assert cli.main(["serve", *arguments.split()]) == 1
    assert [upstream.protocol for upstream in chosen] == [protocol]


def test_a_program_with_its_own_http_client_gets_the_request_and_the_usage():
    turn = translated(HELLO | {"stream": False}, provider="groq")
    request = upstream_request(Upstream("chat", provider="groq", api_key=lambda: "MARK"), turn)
    assert (request.url, request.body) == ("https://api.groq.com/openai/v1/chat/completions", turn.body)
    assert request.headers["authorization"] == "Bearer MARK" and "MARK" not in repr(request)
    assert turn.usage is None
    turn.translate_response(json.dumps(whole("chat", [Say("Yes.")])).encode())
    assert (turn.usage.input_tokens, turn.usage.output_tokens) == (1000, 50)


def test_a_turn_without_the_providers_envelope_is_rejected():
    with pytest.raises(UsageError, match='provider="bedrock"'):
        upstream_request(
            Upstream("claude", provider="bedrock", region="r", api_key="k"), translated(HELLO, upstream="claude")
        )


def test_the_docs_list_every_provider_and_variable():
    page = (ROOT / "docs/providers.md").read_text(encoding="utf-8")
    rows = list(map(providers.get, providers.NAMES))
    assert [name for row in rows for name in (row.name, *row.key_variables) if f"`{name}`" not in page] == []


def test_a_users_own_provider_lends_its_dialect_to_a_translation():
    mine = providers.Provider("mine", {"chat": "https://mine.test"}, dialect={"*": {"max_output_tokens": 7}})
    assert providers.get(mine).traits_of("m").max_output_tokens == 7


@pytest.mark.parametrize("name", ["ollama", "llama.cpp", "vllm"])
def test_a_local_servers_window_is_the_users_to_give(name):
    assert providers.get(name).traits_of("qwen3.8-27b").context_window is None
    assert providers.get(name).traits_of("qwen3.8-27b", {"*": {"context_window": 9000}}).context_window == 9000


def test_azure_gets_every_beta_but_those_that_it_lacks():
    headers = {"anthropic-beta": "advisor-tool-2026-03-01,structured-outputs-2025-11-13,newer-2030-01-01"}
    turn = translated(HELLO, upstream="claude", provider="azure", headers=headers)
    assert turn.headers["anthropic-beta"] == "structured-outputs-2025-11-13,newer-2030-01-01"
    assert [note.message for note in turn.notes] == ["the provider rejects 'advisor-tool-2026-03-01'"]
