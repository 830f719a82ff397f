"""Ways to send a request through the transports and the proxy, without a socket."""

import asyncio

import httpx

from streamsig.http import AsyncTransport, Proxy, Transport, Upstream
from streamsig.testing import ReplayTransport
from tests.support.reading import steady
from tests.support.streams import Say, stream

URL = "http://upstream.test/"
GEMINI_HELLO = stream("gemini", [Say("Hello from the upstream.")], size=4)
HELLO = {"model": "m", "max_tokens": 9, "stream": True, "messages": [{"role": "user", "content": "Hi"}]}


async def posted(answers, body, path="/v1/messages", upstream="claude", **options):
    """Post through both transports and check that they agree. Return the response and the upstream's requests."""
    first, second, target = ReplayTransport(*answers), ReplayTransport(*answers), Upstream(upstream, **options)
    response = httpx.Client(transport=Transport(target, transport=first)).post(f"http://any{path}", json=body)
    other = await httpx.AsyncClient(transport=AsyncTransport(target, transport=second)).post(
        f"http://any{path}", json=body
    )
    assert (other.status_code, steady(other.content)) == (response.status_code, steady(response.content))
    assert [r.content for r in first.requests] == [r.content for r in second.requests]
    assert first.open_responses == second.open_responses == 0
    return response, first.requests


def call_proxy(proxy, method="POST", path="/v1/messages", peer="127.0.0.1", **options):
    async def send():
        transport = httpx.ASGITransport(proxy, client=(peer, 1))
        return await httpx.AsyncClient(transport=transport, base_url="http://localhost:8787").request(
            method, path, **options
        )

    return asyncio.run(send())


def replaying_proxy(**options):
    return Proxy(
        Upstream("gemini", model="gemini-3-pro-preview"),
        transport=ReplayTransport(GEMINI_HELLO, repeat=True),
        **options,
    )
