import json

import pytest

import streamsig
from streamsig.streams.context import RequestFacts
from streamsig.translate.transcoder import Transcoder
from streamsig.translate.whole import WholeAnswer
from tests.support.searches import QUERY, RESULT, TEXT, URL, USE, claude_stream, claude_whole, events_in

USER = {"role": "user", "content": "When?"}
BODY = json.dumps({"model": "m", "messages": [USER]}).encode()
THINKING = {"type": "thinking", "thinking": "Look it up.", "signature": "c2ln"}
CITED = {"type": "text", "text": "So far. ", "citations": [{"type": "x", "url": URL, "encrypted_index": "aQ=="}]}


def pausing(most=2, client="responses", **options):
    transcoder = streamsig.Transcoder("claude", client, **options)
    transcoder.allow_pauses(most)
    return transcoder


def answer(transcoder, body):
    return transcoder.feed(body) + transcoder.close()


@pytest.mark.parametrize("form", [claude_stream, claude_whole])
def test_a_paused_turn_goes_on_in_one_stream(form):
    transcoder = pausing()
    out = answer(transcoder, form(THINKING, CITED, USE, stop="pause_turn", searches=0))
    assert transcoder.is_paused and transcoder.keepalive() and b"response.completed" not in out
    second = transcoder.resume(BODY)
    assert json.loads(second)["messages"] == [USER, {"role": "assistant", "content": [THINKING, CITED, USE]}]

    again = USE | {"id": "srvtoolu_2"}
    out += answer(transcoder, form(RESULT, again, stop="pause_turn"))
    _, assistant = json.loads(transcoder.resume(second))["messages"]
    assert assistant["content"] == [THINKING, CITED, USE, RESULT, again]

    out += answer(transcoder, form(RESULT | {"tool_use_id": "srvtoolu_2"}, TEXT))
    events = events_in(out)
    assert [event["type"] for event in events].count("response.created") == 1
    output = events[-1]["response"]["output"]
    assert [item["action"]["query"] for item in output if "action" in item] == [QUERY, QUERY]
    assert transcoder.usage == streamsig.events.Usage(30, 9, web_searches=2)
    assert (transcoder.error, transcoder.notes) == (None, [])


def test_a_whole_answer_joins_its_parts():
    transcoder = pausing(client="chat")
    whole = WholeAnswer(transcoder)
    assert whole.translate(claude_whole(CITED, USE, stop="pause_turn")) is None
    transcoder.resume(BODY)
    completion = json.loads(whole.translate(claude_whole(RESULT, TEXT)))
    assert completion["choices"][0]["message"]["content"] == "So far. Nine to five."
    assert completion["usage"]["prompt_tokens"] == 20


def test_the_turn_ends_with_a_note_after_the_last_pause_allowed():
    transcoder = pausing(most=1)
    answer(transcoder, claude_stream(USE, stop="pause_turn"))
    transcoder.resume(BODY)
    assert b"response.completed" in answer(transcoder, claude_stream(RESULT, stop="pause_turn"))
    assert not transcoder.is_paused and [note.code for note in transcoder.notes] == ["ending"]
    with pytest.raises(streamsig.UsageError):
        transcoder.resume(BODY)


@pytest.mark.parametrize("is_resumed", [True, False])
def test_a_continuation_that_fails_is_the_clients_error(is_resumed):
    transcoder = pausing()
    answer(transcoder, claude_stream(USE, stop="pause_turn"))
    if is_resumed:
        transcoder.resume(BODY)
    last = events_in(transcoder.close(streamsig.UpstreamError("Overloaded")))[-1]
    assert last["response"]["error"]["message"] == "Overloaded"
    assert transcoder.usage.input_tokens == 10 and not transcoder.is_paused


def test_the_kept_answer_counts_against_the_limit_only_if_a_search_was_asked_for():
    stream, limits = claude_stream(*[TEXT] * 100), streamsig.Limits(max_held_bytes=20_000)
    for asks_for_search in (True, False):
        transcoder = Transcoder("claude", "chat", _facts=RequestFacts(asks_for_search=asks_for_search), limits=limits)
        transcoder.allow_pauses(1)
        answer(transcoder, stream)
        assert isinstance(transcoder.error, streamsig.LimitError) == asks_for_search
