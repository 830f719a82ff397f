"""History by id: what is saved, what an upstream is then sent, and what happens when something is missing."""

import json
import re
import time

import httpx
import msgspec
import pytest

from streamsig import Limits, StreamsigError, UsageError
from streamsig.http import MemoryStore, Transport
from streamsig.testing import record_once
from tests.support import signatures
from tests.support.gateways import FORMS, refused
from tests.support.reading import payloads
from tests.support.stores import Caller, Drawer, answering, final, references, upstream, user
from tests.support.streams import Say, Think, Use, events, sse, stream
from tests.support.upstreams import FakeUpstream

TOOLS = [{"type": "function", "name": "weather", "parameters": {"type": "object", "properties": {}}, "strict": False}]
MODELS = {
    "claude": "claude-sonnet-4-5",
    "gemini": "gemini-3-pro-preview",
    "responses": "gpt-5",
    "chat": "any",
    "interactions": "gemini-3-pro-preview",
}
streamed_or_not = pytest.mark.parametrize("stream", [False, True])


def is_gone(response):
    return (response.status_code, response.json()["error"]["code"]) == (400, "previous_response_not_found")


def streaming(*chunks):
    return lambda _: httpx.Response(200, content=iter(chunks))


def frames(*arguments, **options):
    return [frame + b"\n\n" for frame in stream(*arguments, **options).split(b"\n\n")[:-1]]


@streamed_or_not
@pytest.mark.parametrize("way", ["chained", "referred", "resent"])
@pytest.mark.parametrize("protocol", MODELS)
def test_every_signature_returns_however_the_history_is_named(protocol, way, stream):
    fake = FakeUpstream(protocol, [[("weather", {})], [("weather", {})]])
    stateless = {"store": False, "include": ["reasoning.encrypted_content"]} if protocol == "responses" else {}
    caller = Caller(upstream(protocol, model=MODELS[protocol], extra_body=stateless), fake.handle)
    history, last = [], None
    new = [user("The weather?")]
    for _ in range(4):
        given, parent = (new, last) if way == "chained" else (history + new, None)
        last = caller.say(given, parent, stream=stream, tools=TOOLS)
        history += new + (references(last) if way == "referred" else last["output"])
        calls = [item["call_id"] for item in last["output"] if "call_id" in item]
        new = [{"type": "function_call_output", "call_id": one, "output": "sunny"} for one in calls] or [user("More")]
    assert len(fake.requests) == 4 and len(fake.issued) >= 2
    fake.assert_every_signature_came_back()


@streamed_or_not
@pytest.mark.parametrize("protocol", ["claude", "gemini", "responses"])
def test_an_interactions_chain_brings_every_signature_back(protocol, stream):
    fake = FakeUpstream(protocol, [[("weather", {"city": "Oslo"})]])
    caller = Caller(upstream(protocol, model=MODELS[protocol]), fake.handle, client="interactions")
    first = caller.get(caller.say("The weather?", stream=stream, tools=TOOLS)).json()
    call = first["steps"][-1]
    assert (call["name"], call["arguments"], first["status"]) == ("weather", {"city": "Oslo"}, "requires_action")
    result = {"type": "function_result", "call_id": call["id"], "name": "weather", "result": "sunny"}
    second = caller.say(result, first, stream=stream, tools=TOOLS)
    caller.say([{"type": "text", "text": "And"}, {"type": "text", "text": " then?"}], second, tools=TOOLS)
    assert second["previous_interaction_id"] == first["id"] and len(fake.requests) == 3
    fake.assert_every_signature_came_back()


@pytest.mark.parametrize("form", FORMS)
def test_only_items_are_inherited_and_branches_stay_apart(form):
    caller = Caller(form=form)
    root = caller.say("root", instructions="Be brief.", tools=TOOLS, stream=True)
    left, right = caller.say("left", root), caller.say("right", root, stream=True)
    assert (left["previous_response_id"], right["previous_response_id"]) == (root["id"], root["id"])
    caller.say("more", left)
    assert caller.seen == ["root", "Fine.", "left", "Fine.", "more"] and "tools" not in caller.bodies[-1]
    assert caller.get(root).json() == root and root["store"] is True


def test_a_request_to_compact_is_not_inherited():
    caller = Caller()
    compacted = caller.say([user("one"), {"type": "compaction_trigger"}])
    answers = compacted, caller.say("next", compacted)
    assert [answer["output"][0]["type"] for answer in answers] == ["compaction", "message"]


