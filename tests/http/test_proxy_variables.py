"""The environment's proxy variables."""

import os
import sys

import httpx
import pytest

from streamsig import UsageError
from streamsig.gateway.upstreams import may_use_proxy
from streamsig.http import Proxy, Transport, Upstream
from tests.support.http import HELLO, URL
from tests.support.streams import Say, stream
from tests.support.upstreams import Server

REMOTE = Upstream("chat", "http://other.test")


@pytest.fixture(autouse=True)
def without_proxy_variables(monkeypatch, without_the_users_settings):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


def test_only_a_remote_upstream_is_reached_through_the_proxy(monkeypatch):
    def answer(handler):
        handler.reply(200, stream("chat", [Say("a")]))

    with Server(behave=answer) as proxy, Server(behave=answer) as local:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        monkeypatch.setenv("NO_PROXY", "fd00::/8,[::2]")
        for upstream in (REMOTE, Upstream("chat", local.url)):
            with httpx.Client(transport=Transport(upstream)) as client:
                assert client.post(f"{URL}v1/messages", json=HELLO).status_code == 200
    assert [[headers["host"] for _, headers, *_ in server.seen] for server in (proxy, local)] == [
        ["other.test"],
        [local.url.removeprefix("http://")],
    ]


@pytest.mark.parametrize("host", ["LOCALHOST.", "app.localhost", "127.1", "127.9.9.9", "[::1]", "0.0.0.0"])
def test_every_name_of_this_machine_bypasses_the_proxy(host):
    assert not may_use_proxy(f"http://{host}:1/v1")


@pytest.mark.parametrize("value", ["socks5://127.0.0.1:9", "socks4://me:MARK@127.0.0.1:9", "http://me:MARK@[::1"])
def test_a_proxy_that_cannot_be_used_is_named_only_if_it_is_needed(monkeypatch, value):
    monkeypatch.setitem(sys.modules, "socksio", None)
    monkeypatch.setenv("ALL_PROXY", value)
    with pytest.raises(UsageError, match="ALL_PROXY") as raised:
        Proxy(REMOTE)
    assert "MARK" not in str(raised.value)
    monkeypatch.setenv("NO_PROXY", "other.test")
    Proxy(REMOTE)
