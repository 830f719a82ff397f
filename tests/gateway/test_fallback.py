"""Fallback, and the keep-alives of a stream that has not begun."""

import re

import anyio
import httpx
import pytest

from streamsig import StreamsigError
from streamsig.http import Upstream
from tests.support.gateways import FORMS, Gateway, fine, refused
from tests.support.reading import read
from tests.support.streams import PROTOCOLS, Say, chat_chunk, sse, stream

OPENINGS = {
    "interactions": {"event_type": "interaction.created", "interaction": {"id": "first", "status": "in_progress"}},
    "claude": {"type": "message_start", "message": {"id": "msg_first", "model": "m", "content": [], "usage": {}}},
    "responses": {"type": "response.created", "sequence_number": 0, "response": {"id": "resp_first", "model": "m"}},
    "chat": chat_chunk({"role": "assistant", "content": ""}),
    "gemini": {"candidates": [{"content": {"role": "model", "parts": [{"text": ""}]}}]},
}
OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}


def upstream(port, protocol="chat", **options):
    return Upstream(protocol, f"http://127.0.0.1:{port}/v1", api_key=f"made-up-{port}", fallback=port > 1, **options)


def by_port(*answers):
    return lambda request: answers[request.url.port - 1]()


def unreachable():
    raise httpx.ConnectError("refused")


def assert_clean(client, out):
    assert (read(client, out).text, read(client, out).error) == ("Fine.", None)
    assert len(re.findall(rb'type": ?"(?:message_start|\w+.created)"|"role":"assistant"}', out)) <= 1
    numbers = [int(number) for number in re.findall(rb'"sequence_number": ?(\d+)', out)]
    assert numbers == list(range(len(numbers))) and len(set(re.findall(rb'"resp_\w+"', out))) <= 1


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("client", PROTOCOLS)
@pytest.mark.parametrize("first", PROTOCOLS)
@pytest.mark.parametrize("ending", [sse(OVERLOADED), b""], ids=["error", "cut"])
def test_a_failure_after_the_opening_event_gives_one_clean_stream(form, client, first, ending):
    def fail():
        return httpx.Response(200, content=sse(OPENINGS[first]) + ending, headers={"request-id": "first"})

    gateway = Gateway(
        [upstream(1, first), upstream(2)], by_port(fail, lambda: fine(**{"x-request-id": "second"})), form
    )
    response = gateway.ask(client)
    assert_clean(client, response.content)
    assert (response.headers["request-id"], gateway.reports[0].upstream.fallback) == ("second", True)
    assert "made-up-1" not in str(gateway.sent[1].headers.raw)


@pytest.mark.parametrize("is_streamed", [True, False])
@pytest.mark.parametrize(
    ("status", "expected"), [(429, 200), (500, 200), (529, 200), (402, 200), (400, 400), (401, 401), (404, 404)]
)
def test_only_a_failure_of_the_upstreams_is_fallen_back_on(status, expected, is_streamed):
    gateway = Gateway([upstream(1), upstream(2)], by_port(lambda: refused("No.", status), fine))
    assert gateway.ask(stream=is_streamed).status_code == expected


def test_a_failure_after_content_is_the_clients():
    broken = sse(chat_chunk({"content": "Half"}), OVERLOADED)
    gateway = Gateway([upstream(1), upstream(2)], by_port(lambda: httpx.Response(200, content=broken), fine))
    seen = read("claude", gateway.ask().content)
    assert (seen.text, seen.error["message"], len(gateway.sent)) == ("Half", "Overloaded", 1)


def test_a_fallback_serves_no_request_by_itself():
    routes = [upstream(1, match=("a",)), upstream(2), Upstream("chat", "http://127.0.0.1:3", match=("b",))]
    gateway = Gateway(routes, lambda _: fine())
    assert [gateway.ask(model=model).status_code for model in "abc"] == [200, 200, 404]
    assert [request.url.port for request in gateway.sent] == [1, 3]


def test_a_fallback_that_cannot_take_the_request_is_passed_over():
    routes = [upstream(1), upstream(2, "gemini", model="not/a/name"), upstream(3), upstream(4)]
    gateway = Gateway(routes, by_port(unreachable, None, lambda: refused("No."), fine), mend=False)
    assert (gateway.ask().status_code, [request.url.port for request in gateway.sent]) == (200, [1, 3, 4])


