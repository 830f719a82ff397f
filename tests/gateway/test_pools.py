"""Pools, rests, and what a fallback takes over. The upstreams are synthetic."""

import json
import time
from email.utils import formatdate
from random import Random

import httpx
import pytest

from streamsig import StreamsigError, UsageError
from streamsig.gateway.pools import conversation_key
from streamsig.http import MemoryStore, Transport, Upstream
from tests.support.gateways import FORMS, Gateway, fine, refused
from tests.support.streams import frame

NAMES = ("a", "b", "c")
PICTURE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "iVBORw0KGgo="}}


def upstream(name, protocol="chat", **fields):
    return Upstream(protocol, f"http://{name}.test/v1", **{"api_key": "", "name": name} | fields)


def pool(names=NAMES, protocol="chat", **fields):
    return [upstream(name, protocol, pool="p", **fields) for name in names]


def user(content):
    return {"role": "user", "content": content}


def limited(seconds=100):
    return lambda: refused("Slow down.", 429, **{"retry-after": str(seconds)})


def status(code, message="No."):
    return lambda: refused(message, code)


def spent():
    return httpx.Response(429, json={"error": {"message": "No credit.", "code": "insufficient_quota"}})


def unreachable():
    raise httpx.ConnectError("down")


class Hosts(Gateway):
    """`faults` holds, by name, a function that answers in the place of `usual`."""

    def __init__(self, upstreams, usual=lambda _name, _body: fine(), form="transport", **settings):
        self.faults = {}

        def answer(request):
            name = request.url.host.removesuffix(".test")
            return self.faults[name]() if name in self.faults else usual(name, json.loads(request.content))

        super().__init__(upstreams, answer, form, **settings)

    def asked(self, client="claude", **fields):
        """Send a request, and return the names of the upstreams that got it."""
        self.sent.clear()
        self.response = self.ask(client, **fields)
        return [request.url.host.removesuffix(".test") for request in self.sent]


@pytest.fixture(scope="module")
def order():
    """The order in which the usual request meets the members."""
    hosts = Hosts(pool(), lambda *_: refused("No.", 503))
    return hosts.asked()


@pytest.fixture
def clock(monkeypatch):
    """Return a function that lets seconds pass."""
    real, passed = time.monotonic, []
    monkeypatch.setattr(time, "monotonic", lambda: real() + sum(passed))
    return passed.append


def homes(upstreams):
    hosts = Hosts(upstreams)
    return [hosts.asked(messages=[user(f"Task {number}")])[0] for number in range(30)]


def test_conversations_spread_and_only_a_removed_members_move():
    before = homes(pool())
    assert set(before) == set(NAMES) and homes(pool(NAMES[::-1], api_key="another-key")) == before
    assert all(old in (new, "b") for old, new in zip(before, homes(pool("ac")), strict=True))


def test_the_order_is_the_same_in_every_process_and_release(order):
    assert order == ["c", "b", "a"]  # a change would move every conversation during a rolling deploy


@pytest.mark.parametrize(
    "history",
    [
        "Hi",
        [user("Hi")],
        [{"role": "system", "content": "Be brief."}, user("Hi"), {"role": "assistant", "content": "Yes"}, user("On")],
        [user([{"type": "text", "text": "H"}, PICTURE, {"type": "text", "text": "i", "cache_control": {}}])],
        [{"type": "item_reference", "id": "x"}, {"type": "message", **user([{"type": "input_text", "text": "Hi"}])}],
        [{"parts": [{"text": "Hi"}]}, {"role": "model", "parts": [{"text": "Yes"}]}],
        [{"type": "user_input", "content": [{"type": "text", "text": "Hi"}]}],
        {"type": "text", "text": "Hi"},
    ],
)
def test_every_spelling_of_the_first_message_gives_one_key(history):
    assert conversation_key({"h": history}, "h") == conversation_key({"prompt_cache_key": "Hi"}, "h")
    assert conversation_key({"h": history}, "h") != conversation_key({}, "h")