def test_counting_and_compacting_see_the_whole_history_and_save_nothing():
    fake = FakeUpstream("claude")
    caller = Caller(upstream("claude", model=MODELS["claude"]), fake.handle)
    first = caller.say("one")
    saved = dict(caller.store.values)
    assert caller.say("two", first, "/input_tokens")["input_tokens"] == 42
    compacted = caller.say(None, first, "/compact")
    assert [len(request["messages"]) for request in fake.requests] == [1, 3, 3]
    assert compacted["output"][0]["content"][0]["text"] == "one" and caller.store.values == saved


@streamed_or_not
def test_a_host_that_stores_nothing_gets_its_own_reasoning_id_back_even_without_the_store(stream):
    signature = signatures.ISSUE["responses"]("one")
    caller = Caller(upstream("responses"), answering("responses", Think("Hm.", signature), Say("Fine.")))
    first, other = caller.say("one", stream=stream), caller.say("one", stream=stream)
    ids = [thing["id"] for answer in (first, other) for thing in (answer, *answer["output"])]
    assert len(set(ids)) == 6 and all(re.fullmatch(r"[a-z]+_ss_[0-9a-f]{24}(_\d)?", one) for one in ids)
    caller.store.values.clear()
    caller.say([user("one"), *first["output"], user("two")])
    issued = answering("responses", Think("Hm.", signature))(caller.sent[-1]).json()["output"][0]
    returned = caller.bodies[-1]["input"][1]
    assert (returned["id"], returned["encrypted_content"]) == (issued["id"], signature)


@streamed_or_not
@pytest.mark.parametrize("way", ["chained", "referred", "resent"])
def test_a_host_that_may_store_in_silence_gets_its_own_ids_back(way, stream):
    def answer(request):
        given = answering("responses", Think("Hm.", "c2VhbGVk"), Say("Fine."))(request).content
        issued.append(re.sub(rb'"encrypted_content": ?"c2VhbGVk"', b'"encrypted_content":null', given))
        return httpx.Response(200, content=issued[-1])

    issued, caller = [], Caller(upstream("responses"), answer)
    first = caller.say([user("one")], stream=stream)
    said = references(first) if way == "referred" else first["output"]
    caller.say("two", first) if way == "chained" else caller.say([user("one"), *said, user("two")])
    own_ids = [item["id"] for item in final(httpx.Response(200, content=issued[0]))["output"]]
    assert [item["id"] for item in caller.bodies[-1]["input"][1:3]] == own_ids and "_ss_" in said[0]["id"]


def test_reasoning_that_a_client_resends_without_its_signature_is_completed_if_it_can_be():
    fake = FakeUpstream("claude")
    caller = Caller(upstream("claude", model=MODELS["claude"]), fake.handle)
    reasoning, message = caller.say([user("one")])["output"]
    history = [user("one"), {"type": "reasoning", "id": reasoning["id"], "summary": []}, message, user("two")]
    caller.say(history)
    fake.assert_every_signature_came_back()
    caller.store.is_down = True
    caller.say(history)
    caller.store.is_down, caller.store.values = False, {}
    caller.say(history)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda event, number: event,
        lambda event, number: {key: value for key, value in event.items() if key != "output_index"},
        lambda event, number: json.loads(re.sub(r'"(msg|fc)_\w+"', rf'"\1_{number}"', json.dumps(event))),
        lambda event, number: (
            event | {"response": event["response"] | {"output": []}} if "response" in event else event
        ),
    ],
    ids=["tidy", "no index", "changing ids", "no output at the end"],
)
def test_an_item_has_one_id_in_all_of_its_events(spoil):
    given = events("responses", [Say("One."), Use("call_1", "weather", {"a": 1}), Say("Two.")])
    body = sse(*(spoil(event, number) for number, event in enumerate(given)))
    caller = Caller(upstream("responses"), streaming(body))
    response = caller.post("one", stream=True)
    named = [event.get("item_id") or event.get("item", {}).get("id") for event in payloads(response.content)]
    saved = caller.get(final(response)).json()["output"]
    assert list(dict.fromkeys(filter(None, named))) == [item["id"] for item in saved]
    assert [item["type"] for item in saved] == ["message", "function_call", "message"]


