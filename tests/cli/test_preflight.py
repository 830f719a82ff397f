"""The free check of the upstreams before an agent starts."""

import json
import socket
import ssl
import threading

import pytest
from msgspec.structs import replace

from streamsig import UsageError
from streamsig.cli.agents import AGENTS
from streamsig.cli.agents.choosing import select, with_subagent_route
from streamsig.cli.preflight import Preflight
from streamsig.gateway.catalog import Catalog
from streamsig.gateway.config import Config
from streamsig.http import Upstream
from tests.support.hosts import Host, error

KEY = "made-up-key-0815"
WRONG_KEY = error(401, f"Incorrect API key provided: {KEY}")


@pytest.fixture(autouse=True)
def with_a_key(monkeypatch):
    monkeypatch.setenv("MINE", KEY)
    monkeypatch.setattr("httpx.create_ssl_context", lambda: ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))  # it is slow
    monkeypatch.setattr("streamsig.http.probing._POLL_SECONDS", 0.01)


@pytest.fixture
def closed_url():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{closed.getsockname()[1]}"


def at(url, protocol="chat", model="zorb", **more):
    return Upstream(protocol, url, model, **{"key_env": "MINE"} | more)


def checked(*upstreams, traits=None, subagent=None):
    agent, config = replace(AGENTS["claude"], saved_model=str), Config(list(upstreams), traits or {})
    selection = select(agent, config, [], subagent)
    return Preflight(with_subagent_route(config, subagent), agent, selection)


def served(preflight, name="zorb"):
    return Catalog.of(preflight.config.upstreams, preflight.config.traits).serving(name)[0]


def listing(*entries):
    return {"/v1/models": {"data": list(entries)}}


def slots(window):
    return {"/props": {"default_generation_settings": {"n_ctx": window}}}


def test_an_unreachable_host_is_named(closed_url):
    with pytest.raises(UsageError, match=f"^home at {closed_url[7:]} cannot be reached"):
        checked(at(closed_url, name="home"))


@pytest.mark.parametrize(
    ("protocol", "provider", "path", "answer"),
    [
        ("responses", None, "/v1/models", WRONG_KEY),
        ("chat", "xai", "/v1/models", error(400, "Incorrect API key provided: ma***15")),
        ("claude", None, "/v1/models", error(401, "invalid x-api-key", type="authentication_error")),
        ("gemini", None, "/v1beta/models", error(400, "API key expired. Please renew the API key.")),
        ("interactions", None, "/v1beta/models", error(403, "Your API key was reported as leaked.")),
        ("claude", "openrouter", "/v1/key", error(401, "User not found.")),
        ("claude", "llama.cpp", "/props", error(401, "Invalid API Key")),
        ("claude", "bedrock", "/model/zorb/count-tokens", error(403, "Authentication failed: check your API Key")),
    ],
)
def test_a_rejected_key_is_named_by_its_variable(protocol, provider, path, answer):
    with (
        Host({path: answer}) as host,
        pytest.raises(UsageError, match=r"127\.0\.0\.1 rejects the key in MINE") as caught,
    ):
        checked(at(host.url, protocol, provider=provider))
    assert KEY not in str(caught.value) and KEY in str(host.seen[0][1])


def test_a_missing_key_is_asked_for():
    with Host(other=WRONG_KEY) as host, pytest.raises(UsageError, match=r"needs a key \(set VLLM_API_KEY, or name"):
        checked(at(host.url, provider="vllm", key_env=None))


@pytest.mark.parametrize(
    "answer",
    [
        (200, b"<html>"),
        (200, [1]),
        (200, {"data": [1, {"id": "zorb", "max_model_len": "many", "context_length": True, "top_provider": 1}]}),
        (302, b""),
        error(401, "You have insufficient permissions for this operation. Missing scopes: api.model.read."),
        error(403, "Missing Authentication Token"),  # Amazon's API Gateway says this of an unknown path
        error(429, "Slow down"),
        error(500, "Invalid key in the cache"),
        lambda handler: handler.reset() or (200, b""),
    ],
)
def test_a_host_that_may_work_passes(answer, capsys):
    with Host(other=answer) as host:
        preflight = checked(at(host.url))
    assert not preflight.warnings and served(preflight).traits.context_window is None
    assert host.paths == ["/v1/models"]


def test_a_count_of_tokens_overrules_a_list_that_wants_another_header():
    with Host({"/v1/models": WRONG_KEY, "/v1/messages/count_tokens": {"input_tokens": 1}}) as host:
        assert not checked(at(host.url, "claude")).warnings


