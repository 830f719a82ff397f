"""Sends one request through each form of the gateway, to upstreams that a function plays."""

import asyncio
import json

import httpx

from streamsig.http import AsyncTransport, Proxy, Transport
from tests.support.http import HELLO
from tests.support.streams import Say, stream

STREAMED_REQUESTS = {
    "claude": ("/v1/messages", HELLO),
    "chat": ("/v1/chat/completions", HELLO),
    "responses": ("/v1/responses", {"model": "m", "stream": True, "input": "Hi"}),
    "interactions": ("/v1/interactions", {"model": "m", "stream": True, "store": False, "input": "Hi"}),
    "gemini": ("/v1beta/models/m:streamGenerateContent?alt=sse", {"contents": [{"parts": [{"text": "Hi"}]}]}),
}
FORMS = ["transport", "async transport", "proxy"]


def fine(protocol="chat", **headers):
    return httpx.Response(200, content=stream(protocol, [Say("Fine.")]), headers=headers)


def refused(message, status=400, **headers):
    return httpx.Response(status, json={"error": {"message": message}}, headers=headers)


class Gateway:
    """`answer` takes an upstream's request, and returns its response. `sent` collects those requests."""

    def __init__(self, upstreams, answer, form="transport", **settings):
        self.sent, self.reports = [], []
        settings = {"on_finish": self.reports.append} | settings
        mock = httpx.MockTransport(lambda request: self.sent.append(request) or answer(request))
        if form == "proxy":
            self.transport = httpx.ASGITransport(Proxy(upstreams, transport=mock, **settings))
        else:
            self.transport = (Transport if form == "transport" else AsyncTransport)(
                upstreams, transport=mock, **settings
            )

    @property
    def bodies(self):
        return [json.loads(request.content) for request in self.sent]

    def ask(self, client="claude", headers=None, **fields):
        if isinstance(self.transport, Transport):
            return self._post(httpx.Client, client, headers, fields)
        return asyncio.run(self.ask_async(client, headers, **fields))

    async def ask_async(self, client="claude", headers=None, **fields):
        return await self._post(httpx.AsyncClient, client, headers, fields)

    def _post(self, client_class, client, headers, fields):
        path, body = STREAMED_REQUESTS[client]
        return client_class(transport=self.transport).post(
            f"http://localhost{path}", json=body | fields, headers=headers
        )
