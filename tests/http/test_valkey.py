"""The store on a real Valkey or Redis, which STREAMSIG_VALKEY names. Without that variable, these tests are skipped."""

import os

import pytest
import redis

from tests.support.live import free_port
from tests.support.store_rules import StoreRules
from tests.support.stores import Caller, valkey

PROGRAM = os.environ.get("STREAMSIG_VALKEY")
pytestmark = pytest.mark.skipif(not PROGRAM, reason="set STREAMSIG_VALKEY to the path of valkey-server")


class TestValkey(StoreRules):
    @pytest.fixture
    def url(self, tmp_path):
        with valkey(PROGRAM, free_port(), tmp_path) as url:
            yield url

    def test_every_key_expires_and_a_deletion_leaves_none(self, url):
        caller = Caller(store=url, store_seconds=100)
        first = caller.say("one")
        with redis.Redis.from_url(url) as client:
            assert [90 < client.ttl(key) <= 100 for key in client.scan_iter()] == [True] * 3
            caller.request("DELETE", f"/{first['id']}")
            assert client.dbsize() == 0

    def test_a_wrong_password_is_logged_by_its_kind(self, url, caplog):
        assert Caller(store=url.replace("hunter2", "a-guess")).say("one")["store"] is False
        assert "AuthenticationError" in caplog.text and "a-guess" not in caplog.text


def test_a_conversation_outlasts_a_restart(tmp_path):
    port = free_port()
    with valkey(PROGRAM, port, tmp_path) as url:
        caller, idle = Caller(form="proxy", store=url), Caller(store=url)
        first = caller.say("one")
        idle.say("one")
    assert caller.post("two", first).status_code == 503 and caller.say("alone")["store"] is False
    with valkey(PROGRAM, port, tmp_path):
        for each in caller, idle:
            each.say("two", first)
            assert each.seen == ["one", "Fine.", "two"]
