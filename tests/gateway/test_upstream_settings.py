"""An upstream's own name, timeout, effort and extra fields."""

import httpx
import pytest

from streamsig import translate_request
from streamsig.formats.jsonio import dumps, load_object
from streamsig.http import Upstream, upstream_request
from tests.support.gateways import FORMS, STREAMED_REQUESTS, Gateway, fine, refused
from tests.support.http import HELLO
from tests.support.streams import chat_chunk, frame

URL = "http://127.0.0.1:9/v1"


def test_the_name_is_the_host_or_the_provider_and_holds_no_login():
    upstreams = [
        Upstream("chat", "https://me:secret@east.test:8/v1"),
        Upstream("chat", provider="groq"),
        Upstream("claude"),
    ]
    assert [upstream.name for upstream in upstreams] == ["east.test", "groq", "anthropic"]


def test_match_takes_one_string():
    assert Upstream("chat", match="gpt-*") == Upstream("chat", match=["gpt-*"]) == Upstream("chat", match=("gpt-*",))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("seconds", [0.5, 9000])
def test_its_timeout_replaces_the_gateways_for_it_alone(form, seconds):
    upstreams = [Upstream("chat", URL, timeout=seconds), Upstream("chat", URL, fallback=True)]
    gateway = Gateway(upstreams, lambda _: refused("Down.", 503), form)
    gateway.ask()
    own, usual = (request.extensions["timeout"] for request in gateway.sent)
    assert own["read"] == own["write"] == seconds and own["connect"] == min(seconds, usual["connect"])
    assert usual["read"] == (600 if form == "proxy" else 5)


def test_its_effort_is_only_a_default_for_translated_requests():
    gateway = Gateway(Upstream("chat", URL, model="gpt-5", effort="high"), lambda _: fine())
    gateway.ask("responses"), gateway.ask("responses", reasoning={"effort": "low"}), gateway.ask("chat")
    assert [body.get("reasoning_effort") for body in gateway.bodies] == ["high", "low", None]


def test_extra_fields_are_merged_by_table_and_win():
    extra = {"a": {"b": {"c": 1}, "list": [1]}, "table": {"x": 1}, "plain": 2}
    gateway = Gateway(Upstream("chat", URL, extra_body=extra), lambda _: fine())
    extra["plain"] = "changed later"
    gateway.ask("chat", a={"b": {"c": 0, "d": 0}, "list": [0, 0]}, table=5, plain={"y": 0})
    gateway.ask("gemini")
    native, translated = ({name: body[name] for name in extra} for body in gateway.bodies)
    assert native == {"a": {"b": {"c": 1, "d": 0}, "list": [1]}, "table": {"x": 1}, "plain": 2}
    assert translated == {"a": {"b": {"c": 1}, "list": [1]}, "table": {"x": 1}, "plain": 2}


@pytest.mark.parametrize(
    ("protocol", "path", "is_merged"),
    [("responses", "input_tokens", False), ("responses", "compact", False), ("chat", "compact", True)],
)
def test_counts_and_relayed_compactions_get_no_extra_fields(protocol, path, is_merged):
    gateway = Gateway(Upstream(protocol, model="gpt-5", extra_body={"mine": 1}), lambda _: refused("No.", 401))
    httpx.Client(transport=gateway.transport).post(
        f"http://any/v1/responses/{path}", json={"model": "m", "input": "Hi"}
    )
    assert [("mine" in body) for body in gateway.bodies] == [is_merged]


def test_extra_fields_go_inside_an_envelope():
    upstream = Upstream("gemini", provider="antigravity", api_key="k", extra_body={"generationConfig": {"seed": 1}})
    turn = translate_request(dumps(HELLO), client="claude", upstream="gemini", provider="antigravity")
    settings = load_object(upstream_request(upstream, turn).body)["request"]["generationConfig"]
    assert (settings["seed"], settings["maxOutputTokens"]) == (1, 9)


def failing(error, *chunks):
    def body():
        yield from chunks
        raise error

    return lambda _: httpx.Response(200, content=body())


@pytest.mark.parametrize("client", STREAMED_REQUESTS)
@pytest.mark.parametrize(
    "answer",
    [
        failing(httpx.ReadTimeout("")),
        failing(httpx.ReadError("cut"), frame(chat_chunk({"content": "so far"}))),
        lambda _: httpx.Response(401, text="Unauthorized"),
    ],
)
def test_a_failed_connection_or_key_ends_with_the_name(client, answer):
    gateway = Gateway(Upstream("chat", URL, name="cellar"), answer)
    assert '. Upstream: cellar"' in gateway.ask(client).text
    assert gateway.reports[0].error.message.count("cellar") == 1


@pytest.mark.parametrize(("client", "status"), [("chat", 401), ("claude", 429), ("claude", 503)])
def test_other_errors_keep_their_words(client, status):
    gateway = Gateway(Upstream("chat", URL, name="cellar"), lambda _: refused("No.", status))
    assert gateway.ask(client).json()["error"]["message"] == "No."
