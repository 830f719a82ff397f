import httpx
import pytest

from streamsig.testing import ReplayTransport
from tests.support.streams import Say, stream


@pytest.mark.parametrize(
    "path",
    [
        "/model/anthropic.claude-sonnet-5/count-tokens",
        "/v1/projects/p/locations/global/publishers/anthropic/models/count-tokens:rawPredict",
        "/v1internal:countTokens",
    ],
)
def test_a_providers_count_does_not_use_up_an_answer(path):
    client = httpx.Client(transport=ReplayTransport(stream("claude", [Say("A")])), base_url="http://upstream.test")
    assert client.post(path, json={}).status_code == 404
    assert client.post("/v1/messages", json={"stream": True}).status_code == 200
