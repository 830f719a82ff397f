"""Tool loops that replay from the folder `recordings`, which every later release must still read.

The recordings are synthetic: a fake upstream that checks each signature gave their answers. Do not record them again.
"""

import httpx
import pytest

from streamsig.http import Upstream, sdk_client
from tests.support.clients import CLIENTS
from tests.support.streams import MODELS
from tests.support.upstreams import FakeUpstream


@pytest.mark.parametrize(("client", "upstream"), [("claude", "gemini"), ("chat", "claude"), ("responses", "gemini")])
def test_a_tool_loop(streamsig_recording, client, upstream):
    fake = httpx.MockTransport(FakeUpstream(upstream, [[("weather", {"city": "Oslo"})]]).handle)
    settings = streamsig_recording | {"transport": streamsig_recording["transport"] or fake}
    sdk = CLIENTS[client]()
    sdk.say("The weather?")
    with sdk_client(Upstream(upstream, "http://127.0.0.1:9", MODELS[upstream]), **settings) as http:
        calls = [sdk.step("any", "http://127.0.0.1", http) for _ in range(2)]
    assert (calls, sdk.text) == ([[("weather", {"city": "Oslo"})], []], "It is sunny.")