@pytest.mark.parametrize(
    ("first", "second", "status"),
    [
        (lambda: refused("Slow.", 429), lambda: refused("prompt is too long"), 429),
        (lambda: refused("Slow.", 429), lambda: refused("Who?", 401), 429),
        (lambda: refused("Slow.", 429), unreachable, 429),
        (unreachable, lambda: refused("Slow.", 429), 429),
        (lambda: refused("Insufficient balance", 402), lambda: refused("Later.", 503), 503),
        (lambda: httpx.Response(200, content=sse(OVERLOADED)), unreachable, 503),
    ],
)
def test_the_client_gets_the_most_useful_error(first, second, status):
    gateway = Gateway([upstream(1), upstream(2)], by_port(first, second))
    assert gateway.ask().status_code == gateway.reports[0].error.status == status


def test_an_error_that_a_hook_raises_is_not_fallen_back_on():
    def forbid(event):
        raise StreamsigError("blocked")

    gateway = Gateway([upstream(1), upstream(2)], lambda _: fine(), edit=forbid)
    assert "blocked" in gateway.ask().text and len(gateway.sent) == 1


async def after_a_while(response):
    await anyio.sleep(0.06)
    return response


async def slow_chunks(*chunks):
    for chunk in chunks:
        yield await after_a_while(chunk)


@pytest.mark.anyio
@pytest.mark.parametrize("form", FORMS[1:])
@pytest.mark.parametrize("client", PROTOCOLS)
@pytest.mark.parametrize("second", ["claude", "responses"])
async def test_a_slow_start_is_filled_with_keep_alives_and_fallback_still_works(form, client, second):
    answers = by_port(
        lambda: after_a_while(httpx.Response(200, content=slow_chunks(sse(OPENINGS["chat"]), sse(OVERLOADED)))),
        lambda: after_a_while(httpx.Response(200, content=stream(second, [Say("Fine.")]))),
    )
    response = await Gateway([upstream(1), upstream(2, second)], answers, form, keepalive=0.01).ask_async(client)
    assert_clean(client, response.content)
    sign = {"claude": b"event: ping", "responses": b"event: response.in_progress", "chat": b"\n:", "gemini": b"\n\n\n"}
    sign["interactions"] = b": keep-alive"
    assert sign[client] in response.content


@pytest.mark.anyio
@pytest.mark.parametrize("form", FORMS[1:])
@pytest.mark.parametrize("client", PROTOCOLS)
async def test_a_late_refusal_becomes_the_clients_error_event(form, client):
    gateway = Gateway(upstream(1), lambda _: after_a_while(refused("Slow down.", 429)), form, keepalive=0.01)
    response = await gateway.ask_async(client)
    assert (response.status_code, read(client, response.content).error["message"]) == (200, "Slow down.")
    assert gateway.reports[0].error.kind == "rate_limit"
    if client != "gemini":
        assert (await gateway.ask_async(client, stream=False)).status_code == 429


@pytest.mark.anyio
@pytest.mark.parametrize("store", [True, False])
async def test_a_response_that_may_be_stored_keeps_its_id_however_slow(store):
    answer = stream("responses", [Say("Fine.")]).replace(b'"status"', b'"store": true, "status"', 1)
    routes = upstream(1, "responses")
    gateway = Gateway(routes, lambda _: after_a_while(httpx.Response(200, content=answer)), "proxy", keepalive=0.01)
    out = (await gateway.ask_async("responses", store=store)).content
    assert (out.endswith(answer), out.startswith(b"event: response.created")) == (store, not store)
    assert read("responses", out).text == "Fine."


@pytest.mark.parametrize("client", ["claude", "chat", "responses"])
def test_an_error_in_the_place_of_a_whole_answer_gets_an_error_status(client):
    gateway = Gateway(upstream(1, "claude"), lambda _: httpx.Response(200, json=OVERLOADED))
    response = gateway.ask(client, stream=False)
    assert response.is_server_error and response.json()["error"]["message"] == "Overloaded"


def test_an_error_in_the_place_of_a_count_keeps_its_wording():
    gateway = Gateway(upstream(1, "claude"), lambda _: httpx.Response(200, json=OVERLOADED))
    body = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
    response = httpx.Client(transport=gateway.transport).post("http://any/v1/messages/count_tokens", json=body)
    assert response.is_server_error and response.json()["error"]["message"] == "Overloaded"
