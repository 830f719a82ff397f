"""Who may use the proxy."""

import pytest

from tests.support.http import HELLO, call_proxy, replaying_proxy


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({"headers": {"origin": "http://localhost:8787"}}, 200),
        ({"headers": {"host": "[::1]:8787"}}, 200),
        ({"headers": {"origin": "https://page.example"}}, 403),
        ({"headers": {"origin": "http://localhost:3000"}}, 403),
        ({"headers": {"origin": "null"}}, 403),
        ({"headers": {"host": "page.example:8787"}}, 403),
        ({"headers": {"host": "127.0.0.1.page.example"}}, 403),
        ({"headers": {"content-type": "text/plain; a=application/json"}}, 415),
        ({"peer": "192.0.2.1"}, 403),
    ],
)
def test_without_a_token_it_refuses_what_a_web_page_could_send(options, status):
    assert call_proxy(replaying_proxy(), json=HELLO, **options).status_code == status


def test_with_a_token_only_the_token_counts():
    proxy, foreign = replaying_proxy(token="secret"), {"host": "proxy.example", "origin": "https://page.example"}
    for credential in ({"x-api-key": "secret"}, {"authorization": "Bearer secret"}, {"x-goog-api-key": "secret"}):
        assert call_proxy(proxy, json=HELLO, headers=credential | foreign, peer="192.0.2.1").status_code == 200
    assert (
        call_proxy(proxy, path="/v1beta/models/m:generateContent?key=secret", json={"contents": []}).status_code == 200
    )
    assert (
        call_proxy(proxy, json=HELLO, headers={"x-api-key": "guess"}).json()["error"]["type"] == "authentication_error"
    )
    assert [call_proxy(proxy, "GET", path).status_code for path in ("/v1/models", "/health")] == [401, 200]


def test_hooks_are_given_the_key_that_was_accepted():
    reports = []
    proxy = replaying_proxy(token=["of-sales", "of-research"], on_finish=reports.append)
    call_proxy(proxy, json=HELLO, headers={"x-api-key": "unused", "authorization": "Bearer of-sales"})
    assert [(report.status, report.request.key) for report in reports] == [(200, "of-sales")]


@pytest.mark.parametrize(("host", "status"), [("llm.example.test", 200), ("example.test", 403)])
def test_one_allowed_host_is_matched_whole(host, status):
    proxy = replaying_proxy(allowed_hosts="llm.example.test")
    assert call_proxy(proxy, json=HELLO, headers={"host": host}).status_code == status