def test_a_hosted_tools_item_keeps_its_issuers_id_and_can_be_named():
    search = {"type": "web_search_call", "id": "ws_1", "status": "completed", "action": {"type": "search"}}
    answer = {"id": "resp_1", "object": "response", "status": "completed", "output": [search]}
    caller = Caller(upstream("responses"), lambda _: httpx.Response(200, json=answer))
    caller.say([user("one"), *references(caller.say("one")), user("two")])
    assert caller.bodies[-1]["input"][1] == search


@pytest.mark.parametrize(
    ("client", "fields"),
    [
        ("responses", {"store": False}),
        ("responses", {"store": "false"}),
        ("responses", {"background": True}),
        ("responses", {"conversation": "conv_1"}),
        ("interactions", {"store": False}),
        ("interactions", {"continuation_token": "more"}),
        ("interactions", {"agent": "research"}),
    ],
)
def test_some_requests_never_reach_the_store(client, fields):
    caller = Caller([upstream(client), upstream(fallback=True)], answering(client), client=client)
    assert caller.post("one", stream=True, **fields).content == stream(client, [Say("Fine.")])
    assert caller.store.calls == []


def test_store_false_reads_and_echoes_but_writes_nothing():
    caller = Caller()
    first = caller.say("one")
    caller.store.calls.clear()
    second = caller.say("two", first, store=False, stream=True)
    assert (second["store"], second["previous_response_id"], caller.seen) == (
        False,
        first["id"],
        ["one", "Fine.", "two"],
    )
    assert {method for method, _ in caller.store.calls} == {"get"}


@streamed_or_not
def test_an_only_upstream_that_stores_is_left_alone(stream):
    answer = answering("responses", stores=True)
    caller = Caller(upstream("responses"), answer)
    response = caller.post("two", {"id": "resp_theirs"}, stream=stream)
    assert response.content == answer(caller.sent[0]).content and caller.store.calls == []
    assert caller.bodies[0]["previous_response_id"] == "resp_theirs"


def test_an_edited_answer_keeps_the_id_under_which_its_upstream_stores_it():
    body = stream("responses", [Say("Fine.")]).replace(b'"status"', b'"store":true,"status"', 1)
    given = final(httpx.Response(200, content=body))["id"]
    caller = Caller(upstream("responses"), streaming(body.replace(given.encode(), b"odd.id")), edit=lambda one: [one])
    answer = caller.say("one", stream=True)
    assert (answer["id"], answer["store"], caller.store.calls) == ("odd.id", True, [])


def test_another_gateway_as_the_upstream_does_not_lend_its_ids():
    inner = Caller()
    outer = Caller(upstream("responses"), lambda request: inner.request("POST", content=request.content))
    outer.say("three", outer.say("two", outer.say("one", stream=True)))
    assert inner.seen == ["one", "Fine.", "two", "Fine.", "three"]


def vendor_and_fallback():
    down, numbers = [], iter(range(100))

    def answer(request):
        if request.url.host == "two.test":
            return answering("chat")(request)
        if down:
            return refused("It broke.", 500)
        given = answering("responses", stores=True)(request)
        return httpx.Response(200, content=re.sub(rb'"(resp|msg)_', rb'"\1_%d' % next(numbers), given.content))

    return Caller([upstream("responses"), upstream(host="two", fallback=True)], answer), down


def test_a_copy_under_the_vendors_ids_lets_a_fallback_go_on():
    caller, down = vendor_and_fallback()
    first = caller.say("one", stream=True)
    assert "_ss_" not in json.dumps(first)
    down.append(True)
    second = caller.say("two", first)
    assert caller.seen == ["one", "Fine.", "two"]
    caller.say([user("one"), *references(first), user("two")])
    assert caller.seen == ["one", "Fine.", "two"]
    down.clear()
    assert caller.say("three", second)["previous_response_id"] == second["id"]
    assert len(caller.bodies[-1]["input"]) == 5 and "previous_response_id" not in caller.bodies[-1]


def test_a_chain_that_began_at_the_vendor_keeps_naming_its_beginning():
    caller, down = vendor_and_fallback()
    third = caller.say("three", caller.say("two", {"id": "resp_theirs"}))
    assert (caller.bodies[-1]["previous_response_id"], len(caller.bodies[-1]["input"])) == ("resp_theirs", 3)
    down.append(True)
    assert caller.post("four", third).status_code == 500  # the fallback is never given half of a history
    assert caller.sent[-1].url.host == "one.test"