def test_the_cache_key_outranks_the_user_who_outranks_the_text():
    def key(**fields):
        return conversation_key({"h": "text"} | fields, "h")

    assert key(prompt_cache_key="x", metadata={"user_id": "y"}) == key(metadata={"user_id": "x"}) == key(h="x")
    assert key(prompt_cache_key=7, metadata=[], h=[3, None, user([{"text": 5}, "\ud83d"])]) == key(h=None)


def test_only_the_matching_members_of_the_first_matchs_pool_share():
    others = [upstream("x", pool="p", match="other"), upstream("y", pool="q"), upstream("z")]
    assert set(homes([*pool("a"), *others, *pool("b")])) == {"a", "b"}
    assert set(homes([upstream("z"), *pool()])) == {"z"}


def test_a_pool_of_fallbacks_shares_too():
    hosts = Hosts([upstream("main"), *pool(fallback=True)])
    hosts.faults["main"] = status(500)
    assert {tuple(hosts.asked(messages=[user(f"Task {n}")])) for n in range(20)} == {("main", name) for name in NAMES}


def test_members_need_distinct_names():
    with pytest.raises(UsageError, match=r"pool 'p' need distinct names, and 2 are 'same\.test'"):
        Transport([Upstream("chat", "http://same.test", api_key=key, pool="p") for key in "12"])


@pytest.mark.parametrize("form", FORMS)
def test_the_opening_waits_while_another_member_could_take_over(form, order):
    hosts = Hosts(pool(), form=form)
    error = frame({"error": {"message": "Overloaded", "type": "overloaded_error"}})
    hosts.faults[order[0]] = lambda: httpx.Response(200, content=error, headers={"x-request-id": "lost"})
    assert (
        hosts.asked() == order[:2] and "Fine." in hosts.response.text and "x-request-id" not in hosts.response.headers
    )


@pytest.mark.parametrize("fault", [limited(), spent, status(502), status(529), status(401), unreachable])
def test_a_failed_member_rests_and_the_fallback_comes_last(fault, order):
    hosts = Hosts([*pool(), upstream("spare", fallback=True)])
    hosts.faults = {order[0]: fault}
    assert [hosts.asked(), hosts.asked()] == [order[:2], order[1:2]]
    hosts.faults = dict.fromkeys(NAMES, fault)
    assert [hosts.asked(), hosts.asked()] == [[*order[1:], "spare"], ["spare"]]


def test_a_plain_500_causes_no_rest_and_wakes_nobody(order):
    hosts = Hosts(pool())
    hosts.faults = {order[0]: limited(), order[1]: status(500), order[2]: status(500)}
    assert [hosts.asked(), hosts.asked()] == [order, order[1:]]


def test_a_members_objection_reaches_the_client_in_the_place_of_anothers_limit(order):
    hosts = Hosts([*pool(), upstream("spare", fallback=True)])
    hosts.faults = {order[0]: limited(), order[1]: status(400, "prompt is too long: 9 tokens > 8 maximum")}
    assert hosts.asked() == order[:2] and hosts.reports[0].error.kind == "context_overflow"


def test_a_hooks_error_moves_nothing(order):
    def watch(_event):
        raise StreamsigError("over budget", kind="rate_limit")

    hosts = Hosts(pool(), watch=watch)
    assert [hosts.asked(), hosts.asked()] == [order[:1]] * 2


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "100"}, 100),
        ({"retry-after": "86400"}, 300),
        ({"retry-after-ms": "8000", "retry-after": "100"}, 8),
        ({"retry-after": "a date"}, 60),
        *[({"retry-after": odd}, 30) for odd in ("", "soon", "-1", "nan")],
    ],
)
def test_a_rest_lasts_as_long_as_asked_within_bounds(clock, headers, seconds):
    if headers["retry-after"] == "a date":
        headers = {"retry-after": formatdate(time.time() + 60, usegmt=True)}
    hosts = Hosts([upstream("main"), upstream("spare", fallback=True)])
    hosts.faults["main"] = lambda: refused("Slow down.", 429, **headers)
    assert hosts.asked() == ["main", "spare"]
    clock(seconds - 3)
    assert hosts.asked() == ["spare"]
    clock(4)
    assert hosts.asked() == ["main", "spare"]


