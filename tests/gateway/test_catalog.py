"""Which models the upstreams serve, and how each protocol lists them."""

import httpx
import pytest

from streamsig.gateway.catalog import Catalog
from streamsig.http import Transport, Upstream

URL = "http://127.0.0.1:9"
TRAITS = {"own": {"context_window": 32000, "max_output_tokens": 4000}}


def test_a_name_gets_its_model_and_the_fallbacks_without_any_key():
    upstreams = [
        Upstream("gemini", model="searcher", search=True),
        Upstream("chat", model="own", match=("claude-*",), small_model="tiny"),
        Upstream("claude", model="spare", fallback=True),
    ]
    catalog = Catalog.of(upstreams, TRAITS)
    served = [(model.name, model.traits.context_window) for model in catalog.serving("claude-opus-5")]
    assert served == [("own", 32000), ("spare", None)]
    assert catalog.serving("claude-haiku-5")[0].name == "tiny" and catalog.serving("gpt-5") == []


def test_a_models_own_name_is_not_listed_if_it_would_get_another_model():
    upstreams = [Upstream("chat", model="hidden", match=("fast",)), Upstream("chat", model="own[1m]")]
    named = Catalog.of(upstreams).named()
    assert {name: model.name for name, model in named.items()} == {"fast": "hidden", "own[1m]": "own[1m]"}


@pytest.mark.parametrize(
    ("path", "headers", "fields"),
    [
        ("/v1/models", {}, ("context_window", "max_output_tokens")),
        ("/v1/models", {"anthropic-version": "2023-06-01"}, ("max_input_tokens", "max_tokens")),
        ("/v1beta/models", {}, ("inputTokenLimit", "outputTokenLimit")),
    ],
)
def test_the_list_gives_the_limits_that_are_known(path, headers, fields):
    upstreams = [Upstream("chat", URL, "own", api_key="", match=("fast",)), Upstream("chat", URL, "odd", api_key="")]
    transport = Transport(upstreams, transport=httpx.MockTransport(None), traits=TRAITS)
    with httpx.Client(transport=transport, base_url="http://any", headers=headers) as client:
        page, one = client.get(path).json(), client.get(f"{path}/fast").json()
    known, unknown = page.get("data") or page["models"]
    assert [known[field] for field in fields] == [32000, 4000] and one == known
    assert not unknown.keys() & fields
