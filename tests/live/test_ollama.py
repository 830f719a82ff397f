"""The clients against Ollama's real server, which ignores much that it cannot do. See docs/providers.md."""

import base64
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.live import PAINT, SCHEMA, WINDOW, answer_in, asking, free_port, running, user
from tests.support.reading import read

OLLAMA, MODEL = os.environ.get("STREAMSIG_OLLAMA"), os.environ.get("STREAMSIG_LLAMA_MODEL")
# Each of its protocols gets its own client and another, since all twelve pairs would take minutes.
PAIRS = [("chat", "chat"), ("chat", "claude"), ("responses", "responses"), ("responses", "gemini")]
PAIRS += [("claude", "claude"), ("claude", "chat")]
QUESTION = user("What is the capital of Italy?")
PDF = "data:application/pdf;base64," + base64.b64encode(b"%PDF-1.4 a report").decode()
WITH_PDF = user([{"type": "text", "text": "Read."}, {"type": "file", "file": {"filename": "a.pdf", "file_data": PDF}}])
ANSWER = {"role": "assistant", "content": "Done."}

pytestmark = pytest.mark.skipif(not (OLLAMA and MODEL), reason="needs STREAMSIG_OLLAMA and STREAMSIG_LLAMA_MODEL")


@pytest.fixture(scope="module")
def server_url(tmp_path_factory, only_loopback):
    url, home = f"http://127.0.0.1:{free_port()}", tmp_path_factory.mktemp("ollama")
    env = {"HOME": str(home), "OLLAMA_HOST": url, "OLLAMA_CONTEXT_LENGTH": str(WINDOW), "OLLAMA_NO_CLOUD": "1"}
    recipe = home / "Modelfile"
    recipe.write_text(f"FROM {Path(MODEL).resolve()}\n{Path(__file__).with_name('Modelfile').read_text()}")
    with running([OLLAMA, "serve"], url, home / "log", env):
        subprocess.run([OLLAMA, "create", "small", "-f", recipe], env=env, check=True, capture_output=True)
        yield url


@pytest.fixture(params=PAIRS, ids="-to-".join)
def ask(request, server_url):
    with asking("ollama", server_url, *request.param) as send:
        yield send


def input_tokens(ask, *messages, **fields):
    """The count shows what reached the model, which is too small to show that by its answer."""
    response, client = ask(*messages, max_tokens=16, stream_options={"include_usage": True}, **fields)
    usage = answer_in(response, client).usage
    return usage.get("input_tokens") or usage.get("prompt_tokens") or usage["promptTokenCount"]


def test_a_question_is_answered_though_an_effort_is_refused(ask):
    assert "Rome" in answer_in(*ask(QUESTION, max_tokens=16, temperature=0, reasoning_effort="xhigh")).text


def test_a_tools_result_reaches_the_model(ask):
    call = {"id": "a", "type": "function", "function": {"name": "paint", "arguments": '{"colour":"green"}'}}
    history = QUESTION, {"role": "assistant", "tool_calls": [call]}
    short, long = ({"role": "tool", "tool_call_id": "a", "content": "green " * count} for count in (1, 21))
    assert input_tokens(ask, *history, long, tools=[PAINT]) - input_tokens(ask, *history, short, tools=[PAINT]) == 20


def test_a_forced_call_is_asked_for_in_words(ask):
    forced = input_tokens(ask, QUESTION, tools=[PAINT], tool_choice="required")
    assert forced > input_tokens(ask, QUESTION, tools=[PAINT])


def test_a_forbidden_tool_is_not_shown(ask):
    assert input_tokens(ask, QUESTION, tools=[PAINT], tool_choice="none") == input_tokens(ask, QUESTION)


def test_a_schema_is_enforced_or_asked_for_in_words(ask):
    schema = {"type": "json_schema", "json_schema": {"name": "door", "schema": SCHEMA}}
    is_enforced = answer_in(*ask(QUESTION, max_tokens=16, response_format=schema)).text.startswith("{")
    assert is_enforced or input_tokens(ask, QUESTION, response_format=schema) > input_tokens(ask, QUESTION) + 20


def test_a_new_pdf_is_refused_and_an_earlier_one_becomes_a_sentence(ask):
    assert ask(WITH_PDF)[0].status_code == 400
    assert input_tokens(ask, WITH_PDF, ANSWER, QUESTION) > input_tokens(ask, user("Read."), ANSWER, QUESTION)


def test_a_history_that_was_cut_is_an_overflow(ask):
    response, client = ask(user("la " * 3 * WINDOW), ANSWER, QUESTION, max_tokens=16)
    assert "cut" in str(read(client, response.content).error)
