"""A key that an upstream quotes goes no further."""

import base64
import json
import logging
from urllib.parse import quote

import httpx
import pytest

from streamsig import translate_request
from streamsig.http import Transport, Upstream, wrap
from streamsig.testing import ReplayTransport
from tests.support.gateways import Gateway
from tests.support.http import HELLO, URL
from tests.support.reading import read
from tests.support.streams import Say, chat_chunk, frame, stream

KEY = "made/up+MARK=.0123"
SPELLINGS = [
    KEY,
    KEY.replace("/", "\\/"),
    KEY.replace("/", "\\\\\\/"),
    KEY.replace("+", "\\u002B").replace("=", "\\u003d"),
    quote(KEY, safe=""),
    quote(quote(KEY, safe=""), safe="").replace("2F", "2f"),
    KEY.replace("/", "&#x2F;"),
]
ERROR = '{"error":{"message":"Bad key %s."}}'
ANSWERS = {
    "status": (401, ERROR),
    "page": (403, "<p>Bad key %s.</p>"),
    "whole": (200, ERROR),
    "event": (200, f"data: {ERROR}\n\n"),
    "late event": (200, f"{frame(chat_chunk({'content': 'a'})).decode()}data: {ERROR}\n\n"),
}


def answering(status, body, **headers):
    """Return an upstream that sends `body` byte by byte."""
    chunks = [bytes([byte]) for byte in body.encode()]
    return httpx.MockTransport(lambda _: httpx.Response(status, headers=headers, content=iter(chunks)))


