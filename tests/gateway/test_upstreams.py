"""An upstream's URL and key."""

import pytest

from streamsig import UsageError
from streamsig.gateway.upstreams import url_of
from streamsig.http import Transport, Upstream, sdk_client
from streamsig.testing import ReplayTransport
from tests.support.http import GEMINI_HELLO, HELLO, URL, posted
from tests.support.streams import Say, stream

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("model", ["../files", "a?key=b", "a#b", "a/b", "a%2Fb", "a:countTokens", "a\nb"])
async def test_a_model_name_cannot_change_the_url(model):
    response, requests = await posted([GEMINI_HELLO], HELLO | {"model": model}, upstream="gemini")
    assert (response.status_code, requests) == (400, [])


@pytest.mark.parametrize(
    ("protocol", "base_url", "expected"),
    [
        ("claude", None, "https://api.anthropic.com/v1/messages"),
        ("claude", "http://h/anthropic/v1/", "http://h/anthropic/v1/messages"),
        ("gemini", "http://h", "http://h/v1beta/models/m:streamGenerateContent?alt=sse"),
        ("responses", "http://h", "http://h/v1/responses"),
        ("chat", "http://h/openai?api-version=1", "http://h/openai/chat/completions?api-version=1"),
    ],
)
def test_base_urls(protocol, base_url, expected):
    assert url_of(Upstream(protocol, base_url), "m", "stream") == expected


def test_a_missing_key_is_named_at_once():
    with pytest.raises(UsageError, match="GEMINI_API_KEY"):
        Transport(Upstream("gemini"))


def test_among_several_upstreams_a_vendors_key_goes_to_no_third_party(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the-paid-key")
    with pytest.raises(UsageError, match=r"other\.test would be sent OPENAI_API_KEY"):
        Transport([Upstream("responses", match=("gpt-*",)), Upstream("chat", "https://other.test/v1")])
    replay = ReplayTransport(stream("chat", [Say("a")]))
    upstreams = [Upstream("responses", match=("gpt-*",)), Upstream("chat", "https://other.test/v1", api_key="")]
    assert sdk_client(upstreams, transport=replay).post(f"{URL}v1/messages", json=HELLO).is_success
    assert "authorization" not in replay.requests[0].headers
