"""Send a request to a provider whose server is a function."""

import json

import httpx

from streamsig import providers
from streamsig.http import Transport
from tests.support.http import HELLO
from tests.support.streams import Say, stream


def without_providers_variables(monkeypatch):
    for provider in map(providers.get, providers.NAMES):
        location = (*provider.cloud.region_variables, *provider.cloud.project_variables) if provider.cloud else ()
        for name in filter(None, (*provider.key_variables, *location, provider.url_variable)):
            monkeypatch.delenv(name, raising=False)


def exchange(upstream, body=HELLO, *, path="/v1/messages", headers=None, answers=(), **settings):
    """Return the client's response and the upstream's requests. After `answers`, the upstream streams a word."""
    sent, waiting = [], list(answers)

    def answer(request):
        sent.append(request)
        return waiting.pop(0) if waiting else httpx.Response(200, content=stream(upstream.protocol, [Say("Yes.")]))

    with httpx.Client(transport=Transport(upstream, transport=httpx.MockTransport(answer), **settings)) as http:
        return http.post(f"http://any{path}", json=body, headers=headers), sent


def sent_to(upstream, body=HELLO, **options):
    """Return the URL, headers and body of the one request that the upstream gets."""
    response, sent = exchange(upstream, body, **options)
    assert response.status_code == 200, response.text
    (request,) = sent
    return str(request.url), request.headers, json.loads(request.content)