@pytest.mark.parametrize("is_streamed", [True, False])
@pytest.mark.parametrize("path", ["v1/messages", "v1/chat/completions"])
@pytest.mark.parametrize("form", ANSWERS)
def test_no_client_log_or_recording_gets_the_key(form, path, is_streamed, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    for spelling in SPELLINGS:
        mock = answering(ANSWERS[form][0], ANSWERS[form][1] % spelling, **{"x-request-id": spelling})
        transport = Transport(Upstream("chat", api_key=KEY), transport=mock, record=tmp_path)
        response = httpx.Client(transport=transport).post(URL + path, json=HELLO | {"stream": is_streamed})
        assert "Bad key (the key)." in response.text and response.headers["x-request-id"] == "(the key)"
    saved = [file.read_text() for file in tmp_path.iterdir()]
    assert all("Bad key (the key)." in text for text in saved) and len(saved) == len(SPELLINGS)
    assert "Bad key" in caplog.text and "MARK" not in caplog.text + "".join(saved)


@pytest.mark.parametrize("is_streamed", [True, False])
@pytest.mark.parametrize("form", ANSWERS)
def test_wrap_hides_the_key_of_the_request_that_was_sent(form, is_streamed):
    turn = translate_request(json.dumps(HELLO).encode(), client="claude", upstream="chat", stream=is_streamed)
    client = httpx.Client(transport=answering(ANSWERS[form][0], ANSWERS[form][1] % KEY))
    with client.stream("POST", URL, headers={"Authorization": f"Bearer {KEY}"}) as response:
        wrapped = wrap(response, turn=turn)
        assert b"Bad key (the key)." in b"".join(wrapped)
    assert "Bad key (the key)." in str(wrapped.error) and "MARK" not in repr(wrapped.transcoder.error)


def test_credentials_in_a_base_url_are_sent_and_hidden(caplog):
    caplog.set_level(logging.INFO)
    login = base64.b64encode(b"me:MARK/word").decode()

    def echo(request):
        assert request.headers["authorization"] == f"Basic {login}"
        return httpx.Response(401, json={"error": {"message": f"MARK/word {login} {request.url.query.decode()}"}})

    upstream = Upstream("chat", "https://me:MARK%2Fword@other.test/v1?api-version=2030-01-01&code=MARK1234")
    response = httpx.Client(transport=Transport(upstream, transport=httpx.MockTransport(echo))).post(
        f"{URL}v1/messages", json=HELLO
    )
    message = response.json()["error"]["message"]
    assert message == "(the key) (the key) api-version=2030-01-01&code=(the key). Upstream: other.test"
    assert "MARK" not in caplog.text + repr(upstream)


def test_a_models_own_words_are_never_changed():
    replay = ReplayTransport(stream("chat", [Say("Use not-needed.")], size=99))
    client = httpx.Client(transport=Transport(Upstream("chat", api_key="not-needed"), transport=replay))
    assert read("claude", client.post(f"{URL}v1/messages", json=HELLO).content).text == "Use not-needed."


def test_an_error_that_is_relayed_after_the_last_event_loses_the_key():
    body = stream("chat", [Say("a")]).decode() + f"data: {ERROR % KEY}\n\n"
    client = httpx.Client(transport=Transport(Upstream("chat", api_key=KEY), transport=answering(200, body)))
    assert "Bad key (the key)." in client.post(f"{URL}v1/chat/completions", json=HELLO).text


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("size", [1, 7, 1000])
def test_a_key_is_hidden_in_a_relayed_comment_but_not_in_the_models_text(line_end, size):
    key = "made-up-key-0123456789"
    event = f'data: {{"id":"c","choices":[{{"index":0,"delta":{{"content":"{key}"}}}}]}}\n\n'
    stream = f"{event}: for {key}\n\n{event}:{key}\n{event}data: [DONE]\n\n".encode().replace(b"\n", line_end)
    chunks = [stream[at : at + size] for at in range(0, len(stream), size)]
    upstream = Upstream("chat", "http://127.0.0.1:9/v1", api_key=key)
    text = Gateway(upstream, lambda _: httpx.Response(200, content=iter(chunks))).ask("chat").text
    assert (text.count(key), text.count("(the key)")) == (3, 2)


@pytest.mark.parametrize(
    ("name", "value", "is_credential"),
    [
        ("X-Title", "customer-support-bot", False),
        ("anthropic-beta", "context-1m-2025-08-07,prompt-tools-20250402", False),
        ("HTTP-Referer", "https://example.test/customer-support-bot", False),
        ("X-Author", "CustomerSupportBot2", False),
        ("X-Max-Tokens", "1000000", False),
        ("Helicone-Auth", "words-and-only-words", True),
        ("Ocp-Apim-Subscription-Key", "words-and-only-words", True),
        ("Cookie", "session=a1b2c3", True),
        ("X-Tenant", "3f2a9c1b-77aa-4d1e-9c3b-0a1b2c3d4e5f", True),
        ("X-Tenant", "made-up-key-for-a-test", True),
        ("X-Tenant", "a7f3-09bc-k2m9-x81q", True),
        ("X-Tenant", "zQpLmXwRtYvBnKdS", True),
    ],
)
def test_only_a_headers_credential_is_hidden(name, value, is_credential, tmp_path):
    upstream = Upstream("chat", api_key=KEY, headers={name: value})
    told = Gateway(upstream, lambda _: httpx.Response(403, content=ERROR % value), record=tmp_path).ask().text
    assert (value in told, value in next(tmp_path.iterdir()).read_text()) == (not is_credential,) * 2


@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize("key", ["anything", "not-needed", "1760000000"])
def test_a_word_as_a_key_is_hidden_only_outside_the_conversation(key, size, tmp_path):
    body = (
        f": for {key}\n\n".encode()
        + frame(chat_chunk({"content": f"{key} else?"}))
        + f"data: {ERROR % key}\n\n".encode()
    )
    chunks = [body[at : at + size] for at in range(0, len(body), size)]
    gateway = Gateway(
        Upstream("chat", api_key=key), lambda _: httpx.Response(200, content=iter(chunks)), record=tmp_path
    )
    gateway.ask(system=f"Say {key}.")
    [recording] = ReplayTransport(tmp_path).recordings
    assert recording.body == body.replace(b"for " + key.encode(), b"for (the key)").replace(
        b"key " + key.encode(), b"key (the key)"
    )
    assert key.encode() in recording.request and key.encode() in recording.client.body
