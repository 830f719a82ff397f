"""Gemini streams: the decoder and the encoder."""

import json

import pytest

from streamsig import UpstreamError, transcode
from tests.support import signatures
from tests.support.clients import replayed
from tests.support.reading import payloads, read, read_fixture, run, seen_by
from tests.support.streams import GEMINI_CALL, foreign_clients, frame, gemini_turn, sse, unfinished_stream

SIGNATURE = signatures.gemini()


@foreign_clients("gemini")
def test_signed_text_is_visible_and_keeps_its_signature(client):
    raw = sse(*gemini_turn({"text": "answer", "thoughtSignature": SIGNATURE}))
    assert (seen_by(client, "gemini", raw).text, seen_by(client, "gemini", raw).reasoning) == ("answer", "")
    assert replayed("gemini", client, raw)["contents"][1]["parts"] == [
        {"text": "answer", "thoughtSignature": SIGNATURE}
    ]


@foreign_clients("gemini")
def test_a_signature_after_an_unsigned_call_is_that_calls(client):
    raw = sse(*gemini_turn(GEMINI_CALL, GEMINI_CALL, {"text": "", "thoughtSignature": SIGNATURE}))
    assert replayed("gemini", client, raw)["contents"][1]["parts"] == [
        GEMINI_CALL | {"thoughtSignature": SIGNATURE},
        GEMINI_CALL,
    ]


@foreign_clients("gemini")
def test_a_signature_after_the_text_trails_it_except_for_claude(client):
    raw = sse(*gemini_turn({"text": "answer"}, {"text": "", "thoughtSignature": SIGNATURE}))
    trailing = [] if client == "claude" else [{"text": "", "thoughtSignature": SIGNATURE}]
    assert replayed("gemini", client, raw)["contents"][1]["parts"] == [{"text": "answer"}, *trailing]
    assert [note.code for note in run("gemini", client, raw)[1].notes] == ["signature_dropped"] * (client == "claude")


@foreign_clients("gemini")
def test_a_stop_reason_that_means_failure_is_an_error(client):
    out, transcoder = run("gemini", client, sse(*gemini_turn({"text": "so"}, stop="MALFORMED_FUNCTION_CALL")))
    seen = read(client, out)
    assert isinstance(transcoder.error, UpstreamError)
    assert (seen.text, seen.stop) == ("so", None) and "MALFORMED_FUNCTION_CALL" in seen.error["message"]


@pytest.mark.parametrize("client", ["responses", "chat"])
def test_an_image_and_its_signature_come_home(client):
    raw = read_fixture("gemini/image.sse")
    sent = [chunk["candidates"][0]["content"]["parts"][0] for chunk in payloads(raw)[:2]]
    assert replayed("gemini", client, raw)["contents"][1]["parts"] == sent


@pytest.mark.parametrize("upstream", ["chat", "gemini"])
def test_a_gemini_error_is_bare_and_a_write_of_its_own(upstream):
    *_, text, error = transcode(
        [unfinished_stream(upstream) + frame({"error": {"message": "No.", "code": 500}})],
        upstream=upstream,
        client="gemini",
    )
    assert b"so far" in text and json.loads(error)["error"]["message"] == "No."
