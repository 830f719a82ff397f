"""Every client against llama.cpp's real server, in each of its protocols. docs/providers.md says how to run it."""

import json
import os
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from streamsig import translate_request
from streamsig.http import Transport, Upstream
from tests.support.reading import read

SERVER, MODEL = os.environ.get("STREAMSIG_LLAMA_SERVER"), os.environ.get("STREAMSIG_LLAMA_MODEL")
WINDOW = 1024
PATHS = {
    "claude": "/v1/messages",
    "gemini": "/v1beta/models/small:streamGenerateContent?alt=sse",
    "responses": "/v1/responses",
    "chat": "/v1/chat/completions",
}
PAIRS = [(upstream, client) for upstream in ("chat", "responses", "claude") for client in PATHS]
SCHEMA = {"type": "object", "properties": {"colour": {"enum": ["green"], "type": "string"}}, "required": ["colour"]}
PAINT = {"type": "function", "function": {"name": "paint", "description": "Paints the door.", "parameters": SCHEMA}}

pytestmark = pytest.mark.skipif(not (SERVER and MODEL), reason="needs STREAMSIG_LLAMA_SERVER and STREAMSIG_LLAMA_MODEL")


@pytest.fixture(scope="module")
def server_url(tmp_path_factory, only_loopback):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url, log = f"http://127.0.0.1:{port}", tmp_path_factory.mktemp("llama") / "log"
    command = [SERVER, "--model", MODEL, "--chat-template-file", Path(__file__).with_name("template.jinja"), "--jinja"]
    command += f"--port {port} --ctx-size {WINDOW} --parallel 1 --threads 1 --temp 0 --offline".split()
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            deadline = time.monotonic() + 120
            while not is_healthy(url):
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.2)
            yield url
        finally:
            process.kill()


def is_healthy(url):
    with suppress(httpx.TransportError):
        return httpx.get(f"{url}/health", trust_env=False).is_success
    return False


@pytest.fixture(params=PAIRS, ids="-to-".join)
def ask(request, server_url):
    """A function that sends Chat messages as this client would, and returns the response and the client's protocol."""
    upstream, client = request.param
    transport = Transport(Upstream(upstream, server_url, "small", api_key="", provider="llama.cpp"))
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


def test_a_question_is_answered(ask):
    seen = answer_in(*ask(user("What is the capital of Italy?"), max_tokens=10))
    assert "Rome" in seen.text


def test_a_forced_call_arrives_and_its_result_is_accepted(ask):
    seen = answer_in(*ask(user("Paint the door green."), tools=[PAINT], tool_choice="required"))
    assert seen.parsed_calls[:1] == [("paint", {"colour": "green"})], seen.text
    call = {"id": seen.ids[0] or "a", "type": "function", "function": {"name": "paint", "arguments": seen.calls[0][1]}}
    step = {"role": "assistant", "tool_calls": [call]}
    result = {"role": "tool", "tool_call_id": call["id"], "content": "The door is green."}
    assert answer_in(*ask(user("Paint the door green."), step, result, max_tokens=3)).text


def test_a_later_system_message_is_mended(ask):
    assert answer_in(*ask(user("Hello."), {"role": "system", "content": "Be kind."}, user("Well?"), max_tokens=2)).text


def test_an_overflow_is_the_clients_fault(ask):
    response, _ = ask(user("la " * 2 * WINDOW))
    assert (response.status_code, "context" in response.text) == (400, True)