def test_a_rest_is_for_one_model_of_one_account_in_one_gateway():
    def choose(request):
        return [
            upstream("main", api_key=request.key, model="big", small_model="small"),
            upstream("spare", fallback=True),
        ]

    hosts, ann = Hosts(choose), {"x-api-key": "ann"}
    hosts.faults["main"] = limited()
    hosts.asked(headers=ann)
    hosts.faults.clear()
    assert hosts.asked(headers=ann, model="another-name-for-big") == ["spare"]
    assert hosts.asked(headers=ann, model="small") == hosts.asked(headers={"x-api-key": "bob"}) == ["main"]
    assert Hosts(choose).asked(headers=ann) == ["main"]


def test_a_limit_on_counting_does_not_move_a_conversation():
    hosts = Hosts([upstream("main", "claude"), upstream("spare", "claude", fallback=True)], lambda *_: fine("claude"))
    hosts.faults["main"] = limited()
    body = {"model": "m", "messages": [user("Hi")]}
    httpx.Client(transport=hosts.transport).post("http://localhost/v1/messages/count_tokens", json=body)
    hosts.faults.clear()
    assert len(hosts.sent) == 2 and hosts.asked() == ["main"]


def test_when_all_rest_they_are_asked_and_an_answer_ends_the_rest(clock, order):
    hosts = Hosts(pool())
    hosts.faults = dict.fromkeys(NAMES, limited()) | {order[2]: limited(10)}
    assert [hosts.asked(), hosts.asked()] == [order] * 2 and hosts.response.headers["retry-after"] == "100"
    hosts.faults.clear()
    assert hosts.asked() == order[:1]
    clock(11)
    assert hosts.asked() == order[:1]


def test_a_small_fallbacks_overflow_does_not_reach_the_client_while_the_primary_rests():
    hosts = Hosts([upstream("main"), upstream("spare", fallback=True)])
    hosts.faults = {"main": limited(), "spare": status(400, "prompt is too long: 9 tokens > 8 maximum")}
    assert [hosts.asked(), hosts.asked()] == [["main", "spare"], ["spare", "main"]]
    assert hosts.response.status_code == 429


def test_nothing_rests_where_runs_must_repeat(order):
    hosts = Hosts(pool(), repeatable=True)
    hosts.faults[order[0]] = limited()
    assert [hosts.asked(), hosts.asked()] == [order[:2]] * 2


def account(name, body):
    """It reads only its own ciphertext."""
    if any(not item.get("encrypted_content", name).endswith(name) for item in body["input"]):
        return refused("The encrypted content for item rs_1 could not be verified.")
    return fine("responses")


def resume(hosts, issuer):
    """Return who was asked, and whether the last of them got the reasoning."""
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": f"gAAAAAB{'x' * 90}{issuer}"}
    history = [user("Hi"), reasoning, {"role": "assistant", "content": "Yes."}, user("Go on")]
    return hosts.asked("responses", input=history, store=False), b"gAAAAAB" in hosts.sent[-1].content


@pytest.mark.parametrize("place", range(3))
def test_ciphertext_finds_its_issuer(order, place):
    assert resume(Hosts(pool(protocol="responses"), account), order[place]) == (order[: place + 1], True)


@pytest.mark.parametrize("fault", [limited(), status(529)])
def test_a_limited_issuer_is_waited_for_and_asked_though_it_rests(order, fault):
    hosts = Hosts(pool(protocol="responses"), account)
    hosts.faults = {order[0]: status(500), order[1]: fault}
    assert resume(hosts, order[1])[0] == order and hosts.reports[0].upstream.name == order[1]
    hosts.faults.clear()
    assert resume(hosts, order[1]) == ([order[0], order[2], order[1]], True) and hosts.response.is_success


