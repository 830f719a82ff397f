"""The vendors' SDKs on our transports."""

import anthropic
import openai
import pytest
from google import genai

from streamsig.http import Upstream, async_sdk_client, sdk_client
from streamsig.testing import ReplayTransport
from tests.support.clients import CLIENTS, KEY
from tests.support.http import GEMINI_HELLO, HELLO
from tests.support.reading import FOLDER
from tests.support.streams import MODELS, PAIRS

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(("upstream", "client"), PAIRS)
def test_each_sdk_runs_on_a_recording_streamed_or_not(upstream, client):
    recording = FOLDER / upstream / "thinking-tools.sse"
    replay = ReplayTransport(recording, recording, chunk_size=50)
    http, sdk = (
        sdk_client(Upstream(upstream, api_key="the-upstreams-key", model=MODELS[upstream]), transport=replay),
        CLIENTS[client](),
    )
    http.cookies.set("session", "the-clients-cookie")
    sdk.say("Hi")
    for is_streamed in (True, False):
        assert sdk.step("asked-for", "http://127.0.0.1", http, is_streamed) == [
            ("weather", {"city": "Zürich"}),
            ("weather", {"city": "Kyoto"}),
        ]
        assert (sdk.text, sdk.model) == ("Let me check both.", "asked-for")
    sent = str([(request.url, request.headers.raw) for request in replay.requests])
    assert "the-upstreams-key" in sent and KEY[-7:] not in sent and "cookie" not in sent and replay.open_responses == 0


async def test_the_async_sdks(anyio_backend):
    def http():
        return async_sdk_client(Upstream("gemini"), transport=ReplayTransport(GEMINI_HELLO))

    messages = HELLO["messages"]
    async with anthropic.AsyncAnthropic(api_key="-", http_client=http()).messages.stream(
        model="m", max_tokens=9, messages=messages
    ) as events:
        assert await events.get_final_text() == "Hello from the upstream."
    assert (
        await openai.AsyncOpenAI(api_key="-", http_client=http()).responses.create(model="m", input="Hi")
    ).output_text == "Hello from the upstream."
    if anyio_backend == "asyncio":
        gemini = genai.Client(api_key="-", http_options={"httpx_async_client": http()})
        assert (await gemini.aio.models.generate_content(model="m", contents="Hi")).text == "Hello from the upstream."