def test_the_vendor_serves_its_own_id_while_the_store_is_down():
    caller, _ = vendor_and_fallback()
    first = caller.say("one")
    caller.store.is_down = True
    caller.say([*references(first), user("two")], first)
    assert caller.bodies[-1]["previous_response_id"] == first["id"] and caller.get(first).json() == {"id": "relayed"}


def test_deleting_a_copy_deletes_the_original_too():
    caller, _ = vendor_and_fallback()
    first = caller.say("one")
    assert caller.get(first).json() == first
    caller.request("DELETE", f"/{first['id']}")
    assert (caller.sent[-1].method, caller.store.values) == ("DELETE", {})


@pytest.mark.parametrize(("protocol", "missing"), [("chat", 0), ("responses", 17), ("responses", 34)])
def test_a_gap_anywhere_in_a_chain_is_an_error(protocol, missing):
    caller, chain = Caller(upstream(protocol), answering(protocol), store=MemoryStore()), [None]
    for _ in range(35):
        chain.append(caller.say("more", chain[-1]))
    assert caller.request("DELETE", f"/{chain[1 + missing]['id']}").json()["deleted"] is True
    assert is_gone(caller.post("more", chain[-1], stream=True)) and len(caller.sent) == 35


def test_a_deleted_answer_leaves_no_copy_in_a_turn_that_referred_to_it():
    caller = Caller(answer=lambda request: answering("chat", Say(f"Secret {len(caller.sent)}."))(request))
    first = caller.say("one")
    second = caller.say([*references(first), user("two")])
    caller.request("DELETE", f"/{first['id']}")
    assert not any(b"Secret 1." in value for value in caller.store.values.values())
    assert is_gone(caller.post("three", second)) and caller.post(references(first)).status_code == 404


def test_what_no_upstream_could_know_is_not_found():
    assert is_gone(Caller().post("one", {"id": "resp_theirs"}))
    assert Caller().post([{"id": "msg_theirs"}]).status_code == 404
    error = Caller(client="interactions").post("one", {"id": "v1_theirs"})
    assert (error.status_code, error.json()["error"]["code"]) == (404, "not_found")


@pytest.mark.parametrize("value", [b"", b"not MessagePack", b"\x81\xa7version\x02"])
def test_an_entry_that_cannot_be_read_counts_as_missing(value, caplog):
    caller = Caller()
    first = caller.say("one")
    caller.store.values = dict.fromkeys(caller.store.values, value)
    assert is_gone(caller.post("two", first)) and "later version" in caplog.text


def test_the_first_stored_format_is_still_read():
    caller = Caller()
    said = b'[{"type":"message","role":"assistant","content":"Old."}]'
    root = {"version": 1, "expires": 4e9, "value": b'[{"role":"user","content":"one"}]', "output": said}
    child = root | {"ancestors": ["response:resp_ss_1"], "follows_output": True, "companions": []}
    for name, entry in ("resp_ss_1", root), ("resp_ss_2", child):
        caller.store.values[f"ca64daa8b294dc4835d29ca02a6a4742:response:{name}"] = msgspec.msgpack.encode(entry)
    caller.say("three", {"id": "resp_ss_2"})
    assert caller.seen == ["one", "Old.", "one", "Old.", "three"]


def test_two_conversations_that_begin_alike_do_not_depend_on_each_other():
    caller = Caller()
    mine, other = caller.say([user("Hi")]), caller.say([user("Hi")])
    second = caller.say([user("Hi"), *mine["output"], user("two")])
    caller.request("DELETE", f"/{other['id']}")
    caller.say("three", second)
    assert caller.seen == ["Hi", "Fine.", "two", "Fine.", "three"]


def test_a_resent_history_keeps_the_clients_own_version_of_an_answer():
    caller = Caller()
    caller.say([user("one")])
    caller.say("three", caller.say([user("one"), {"role": "assistant", "content": "Edited."}, user("two")]))
    assert caller.seen == ["one", "Edited.", "two", "Fine.", "three"]


