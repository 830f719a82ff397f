"""What a client receives for an upstream's answer."""

import httpx
import pytest

from streamsig.http import Transport, Upstream
from streamsig.testing import Answer
from streamsig.translate.whole import collect
from tests.support.http import GEMINI_HELLO, HELLO, posted
from tests.support.reading import read
from tests.support.streams import PROTOCOLS, Say, stream

pytestmark = pytest.mark.anyio


async def test_a_redirect_is_not_followed():
    response, requests = await posted([Answer(b"", status=307, headers={"location": "http://elsewhere.test/"})], HELLO)
    assert (response.status_code, len(requests), "location" in response.headers) == (502, 1, False)


RETRY_INFO = b'"details":[{"@type":"type.googleapis.com/google.rpc.RetryInfo","retryDelay":"6.2s"}]'


@pytest.mark.parametrize(
    ("status", "error", "expected"),
    [
        (429, b'"message":"Slow.",' + RETRY_INFO, (429, "7", None)),
        (429, b'"message":"Pay.","code":"insufficient_quota"', (429, None, "false")),
        (401, b'"message":"Who?"', (401, None, "false")),
        (503, b'"message":"Later."', (503, None, None)),
        (999, b'"message":"Odd."', (502, None, None)),
    ],
)
async def test_an_error_says_whether_and_when_to_retry(status, error, expected):
    response, _ = await posted([Answer(b'{"error":{%b}}' % error, status=status)], HELLO, upstream="gemini")
    assert (response.status_code, *map(response.headers.get, ("retry-after", "x-should-retry"))) == expected


@pytest.mark.parametrize("upstream", PROTOCOLS)
def test_the_client_gets_the_form_that_it_asked_for_whichever_the_upstream_sends(upstream):
    streamed = stream(upstream, [Say("Fine.")])

    def post(body, is_streamed):
        mock = httpx.MockTransport(lambda _: httpx.Response(200, content=body))
        client = httpx.Client(transport=Transport(Upstream(upstream), transport=mock))
        return client.post("http://any/v1/messages", json=HELLO | {"stream": is_streamed})

    assert post(streamed, False).json()["content"][0]["text"] == "Fine."
    assert read("claude", post(collect(upstream, streamed), True).content).text == "Fine."


async def test_a_gemini_client_without_alt_sse_gets_an_array():
    for answer, last_key in ((GEMINI_HELLO, "candidates"), (Answer(GEMINI_HELLO, fault="reset"), "error")):
        response, _ = await posted([answer], {"contents": []}, "/v1/models/m:streamGenerateContent", "gemini")
        assert response.headers["content-type"] == "application/json" and last_key in response.json()[-1]
