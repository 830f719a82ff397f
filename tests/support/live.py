"""Start a local server, and ask it as each client would."""

import json
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import httpx

from streamsig import translate_request
from streamsig.http import Transport, Upstream
from tests.support.reading import read

WINDOW = 1024
PATHS = {
    "claude": "/v1/messages",
    "gemini": "/v1beta/models/small:streamGenerateContent?alt=sse",
    "responses": "/v1/responses",
    "chat": "/v1/chat/completions",
}
SCHEMA = {"type": "object", "properties": {"colour": {"enum": ["green"], "type": "string"}}, "required": ["colour"]}
PAINT = {"type": "function", "function": {"name": "paint", "description": "Paints the door.", "parameters": SCHEMA}}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def running(command, health_url, log, env=None):
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output, env=env) as process:
        try:
            deadline = time.monotonic() + 120
            while not is_healthy(health_url):
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.2)
            yield
        finally:
            process.terminate()  # Ollama then stops the process that runs the model


def is_healthy(url):
    with suppress(httpx.TransportError):
        return httpx.get(url, trust_env=False).is_success
    return False


@contextmanager
def asking(provider, url, upstream, client):
    """Yield a function that sends Chat messages as this client would, and returns the response and the client."""
    transport = Transport(Upstream(upstream, url, "small", api_key="", provider=provider))
    with httpx.Client(transport=transport, base_url="http://any", timeout=300) as http:

        def send(*messages, **fields):
            chat = {"model": "small", "stream": True, "max_tokens": 40, "messages": messages, **fields}
            body = translate_request(json.dumps(chat).encode(), client="chat", upstream=client).body
            return http.post(PATHS[client], content=body), client

        yield send


def answer_in(response, client):
    assert response.status_code == 200, response.text
    seen = read(client, response.content)
    assert seen.error is None
    return seen


def user(text):
    return {"role": "user", "content": text}
