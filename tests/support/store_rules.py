"""What every store must do. A test class inherits these, and has a fixture `url` that names an empty store."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from streamsig.http.stores import open_store
from tests.support.gateways import FORMS
from tests.support.stores import Caller


class StoreRules:
    def test_values_are_put_replaced_and_deleted(self, url):
        store = open_store(url)
        store.put({"a": b"\x00\xff", "b": b"old", "c": b"3"}, 60)
        store.put({"b": b"new"}, 60)
        store.delete(["c", "never there"])
        assert store.get(["b", "c", "a", "b"]) == [b"new", None, b"\x00\xff", b"new"]

    def test_a_value_expires_unless_it_is_put_again(self, url):
        store = open_store(url)
        store.put({"a": b"1", "b": b"2"}, 0.01)
        store.put({"b": b"2"}, 60)
        time.sleep(0.03)
        assert store.get(["a", "b"]) == [None, b"2"]

    @pytest.mark.parametrize("form", FORMS)
    def test_two_gateways_share_a_conversation(self, url, form):
        one, other = Caller(form=form, store=url), Caller(form=form, store=url)
        one.say("three", other.say("two", one.say("one", stream=True)))
        assert one.seen == ["one", "Fine.", "two", "Fine.", "three"]

    def test_callers_may_use_it_at_once(self, url):
        def talk(key):
            second = caller.say("two", caller.say(key, key=key), key=key)
            return caller.get(second, "/input_items?order=asc", key=key).json()["data"][0]["content"][0]["text"]

        caller, keys = Caller(store=url), [f"caller {number}" for number in range(6)]
        with ThreadPoolExecutor(6) as pool:
            assert list(pool.map(talk, keys)) == keys
