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
ANSWER = {"role": "assistant", "content": "Hello"}


def rejecting(*names, refuse=refused):
    def answer(request):
        present = [name for name in names if name in json.loads(request.content)]
        return refuse(f"Unsupported parameter: '{present[0]}'") if present else fine()

    return answer


def as_event(message, **fields):
    return httpx.Response(200, content=sse({"error": {"message": message} | fields}))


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


class Host:
    """Refuses without a reason what `objects` finds in a body. `ask` returns the bodies sent for one request."""

    def __init__(self, objects, **settings):
        def answer(request):
            return refused(f"No {len(self.gateway.sent)}") if objects(request.content.decode()) else fine()

        self.gateway = Gateway(LOCAL, answer, **settings)

    def ask(self, *messages, caller="ann", **fields):
        before = len(self.gateway.sent)
        self.answer = self.gateway.ask(headers={"x-api-key": caller}, messages=list(messages), **fields)
        return [request.content.decode() for request in self.gateway.sent[before:]]


def said(text):
    return {"role": "user", "content": text}


def shown(data):
    return [said([IMAGE | {"source": IMAGE["source"] | {"data": data}}]), ANSWER, USER]


def test_a_lesson_serves_its_own_conversation_settings_and_caller():
    host = Host(lambda body: "top_p" in body)
    marked = said([{"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}])
    first = host.ask(marked, top_p=0.5, system="Monday")
    assert len(host.ask(USER, ANSWER, USER, top_p=0.5, system="Tuesday")) == 1 < len(first)
    assert host.answer.headers["streamsig-notes"] == "mended"
    assert host.ask(marked, top_p=0.5, system="Monday", caller="bob") == first
    assert "top_p" in host.ask(USER, top_p=0.6, system="Monday")[0]
    assert "top_p" in host.ask(said("Other"), top_p=0.5, system="Monday")[0]


def test_three_conversations_in_a_row_make_a_cure_general():
    refuses = [True]
    host = Host(lambda body: refuses and "temperature" in body)

    def counts(*names):
        return [len(host.ask(said(name), top_p=0.5, temperature=0.5)) for name in names]

    assert counts("a", "b") == [5, 3]  # the second tries the first one's cure before any other step
    refuses.clear()
    assert counts("c") == [1]
    refuses.append(True)
    assert counts(*"defgh") == [3, 3, 3, 1, 1]


def test_media_is_left_out_of_new_items_only_after_a_second_refusal():
    host, history = Host(lambda body: "QkFE" in body), [*shown("QkFE"), ANSWER, *shown("R09PRA==")]
    host.ask(*history[:3])
    assert [("QkFE" in body, "R09PRA" in body) for body in host.ask(*history)] == [(False, True)]
    history += [ANSWER, *shown("QkFE")]
    assert len(host.ask(*history)) == 3 and len(host.ask(*history, ANSWER, *shown("QkFE"))) == 1
    assert all("QkFE" in host.ask(said(name), ANSWER, *shown("QkFE"))[0] for name in "abcde")


def test_use_does_not_renew_a_lesson(monkeypatch):
    now = [0]
    monkeypatch.setattr(memory.time, "monotonic", lambda: now[0])
    host, counts = Host(lambda body: "top_p" in body), []
    for now[0] in 1, 2000, 3500, 3700:
        counts.append(len(host.ask(USER, top_p=0.5)) > 1)
    assert counts == [True, False, False, True]


def test_one_caller_cannot_push_out_the_lessons_of_another(monkeypatch):
    monkeypatch.setattr("streamsig.gateway.lessons._MOST_FOR_A_CALLER", 4)
    host = Host(lambda body: "top_p" in body)
    for caller, top_p in ("bob", 0.1), ("ann", 0.1), ("ann", 0.2), ("ann", 0.3):
        host.ask(USER, top_p=top_p, caller=caller)
    assert [len(host.ask(USER, top_p=0.1, caller=caller)) > 1 for caller in ("bob", "ann")] == [False, True]


def test_a_hopeless_request_gets_the_first_error_and_is_then_sent_once():
    host = Host(lambda _: True)
    assert len(host.ask(USER, top_p=0.5)) > 2 and '"No 1"' in host.answer.text
    assert len(host.ask(USER, top_p=0.5)) == 1 < len(host.ask(USER, top_p=0.5, caller="bob"))


def test_a_search_that_ran_out_of_sends_goes_on_with_the_next_turn(monkeypatch):
    monkeypatch.setattr("streamsig.translate.turn.MOST_SENDS", 4)
    host = Host(lambda body: "temperature" in body)
    for history, status in ([USER], 400), ([USER, USER], 200):
        host.ask(*history, top_p=0.5, temperature=0.5)
        assert host.answer.status_code == status


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("refuse", [refused, lambda words: as_event(words, type="invalid_request_error")])
def test_the_client_gets_the_first_refusal_or_the_error_that_ended_the_search(form, refuse):
    gateway = Gateway(LOCAL, lambda _: refuse("Later" if gateway.sent[1:] else "First"), form)
    assert "First" in (text := gateway.ask(top_p=0.5).text) and "Later" not in text
    gateway = Gateway(LOCAL, lambda _: refused("Slow down", 429) if gateway.sent[2:] else refuse("First"), form)
    assert "Slow down" in gateway.ask(top_p=0.5).text and len(gateway.sent) == 3


@pytest.mark.parametrize(
    ("words", "is_blamed"),
    [
        ("No", True),
        ("messages.content.type?", True),
        ("See messages[0]", True),
        ("See messages[1]", False),
        ("Bad seed", False),
    ],
)
def test_a_client_is_told_how_to_go_on_if_its_new_image_may_be_the_cause(words, is_blamed):
    text = Gateway(LOCAL, lambda _: refused(words)).ask(messages=[said([IMAGE])]).text
    assert words in text and ("Could not process image" in text) is is_blamed


def test_an_unexplained_refusal_of_a_request_far_beyond_the_window_is_an_overflow():
    host = Host(lambda _: True, traits={"*": {"context_window": 999}})
    assert len(host.ask(said("word " * 2000))) == 1 and "prompt is too long" in host.answer.text


@pytest.mark.parametrize(("settings", "status"), [({"mend": False}, 400), ({"strict": True}, 400), ({}, 200)])
def test_mending_can_be_switched_off(settings, status):
    host = Host(lambda body: "top_p" in body, **settings)
    assert (len(host.ask(USER, top_p=0.5)) == 1, host.answer.status_code) == ("mend" in settings, status)


def test_a_repeatable_gateway_learns_nothing():
    host = Host(lambda body: "top_p" in body, repeatable=True)
    assert host.ask(USER, top_p=0.5) == host.ask(USER, top_p=0.5)


@pytest.mark.parametrize(("provider", "is_asked"), [("vllm", True), ("mistral", False), (None, False)])
def test_a_known_host_is_asked_for_the_usage_of_a_relayed_chat_stream(provider, is_asked):
    gateway = Gateway(Upstream("chat", LOCAL.base_url, api_key="", provider=provider), lambda _: fine())
    assert "streamsig-notes" not in gateway.ask("chat").headers
    assert ("stream_options" in gateway.bodies[0]) is is_asked
