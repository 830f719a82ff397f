"""A turn that Claude pauses is continued for the clients that have no such ending."""

import json

import httpx
import pytest

from streamsig.gateway.exchange import Exchange
from streamsig.gateway.incoming import Incoming
from streamsig.gateway.settings import Setup
from streamsig.http import Upstream
from tests.support.gateways import FORMS, Gateway, refused
from tests.support.reading import read
from tests.support.search_tools import SEARCH_TOOLS

CLAUDE = Upstream("claude", "http://127.0.0.1:9", "claude-sonnet-5", api_key="made-up-key")
CALL = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "tides"}}
FOUND = {"type": "web_search_result", "url": "https://example.org/tides", "title": "Tides", "encrypted_content": "AAAA"}
RESULT = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [FOUND]}
PAUSED = [{"type": "text", "text": "Looking. "}, CALL], "pause_turn"
FINISHED = [RESULT, {"type": "text", "text": "At noon."}], "end_turn"


def message(request, blocks, stop):
    usage = {"input_tokens": 10, "output_tokens": 3}
    whole = {"type": "message", "id": "msg_1", "model": "m", "content": blocks, "stop_reason": stop, "usage": usage}
    if not json.loads(request.content).get("stream"):
        return httpx.Response(200, json=whole)
    events = [{"type": "message_start", "message": whole | {"content": [], "stop_reason": None}}]
    for index, block in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events.append({"type": "content_block_stop", "index": index})
    events += [{"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}, {"type": "message_stop"}]
    return httpx.Response(200, text="".join(f"data: {json.dumps(event)}\n\n" for event in events))


def playing(*turns, form="transport", **settings):
    def answer(request):
        turn = turns[min(len(gateway.sent), len(turns)) - 1]
        return turn() if callable(turn) else message(request, *turn)

    gateway = Gateway(CLAUDE, answer, form, **settings)
    return gateway


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("client", ["gemini", "responses"])
def test_the_client_gets_one_stream(client, form):
    seen = []
    gateway = playing(PAUSED, FINISHED, form=form, watch=seen.append)
    response = gateway.ask(client, tools=SEARCH_TOOLS[client])
    assert read(client, response.content).text == "Looking. At noon." and FOUND["url"] in response.text
    assert gateway.bodies[1]["messages"][-1] == {"role": "assistant", "content": PAUSED[0]}
    (report,) = gateway.reports
    assert (report.error, report.attempts, report.usage.output_tokens) == (None, 2, 6)
    assert [event.kind for event in seen if event.kind in ("start", "finish")] == ["start", "finish"]


def test_the_client_gets_one_whole_answer():
    gateway = playing(PAUSED, FINISHED)
    whole = gateway.ask("responses", tools=SEARCH_TOOLS["responses"], stream=False).json()
    texts = [part["text"] for item in whole["output"] if item["type"] == "message" for part in item["content"]]
    assert ("".join(texts), whole["status"], whole["usage"]["output_tokens"]) == ("Looking. At noon.", "completed", 6)


def test_a_claude_client_continues_by_itself():
    gateway = playing(PAUSED, FINISHED)
    assert "pause_turn" in gateway.ask(tools=SEARCH_TOOLS["claude"]).text and len(gateway.sent) == 1


@pytest.mark.parametrize("is_streamed", [True, False])
def test_a_turn_that_keeps_pausing_ends_with_a_note(is_streamed):
    gateway = playing(([{"type": "text", "text": "More. "}], "pause_turn"))
    assert gateway.ask("responses", tools=SEARCH_TOOLS["responses"], stream=is_streamed).is_success
    assert len(gateway.sent) == 6 and "ending" in [note.code for note in gateway.reports[0].notes]


def unreachable():
    raise httpx.ConnectError("refused")


@pytest.mark.parametrize("is_streamed", [True, False])
@pytest.mark.parametrize(
    ("failure", "wording"), [(lambda: refused("Busy, made-up-key", 529), "Busy, (the key)"), (unreachable, "Connect")]
)
def test_a_continuation_that_fails_is_the_clients_error(is_streamed, failure, wording):
    gateway = playing(PAUSED, failure)
    response = gateway.ask("responses", tools=SEARCH_TOOLS["responses"], stream=is_streamed)
    assert wording in response.text and wording in gateway.reports[0].error.message
    assert "response.failed" in response.text if is_streamed else response.status_code >= 500


def test_keepalives_go_on_while_the_turn_is_paused():
    exchange = Exchange(Setup(CLAUDE, False), Incoming("POST", "/v1/responses", "", {}))
    exchange.body = json.dumps({"stream": True, "input": "Hi", "tools": SEARCH_TOOLS["responses"]}).encode()
    outputs = []
    for turn in PAUSED, FINISHED:
        request = httpx.Request("POST", "http://localhost", content=exchange.next_step().body)
        outputs += (sign := exchange.keepalive())
        outputs += [*exchange.begin_answer(200, {}), *exchange.feed(message(request, *turn).content)]
    stream = b"".join([*outputs, *exchange.next_step().outputs][1:])
    assert b"response.in_progress" in sign[-1] and read("responses", stream).text == "Looking. At noon."