def test_a_limited_issuer_falls_back_before_any_member_goes_without_reasoning(order):
    hosts = Hosts([*pool(protocol="responses"), upstream("spare", fallback=True)], account)
    hosts.faults = {order[0]: limited(), "spare": fine}
    assert resume(hosts, order[0]) == ([*order, "spare"], False) and hosts.response.is_success


@pytest.mark.parametrize("fault", [spent, unreachable, status(401)])
def test_without_its_issuer_the_first_that_refused_goes_without_reasoning(order, fault):
    hosts = Hosts([*pool(protocol="responses"), upstream("spare", fallback=True)], account)
    hosts.faults = {order[0]: fault}
    assert resume(hosts, order[0]) == ([*order, order[1]], False) and hosts.response.is_success
    assert [failed.upstream.name for failed in hosts.reports[0].failures] == order
    assert order[0] not in resume(hosts, order[0])[0]


def test_a_signature_that_nobody_reads_is_the_clients_error_without_mending(order):
    hosts = Hosts(pool(protocol="responses"), account, mend=False)
    assert resume(hosts, "nobody") == (order, True) and hosts.response.status_code == 400


def without_eyes(name, body):
    is_refused = name == "main" and "iVBOR" in json.dumps(body)
    return refused("unknown variant `image_url`, expected `text`") if is_refused else fine()


@pytest.mark.parametrize("is_known", [True, False])
def test_a_fallback_takes_content_that_the_usual_upstream_cannot(is_known):
    main = upstream("main", provider="deepseek", model="deepseek-v4-pro") if is_known else upstream("main")
    hosts = Hosts([main, upstream("spare", fallback=True)], without_eyes)
    asked = hosts.asked(messages=[user([PICTURE])])
    assert (asked[-1], "main" in asked) == ("spare", not is_known) and b"iVBOR" in hosts.sent[-1].content
    assert hosts.asked() == ["main"]
    hosts.faults["spare"] = status(401, "The spare's key is wrong.")
    hosts.asked(messages=[user([PICTURE])])
    assert hosts.response.status_code == 400 and "image" in hosts.response.text
    hosts.faults["spare"] = limited()
    hosts.asked(messages=[user([PICTURE])])
    assert hosts.response.status_code == 429


def test_a_malformed_request_reaches_no_fallback():
    hosts = Hosts([upstream("main"), upstream("spare", "claude", fallback=True)])
    assert hosts.asked(messages=[{"role": "user", "content": 5}]) == [] and hosts.response.status_code == 400


def test_a_chain_of_stored_answers_stays_on_its_member():
    hosts = Hosts(pool(), store=MemoryStore())
    for number in range(6):
        home = hosts.asked("responses", input=f"Task {number}", stream=False)
        assert hosts.asked("responses", input="Go on", previous_response_id=hosts.response.json()["id"]) == home


@pytest.mark.parametrize("seed", range(3))
def test_whatever_fails_a_well_issuer_keeps_its_reasoning_and_no_member_is_asked_thrice(seed):
    random = Random(seed)
    faults = [limited(), spent, unreachable, status(401), status(500), status(503)]
    hosts = Hosts(pool(protocol="responses"), account)
    for _ in range(25):
        if random.random() < 0.3:
            hosts = Hosts(pool(protocol="responses"), account)
        hosts.faults = {name: random.choice(faults) for name in NAMES if random.random() < 0.4}
        issuer, is_new = random.choice(NAMES), not hosts.reports
        asked, has_reasoning = resume(hosts, issuer)
        assert asked and max(map(asked.count, NAMES)) <= 2
        if is_new and issuer not in hosts.faults:
            assert hosts.response.is_success and has_reasoning
        if is_new and hosts.faults.get(issuer) is faults[0]:
            assert hosts.response.status_code in (429, 503)
