"""Synthetic answers with the fields that single hosts add to Chat Completions."""

import json

import pytest

from streamsig import Decoder, events, translate_request
from streamsig.protocols.chat.details import SIGNATURE_FIELDS, fields_of
from tests.support.reading import seen_by
from tests.support.streams import chat_call, chat_chunk, chat_turn, sse


def citations_in(raw):
    decoder = Decoder("chat")
    return [event for event in decoder.feed(raw) + decoder.close() if isinstance(event, events.Citation)]


@pytest.mark.parametrize("field", SIGNATURE_FIELDS)
@pytest.mark.parametrize("positions", [[0], [1], [2], [3], [1, 2, 3]])
def test_a_signature_returns_to_its_own_field(field, positions):
    deltas = [{"reasoning_text": "why"}, {"content": "a"}, chat_call(0, "{}", "c", "f"), {}]
    raw = sse(*chat_turn(*(delta | ({field: "c2ln"} if at in positions else {}) for at, delta in enumerate(deltas))))
    messages = [{"role": "user", "content": "U"}]

    def translated():
        body = json.dumps({"max_tokens": 9, "messages": messages, "tools": [{"name": "f"}]}).encode()
        return translate_request(body, client="claude", upstream="chat", model="m")

    messages.append({"role": "assistant", "content": json.loads(translated().translate_response(raw))["content"]})
    messages.append({"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "r"}]})
    assert json.loads(translated().body)["messages"][1][field] == "c2ln"


def test_a_carrier_cannot_set_other_fields():
    fields = {"role": "system", "reasoning_opaque": "a", "encrypted_content": 1}
    assert fields_of({"type": "streamsig.fields", "fields": fields}) == {"reasoning_opaque": "a"}


def test_listed_sources_are_cited_once_and_in_order():
    urls = ["https://a.example", "https://b.example"]
    lists = {"citations": urls, "search_results": [{"url": urls[1], "title": "B"}]}
    raw = sse(
        chat_chunk({"content": "a[1]"}) | {"citations": urls[:1]}, chat_chunk({"content": "b[2]"}, "stop") | lists
    )
    assert citations_in(raw) == [events.Citation(urls[0]), events.Citation(urls[1], "B")]


@pytest.mark.parametrize("client", ["chat", "claude"])
@pytest.mark.parametrize(
    "last",
    [
        {"choices": [], "base_resp": {"status_code": 1027, "status_msg": "output is sensitive"}},
        chat_chunk({"function_call": {"name": "f", "arguments": '{"a'}}),
    ],
)
def test_done_does_not_hide_a_failure(client, last):
    assert seen_by(client, "chat", sse(chat_chunk({"content": "a"}), last, "[DONE]")).error
