"""Long conversations in which the upstream changes at random, through each vendor's unchanged SDK."""

import json
import random
from itertools import pairwise

import httpx
import pytest

from streamsig.http import Upstream, sdk_client
from tests.support import rules
from tests.support.clients import CLIENTS
from tests.support.streams import MODELS, PROTOCOLS
from tests.support.upstreams import FakeUpstream

NAMES = MODELS | {"chat": "grok-4"}


def without_breakpoints(history):
    """Return the history without cache breakpoints, which move with every request."""
    return json.loads(
        json.dumps(history), object_hook=lambda fields: {k: v for k, v in fields.items() if k != "cache_control"}
    )


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_every_signature_comes_home_and_no_other_does(protocol, seed):
    rng = random.Random(seed)
    fakes = {name: FakeUpstream(name) for name in PROTOCOLS}
    upstreams = [Upstream(name, f"http://{name}.test", match=(NAMES[name],)) for name in PROTOCOLS]
    network = httpx.MockTransport(lambda request: fakes[request.url.host.removesuffix(".test")].handle(request))
    http, client = sdk_client(upstreams, transport=network), CLIENTS[protocol]()
    client.keeps_thoughts = seed % 2  # Gemini's SDK does, its CLI does not
    client.say("Begin.")
    for _ in range(14):
        upstream = rng.choice(PROTOCOLS)
        calls = [("weather", {"city": f"é{rng.random()}"}) for _ in range(rng.choice((0, 1, 1, 2, 3)))]
        fakes[upstream].script = [calls]
        assert client.step(NAMES[upstream], "http://127.0.0.1", http, stream=rng.random() < 0.7) == calls
        assert client.model.endswith(NAMES[upstream])
        if not calls or rng.random() < 0.2:
            client.say("Go on.")

    for name, fake in fakes.items():
        fake.assert_every_signature_came_back()
        for earlier, later in pairwise(without_breakpoints(request[rules.HISTORY[name]]) for request in fake.requests):
            assert later[: len(earlier)] == earlier
