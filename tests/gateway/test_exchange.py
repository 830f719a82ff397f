"""What a client receives for an upstream's answer."""

import logging

import pytest

from streamsig.http import Upstream
from streamsig.testing import Answer
from tests.support.http import GEMINI_HELLO, HELLO, posted
from tests.support.streams import sse

pytestmark = pytest.mark.anyio


async def test_a_redirect_is_not_followed():
    response, requests = await posted([Answer(b"", status=307, headers={"location": "http://elsewhere.test/"})], HELLO)
    assert (response.status_code, len(requests), "location" in response.headers) == (502, 1, False)


@pytest.mark.parametrize(
    "answer",
    [
        Answer(b'{"error":{"message":"Bad key: sk-secret-1"}}', status=401),
        Answer(sse({"error": {"message": "Bad key: sk-secret-1"}})),
    ],
)
async def test_a_key_that_the_upstream_quotes_goes_no_further(answer, caplog):
    caplog.set_level(logging.INFO, "streamsig")
    response, _ = await posted([answer], HELLO, upstream="chat", api_key="sk-secret-1")
    assert "Bad key" in response.text and "Bad key" in caplog.text
    assert "sk-secret-1" not in response.text + caplog.text + repr(Upstream("chat", api_key="sk-secret-1"))


async def test_a_gemini_client_without_alt_sse_gets_an_array():
    for answer, last_key in ((GEMINI_HELLO, "candidates"), (Answer(GEMINI_HELLO, fault="reset"), "error")):
        response, _ = await posted([answer], {"contents": []}, "/v1/models/m:streamGenerateContent", "gemini")
        assert response.headers["content-type"] == "application/json" and last_key in response.json()[-1]