@pytest.mark.parametrize("way", ["chained", "referred", "resent", "resent without ids"])
def test_a_conversation_grows_linearly_and_takes_few_reads(way):
    caller, history, last, sizes = Caller(), [], None, []
    for number in range(37):
        new = [user(f"{number:1000}")]
        caller.store.calls.clear()
        last = caller.say(new, last) if way == "chained" else caller.say(history + new)
        said = {"referred": references(last), "resent": last["output"]}
        history += new + said.get(way, [{"role": "assistant", "content": "Fine."}])
        sizes.append(caller.store.size)
    assert len(caller.seen) == 73 and len(caller.store.calls) <= 5
    assert sizes[36] - sizes[35] == sizes[34] - sizes[33]


@pytest.mark.parametrize("way", ["chained", "referred", "resent"])
def test_a_history_past_half_its_life_is_put_again_under_the_same_keys(way, monkeypatch):
    def go_on():
        given = [user("one"), *(references(first) if way == "referred" else first["output"]), user("two")]
        caller.store.calls.clear()
        caller.say("two", first) if way == "chained" else caller.say(given)
        return {key for method, keys in caller.store.calls if method == "put" for key in keys}

    caller, now = Caller(store_seconds=100), time.time()
    first = caller.say([user("one")])
    keys = set(caller.store.values)
    monkeypatch.setattr(time, "time", lambda: now + 40)
    assert not keys & go_on()
    monkeypatch.setattr(time, "time", lambda: now + 60)
    assert keys <= go_on() and not keys & go_on()


@pytest.mark.parametrize("named", ["previous", "repeated item"])
def test_an_expanded_request_must_fit_the_limit(named):
    caller = Caller(answer=answering("chat", Say("x" * 1500)), limits=Limits(max_request_bytes=3000))
    first = caller.say("one")
    response = caller.post("3", caller.say("2", first)) if named == "previous" else caller.post(references(first) * 9)
    assert response.status_code == 413 and "max_request_bytes" in response.text


def test_callers_cannot_reach_each_others_entries():
    caller = Caller()
    first = caller.say("one")
    assert (
        is_gone(caller.post("two", first, key="bob")) and caller.post(references(first), key="bob").status_code == 404
    )
    assert caller.get(first, key="bob").status_code == caller.get(first, "/input_items", key="bob").status_code == 404
    assert caller.request("DELETE", f"/{first['id']}", "bob").status_code == 404 and caller.get(first).is_success


def test_a_key_holds_nothing_that_a_client_could_choose_freely():
    caller = Caller([upstream("responses"), upstream(fallback=True)], answering("responses"))
    caller.say([{"id": "../\n"}, user("one")], {"id": "é" * 999})
    assert all(re.fullmatch(r"[0-9a-f]{32}:[a-z-]+:\w+", key) for _, keys in caller.store.calls for key in keys)


def test_text_that_is_not_valid_unicode_is_saved_too():
    caller = Caller()
    first = caller.request("POST", content=rb'{"model":"m","input":"half \ud83d"}').json()
    caller.say("two", first)
    assert caller.seen[0] == "half \ud83d"


@pytest.mark.parametrize("client", ["responses", "interactions"])
@pytest.mark.parametrize("is_broken", [False, True])
def test_an_answer_is_saved_after_its_content_has_left_and_before_its_ending(client, is_broken):
    chunks = frames("chat", [Say("Fine.")])
    caller = Caller(answer=streaming(*chunks[: 2 if is_broken else None]), client=client)
    body = {"model": "m", "input": "one", "stream": True}
    with httpx.Client(transport=caller.transport).stream("POST", f"http://any{caller.path}", json=body) as response:
        was_saved = {line: bool(caller.store.values) for line in response.iter_lines() if line.startswith("event:")}
    endings = ("error", "response.failed", "response.completed", "interaction.completed", "done")
    assert was_saved == {line: line.split()[1] in endings for line in was_saved} and any(was_saved.values())


