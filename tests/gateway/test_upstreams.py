"""An upstream's URL and key."""

import pytest

from streamsig import UsageError
from streamsig.gateway.outgoing import url_of
from streamsig.gateway.upstreams import with_key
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


@pytest.mark.parametrize(
    ("base_url", "is_sent"),
    [
        (None, True),
        ("https://API.openai.com:443/v1", True),
        ("http://localhost:8080", True),
        ("http://[::1]:8080", True),
        ("http://api.openai.com/v1", False),
        ("https://api.openai.com:8443/v1", False),
        ("https://api.openai.com.other.test/v1", False),
        ("https://api.openai.com@other.test/v1", False),
        ("https://other.test/v1", False),
    ],
)
def test_a_vendors_variable_serves_only_its_own_host_and_loopback(monkeypatch, caplog, base_url, is_sent):
    monkeypatch.setenv("OPENAI_API_KEY", "the-paid-key")
    replay = ReplayTransport(stream("chat", [Say("a")]), repeat=True)
    for key_env, expected in ((None, is_sent), ("OPENAI_API_KEY", True)):
        upstream = Upstream("chat", base_url, key_env=key_env)
        assert with_key(upstream, needs_key=False).api_key == ("the-paid-key" if expected else "")
    assert sdk_client(Upstream("chat", base_url), transport=replay).post(f"{URL}v1/messages", json=HELLO).is_success
    assert (replay.requests[0].headers.get("authorization") == "Bearer the-paid-key") == is_sent
    assert ("OPENAI_API_KEY is not sent" in caplog.text) != is_sent


@pytest.mark.parametrize(
    "options", [{"base_url": ""}, {"key_env": ""}, {"key_env": "sk-MARK"}, {"base_url": "http://me:MARK/x@other.test"}]
)
def test_a_slip_in_the_settings_is_rejected_and_not_quoted(options):
    with pytest.raises(UsageError, match=next(iter(options))) as raised:
        Transport(Upstream("chat", **options))
    assert "MARK" not in str(raised.value)
