"""Cutting SSE and JSON arrays into frames."""

import json

import httpx
import pytest
from httpx_sse import EventSource
from hypothesis import given
from hypothesis import strategies as st

from streamsig import LimitError, Limits, MalformedError
from streamsig.formats.nesting import Nesting
from streamsig.formats.sse import Framer, OutputReader
from tests.support.cuts import CUTS, cut
from tests.support.reading import seen_by
from tests.support.streams import gemini_turn, pieces, sse


def data_of(*chunks, limits=None):
    framer, found = Framer(limits or Limits()), []
    for chunk in chunks:
        sole = framer.sole_frame(chunk)
        found += [data for data, _ in framer.feed(chunk)] if sole is None else [sole]
    return [data for data in (*found, framer.close()[0]) if data]


JSON = st.recursive(
    st.none() | st.integers() | st.text('"\\[]{},é\ud83d ', max_size=6),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text('"}\\', max_size=2), inner, max_size=3),
    max_leaves=10,
)


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        (b"\xef\xbb\xbfdata: a\n\n", [b"a"]),
        (b"data: a\r\rdata: b\r\n\r\ndata: c\n\r", [b"a", b"b", b"c"]),
        (b"data:{a\n\ndata:  b\n\n", [b"{a", b" b"]),
        (b": c\nevent: e\ndata: a\n: c\nid: 1\ndata\ndata: b\n\n", [b"a\n\nb"]),
        (b"datas: a\n\nevent: only\n\n", []),
        ("data: a\u2028b\x85é\n\n".encode(), ["a\u2028b\x85é".encode()]),
        (b"data: a\n\ndata: b", [b"a", b"b"]),
        (b'data: a\n\n{\n "error": {"m": "}\\""\n }\n}\ndata: b\n\n', [b"a", b'{ "error": {"m": "}\\"" }}', b"b"]),
        (b'{"a":1}\r\n{"b":2}', [b'{"a":1}', b'{"b":2}']),
        (b' \n[{"a":"\\ud83d}"}\r\n,{"b":[{}]}]', [b'{"a":"\\ud83d}"}', b'{"b":[{}]}']),
    ],
)
def test_frames_at_every_cut(raw, expected):
    assert data_of(*pieces(raw, 1)) == expected
    for at in range(len(raw)):
        assert data_of(raw[:at], raw[at:]) == expected


LINES = st.tuples(
    st.sampled_from(["data: ", "data:", "data", "event: ", "id: ", ":", "retry: ", "other: ", "data: ", "", ""]),
    st.sampled_from(["", "", "a", " b", "é:", "data: c"]),
    st.sampled_from(["\n", "\n", "\r", "\r\n"]),
)


@given(st.lists(LINES, max_size=14), CUTS)
def test_the_framer_agrees_with_httpx_sse(lines, positions):
    raw = ("data: first\n\n" + "".join(map("".join, lines)) + "\n\n\n").encode()
    response = httpx.Response(200, headers={"content-type": "text/event-stream"}, content=raw)
    assert data_of(*cut(raw, positions)) == [
        event.data.encode() for event in EventSource(response).iter_sse() if event.data
    ]


@given(st.lists(st.dictionaries(st.just("k"), JSON), max_size=4), st.sampled_from([None, 1]), CUTS)
def test_an_array_gives_its_elements_unchanged(elements, indent, positions):
    raw = json.dumps(elements, indent=indent).encode()
    assert list(map(json.loads, data_of(*cut(raw, positions)))) == elements


@given(JSON, CUTS)
def test_nesting_is_followed_across_chunks(value, positions):
    def depth(node):
        members = node.values() if isinstance(node, dict) else node
        return 1 + max(map(depth, members), default=0) if isinstance(node, dict | list) else 0

    nesting = Nesting()
    for chunk in cut(json.dumps(value).encode(), positions):
        nesting.follow(chunk)
    assert (nesting.deepest, nesting.depth) == (depth(value), 0)


@pytest.mark.parametrize("raw", [b'[{"a":1}{"b":2}]', b"[1,2]", b"[[{}]]", b'[{"a":}]', b"[{}]x,"])
def test_a_malformed_array(raw):
    with pytest.raises(MalformedError):
        data_of(raw)


@pytest.mark.parametrize("opening", [b"data: ", b": ", b"{", b'[{"a":"', b'[{"a":1', b"data: a\n"])
@pytest.mark.parametrize("piece", [b"1" * 100, b": c\n" * 25])
def test_input_without_end_is_refused(opening, piece):
    if piece.startswith(b":") and opening.endswith(b"1"):
        piece = b" " * 100
    with pytest.raises(LimitError, match="max_event_bytes=1000"):
        data_of(opening, *[piece] * 20, limits=Limits(max_event_bytes=1000))


def test_brackets_without_end_in_an_array_are_refused():
    with pytest.raises(LimitError, match="max_json_depth"):
        data_of(b'[{"a":' + b"[" * 100_000)


def test_comments_between_events_do_not_add_up():
    assert len(data_of(*[b": " + b"c" * 500 + b"\n\n", b"data: a\n\n"] * 10, limits=Limits(max_event_bytes=1000))) == 10


@pytest.mark.parametrize("form", [sse, lambda *chunks: json.dumps(chunks).encode()], ids=["sse", "array"])
def test_one_event_of_40_megabytes_in_small_chunks(form):
    text = 'a "quoted" {word}' * 2_100_000
    assert seen_by("chat", "gemini", *pieces(form(*gemini_turn({"text": text})), 4096)).text == text


def test_reading_our_own_output_gives_only_its_json():
    assert OutputReader().payloads(b': c\n\ndata: {"a":1}\n\ndata: [DONE]\n\n') == [b'{"a":1}']