@pytest.mark.parametrize("client", ["responses", "interactions"])
@pytest.mark.parametrize("status", ["cancelled", "failed"])
def test_a_half_written_answer_is_saved_as_the_client_saw_it(client, status):
    chunks = frames("claude", [Think("Hm.", signatures.ISSUE["claude"]("a")), Say("So far and beyond")], size=6)
    cut = next(at for at, chunk in enumerate(chunks) if b"So far" in chunk) + 1
    caller = Caller(upstream("claude"), streaming(*chunks[:cut]), client=client)
    body, headers, seen = {"model": "m", "input": "one", "stream": True}, {"authorization": "Bearer key-of-ann"}, b""
    with httpx.Client(transport=caller.transport, headers=headers).stream(
        "POST", f"http://a{caller.path}", json=body
    ) as got:
        for chunk in got.iter_bytes():
            seen += chunk
            if status == "cancelled" and b"So far" in chunk:
                break
    saved = caller.get(final(httpx.Response(200, content=seen))).json()
    assert (saved["status"], (saved.get("output") or saved["steps"])[1]["content"][0]["text"]) == (status, "So far")
    caller.post(*([[user("one"), *references(saved), user("two")]] if client == "responses" else ["two", saved]))
    assert [block["type"] for block in caller.bodies[-1]["messages"][1]["content"]] == ["thinking", "text"]


@pytest.mark.parametrize("client", ["responses", "interactions"])
def test_a_half_written_call_is_not_saved(client):
    chunks = frames("chat", [Say("Looking."), Use("call_1", "weather", {"city": "Oslo, Norway"})], size=4)
    cut = next(at for at, chunk in enumerate(chunks) if b"arguments" in chunk and b"weather" not in chunk) + 1
    caller = Caller(answer=streaming(*chunks[:cut]), client=client)
    saved = caller.get(caller.say("one", stream=True)).json()
    assert saved["status"] == "failed" and len(saved.get("output") or saved["steps"]) == 1


def test_an_answer_too_large_to_hold_still_arrives_with_its_ids():
    answer = streaming(*frames("responses", [Say("x" * 9000), Say("Done.")], size=500))
    caller = Caller(upstream("responses"), answer, limits=Limits(max_held_bytes=4000))
    response = caller.post("one", stream=True)
    named = dict.fromkeys(event["item_id"] for event in payloads(response.content) if "item_id" in event)
    assert [item["id"] for item in final(response)["output"]] == list(named)
    assert final(response)["store"] is False and caller.store.values == {}


@streamed_or_not
@pytest.mark.parametrize("form", FORMS)
def test_a_store_that_is_down_fails_only_the_requests_that_need_it(form, stream, caplog):
    caller = Caller(form=form)
    first = caller.say("one")
    caller.store.is_down = True
    assert caller.say([user("one"), *first["output"], user("two")], stream=stream)["store"] is False
    needy = [caller.post("two", first), caller.post(references(first)), caller.get(first)]
    assert [response.status_code for response in needy] == [503] * 3
    assert "ConnectionError" in caplog.text and "hunter2" not in caplog.text + needy[0].text


def test_input_items_come_in_pages_and_can_be_named():
    caller = Caller()
    first = caller.say([user(f"n{number}") for number in range(24)])
    second = caller.say([*references(first), user("last")], first)
    page = caller.get(second, "/input_items").json()
    rest = caller.get(second, f"/input_items?after={page['last_id']}").json()
    texts = [item["content"][0]["text"] for item in page["data"] + rest["data"]]
    assert texts == ["last", "Fine.", "Fine.", *(f"n{number}" for number in range(23, -1, -1))]
    assert (len(page["data"]), page["has_more"], rest["has_more"]) == (20, True, False)
    [oldest] = caller.get(second, "/input_items?order=asc&limit=1").json()["data"]
    caller.say([{"id": oldest["id"]}])
    assert caller.seen == ["n0"]


@pytest.mark.parametrize(
    ("method", "rest", "status"),
    [
        ("GET", "/input_items?limit=0", 400),
        ("GET", "/input_items?limit=101", 400),
        ("GET", "/input_items?order=up", 400),
        ("GET", "/input_items?after=msg_1", 404),
        ("GET", "?stream=true", 400),
        ("POST", "/cancel", 400),
        ("PUT", "", 405),
        ("DELETE", "/input_items", 405),
    ],
)
def test_what_cannot_be_done_with_a_stored_answer_is_refused(method, rest, status):
    caller = Caller(form="proxy")
    first = caller.say("one")
    assert caller.request(method, f"/{first['id']}{rest}").status_code == status and caller.get(first).is_success


def test_an_interaction_can_be_read_with_its_input_and_deleted():
    caller = Caller(client="interactions")
    first = caller.say("one")
    assert caller.get(first, "?stream=false").json() == first
    assert caller.get(first, "?include_input=true").json()["input"][0]["content"] == [{"type": "text", "text": "one"}]
    assert caller.request("DELETE", f"/{first['id']}").json() == {} and caller.store.values == {}
    assert caller.get(first).status_code == caller.post("two", first).status_code == 404


