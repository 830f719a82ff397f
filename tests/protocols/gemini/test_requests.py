"""Gemini requests: the reader, the writer and the review."""

import json

from streamsig import translate_request
from streamsig.signature import SENTINEL, sanitise
from tests.support import rules
from tests.support.gemini_history import MISPLACED_SIGNATURE, SIGNED_PART, call_part, history_body, response_part
from tests.support.requests import translate, user
from tests.support.signatures import antigravity, cais, claude


def test_parallel_calls_become_one_content_and_their_responses_one_in_the_calls_order():
    calls = [{"type": "function_call", "call_id": name, "name": name, "arguments": ""} for name in "ab"]
    outputs = [{"type": "function_call_output", "call_id": name, "output": name} for name in "ba"]
    body, turn = translate({"input": [user("U"), *calls, outputs[0], user("wait"), outputs[1]]}, "responses", "gemini")
    _, step, responses, later = (content["parts"] for content in body["contents"])
    assert [part.get("thoughtSignature") for part in step] == [rules.SENTINEL, None]
    assert [part["functionResponse"]["response"]["output"] for part in responses] == ["a", "b"]
    assert (later, [note.code for note in turn.notes]) == ([{"text": "wait"}], ["sentinel_added", "signature_missing"])


def test_sanitising_gemini_neither_deletes_nor_reorders_parts():
    parts = [
        {"thought": True, "text": "a", "thoughtSignature": claude()},
        call_part(thoughtSignature=cais()),
        call_part(thoughtSignature=SENTINEL),
        call_part(**MISPLACED_SIGNATURE),
    ]
    contents = json.loads(sanitise(history_body(parts, [response_part(**SIGNED_PART)]), "gemini"))["contents"]
    assert contents[1]["parts"] == [
        {"thought": True, "text": "a"},
        call_part(thoughtSignature=SENTINEL),
        call_part(),
        call_part(**SIGNED_PART),
    ]
    assert contents[2]["parts"] == [response_part()]


def test_only_a_given_model_changes_a_native_request():
    body = history_body(
        [{"thought": True, "text": "a", "thoughtSignature": antigravity()}, call_part()], [response_part()]
    )
    assert translate_request(body, client="gemini", upstream="gemini").body == body
    for model, signature in (("gemini-3-pro-preview", {"thoughtSignature": SENTINEL}), ("gemini-2.5-pro", {})):
        turn = translate_request(body, client="gemini", upstream="gemini", model=model)
        assert json.loads(turn.body)["contents"][1]["parts"] == [call_part(**signature)]
    renamed = translate_request(b'{"model":"a","messages":[],"novel":1}', client="claude", upstream="claude", model="b")
    assert (renamed.body, renamed.transcoder().model) == (b'{"model":"b","messages":[],"novel":1}', "a")
