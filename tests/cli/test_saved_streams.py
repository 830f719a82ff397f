"""Files with noise or several answers give the right result or a message, and never lose output in silence."""

import json
import re

import pytest

from tests.support.reading import FOLDER, payloads, read
from tests.support.streams import PROTOCOLS, Say, chat_chunk, events, sse, stream, unfinished_stream, whole


def texts(out):
    return [read("claude", one).text for one in re.split(rb"(?=event: message_start)", out)[1:]]


def second(protocol):
    return stream(protocol, [Say("two")]).replace(b"Synthetic", b"Other")


@pytest.mark.parametrize("first", PROTOCOLS)
@pytest.mark.parametrize("then", PROTOCOLS)
def test_each_answer_in_a_file_is_replayed(cli, first, then):
    saved = stream(first, [Say("one")]) + second(then)
    status, out, err = cli("replay", saved, "--to", "claude")
    assert (status, texts(out), err) == (0, ["one", "two"], "")
    assert texts(cli("replay", saved, "--to", "claude", "--exchange", 2)[1]) == ["two"]
    assert "from 1 to 2" in cli("replay", saved, "--to", "claude", "--exchange", 3)[2]


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize(
    "form",
    [
        lambda raw, _: b"HTTP/2 200\r\n\r\n" + raw,
        lambda raw, _: json.dumps(payloads(raw), indent=1).encode() + b"\n",
        lambda raw, _: "".join(f"{json.dumps(one)}\n" for one in payloads(raw)).encode(),
        lambda raw, _: raw.replace(b"\n\n", b"\n"),
        lambda _, body: body + b"\n",
    ],
    ids=["curl", "arrays", "lines", "no blank lines", "whole"],
)
def test_answers_are_told_apart_in_every_form(cli, protocol, form):
    one, two = (json.dumps(whole(protocol, [Say(text)])).encode() for text in ("one", "two"))
    saved = form(stream(protocol, [Say("one")]), one) + form(second(protocol), two.replace(b"Synthetic", b"Other"))
    status, out, _ = cli("replay", saved, "--to", "claude")
    assert (status, texts(out)) == (0, ["one", "two"])


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_cut_answer_is_not_completed_by_the_next(cli, protocol):
    status, _, err = cli("replay", unfinished_stream(protocol) + second(protocol), "--to", "claude")
    assert (status == 1 and "the stream failed" in err) or "goes on under another id" in err


def test_an_error_after_an_answer_is_reported(cli):
    saved = stream("chat", [Say("one")]) + (FOLDER / "chat/context-overflow.sse").read_bytes()
    status, out, err = cli("replay", saved, "--to", "claude")
    assert status == 1 and b"one" in out and "exchange 2: the stream failed" in err


def test_answers_that_cannot_be_told_apart_get_a_note(cli):
    status, out, err = cli("replay", stream("gemini", [Say("one")]) * 2, "--to", "claude")
    assert (status, texts(out)) == (0, ["oneone"]) and "goes on after its stop reason" in err


@pytest.mark.parametrize(
    "saved",
    [
        stream("claude", [Say("one")]) + b"data: [DONE]\n\n",
        stream("chat", [Say("one")]) + sse(chat_chunk() | {"cost": 1}),
        sse(
            *(
                one if one == "[DONE]" else one | {"id": f"c{n}"}
                for n, one in enumerate(events("chat", [Say("one")], 1))
            )
        ),
    ],
    ids=["done", "cost", "an id for each chunk"],
)
def test_one_answer_is_not_split(cli, saved):
    status, out, _ = cli("replay", saved, "--to", "claude")
    assert (status, texts(out)) == (0, ["one"])


@pytest.mark.parametrize("prefix", [b"12:00:01 data: ", b"[INFO] ", b"> data: ", b"Data: "])
def test_an_event_behind_other_text_is_an_error(cli, prefix):
    first, lost, rest = stream("gemini", [Say("abc")], size=1).split(b"data: ", 3)[1:]
    status, out, err = cli("replay", b"data: " + first + prefix + lost + b"data: " + rest, "--to", "claude")
    assert status == 1 and b"event: error" in out and "line 3 has other text in front" in err


def test_skipped_lines_get_a_note(cli):
    assert "the first at line 1" in cli("replay", b"$ cat saved\n" + stream("chat", [Say("a")]), "--to", "claude")[2]


@pytest.mark.parametrize("client", PROTOCOLS)
def test_a_replay_gives_the_same_bytes_each_time(cli, client):
    arguments = "replay", FOLDER / "gemini/thinking-tools.sse", "--to", client
    assert cli(*arguments) == cli(*arguments)
