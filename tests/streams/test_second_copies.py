"""Synthetic answers that say something twice or in a host's own way: it reaches the client once, and complete."""

import json

import pytest

from streamsig import MalformedError, TruncatedError, transcode, translate_response
from streamsig.protocols import NAMES
from tests.support.reading import read, run, seen_by
from tests.support.searches import URL, claude_whole, events_in
from tests.support.streams import Say, chat_call, chat_chunk, chat_turn, gemini_turn, responses_turn, sse, stream


def thinking(text, signature="", is_also_plain=True):
    block = {"type": "thinking", "thinking": text, "signature": signature}
    return {"thinking_blocks": [block], "reasoning_content": text if is_also_plain else None}


def claude_content(raw):
    return json.loads(translate_response(raw, upstream="chat", client="claude"))["content"]


@pytest.mark.parametrize("is_also_plain", [True, False])
@pytest.mark.parametrize("pieces", [("ab", "cd", ""), ("ab", "cd"), ("ab", "cd", "abcd"), ("abcd",)])
def test_litellms_thinking_blocks_keep_their_text_and_signatures(pieces, is_also_plain):
    deltas = []
    for signature in ("c2ln", "bW9yZQ=="):
        deltas += [thinking(piece, "", is_also_plain) for piece in pieces[:-1]]
        deltas.append(thinking(pieces[-1], signature, is_also_plain))
    redacted = {"thinking_blocks": [{"type": "redacted_thinking", "data": "aGlk"}]}
    assert claude_content(sse(*chat_turn(*deltas, redacted, {"content": "Hi"}))) == [
        {"type": "thinking", "thinking": "abcd", "signature": "c2ln"},
        {"type": "thinking", "thinking": "abcd", "signature": "bW9yZQ=="},
        {"type": "redacted_thinking", "data": "aGlk"},
        {"type": "text", "text": "Hi"},
    ]


def test_thinking_in_a_field_of_that_name_is_reasoning():
    deltas = {"thinking": "a"}, {"thinking": {"content": "b"}}, {"thinking": {"signature": "c2ln"}}
    assert claude_content(sse(*chat_turn(*deltas))) == [{"type": "thinking", "thinking": "ab", "signature": "c2ln"}]


def test_litellms_reasoning_items_keep_their_ciphertext():
    item = {"id": "rs_1", "type": "reasoning", "encrypted_content": "gAAA", "summary": [{"text": "why"}]}
    raw = sse(*chat_turn({"reasoning_content": "why"}, {"reasoning_items": [item]}))
    assert claude_content(raw) == [{"type": "thinking", "thinking": "why", "signature": "responses:rs_1:gAAA"}]


def test_a_final_message_adds_what_its_deltas_lacked():
    calls = [{"id": name, "function": {"name": name, "arguments": '{"n":1}'}} for name in "fg"]
    citation = {"type": "url_citation", "url_citation": {"url": URL}}
    last = chat_chunk({}, "tool_calls")
    last["choices"][0]["message"] = {"content": "Hi", "tool_calls": calls, "annotations": [citation]}
    last["choices"][0]["message"] |= thinking("why", "c2ln")
    deltas = {"reasoning_content": "why"}, {"content": "Hi"}, chat_call(0, '{"n":1}', "f", "f")
    out, _ = run("chat", "claude", sse(*map(chat_chunk, deltas), last))
    seen = read("claude", out)
    assert (seen.reasoning, seen.text, seen.parsed_calls) == ("why", "Hi", [("f", {"n": 1}), ("g", {"n": 1})])
    assert b"c2ln" in out and URL.encode() in out


@pytest.mark.parametrize("client", NAMES)
@pytest.mark.parametrize("word", ["null", "None", "FINISH_REASON_UNSPECIFIED"])
def test_a_word_for_no_stop_reason_does_not_end_the_turn(word, client):
    chat = sse(chat_chunk({"content": "a"}, word)).removesuffix(b"data: [DONE]\n\n")
    for upstream, raw in ("chat", chat), ("gemini", sse(*gemini_turn({"text": "a"}, stop=word))):
        assert isinstance(run(upstream, client, raw)[1].error, TruncatedError)


@pytest.mark.parametrize("upstream", ["claude", "gemini", "responses", "chat"])
@pytest.mark.parametrize("client", ["claude", "chat"])
def test_a_gateways_ping_may_open_any_stream(upstream, client):
    ping = b'event: ping\ndata: {"type":"ping"}\n\n'
    _, transcoder = run(upstream, client, ping, stream(upstream, [Say("a")]))
    assert (transcoder.error, transcoder.notes) == (None, [])


