"""The stores that need no server, and how the gateway calls one of the user's own."""

import argparse
import sqlite3
import sys
import threading
import time
from contextlib import closing

import anyio
import httpx
import pytest

from streamsig import UsageError, cli
from streamsig.cli import serve
from streamsig.gateway.stored import shelf
from streamsig.http import MemoryStore, Transport, load_config
from streamsig.http.stores import open_store
from tests.support.gateways import FORMS
from tests.support.store_rules import StoreRules
from tests.support.stores import Caller, Drawer, answering, upstream


class TestMemory(StoreRules):
    @pytest.fixture
    def url(self):
        return "memory"

    def test_it_drops_what_was_least_recently_used(self):
        store = MemoryStore(max_bytes=40_000)
        for number in range(20):
            store.put({f"key {number}": bytes(9000)}, 60)
            store.get(["key 0"])
        held = store.get([f"key {number}" for number in range(20)])
        assert [number for number, value in enumerate(held) if value] == [0, 17, 18, 19]

    def test_an_answer_that_is_too_large_is_refused_and_costs_no_other(self, caplog):
        caller = Caller(store=MemoryStore(max_bytes=40_000))
        first = caller.say("one")
        assert caller.say("x" * 10_001)["store"] is False and "max_bytes=40000" in caplog.text
        assert caller.get(first).json() == first

    def test_it_is_the_default(self):
        client = httpx.Client(transport=Transport(upstream(), transport=httpx.MockTransport(answering("chat"))))
        answer = client.post("http://any/v1/responses", json={"model": "m", "input": "one"}, headers={"x-api-key": "k"})
        assert Caller(store="memory").get(answer.json(), key="k").is_success


class TestSqlite(StoreRules):
    @pytest.fixture
    def url(self, tmp_path):
        return f"sqlite:///{tmp_path}/a store?.db"

    @pytest.mark.skipif(sys.platform == "win32", reason="it has no modes")
    def test_only_its_owner_can_read_it(self, url, tmp_path):
        (tmp_path / "a store?.db").touch(0o644)
        caller = Caller(store=url)
        caller.say("one")
        assert [path.stat().st_mode & 0o777 for path in tmp_path.iterdir()] == [0o600] * 3

    def test_a_deleted_answer_is_erased_from_its_files(self, url, tmp_path):
        caller = Caller(store=url)
        first = caller.say("a secret " * 999, instructions="a secret")
        assert any(b"a secret" in path.read_bytes() for path in tmp_path.iterdir())
        caller.request("DELETE", f"/{first['id']}")
        assert not any(b"a secret" in path.read_bytes() for path in tmp_path.iterdir())

    def test_expired_rows_are_removed(self, url, tmp_path):
        store = open_store(url)
        store.put({"a": b"1"}, -1)
        store.get(["b"])
        with closing(sqlite3.connect(tmp_path / "a store?.db")) as connection:
            assert connection.execute("SELECT * FROM streamsig").fetchall() == []

    def test_a_file_that_is_no_database_is_left_as_it_is(self, url, tmp_path):
        (tmp_path / "a store?.db").write_text("My notes. " * 99)
        with pytest.raises(UsageError, match="not a database"):
            open_store(url)
        assert (tmp_path / "a store?.db").read_text() == "My notes. " * 99


class AsyncDrawer(Drawer):
    delay = 0

    async def get(self, keys):
        await anyio.sleep(self.delay)
        return super().get(keys)

    async def put(self, values, seconds):
        await anyio.sleep(self.delay)
        super().put(values, seconds)


@pytest.mark.anyio
@pytest.mark.parametrize("form", FORMS[1:])
async def test_a_store_may_be_async_and_is_given_up_on_in_time(form, monkeypatch):
    caller = Caller(form=form, store=AsyncDrawer())
    first = (await caller.ask_async("responses", stream=False)).json()
    assert (await caller.ask_async("responses", previous_response_id=first["id"])).is_success
    monkeypatch.setattr(shelf, "STORE_SECONDS", 0.01)
    caller.store.delay = 60
    assert (await caller.ask_async("responses", previous_response_id=first["id"])).status_code == 503
    assert (await caller.ask_async("responses", stream=False)).json()["store"] is False


@pytest.mark.parametrize("form", FORMS)
def test_a_store_that_hangs_blocks_neither_the_caller_nor_its_event_loop(form, monkeypatch, caplog):
    monkeypatch.setattr(shelf, "STORE_SECONDS", 0.02)
    caller, released = Caller(form=form), threading.Event()
    caller.store.get = caller.store.put = lambda *_: released.wait(60)
    assert caller.say("one")["store"] is False and caller.post("two", {"id": "resp_ss_1"}).status_code == 503
    assert "did not answer in time" in caplog.text
    released.set()


@pytest.mark.parametrize("values", [None, [], ["text", "text"], [1, 2]])
def test_a_store_that_returns_something_else_counts_as_down(values):
    caller = Caller()
    caller.store.get = lambda _: values
    assert caller.post("two", {"id": "resp_ss_1"}).status_code == 503


def test_an_entry_lives_a_day_in_memory_and_a_month_elsewhere(monkeypatch):
    in_memory, elsewhere, now = Caller(store=MemoryStore()), Caller(), time.time()
    first, _ = in_memory.say("one"), elsewhere.say("one")
    statuses = []
    for hours in (23, 25):
        monkeypatch.setattr(time, "time", lambda hours=hours: now + hours * 3600)
        statuses.append(in_memory.get(first).status_code)
    assert (statuses, elsewhere.store.seconds) == ([200, 404], 30 * 24 * 3600)


@pytest.mark.parametrize(
    ("settings", "saying"),
    [
        ({"store": "postgres://ann:hunter2@db"}, "sqlite:///PATH"),
        ({"store": "redis://ann:hunter2@db:port"}, "not the URL of a Redis"),
        ({"store": "sqlite:////no/such/folder/a.db"}, "No such file"),
        ({"store": {}}, "get, put and delete"),
        ({"store": AsyncDrawer()}, "async"),
        ({"store_seconds": 0}, "above 0"),
        ({"store_seconds": float("nan")}, "above 0"),
    ],
)
def test_a_store_that_cannot_work_is_named_at_the_start(settings, saying):
    with pytest.raises(UsageError, match=saying) as raised:
        Caller(**settings)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("option", ["--store=memory", "--carry-in-store"])
def test_workers_cannot_share_memory(option, capsys):
    assert cli.main(["serve", "--upstream=chat", "--workers=2", option]) == 1
    assert "workers cannot share memory" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", {"store": "memory", "store_seconds": None, "carry_in_ids": True, "relay": []}),
        ("--no-store --no-carry-in-ids", {"store": None, "carry_in_ids": False}),
        ("--store redis://h --store-seconds 9", {"store": "redis://h", "store_seconds": 9}),
        ("--carry-in-store --relay /a --relay /b", {"carry_in_ids": "store", "relay": ["/a", "/b"]}),
    ],
)
def test_the_options_become_settings(options, expected):
    serve.add_arguments(parser := argparse.ArgumentParser())
    given = parser.parse_args(["--upstream=chat", *options.split()])
    assert serve.settings_of(given, serve.source_of(given)).items() >= expected.items()


def test_a_routing_file_may_ask_for_short_ids(tmp_path):
    (tmp_path / "routes.toml").write_text('carry_in_ids = "store"\n[[upstream]]\nprotocol = "chat"\n')
    assert load_config(tmp_path / "routes.toml").carry_in_ids == "store"
