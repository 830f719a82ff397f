"""Hooks, the headers that pass through, and the log."""

import logging

import anyio
import httpx
import pytest

from streamsig import StreamsigError, UsageError, events
from streamsig.http import Transport, Upstream
from tests.support.gateways import FORMS, Gateway, fine, refused
from tests.support.http import HELLO
from tests.support.reading import FOLDER, read
from tests.support.streams import chat_chunk, sse

LOCAL = Upstream("chat", "http://127.0.0.1:9/v1", "local", api_key="made-up-key")
every_form = pytest.mark.parametrize("form", FORMS)
async_forms = pytest.mark.parametrize("form", FORMS[1:])


def as_async(hook):
    async def run(argument):
        await anyio.sleep(0)
        return hook(argument)

    return run


def choose(request):
    if request.key != "known":
        raise StreamsigError("unknown user", kind="authentication")
    return [LOCAL]


def shout(event):
    return [events.TextDelta(event.text.upper()) if isinstance(event, events.TextDelta) else event]


def fail(_):
    raise RuntimeError("a private detail")


@every_form
def test_every_request_is_reported_once(form):
    gateway = Gateway(choose, lambda _: fine(), form)
    gateway.ask(headers={"x-api-key": "known"})
    gateway.ask("gemini", headers={"x-goog-api-key": "other"})
    gateway.ask(headers={"x-api-key": "known"}, messages=1)
    served, unknown, malformed = gateway.reports
    assert (served.status, served.upstream, served.model, served.request.model) == (200, LOCAL, "local", "m")
    assert served.usage.input_tokens == 1000 and 0 < served.seconds_to_content <= served.seconds
    assert (unknown.status, unknown.upstream, unknown.request.protocol, malformed.status) == (401, None, "gemini", 400)
    assert "made-up" not in repr(served) and "known" not in repr(served)


def test_an_abandoned_stream_is_reported():
    gateway = Gateway(LOCAL, lambda _: fine())
    with httpx.Client(transport=gateway.transport).stream("POST", "http://any/v1/messages", json=HELLO):
        assert gateway.reports == []
    assert [report.status for report in gateway.reports] == [499]


@pytest.mark.anyio
@async_forms
async def test_a_cancelled_request_is_reported_to_an_async_hook(form):
    reports = []
    gateway = Gateway(
        LOCAL, lambda _: scope.cancel() or anyio.sleep_forever(), form, on_finish=as_async(reports.append)
    )
    with anyio.CancelScope() as scope:
        await gateway.ask_async()
    assert [report.attempts for report in reports] == [1]


@pytest.mark.anyio
@async_forms
async def test_every_hook_may_be_async(form):
    seen, reports = [], []
    hooks = {"watch": as_async(seen.append), "edit": as_async(shout), "on_finish": as_async(reports.append)}
    response = await Gateway(as_async(choose), lambda _: fine(), form, **hooks).ask_async(
        headers={"x-api-key": "known"}
    )
    assert (read("claude", response.content).text, seen[-1].kind, len(reports)) == ("FINE.", "finish", 1)


@pytest.mark.parametrize("is_streamed", [True, False])
@pytest.mark.parametrize("client", ["claude", "chat"])
def test_edit_changes_the_answer(client, is_streamed):
    response = Gateway(LOCAL, lambda _: fine(), edit=shout).ask(client, stream=is_streamed)
    assert (read(client, response.content).text if is_streamed else response.text).count("FINE.") == 1


@pytest.mark.parametrize("name", ["upstreams", "on_finish", "watch", "edit"])
def test_an_async_hook_in_a_sync_form_is_rejected(name):
    with pytest.raises(UsageError, match="is async, which needs Proxy"):
        Transport(**{"upstreams": LOCAL, name: as_async(print)})


@every_form
def test_a_fault_in_a_hook_is_logged_and_not_quoted(form, caplog):
    assert read("claude", Gateway(LOCAL, lambda _: fine(), form, on_finish=fail).ask().content).error is None
    for name, options in (("choose", {"upstreams": fail}), ("watch", {"watch": fail}), ("edit", {"edit": fail})):
        text = Gateway(**{"upstreams": LOCAL} | options, answer=lambda _: fine(), form=form).ask().text
        assert f"the {name} hook raised RuntimeError" in text and "private" not in text
    assert "the on_finish hook raised" in caplog.text and "a private detail" in caplog.text


def is_known(request):
    return request.key in ("one", "two")


@pytest.mark.parametrize("token", [["one", "two"], is_known, as_async(is_known)])
def test_several_tokens_or_a_function(token):
    gateway = Gateway(LOCAL, lambda _: fine(), "proxy", token=token)
    for key in ("one", "two", "three", ""):
        gateway.ask(headers={"authorization": f"Bearer {key}"})
    assert [report.status for report in gateway.reports] == [200, 200, 401, 401]


@pytest.mark.parametrize("token", [[], [""], " ", b"bytes", 5])
def test_a_token_that_could_guard_nothing_is_rejected(token):
    with pytest.raises(UsageError, match="token"):
        Gateway(LOCAL, None, "proxy", token=token)


