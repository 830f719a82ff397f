"""Responses that are not streamed."""

import json

import pytest
from anthropic.types import Message
from google.genai.interactions import Interaction
from google.genai.types import GenerateContentResponse
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

import streamsig
from streamsig import translate_response
from tests.support.reading import seen_by
from tests.support.streams import CROSS, PROTOCOLS, Say, signed_turn, stream, whole

SDK_TYPES = {"claude": Message, "gemini": GenerateContentResponse, "responses": Response, "chat": ChatCompletion}
SDK_TYPES["interactions"] = Interaction


@pytest.mark.parametrize(("upstream", "client"), CROSS)
def test_a_whole_response_says_what_its_stream_does(upstream, client):
    out = translate_response(
        json.dumps(whole(upstream, signed_turn(upstream))).encode(), upstream=upstream, client=client
    )
    SDK_TYPES[client].model_validate_json(out)
    again, streamed = seen_by(client, client, out), seen_by(client, upstream, stream(upstream, signed_turn(upstream)))
    assert (again.text, again.reasoning, again.parsed_calls) == ("answer", "why", [("f", {"n": 10**30})])
    assert (again.stop, again.usage, bool(again.carriers)) == (streamed.stop, streamed.usage, True)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_whole_response_is_untouched_between_equal_protocols(protocol):
    body = json.dumps(whole(protocol, signed_turn(protocol)), indent=1).encode()
    assert translate_response(body, upstream=protocol, client=protocol) == body


@pytest.mark.parametrize("upstream", PROTOCOLS)
@pytest.mark.parametrize(
    ("body", "saying"),
    [(b"<html>", "malformed JSON"), (b"[]", "not an object"), (b'{"error":{"message":"No."}}', "No.")],
)
def test_a_whole_response_that_failed_raises(upstream, body, saying):
    with pytest.raises(streamsig.StreamsigError, match=saying):
        translate_response(body, upstream=upstream, client="chat" if upstream == "claude" else "claude")


@pytest.mark.parametrize("client", PROTOCOLS)
@pytest.mark.parametrize(("upstream", "reason"), [("claude", "schema_enforcement_failed"), ("chat", "error")])
def test_a_whole_response_with_a_failing_stop_reason_gives_its_text_and_then_the_error(upstream, reason, client):
    body = whole(upstream, [Say("so far")])
    if upstream == "claude":
        body["stop_reason"] = reason
    else:
        body["choices"][0]["finish_reason"] = reason
    seen = seen_by(client, upstream, json.dumps(body).encode())
    assert (seen.text, seen.stop) == ("so far", None)
    assert reason in seen.error["message"]
