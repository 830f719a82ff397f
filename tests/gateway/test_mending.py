"""Requests that mend themselves. The upstreams are synthetic, and their wordings follow public bug reports."""

import json

import httpx
import pytest

from streamsig import StreamsigError
from streamsig.gateway import memory
from streamsig.http import Transport, Upstream
from tests.support import signatures
from tests.support.gateways import FORMS, Gateway, fine, refused
from tests.support.reading import read
from tests.support.streams import PROTOCOLS, Say, sse, stream

LOCAL = Upstream("chat", "http://127.0.0.1:9/v1", api_key="")
USER = {"role": "user", "content": "Hi"}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "TUFSSw=="}}
WINDOW = "This model's maximum context length is 131072 tokens. However, you requested {} tokens ({} in the messages)."


def rejecting(*names, refuse=refused):
    def answer(request):
        present = [name for name in names if name in json.loads(request.content)]
        return refuse(f"Unsupported parameter: '{present[0]}'") if present else fine()

    return answer


def as_event(message):
    return httpx.Response(200, content=sse({"error": {"message": message}}))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("client", ["claude", "chat", "responses"])
@pytest.mark.parametrize("refuse", [refused, as_event])
def test_mends_add_up_and_are_remembered_for_that_model(form, client, refuse, caplog):
    gateway = Gateway(LOCAL, rejecting("top_p", "temperature", refuse=refuse), form)
    for model in ("a", "a", "b"):
        assert read(client, gateway.ask(client, model=model, top_p=0.5, temperature=0.5).content).text == "Fine."
    assert [report.attempts for report in gateway.reports] == [3, 1, 3]
    assert {"top_p", "temperature"} <= {note.place for note in gateway.reports[1].notes}
    assert "the upstream refused top_p" in caplog.text


def test_a_mend_that_did_not_help_is_forgotten():
    gateway = Gateway(LOCAL, lambda _: refused("Unsupported parameter: 'top_p'"))
    assert [gateway.ask(top_p=0.5).status_code for _ in range(2)] == [400, 400]
    assert "top_p" not in gateway.bodies[1] and gateway.bodies[-1] == gateway.bodies[0]


def test_an_upstream_that_keeps_asking_for_more_is_given_up():
    gateway = Gateway(LOCAL, lambda _: refused(f"max_tokens must be at most {9000 - len(gateway.sent)}"))
    assert (gateway.ask(max_tokens=9000).status_code, len(gateway.sent)) == (400, 13)


def test_a_tools_image_is_replaced_but_a_users_is_never_dropped():
    gateway = Gateway(
        LOCAL, lambda sent: refused("image input is not supported", 500) if b"TUFSSw" in sent.content else fine()
    )
    response = gateway.ask(messages=[{"role": "user", "content": [IMAGE]}])
    assert (response.status_code, len(gateway.sent)) == (400, 1)
    assert "Could not process image" in response.text and "image input is not supported" in response.text
    call = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "f", "input": {}}]}
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": [IMAGE]}]}
    assert gateway.ask(messages=[USER, call, result]).status_code == 200


def test_an_overflow_that_a_quarter_of_the_window_does_not_cure_is_passed_on():
    gateway = Gateway(LOCAL, lambda _: refused("Your request exceeded model token limit: 131072"))
    assert "prompt is too long" in gateway.ask(max_tokens=128_000).text
    gateway.ask(max_tokens=128_000)
    assert [body["max_tokens"] for body in gateway.bodies] == [128_000, 32_768] * 2


@pytest.mark.parametrize("client", PROTOCOLS)
def test_a_refusal_after_the_opening_event_gives_one_clean_stream(client):
    created = {"type": "response.created", "sequence_number": 0, "response": {"id": "resp_first", "model": "m"}}
    failed = {"type": "error", "sequence_number": 1, "message": "Unsupported parameter: 'top_p'"}

    def answer(request):
        return (
            httpx.Response(200, content=iter([sse(created), sse(failed)]))
            if b"top_p" in request.content
            else fine("responses")
        )

    setting = {"generationConfig": {"topP": 0.5}} if client == "gemini" else {"top_p": 0.5}
    out = Gateway(Upstream("responses", LOCAL.base_url), answer).ask(client, **setting).content
    assert (read(client, out).text, read(client, out).error) == ("Fine.", None)


def test_the_memory_is_bounded_and_expires(monkeypatch):
    kept = memory.Memory(60)
    for number in range(2000):
        kept.put(number, "value")
    assert (kept.get(0), kept.get(1999)) == (None, "value")
    monkeypatch.setattr(memory.time, "monotonic", lambda: float("inf"))
    assert kept.get(1999) is None


def test_what_one_account_is_refused_is_not_remembered_for_another():
    def answer(request):
        is_limited = request.headers["authorization"] == "Bearer free" and b"top_p" in request.content
        return refused("Unsupported parameter: 'top_p'") if is_limited else fine()

    gateway = Gateway(lambda request: Upstream("chat", LOCAL.base_url, api_key=request.key), answer)
    for key in ("free", "paid", "free"):
        gateway.ask(headers={"x-api-key": key}, top_p=0.5)
    assert ["top_p" in body for body in gateway.bodies] == [True, False, True, False]


def test_what_a_count_is_refused_is_not_remembered_for_answers():
    def answer(request):
        if not request.url.path.endswith("count_tokens"):
            return fine("claude")
        if b"cache_control" in request.content:
            return refused("messages.0.content.0.cache_control: Extra inputs are not permitted")
        return httpx.Response(200, json={"input_tokens": 7})

    gateway = Gateway(Upstream("claude", LOCAL.base_url, api_key=""), answer)
    messages = [{"role": "user", "content": [{"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}]}]
    client = httpx.Client(transport=gateway.transport)
    count = client.post("http://any/v1/messages/count_tokens", json={"model": "m", "messages": messages})
    assert count.json() == {"input_tokens": 7} and gateway.ask(messages=messages).is_success
    assert gateway.bodies[-1]["messages"] == messages


def test_a_hooks_error_is_not_taken_for_a_refusal():
    def edit(event):
        raise StreamsigError("temperature is not allowed", kind="invalid_request")

    gateway = Gateway(LOCAL, lambda _: fine(), edit=edit)
    assert (gateway.ask(temperature=0.5, stream=False).status_code, len(gateway.sent)) == (400, 1)


@pytest.mark.parametrize(("headers", "is_litellm"), [({"X-LiteLLM-Call-Id": "1"}, True), ({}, False)])
def test_litellms_proxy_is_known_by_its_answer_and_gets_signatures_in_its_own_field(headers, is_litellm):
    thinking = {"type": "thinking", "thinking": "why", "signature": signatures.claude()}
    step = {"role": "assistant", "content": [thinking, {"type": "text", "text": "Yes."}]}
    sent = []

    def answer(request):
        sent.append(json.loads(request.content))
        return httpx.Response(200, headers=headers, content=stream("chat", [Say("Yes.")]))

    with httpx.Client(transport=Transport(LOCAL, transport=httpx.MockTransport(answer))) as http:
        for messages in [USER], [USER, step, USER]:
            body = {"model": "claude-sonnet-4-5", "max_tokens": 9, "stream": True, "messages": messages}
            assert http.post("http://any/v1/messages", json=body).is_success
    assert sent[1]["messages"][1].get("thinking_blocks") == ([thinking] if is_litellm else None)