def test_a_host_that_stalls_is_left_behind(monkeypatch):
    monkeypatch.setattr("streamsig.http.probing._TOTAL_SECONDS", 0.05)
    released = threading.Event()
    with Host(other=lambda _: released.wait(30) and WRONG_KEY) as host:
        assert not checked(at(host.url)).warnings
        released.set()


def test_only_the_models_that_the_agent_needs_must_work(closed_url):
    with Host() as host:
        upstreams = at(host.url, match="zorb"), at(closed_url, model="other", match="other")
        [warning] = checked(*upstreams).warnings
        assert "cannot be reached" in warning
        for more in {"subagent": "other"}, {}:
            with pytest.raises(UsageError, match="cannot be reached"):
                checked(*upstreams[:: 1 if more else -1], **more)


def test_a_fallback_takes_the_place_of_a_rejected_key_but_not_of_a_host_that_may_come_back(closed_url):
    with Host(other=WRONG_KEY) as rejecting, Host() as working:
        spare = at(working.url, model="spare", fallback=True)
        for url, model, words in (rejecting.url, "spare", "rejects the key"), (closed_url, "zorb", "cannot be reached"):
            preflight = checked(at(url), spare)
            assert served(preflight).name == model and words in preflight.warnings[0]
        with pytest.raises(UsageError, match=r"rejects the key.*cannot be reached"):
            checked(at(rejecting.url), at(closed_url, fallback=True), at(working.url, search=True))


@pytest.mark.parametrize(
    ("provider", "model", "pages"),
    [
        ("llama.cpp", "zorb", slots(50_000)),
        ("llama.cpp", None, slots(50_000)),
        (None, "zorb", slots(50_000) | listing({"id": "file.gguf", "owned_by": "llamacpp"})),
        (None, "zorb", listing({"id": "other", "max_model_len": 9}, {"id": "zorb", "max_model_len": 50_000})),
        ("ollama", "Zorb:8b", {"/api/ps": {"models": [{"name": "zorb:8b", "context_length": 50_000}]}}),
        (
            "openrouter",
            "anthropic/claude-sonnet-4.5:nitro",
            listing(
                {
                    "id": "anthropic/claude-sonnet-4.5",
                    "context_length": 10**6,
                    "top_provider": {"context_length": 50_000},
                }
            ),
        ),
    ],
)
def test_the_hosts_window_is_read(provider, model, pages):
    with Host(pages) as host:
        preflight = checked(at(host.url, model=model, provider=provider))
    assert served(preflight).traits.context_window == 50_000 and not preflight.warnings


def test_one_account_is_asked_once_and_a_pool_gets_its_least_window():
    both = listing({"id": "zorb", "max_model_len": 90_000}, {"id": "other", "max_model_len": 40_000})
    with Host(both) as first, Host(listing({"id": "zorb", "max_model_len": 50_000})) as second:
        members = [at(host.url, name=name, pool="p", match="zorb") for name, host in (("a", first), ("b", second))]
        preflight = checked(*members, at(first.url, model="other", match="other"))
    assert [served(preflight, name).traits.context_window for name in ("zorb", "other")] == [50_000, 40_000]
    assert first.paths == ["/v1/models"]


def test_ollama_loads_only_the_first_model_and_need_not_finish():
    loaded, released = [], threading.Event()

    def load(handler):
        loaded.append({"name": json.loads(handler.body)["model"] + ":latest", "context_length": 4096})
        return {"done": released.wait(30)}

    with Host({"/api/ps": {"models": loaded}, "/api/generate": load}) as host:
        upstreams = [at(f"{host.url}/v1", model=name, match=name, provider="ollama") for name in ("zorb", "other")]
        with pytest.raises(UsageError, match=r"zorb has a window of 4,096 tokens.*OLLAMA_CONTEXT_LENGTH"):
            checked(*upstreams)
        released.set()
    assert [model["name"] for model in loaded] == ["zorb:latest"]


@pytest.mark.parametrize(
    ("window", "given", "told", "words"),
    [
        (16_384, None, 16_384, "first prompt takes about 12,300: start llama-server with --ctx-size"),
        (4096, 64_000, 64_000, "a window of 4,096 tokens"),
        (50_000, 64_000, 64_000, "not the 64,000 that you gave"),
        (90_000, 64_000, 64_000, ""),
    ],
)
def test_a_tight_window_is_a_warning_and_the_users_own_outranks_it(window, given, told, words):
    with Host(slots(window)) as host:
        preflight = checked(at(host.url, provider="llama.cpp"), traits={"zo*": {"context_window": given}})
    assert served(preflight).traits.context_window == told
    assert len(preflight.warnings) == bool(words) and words in "".join(preflight.warnings)
