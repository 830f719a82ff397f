"""The transport that answers from recordings."""

import gzip
import json

import httpx
import httpx2
import pytest

from streamsig import StreamsigError
from streamsig.testing import Answer, ReplayTransport
from tests.support.archives import BINARY_FRAMES
from tests.support.http import GEMINI_HELLO, URL
from tests.support.reading import FOLDER, read
from tests.support.saved_files import SAVED_FORMS
from tests.support.streams import Say, stream, whole


def raw_body(transport, url=URL, **options):
    with httpx.Client(transport=transport).stream("POST", url, **options) as response:
        return b"".join(response.iter_raw())


def test_a_replay_that_runs_out_says_so():
    client = httpx2.Client(transport=ReplayTransport(GEMINI_HELLO))
    assert client.get(URL).content == GEMINI_HELLO
    with pytest.raises(AssertionError, match="request 2 came after the last of 1"):
        client.get(URL)


@pytest.mark.parametrize(
    "raw",
    [
        b"",
        b"\xef\xbb\xbf\n" + GEMINI_HELLO.replace(b"\n", b"\r\n"),
        GEMINI_HELLO * 2,
        b"  \x1b[0m\xff\r",
        b'{"choices": []}',
        gzip.compress(GEMINI_HELLO),
        BINARY_FRAMES,
    ],
    ids=range(7),
)
def test_bytes_are_replayed_exactly(raw):
    assert raw_body(ReplayTransport(raw)) == raw


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*/*.sse")), ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_clean_file_is_replayed_exactly(path):
    assert raw_body(ReplayTransport(path)) == path.read_bytes()


def test_binary_frames_in_a_file_are_replayed_exactly(tmp_path):
    head = b"HTTP/1.1 200 OK\r\ncontent-type: application/vnd.amazon.eventstream\r\n\r\n"
    for saved in (BINARY_FRAMES, head + BINARY_FRAMES):
        (tmp_path / "saved").write_bytes(saved)
        assert raw_body(ReplayTransport(tmp_path / "saved")) == BINARY_FRAMES


@pytest.mark.parametrize("saved", SAVED_FORMS)
def test_a_file_is_read_as_people_save_it(tmp_path, saved):
    (tmp_path / "saved").write_bytes(SAVED_FORMS[saved](stream("chat", [Say("one two")], size=2)))
    assert read("chat", raw_body(ReplayTransport(tmp_path / "saved"), json={"stream": True})).text == "one two"


def test_the_answer_has_the_form_that_was_asked_for():
    body, url = json.dumps(whole("chat", [Say("a")]), indent=1).encode(), f"{URL}v1/chat/completions"
    assert raw_body(ReplayTransport(body), url, json={"model": "m"}) == body
    assert read("chat", raw_body(ReplayTransport(body), url, json={"stream": True})).text == "a"
    collected = raw_body(ReplayTransport(stream("chat", [Say("a")])), url, json={"model": "m"})
    assert json.loads(collected)["choices"][0]["message"]["content"] == "a"
    array, url = FOLDER / "gemini/grounded-answer.json", f"{URL}v1beta/models/m:streamGenerateContent"
    assert raw_body(ReplayTransport(array), url) == array.read_bytes()
    assert raw_body(ReplayTransport(array), f"{url}?alt=sse").startswith(b"data: ")


def test_each_response_that_curl_saved_keeps_its_status_and_headers():
    saved = b'HTTP/2 429 \r\nRetry-After: 7\r\n\r\n{"error":"slow"}HTTP/2 200\r\ncontent-encoding: gzip\r\n\r\n'
    client = httpx.Client(transport=ReplayTransport(saved + GEMINI_HELLO))
    first, second = client.get(URL), client.get(URL)
    assert (first.status_code, first.headers["retry-after"], first.json()) == (429, "7", {"error": "slow"})
    assert (second.status_code, second.content) == (200, GEMINI_HELLO)


def test_a_file_that_is_no_recording_is_rejected_unless_it_is_given_as_an_answer(tmp_path):
    (path := tmp_path / "diary.txt").write_text("Dear diary\n")
    with pytest.raises(StreamsigError, match=r"diary\.txt: not a recording"):
        ReplayTransport(path)
    assert raw_body(ReplayTransport(Answer(path, status=502))) == b"Dear diary\n"


def test_a_file_that_may_hold_two_answers_is_warned_of(tmp_path, caplog):
    answer = b'data: {"candidates": [{"content": {"parts": [{"text": "Hi"}]}, "finishReason": "STOP"}]}\n\n'
    (tmp_path / "two.sse").write_bytes(answer * 2)
    ReplayTransport(tmp_path / "two.sse")
    assert "'two.sse': answer 1 goes on after its stop reason" in caplog.text
