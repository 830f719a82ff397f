"""Paths that streamsig does not serve itself."""

import httpx
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient

from streamsig import Limits, UsageError
from streamsig.http import Proxy, Upstream
from tests.support.gateways import FORMS
from tests.support.stores import Caller, upstream


def echo(_request):
    return httpx.Response(201, content=b"\x00\xff", headers={"content-type": "audio/wav", "set-cookie": "a=b"})


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "body",
    [{"files": {"file": b"%PDF"}}, {"content": b"x" * 999}, {"content": b"x", "headers": {"content-encoding": "odd"}}],
    ids=["form", "too large", "unknown encoding"],
)
def test_a_path_that_is_not_named_says_so_whatever_its_body(form, body):
    caller = Caller(form=form, relay=["/v1/file"], limits=Limits(max_request_bytes=500))
    response = caller.request("POST", "/v1/files", **body)
    assert (response.status_code, caller.sent) == (404, []) and "--relay" in response.text


@pytest.mark.parametrize("form", FORMS)
def test_a_named_path_goes_unchanged_with_the_upstreams_key_only(form):
    caller = Caller(answer=echo, form=form, relay=["/v1/audio/"])
    headers = {"content-type": "multipart/form-data; boundary=b", "cookie": "c=d"}
    response = caller.request("POST", "/v1/audio/a%20b%3F?x=%2F&key=key-of-ann", content=b"--b", headers=headers)
    [sent] = caller.sent
    assert (str(sent.url), sent.content) == ("http://one.test/v1/audio/a%20b%3F?x=%2F", b"--b")
    assert (sent.headers["authorization"], sent.headers["content-type"]) == (
        "Bearer made-up-key",
        headers["content-type"],
    )
    assert (response.status_code, response.content, response.headers["content-type"]) == (201, b"\x00\xff", "audio/wav")
    assert "cookie" not in sent.headers and "set-cookie" not in response.headers and caller.reports[0].status == 201


@pytest.mark.parametrize(
    ("protocol", "base_url", "path", "url"),
    [
        ("chat", "http://h.test", "/v1/files", "http://h.test/v1/files"),
        ("chat", "http://h.test/api/v4?version=2", "/v1/files", "http://h.test/api/v4/files?version=2"),
        ("responses", "http://h.test/openai", "/v1/files", "http://h.test/openai/files"),
        ("claude", "http://h.test/anthropic", "/v1/files", "http://h.test/anthropic/v1/files"),
        ("gemini", "http://h.test", "/v1beta/files", "http://h.test/v1beta/files"),
        (
            "responses",
            "http://h.test/v1?v=2",
            "/v1/responses/r=/input_items?a=b",
            "http://h.test/v1/responses/r=/input_items?v=2&a=b",
        ),
        ("interactions", "http://h.test", "/v1/interactions/v1_a", "http://h.test/v1beta/interactions/v1_a"),
    ],
)
def test_the_url_follows_the_upstreams_base(protocol, base_url, path, url):
    caller = Caller(Upstream(protocol, base_url, api_key="made-up-key"), echo, relay=["/v1/files", "/v1beta/files"])
    caller.request("GET", path)
    assert (caller.sent[0].method, str(caller.sent[0].url)) == ("GET", url)


@pytest.mark.parametrize("rest", ["%2e%2e/files", "..%2Ffiles", "%252e%252e/files", "..;/files", "a%5Cb", "a%0Ab"])
@pytest.mark.parametrize("start", ["/v1/embeddings/", "/v1/responses/"])
def test_a_path_cannot_leave_its_prefix(start, rest):
    caller = Caller(upstream("responses"), echo, relay=["/v1/embeddings"])
    assert caller.request("GET", start + rest).status_code in (400, 404) and caller.sent == []


def test_a_mounted_proxy_relays_the_path_below_its_mount():
    sent = []
    mock = httpx.MockTransport(lambda request: sent.append(request.url.path) or echo(request))
    app = Starlette(routes=[Mount("/llm", Proxy(upstream(), relay=["/v1/files"], token="t", transport=mock))])
    client = TestClient(app)
    assert client.get("/llm/v1/files").status_code == 401
    assert client.get("/llm/v1/files", headers={"x-api-key": "t"}).status_code == 201 and sent == ["/v1/files"]


def test_a_relayed_error_keeps_its_status_and_hides_the_key():
    caller = Caller(answer=lambda _: httpx.Response(401, text="bad key made-up-key"), relay=["/v1/files"])
    response = caller.request("GET", "/v1/files")
    assert (response.status_code, response.text) == (401, "bad key (the key)")


def test_a_redirect_is_not_passed_on():
    caller = Caller(answer=lambda _: httpx.Response(307, headers={"location": "http://two.test"}), relay=["/v1/files"])
    assert caller.request("GET", "/v1/files").status_code == 502


@pytest.mark.parametrize(("media_type", "status"), [("text/event-stream", 200), ("application/json", 500)])
def test_a_body_that_is_cut_does_not_look_complete(media_type, status):
    def cut():
        yield b"data: {}\n\n"
        raise httpx.ReadError("reset")

    caller = Caller(
        answer=lambda _: httpx.Response(200, content=cut(), headers={"content-type": media_type}), relay=["/v1"]
    )
    response = caller.request("POST", "/v1/completions")
    assert response.status_code // 100 == status // 100 and '"error"' in response.text
    assert response.text.startswith("data: {}\n\n") == (status == 200)


def test_a_vendors_id_goes_nowhere_if_two_upstreams_could_have_issued_it():
    caller = Caller([upstream("responses"), upstream("responses", "two", fallback=True)], echo)
    assert (caller.get({"id": "resp_1"}).status_code, caller.sent) == (404, [])


@pytest.mark.parametrize(
    ("upstreams", "relay"),
    [([upstream(), upstream(host="two")], ["/v1/files"]), (upstream(), ["v1/files"]), (upstream(), ["/v1/*"])],
)
def test_a_relay_that_cannot_work_is_refused_at_the_start(upstreams, relay):
    with pytest.raises(UsageError, match="relay"):
        Caller(upstreams, relay=relay)
