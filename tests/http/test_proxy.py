"""The proxy as an ASGI app."""

import gzip

import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from streamsig import Limits
from tests.support.http import HELLO, call_proxy, replaying_proxy
from tests.support.reading import read


def test_it_can_be_mounted():
    response = call_proxy(
        Starlette(routes=[Mount("/llm", replaying_proxy())]), path="/llm/v1/messages?beta=true", json=HELLO
    )
    assert read("claude", response.content).text == "Hello from the upstream."


JSON = {"content-type": "application/json"}


@pytest.mark.parametrize(
    ("options", "status", "saying"),
    [
        ({"content": b"{", "headers": JSON}, 400, "malformed JSON"),
        ({"json": {"model": "m", "messages": 1}}, 400, "messages"),
        ({"content": b"[" * 900, "headers": JSON}, 400, "max_json_depth"),
        ({"json": {"a": "x" * 9000}}, 413, "max_request_bytes"),
        (
            {"content": gzip.compress(b" " * 5_000_000), "headers": JSON | {"content-encoding": "gzip"}},
            413,
            "max_request_bytes",
        ),
        ({"content": b"{}", "headers": JSON | {"content-encoding": "zstd"}}, 400, "not supported"),
        ({"method": "GET"}, 405, "POST"),
        ({"path": "/v1/files", "json": {}, "headers": {"x-api-key": "-"}}, 404, "path"),
    ],
)
def test_a_bad_request_gets_the_clients_own_4xx(options, status, saying):
    response = call_proxy(replaying_proxy(limits=Limits(max_request_bytes=8000)), **options)
    assert (response.status_code, response.json()["type"]) == (status, "error") and saying in response.text
