"""Which model a requested name gets."""

import pytest

from streamsig import UsageError
from streamsig.gateway.routing import key_variables
from streamsig.http import Upstream
from tests.support.gateways import Gateway, fine

URL = "http://127.0.0.1:9/v1"


@pytest.mark.parametrize(
    ("model", "requested", "expected"),
    [
        ("large", "claude-haiku-4-5-20251001", "tiny"),
        ("large", "gemini-3.1-flash-lite-preview", "tiny"),
        ("large", "gpt-5.4-mini", "tiny"),
        ("large", "tiny", "tiny"),
        ("large", "claude-opus-5", "large"),
        ("large", "gemini-3-flash-preview", "large"),
        ("gpt-5-mini", "gpt-5-mini", "gpt-5-mini"),
        (None, "haiku", "tiny"),
        (None, "minimax-m2", "minimax-m2"),
        (None, "phi-4-mini", "phi-4-mini"),
    ],
)
def test_the_small_model_takes_the_vendors_small_names(model, requested, expected):
    upstream = Upstream("chat", URL, model, api_key="", small_model="tiny")
    gateway = Gateway(upstream, lambda _: fine())
    assert f'"model":"{requested}"' in gateway.ask(model=requested).text
    assert gateway.bodies[0]["model"] == gateway.reports[0].model == expected


def test_an_empty_small_model_is_rejected():
    with pytest.raises(UsageError, match="small_model is empty"):
        Upstream("chat", small_model=" ")


def test_every_variable_that_may_hold_a_key_is_named():
    upstreams = [Upstream("gemini"), Upstream("claude", provider="bedrock"), Upstream("chat", URL, key_env="MINE")]
    assert key_variables(upstreams) >= {"GEMINI_API_KEY", "GOOGLE_API_KEY", "AWS_SECRET_ACCESS_KEY", "MINE"}
