"""Every client against llama.cpp's real server, in each of its protocols. docs/providers.md says how to run it."""

import os
from pathlib import Path

import httpx
import pytest

from streamsig.http import Transport, Upstream
from tests.support.live import PAINT, PATHS, WINDOW, answer_in, asking, free_port, running, user
from tests.support.stores import final

SERVER, MODEL = os.environ.get("STREAMSIG_LLAMA_SERVER"), os.environ.get("STREAMSIG_LLAMA_MODEL")
PAIRS = [(upstream, client) for upstream in ("chat", "responses", "claude") for client in PATHS]

pytestmark = pytest.mark.skipif(not (SERVER and MODEL), reason="needs STREAMSIG_LLAMA_SERVER and STREAMSIG_LLAMA_MODEL")


@pytest.fixture(scope="module")
def server_url(tmp_path_factory, only_loopback):
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = [SERVER, "--model", MODEL, "--chat-template-file", Path(__file__).with_name("template.jinja"), "--jinja"]
    command += f"--port {port} --ctx-size {WINDOW} --parallel 1 --threads 1 --temp 0 --offline".split()
    with running(command, f"{url}/health", tmp_path_factory.mktemp("llama") / "log"):
        yield url


@pytest.fixture(params=PAIRS, ids="-to-".join)
def ask(request, server_url):
    with asking("llama.cpp", server_url, *request.param) as send:
        yield send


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


@pytest.mark.parametrize("protocol", ["chat", "responses", "claude"])
def test_a_history_may_be_named_by_id(protocol, server_url):
    def say(text, after=None):
        fields = {"previous_response_id": after} if after else {}
        body = {"model": "small", "input": text, "max_output_tokens": 16, "stream": True} | fields
        return final(client.post("http://any/v1/responses", json=body).raise_for_status())

    with httpx.Client(transport=Transport(Upstream(protocol, server_url, provider="llama.cpp")), timeout=120) as client:
        first = say("The capital of Italy?")
        second = say("The capital of Italy?", first["id"])
        saved = client.get(f"http://any/v1/responses/{second['id']}").json()
    assert second["usage"]["input_tokens"] > first["usage"]["total_tokens"] and saved == second


def test_a_later_system_message_is_mended(ask):
    assert answer_in(*ask(user("Hello."), {"role": "system", "content": "Be kind."}, user("Well?"), max_tokens=2)).text


def test_an_overflow_is_the_clients_fault(ask):
    response, _ = ask(user("la " * 2 * WINDOW))
    assert (response.status_code, "context" in response.text) == (400, True)