@every_form
def test_trace_headers_go_up_and_rate_limits_come_back(form):
    theirs = {"x-ratelimit-remaining-tokens": "5", "x-request-id": "req_1", "set-cookie": "a=b"}
    for answer in (lambda _: fine(**theirs), lambda _: refused("Slow.", 429, **theirs)):
        gateway = Gateway(LOCAL, answer, form)
        headers = gateway.ask(headers={"traceparent": "00-ab-cd-01", "cookie": "c=d"}).headers
        assert [gateway.sent[0].headers.get(name) for name in ("traceparent", "cookie")] == ["00-ab-cd-01", None]
        assert [headers.get(name) for name in (*theirs, "request-id")] == ["5", "req_1", None, "req_1"]


@every_form
@pytest.mark.parametrize("carry_in_ids", [True, False])
def test_signatures_ride_in_ids_unless_that_is_switched_off(form, carry_in_ids):
    answer = (FOLDER / "claude/thinking-tools.sse").read_bytes()
    claude = Upstream("claude", LOCAL.base_url)
    gateway = Gateway(claude, lambda _: httpx.Response(200, content=answer), form, carry_in_ids=carry_in_ids)
    assert ("__ss_" in gateway.ask("chat").text) == carry_in_ids


def test_a_loss_is_one_warning_and_every_note_shows_at_debug(caplog):
    caplog.set_level(logging.DEBUG, "streamsig")
    gateway = Gateway(LOCAL, lambda _: fine())
    signed = {
        "role": "assistant",
        "content": [{"type": "thinking", "thinking": "a", "signature": "c2ln"}, {"type": "text", "text": "b"}],
    }
    for turns in (1, 2):
        gateway.ask(
            model="claude", messages=[*HELLO["messages"], signed] * turns + HELLO["messages"], metadata={"user_id": "u"}
        )
    levels = {level: [r.getMessage() for r in caplog.records if r.levelname == level] for level in ("WARNING", "DEBUG")}
    assert len(levels["WARNING"]) == 1 and "lost some of its earlier reasoning" in levels["WARNING"][0]
    assert len(levels["DEBUG"]) == sum(len(report.notes) for report in gateway.reports) > 3


OPENING = b'data: {"id":"first","model":"m","choices":[{"index":0,"delta":{"role":"assistant"}}]}\n\n'
OVERLOADED = b'data: {"error":{"message":"Overloaded","code":503}}\n\n'
SECOND = Upstream("chat", "http://127.0.0.1:8/v1", "second", api_key="", fallback=True)


@every_form
@pytest.mark.parametrize("is_streamed", [True, False])
def test_event_hooks_do_not_see_an_attempt_that_was_replaced(form, is_streamed):
    def answer(request):
        return httpx.Response(200, content=OPENING + OVERLOADED) if request.url.port == 9 else fine()

    watched, edited = [], []
    gateway = Gateway([LOCAL, SECOND], answer, form, watch=watched.append, edit=lambda e: edited.append(e) or [e])
    assert gateway.ask(stream=is_streamed).is_success
    assert watched == edited and watched[0].id != "first"
    assert [event.kind for event in watched if "text" not in event.kind] == ["start", "finish"]


def test_watch_sees_the_one_failure_that_the_client_gets():
    watched = []
    gateway = Gateway(
        [LOCAL, SECOND], lambda _: httpx.Response(200, content=OPENING + OVERLOADED), watch=watched.append
    )
    assert "Overloaded" in gateway.ask().text and [event.kind for event in watched] == ["start", "failure"]


def test_a_chosen_upstream_warns_of_its_key_once(monkeypatch, caplog):
    def for_user(request):
        return Upstream("chat", "https://llm.example/v1", headers={"x-user": request.key})

    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    gateway = Gateway(for_user, lambda _: fine())
    for user in "abca":
        gateway.ask(headers={"x-api-key": user})
    assert caplog.text.count("is not sent to") == 1
    assert [request.headers["x-user"] for request in gateway.sent] == list("abca")


def test_a_chosen_upstreams_headers_may_come_from_one_changing_dict():
    def for_user(request):
        headers["x-user"] = request.key
        return Upstream("chat", LOCAL.base_url, api_key="", headers=headers)

    headers = {}
    gateway = Gateway(for_user, lambda _: fine())
    for user in "aba":
        gateway.ask(headers={"x-api-key": user})
    assert [request.headers["x-user"] for request in gateway.sent] == list("aba")


@pytest.mark.parametrize("key", ["made-up-key", lambda: "made-up-key"])
def test_watch_is_not_shown_the_key_in_an_error(key):
    broken, seen = sse(chat_chunk({"content": "Half"}), {"error": {"message": "made-up-key is spent"}}), []
    upstream = Upstream("chat", LOCAL.base_url, api_key=key)
    Gateway(upstream, lambda _: httpx.Response(200, content=broken), watch=lambda event: seen.append(repr(event))).ask()
    assert "(the key) is spent" in seen[-1]


@every_form
def test_an_edit_that_returns_no_event_ends_the_stream_with_an_error(form):
    response = Gateway(LOCAL, lambda _: fine(), form, edit=lambda event: ["text"]).ask()
    assert "not an event" in read("claude", response.content).error["message"]