def test_a_negative_count_is_zero():
    usage = {"choices": [], "usage": {"prompt_tokens": -1, "completion_tokens": 2}}
    _, transcoder = run("chat", "claude", sse(chat_chunk({"content": "a"}, "stop"), usage))
    assert (transcoder.usage.input_tokens, transcoder.usage.output_tokens) == (0, 2)


def item_stream(item, delta_type, deltas, times_done=1):
    opening = {key: value for key, value in item.items() if key in ("type", "id", "call_id", "name")}
    events = [{"type": "response.output_item.added", "output_index": 0, "item": opening}]
    events += [{"type": f"response.{delta_type}.delta", "output_index": 0, "delta": delta} for delta in deltas]
    events += [{"type": "response.output_item.done", "output_index": 0, "item": item}] * times_done
    return sse(*responses_turn(events, [item]))


MESSAGE = {"type": "message", "id": "msg_1", "content": [{"type": "output_text", "text": "one two"}]}
CALL = {"type": "function_call", "call_id": "c", "name": "rm", "arguments": '{"path":"/tmp/a/b","n":1}'}


@pytest.mark.parametrize(
    ("deltas", "text", "notes"), [(["one"], "one two", 0), (["one", " two"], "one two", 0), (["two"], "two", 1)]
)
def test_text_that_the_deltas_lacked_is_sent_or_noted(deltas, text, notes):
    out, transcoder = run("responses", "chat", item_stream(MESSAGE, "output_text", deltas))
    assert (read("chat", out).text, len(transcoder.notes)) == (text, notes)


def test_an_item_that_ends_twice_is_sent_once():
    assert seen_by("chat", "responses", item_stream(MESSAGE, "output_text", ["one two"], 2)).text == "one two"
    reasoning = {"type": "reasoning", "id": "rs_1", "encrypted_content": "gAAA", "summary": [{"text": "why"}]}
    out, _ = run("responses", "claude", item_stream(reasoning, "reasoning_summary_text", ["why"], 2))
    assert (read("claude", out).reasoning, out.count(b"gAAA")) == ("why", 1)


@pytest.mark.parametrize("deltas", [['{"path":"/tmp', '","n":1}'], ['{"path":"/tmp/b'], ['{"path":"/tmp/b/a","n":1}']])
def test_deltas_that_contradict_a_calls_final_arguments_are_an_error(deltas):
    raw = item_stream(CALL, "function_call_arguments", deltas)
    out, transcoder = run("responses", "claude", raw)
    assert isinstance(transcoder.error, MalformedError) and read("claude", out).closed_calls == 0


def test_a_calls_final_arguments_may_be_spelt_differently():
    raw = item_stream(CALL, "function_call_arguments", ['{"n": 1, "path": "\\/tmp/a/b"}'])
    assert seen_by("claude", "responses", raw).parsed_calls == [("rm", json.loads(CALL["arguments"]))]


def test_a_fetched_pages_text_reaches_a_claude_client():
    page = {"type": "document", "title": "T", "source": {"type": "text", "media_type": "text/plain", "data": "Open."}}
    result = {"type": "web_fetch_result", "url": URL, "content": page}
    opened = {"type": "web_search_call", "action": {"type": "open_page", "url": URL}}
    answers = {
        "claude": claude_whole({"type": "web_fetch_tool_result", "tool_use_id": "s", "content": result}),
        "responses": sse(*responses_turn([], [opened | {"results": [{"url": URL, "title": "T", "text": "Open."}]}])),
    }
    for upstream, raw in answers.items():
        out = b"".join(transcode([raw], upstream=upstream, client="claude", edit=lambda event: [event]))
        assert result in [event.get("content_block", {}).get("content") for event in events_in(out)]


def test_a_text_may_come_only_in_its_done_event_or_under_the_names_of_open_responses():
    events = [
        {"type": "response.reasoning.delta", "output_index": 0, "delta": "why"},
        {"type": "response.output_text.done", "output_index": 1, "item_id": "m", "text": "Hi"},
    ]
    seen = seen_by("chat", "responses", sse(*responses_turn(events)))
    assert (seen.reasoning, seen.text) == ("why", "Hi")


@pytest.mark.parametrize(
    "fragments",
    [[chat_call(0, '{}{"a":1}', "a", "f")], [chat_call(0, '{"a"', "a", "f"), chat_call(0, ":1}", "b", "f")]],
)
def test_a_placeholder_or_a_second_id_leaves_one_call(fragments):
    assert seen_by("claude", "chat", sse(*chat_turn(*fragments))).parsed_calls == [("f", {"a": 1})]


def test_a_message_beside_an_empty_delta_is_read():
    chunk = {"choices": [{"delta": {}, "message": {"content": [{"type": "refusal", "refusal": "No."}]}}]}
    assert seen_by("claude", "chat", sse(chunk, chat_chunk({}, "stop"))).text == "No."
