"""Stores for tests, and a client that talks to the gateway about stored answers."""

import asyncio
import json
import subprocess
from contextlib import contextmanager, suppress

import httpx
import redis

from streamsig.http import Transport, Upstream
from tests.support.gateways import Gateway
from tests.support.reading import payloads
from tests.support.streams import Say, stream, whole
from tests.support.upstreams import eventually

PATHS = {"responses": "/v1/responses", "interactions": "/v1beta/interactions"}


class Drawer:
    def __init__(self):
        self.values, self.calls, self.is_down = {}, [], False

    def get(self, keys):
        self._called("get", keys)
        return [self.values.get(key) for key in keys]

    def put(self, values, seconds):
        self._called("put", values)
        self.values |= values
        self.seconds = seconds

    def delete(self, keys):
        self._called("delete", keys)
        for key in keys:
            self.values.pop(key, None)

    @property
    def size(self):
        return sum(map(len, self.values.values()))

    def _called(self, method, keys):
        self.calls.append((method, list(keys)))
        if self.is_down:
            raise ConnectionError("the password is hunter2")


@contextmanager
def valkey(program, port, folder):
    """Run a server that keeps its data in `folder`, and yield its URL."""

    def is_ready():
        with suppress(redis.RedisError), redis.Redis.from_url(url) as client:
            return client.ping()

    url = f"redis://:hunter2@127.0.0.1:{port}/1"
    options = {"port": port, "bind": "127.0.0.1", "dir": folder, "appendonly": "yes", "requirepass": "hunter2"}
    arguments = [word for name, value in options.items() for word in (f"--{name}", str(value))]
    with subprocess.Popen([program, *arguments], stdout=subprocess.DEVNULL) as process:
        try:
            assert eventually(is_ready)
            yield url
        finally:
            process.terminate()


def answering(protocol, *blocks, stores=False):
    """Return an upstream that gives these blocks, or else "Fine.", and says whether it keeps its answer."""

    def answer(request):
        if request.method != "POST" or not request.content:
            return httpx.Response(200, json={"id": "relayed"})
        is_stream = json.loads(request.content).get("stream") or "stream" in request.url.path
        given = list(blocks) or [Say("Fine.")]
        body = stream(protocol, given) if is_stream else json.dumps(whole(protocol, given)).encode()
        return httpx.Response(200, content=body.replace(b'"status"', b'"store":true,"status"', stores))

    return answer


def upstream(protocol="chat", host="one", **more):
    return Upstream(protocol, f"http://{host}.test/v1", api_key="made-up-key", **more)


def user(text):
    return {"role": "user", "content": text}


def references(answer):
    return [{"type": "item_reference", "id": item["id"]} for item in answer["output"]]


def final(response):
    """Return the answer's object from a whole response or from the last event that has one."""
    if not response.content.startswith(b"event:"):
        return response.json()
    events = list(payloads(response.content))
    return next(found for event in events[::-1] if (found := event.get("response") or event.get("interaction")))


class Caller(Gateway):
    def __init__(self, upstreams=None, answer=None, form="transport", client="responses", **settings):
        self.store = settings.setdefault("store", Drawer())
        self.path, self.key = PATHS[client], "key-of-ann"
        self._previous = f"previous_{client.removesuffix('s')}_id"
        super().__init__(upstreams or upstream(), answer or answering("chat"), form, **settings)

    def request(self, method, path="", key=None, **options):
        is_absolute = path.startswith(("/v1/", "/v1beta/"))
        url = f"http://localhost{path if is_absolute else self.path + path}"
        options["headers"] = {"authorization": f"Bearer {key or self.key}"} | options.get("headers", {})
        if isinstance(self.transport, Transport):
            return httpx.Client(transport=self.transport).request(method, url, **options)
        return asyncio.run(httpx.AsyncClient(transport=self.transport).request(method, url, **options))

    def post(self, given, after=None, path="", key=None, **fields):
        previous = {self._previous: after["id"]} if after else {}
        return self.request("POST", path, key, json={"model": "m", "input": given} | previous | fields)

    def say(self, *arguments, **fields):
        response = self.post(*arguments, **fields)
        assert response.status_code == 200, response.text
        return final(response)

    def get(self, answer, rest="", **options):
        return self.request("GET", f"/{answer['id']}{rest}", **options)

    @property
    def seen(self):
        """The texts of the history that a Chat upstream was last sent."""
        return [message["content"] for message in self.bodies[-1]["messages"]]
