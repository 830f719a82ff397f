"""Faults of a program's own transport or hook, and keys inside binary frames."""

import json
from contextlib import suppress

import pytest

from streamsig import Transcoder
from streamsig.gateway.secrets import BodyHider, Secrets
from streamsig.http import Upstream
from tests.support import event_stream
from tests.support.gateways import FORMS, STREAMED_REQUESTS, Gateway, fine
from tests.support.streams import unfinished_stream

LOCAL = Upstream("chat", "http://127.0.0.1:9/v1", api_key="")
KEY = "made-up-key-0123456789"
QUOTING = [
    event_stream.exception("validationException", f"Bad key {KEY}."),
    event_stream.chunk(json.dumps({"type": "error", "error": {"message": f"Bad key {KEY}."}}).encode()),
]


@pytest.mark.parametrize("form", FORMS)
def test_a_transports_exception_is_reported_as_an_error(form):
    gateway = Gateway(LOCAL, lambda _: 1 / 0, form)
    with suppress(ZeroDivisionError, ExceptionGroup):
        gateway.ask()
    (report,) = gateway.reports
    assert report.status == 500 and "ZeroDivisionError" in report.error.message


@pytest.mark.parametrize("is_streamed", [True, False])
@pytest.mark.parametrize("client", [name for name in STREAMED_REQUESTS if name != "gemini"])
def test_an_edit_that_drops_everything_ends_in_an_error(client, is_streamed):
    gateway = Gateway(LOCAL, lambda _: fine(), edit=lambda _: [])
    assert "dropped Finish" in gateway.ask(client, stream=is_streamed).text
    assert "dropped Finish" in gateway.reports[0].error.message


def recorded(body, size):
    hider = BodyHider(Secrets(headers={"authorization": f"Bearer {KEY}"}))
    return b"".join(hider.feed(body[at : at + size]) for at in range(0, len(body), size)) + hider.close()


def error_of(body):
    transcoder = Transcoder("claude", "chat")
    transcoder.feed(body), transcoder.close()
    return transcoder.error.message


@pytest.mark.parametrize("size", [1, 50, 10_000])
@pytest.mark.parametrize("frame", QUOTING)
def test_a_binary_frame_stays_valid_without_its_key(frame, size):
    opening = b"".join(event_stream.frames_of(unfinished_stream("claude")))
    body = recorded(opening + frame, size)
    assert body.startswith(opening) and error_of(body) == f"Bad key {'*' * len(KEY)}."


def test_a_damaged_or_cut_frame_is_not_repaired_and_holds_no_key():
    damaged = recorded(QUOTING[0].replace(b"Bad", b"Sad"), 7)
    assert "checksum is wrong" in error_of(damaged)
    assert KEY.encode() not in damaged + recorded(QUOTING[0][:-5], 7)
