"""The recipes in docs/wrapping.md. The upstream never ends its answer, so only a prompt recipe gets to see text."""

import asyncio
import io
import json
import re
from wsgiref.util import setup_testing_defaults

import aiohttp.test_utils
import django.conf
import django.core.asgi
import django.core.wsgi
import django.urls
import httpx
import pytest

import streamsig
from streamsig.http import awrap, wrap
from streamsig.testing import Answer, ReplayTransport
from tests.support.http import HELLO
from tests.support.reading import ROOT
from tests.support.streams import Say, stream

PAGE = (ROOT / "docs/wrapping.md").read_text(encoding="utf-8")
BODY = json.dumps(HELLO).encode()
urlpatterns = []


def code_under(heading):
    return re.search(rf"# {heading}\n.*?^```py\w*\n(.*?)^```$", PAGE, re.M | re.S)[1]


def through_wsgi(app):
    """Return the status and the body up to its first text, where the browser leaves."""
    environ = {"REQUEST_METHOD": "POST", "PATH_INFO": "/v1/messages", "CONTENT_LENGTH": str(len(BODY))}
    setup_testing_defaults(environ)
    statuses, got = [], b""
    body = app(environ | {"wsgi.input": io.BytesIO(BODY)}, lambda status, _: statuses.append(int(status[:3])))
    for piece in body:
        if b"Hello" in (got := got + piece):
            break
    body.close()
    return statuses[0], got


async def through_asgi(app):
    sent, asked, has_text = [], [{"type": "http.request", "body": BODY}], asyncio.Event()

    async def receive():
        return asked.pop() if asked else await has_text.wait() and {"type": "http.disconnect"}

    async def send(message):
        sent.append(message)
        if b"Hello" in message.get("body", b""):
            has_text.set()

    await app(
        {"type": "http", "method": "POST", "path": "/v1/messages", "query_string": b"", "headers": []}, receive, send
    )
    return sent[0]["status"], b"".join(message.get("body", b"") for message in sent)


async def through_aiohttp(app):
    async with aiohttp.test_utils.TestClient(aiohttp.test_utils.TestServer(app)) as browser:
        response, got = await browser.post("/v1/messages", data=BODY), b""
        async for piece in response.content.iter_any():
            if b"Hello" in (got := got + piece):
                break
        response.close()
        return response.status, got


def django_app(view, make):
    if not django.conf.settings.configured:
        django.conf.settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], LOGGING_CONFIG=None)
    urlpatterns[:] = [django.urls.path("v1/messages", view)]
    django.urls.clear_url_caches()
    return make()


BROWSERS = {
    "FastAPI": lambda names: through_asgi(names["app"]),
    "Django": lambda names: through_asgi(
        django_app(names["messages_under_asgi"], django.core.asgi.get_asgi_application)
    ),
    "Django WSGI": lambda names: asyncio.to_thread(
        through_wsgi, django_app(names["messages"], django.core.wsgi.get_wsgi_application)
    ),
    "Flask": lambda names: asyncio.to_thread(through_wsgi, names["app"]),
    "aiohttp": lambda names: through_aiohttp(names["app"]),
}


@pytest.mark.parametrize("framework", BROWSERS)
@pytest.mark.parametrize(("status", "saying"), [(200, b"Hello"), (429, b"Slow down")])
def test_a_recipe_streams_at_once_and_closes_the_upstream(framework, status, saying, monkeypatch):
    raw = stream("responses", [Say("Hello")])
    endless = Answer(raw, fault="stall", fault_at=raw.index(b"event: response.output_text.done"))
    replay = ReplayTransport(endless if status == 200 else Answer(b"Slow down", status=status))
    monkeypatch.setattr(httpx.Client, "_init_transport", lambda *_, **__: replay)
    monkeypatch.setattr(httpx.AsyncClient, "_init_transport", lambda *_, **__: replay)
    monkeypatch.delenv("HTTPS_PROXY")
    names = {"__name__": __name__, "httpx": httpx, "streamsig": streamsig, "wrap": wrap, "awrap": awrap}
    names |= {"url": "http://upstream.test/v1/responses", "headers": {}}
    exec(code_under("In a web framework") + code_under(framework.split()[0]), names)

    async def visit():
        async with asyncio.timeout(20):
            answer = await BROWSERS[framework](names)
            while replay.open_responses:
                await asyncio.sleep(0.001)
            return answer

    got_status, got = asyncio.run(visit())
    assert got_status == status and saying in got
