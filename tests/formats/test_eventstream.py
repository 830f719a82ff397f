"""Bedrock's binary frames."""

import base64
import json

import httpx
import pytest
from botocore.eventstream import EventStreamBuffer
from hypothesis import given
from hypothesis import strategies as st

from streamsig import LimitError, Limits, MalformedError, Transcoder, TruncatedError, cli
from streamsig.formats.eventstream import EventStreamFramer
from streamsig.http import wrap
from streamsig.limits import DEFAULT_LIMITS
from tests.support.event_stream import CHUNK_HEADERS, chunk, exception, frames_of, message, prelude, text_header
from tests.support.reading import FOLDER, read
from tests.support.streams import PROTOCOLS, pieces

PATH = FOLDER / "bedrock-thinking-tools.bin"
BINARY, SSE = PATH.read_bytes(), (FOLDER / "claude/thinking-tools.sse").read_bytes()
FRAMES = frames_of(SSE)
SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}


def transcoded(raw, client="chat", size=7, **options):
    transcoder = Transcoder("claude", client, **options)
    return read(client, b"".join([*map(transcoder.feed, pieces(raw, size)), transcoder.close()])), transcoder.error


@st.composite
def other_headers(draw):
    headers = b""
    for name in draw(st.lists(st.text("abc", min_size=1, max_size=5), unique=True, max_size=4)):
        kind = draw(st.integers(0, 9))
        if kind in SIZES:
            value = draw(st.binary(min_size=SIZES[kind], max_size=SIZES[kind]))
        else:
            text = draw(st.text(max_size=9)).encode()
            value = len(text).to_bytes(2) + text
        headers += bytes([len(name)]) + name.encode() + bytes([kind]) + value
    return headers


@given(st.lists(st.tuples(other_headers(), st.text()), max_size=5), st.integers(1, 200))
def test_it_reads_what_botocore_reads(events, size):
    raw = b"".join(chunk(json.dumps({"text": text}).encode(), headers + CHUNK_HEADERS) for headers, text in events)
    oracle, framer = EventStreamBuffer(), EventStreamFramer(DEFAULT_LIMITS)
    oracle.add_data(raw)
    expected = [base64.b64decode(json.loads(event.payload)["bytes"]) for event in oracle]
    assert [data for piece in pieces(raw, size) for data, _ in framer.feed(piece)] == expected
    assert (len(expected), framer.has_begun_event) == (len(events), False)


@pytest.mark.parametrize("size", [1, 100, len(BINARY)])
@pytest.mark.parametrize("client", PROTOCOLS)
def test_a_client_gets_what_it_would_from_sse(client, size):
    assert transcoded(BINARY, client, size, provider="bedrock") == (transcoded(SSE, client)[0], None)


def test_a_claude_client_gets_named_events():
    assert Transcoder("claude", "claude").feed(FRAMES[0]).startswith(b"event: message_start\ndata: {")


def test_every_changed_byte_is_noticed():
    start = len(FRAMES[0])
    for at in range(start, start + len(FRAMES[1])):
        seen, error = transcoded(BINARY[:at] + bytes([BINARY[at] ^ 0x10]) + BINARY[at + 1 :], size=len(BINARY))
        assert isinstance(error, MalformedError) and "checksum" in seen.error["message"], at


@pytest.mark.parametrize("client", PROTOCOLS)
@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("throttlingException", "rate_limit"),
        ("validationException", "invalid_request"),
        ("serviceUnavailableException", "overloaded"),
        ("modelStreamErrorException", "server"),
    ],
)
def test_an_exception_is_the_clients_error(client, name, kind):
    for before in (b"", b"".join(FRAMES[:4])):
        seen, error = transcoded(before + exception(name, "No more.") + b"".join(FRAMES[4:]), client)
        assert (error.kind, error.message, seen.error["message"]) == (kind, "No more.", "No more.")


def test_an_error_in_the_headers_is_read():
    headers = {":message-type": "error", ":error-code": "InternalFailure", ":error-message": "It broke."}
    raw = message(b"".join(text_header(*header) for header in headers.items()), b"")
    assert transcoded(raw)[1].message == "It broke."


@pytest.mark.parametrize(
    "frame",
    [
        prelude(15, 0),
        prelude(20, 5),
        prelude(200_000, 150_000),
        message(b"\x01a\x0a", b""),
        message(b"\x05a", b""),
        message(b"\x01a\x07\x00\x09b", b""),
        message(CHUNK_HEADERS, b"{}"),
        message(CHUNK_HEADERS, b"[]"),
        message(CHUNK_HEADERS, b'{"bytes": 1}'),
        message(CHUNK_HEADERS, '{"bytes": "é!"}'.encode()),
    ],
)
def test_a_malformed_frame_ends_the_stream_after_what_came_before(frame):
    seen, error = transcoded(b"".join(FRAMES[:-2]) + frame, size=len(BINARY))
    assert isinstance(error, MalformedError) and seen.text == "Let me check both."


def test_a_frame_past_the_limit_is_rejected_by_its_length():
    assert isinstance(transcoded(FRAMES[0] + prelude(5000, 0), limits=Limits(max_event_bytes=4999))[1], LimitError)


def test_a_cut_stream_is_no_success():
    assert isinstance(transcoded(b"".join(FRAMES[:-2])[:-3])[1], TruncatedError)


def test_an_unknown_kind_of_event_is_skipped():
    other = message(text_header(":event-type", "other") + text_header(":message-type", "event"), b"?")
    assert transcoded(other + BINARY) == transcoded(SSE)


def test_wrap_and_the_commands_take_the_frames(capsysbinary):
    response = httpx.Response(200, content=BINARY, headers={"content-type": "application/vnd.amazon.eventstream"})
    assert read("chat", b"".join(wrap(response, upstream="claude", client="chat"))) == transcoded(SSE)[0]
    assert cli.main(["replay", str(PATH), "--to", "chat"]) == 0
    assert read("chat", capsysbinary.readouterr().out) == transcoded(SSE)[0]
    assert cli.main(["inspect", str(PATH)]) == 0
    assert b"claude" in capsysbinary.readouterr().out