def test_a_function_that_chooses_upstreams_sees_the_stored_answers_model_and_may_refuse():
    def choose(request):
        if is_barred:
            raise StreamsigError("barred", kind="permission")
        return {"m": upstream()}[request.model]

    is_barred, caller = False, Caller(choose)
    first = caller.say("one")
    assert caller.get(first).json() == first and caller.get({"id": "resp_ss_1"}).status_code == 404
    is_barred = True
    assert caller.get(first).status_code == 403


def test_without_a_store_nothing_changes():
    caller = Caller(store=None)
    first = caller.say("one")
    assert first["store"] is False and "_ss_" not in first["id"]
    assert is_gone(caller.post("two", first)) and caller.get(first).status_code == 404


def test_a_recorded_chain_replays_with_the_same_ids(tmp_path):
    def run(**live):
        settings = record_once(tmp_path, **live) | {"store": Drawer()}
        caller = Caller()
        caller.transport = Transport(upstream(), **settings)
        first = caller.say("one", stream=True)
        return first, caller.say("one", first)

    first, second = run(transport=httpx.MockTransport(answering("chat")))
    assert run() == (first, second) and first["id"] != second["id"]


class TestShortCallIds:
    def step(self, caller, messages, stream=False):
        tools = [{"type": "function", "function": {"name": "weather"}}]
        body = {"model": "m", "messages": messages, "tools": tools, "stream": stream}
        response = caller.request("POST", "/v1/chat/completions", json=body)
        ids = re.findall(r'"id":"((?!chatcmpl)[^"]+)","type":"function"', response.text)
        calls = [{"id": one, "type": "function", "function": {"name": "weather", "arguments": "{}"}} for one in ids]
        results = [{"role": "tool", "tool_call_id": one, "content": "sunny"} for one in ids]
        return response, ids, [*messages, {"role": "assistant", "tool_calls": calls}, *results]

    @streamed_or_not
    @pytest.mark.parametrize("protocol", ["claude", "gemini", "responses"])
    def test_they_bring_every_signature_back(self, protocol, stream):
        fake = FakeUpstream(protocol, [[("weather", {})] * 2, [("weather", {})]])
        caller = Caller(upstream(protocol, model=MODELS[protocol]), fake.handle, carry_in_ids="store")
        messages, lengths = [user("The weather?")], []
        for _ in range(3):
            _, ids, messages = self.step(caller, messages, stream)
            lengths += map(len, ids)
        assert len(lengths) == 3 and max(lengths) <= 40
        fake.assert_every_signature_came_back()

    def test_a_responses_chain_holds_them_too(self):
        fake = FakeUpstream("claude", [[("weather", {})]])
        caller = Caller(upstream("claude", model=MODELS["claude"]), fake.handle, carry_in_ids="store")
        first = caller.say("The weather?", tools=TOOLS, stream=True)
        call = first["output"][-1]
        result = {"type": "function_call_output", "call_id": call["call_id"], "output": "sunny"}
        caller.say([result], first, tools=TOOLS)
        assert len(call["call_id"]) <= 40 and caller.get(first).json() == first
        fake.assert_every_signature_came_back()

    @pytest.mark.parametrize("cause", ["expired", "down", "another caller"])
    def test_a_miss_is_a_note(self, cause):
        fake = FakeUpstream("gemini", [[("weather", {})]])
        caller = Caller(upstream("gemini", model=MODELS["gemini"]), fake.handle, carry_in_ids="store")
        *_, messages = self.step(caller, [user("The weather?")])
        caller.store.values = {} if cause == "expired" else caller.store.values
        caller.store.is_down, caller.key = cause == "down", "bob" if cause == "another caller" else caller.key
        response, *_ = self.step(caller, messages)
        assert "signature_missing" in response.headers["streamsig-notes"] and fake.returned[-1][0] == []
        assert "store does not have" in caller.reports[-1].notes[0].message

    @pytest.mark.parametrize("settings", [{"carry_in_ids": "store", "store": None}, {"carry_in_ids": "false"}])
    def test_they_need_a_store(self, settings):
        with pytest.raises(UsageError, match="needs a store"):
            Caller(**settings)
