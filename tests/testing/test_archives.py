"""Cassettes and HAR files."""

import gzip
import json
import sys
import zlib

import brotli
import httpx
import pytest
import yaml
import zstandard

from streamsig import LimitError, Limits, StreamsigError
from streamsig.testing import ReplayTransport
from tests.support.archives import BINARY_FRAMES, URLS, cassette, entry, har, interaction
from tests.support.http import HELLO, URL
from tests.support.streams import PROTOCOLS, Say, stream, whole

RAW = stream("chat", [Say("Zürich")]).replace(b"\\u00fc", "ü".encode())
TEXT = RAW.decode()
REQUEST = {"method": "POST", "uri": URLS["chat"]}
PICKLED = f"""
- request: !!python/object:vcr.request.Request
    body: !!python/object/new:_io.BytesIO {{state: !!python/tuple [!!binary "e30=", 0, null]}}
    headers: !!python/object/apply:__builtin__.frozenset [[!!python/tuple [Accept, '*/*']]]
    host: api.openai.com
    method: !!python/unicode POST
    path: /v1/chat/completions
  response:
    body: {{string: !!python/unicode {json.dumps(TEXT)}}}
    headers: ["Content-Type: text/event-stream\\r\\n"]
    status: {{code: 200, message: OK}}
""".encode()


def responses(saved, **options):
    transport = ReplayTransport(saved, **options)
    return [httpx.Client(transport=transport).get(URL) for _ in transport.recordings]


LAYOUTS = {
    "yaml": cassette(interaction(TEXT)),
    "json": json.dumps({"version": 1, "interactions": [interaction(TEXT)]}, indent=4).encode(),
    "utf-16": cassette(interaction(TEXT)).decode().encode("utf-16"),
    "crlf": b"# saved\r\n---\r\n" + cassette(interaction(TEXT)).replace(b"\n", b"\r\n"),
    "binary": cassette(interaction(RAW)),
    "gzip": cassette(interaction(gzip.compress(RAW), Content_Encoding="gzip", Content_Length="3")),
    "gzip without its header": cassette(interaction(gzip.compress(RAW))),
    "the header without gzip": cassette(interaction(TEXT, Content_Encoding="gzip")),
    "deflate": cassette(interaction(zlib.compress(RAW), content_encoding="deflate")),
    "brotli": cassette(interaction(brotli.compress(RAW), content_encoding="br")),
    "zstd": cassette(interaction(zstandard.compress(RAW), content_encoding="zstd")),
    "httpx": cassette({"request": REQUEST, "response": {"content": TEXT, "status_code": 200, "headers": {"a": "b"}}}),
    "pickled": PICKLED,
    "two lists": yaml.safe_dump({f"{side}s": [half] for side, half in interaction(RAW).items()}).encode(),
    "a mistyped method": cassette(interaction(TEXT, method="POST.")),
    "har": har(entry(TEXT)),
    "har in base64": har(entry(RAW)),
    "har of events": har(entry(None, _eventSourceMessages=[{"data": one[6:]} for one in TEXT.split("\n\n")[:-1]])),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_body(layout):
    assert [response.content for response in responses(LAYOUTS[layout])] == [RAW]


def test_a_compressed_cassette(tmp_path):
    (tmp_path / "test.yaml.gz").write_bytes(gzip.compress(LAYOUTS["two lists"]))
    assert responses(tmp_path / "test.yaml.gz")[0].content == RAW


def test_an_answer_whose_body_was_not_saved_fails_alone():
    client = httpx.Client(transport=ReplayTransport(har(entry(None), entry(TEXT))))
    with pytest.raises(httpx.ReadError, match="body was not saved"):
        client.get(URL)
    assert client.get(URL).content == RAW


def test_a_body_that_was_saved_as_yaml():
    body = whole("chat", [Say("2024-01-01")])
    saved = cassette({"request": REQUEST | {"parsed_body": HELLO}, "response": {"parsed_body": body, "status": 200}})
    assert responses(saved.replace(b"'2024-01-01'", b"2024-01-01"))[0].json() == body


def test_other_traffic_is_passed_over_and_errors_are_kept():
    site, error, asked = "https://site.test", '{"error": {"message": "no"}}', json.dumps(HELLO)
    saved = cassette(
        interaction("", method="OPTIONS"),
        interaction(error, f"{site}/login", status=401),
        interaction(error, f"{site}/v1/embeddings", '{"input": ["a"]}', status=429),
        interaction('{"choices": [{"text": "a"}]}', f"{site}/v1/completions", '{"prompt": "a", "model": "m"}'),
        interaction('{"usageMetadata": {"totalTokenCount": 9}}', f"{site}/v1beta/cachedContents", '{"contents": []}'),
        interaction('{"ok": true}', f"{site}/survey/responses", '{"stars": 5}'),
        interaction(b"\x1f\x8bdamaged", f"{site}/upload", b"\xff"),
        interaction(error, status=429, Retry_After="7"),
        interaction(error, f"{site}/models/claude:streamRawPredict", asked, status=400),
        interaction(TEXT, f"{site}/api/ask"),
        interaction(BINARY_FRAMES, f"{site}/model/claude/invoke-with-response-stream", asked),
    )
    found = responses(saved)
    assert [response.status_code for response in found] == [429, 400, 200, 200]
    assert (found[0].headers["retry-after"], found[2].content, found[3].content) == ("7", RAW, BINARY_FRAMES)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_cassette_can_match_requests(protocol):
    field = {"gemini": "contents", "responses": "input", "interactions": "input"}.get(protocol, "messages")
    asked = {word: {field: [{"role": "user", "content": word}], "system": ""} for word in ("one", "two")}
    saved = cassette(*(interaction(stream(protocol, [Say(w)]), URLS[protocol], json.dumps(asked[w])) for w in asked))
    client = httpx.Client(transport=ReplayTransport(saved, match=True))
    assert b"two" in client.post(URLS[protocol], json=dict(reversed(asked["two"].items()))).content


def test_a_tag_runs_no_code(tmp_path):
    saved = cassette(interaction(TEXT)) + f"x: !!python/object/apply:os.mkdir ['{tmp_path / 'made'}']".encode()
    assert responses(saved)[0].content == RAW and not (tmp_path / "made").exists()


def test_aliases_are_read():
    assert len(responses(cassette(*[interaction(TEXT)] * 2))) == 2


def _doubling(first):
    return f"interactions: []\na0: &a0 {first}\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(99))


@pytest.mark.parametrize(
    ("saved", "limit"),
    [
        (_doubling("[]"), "max_json_values"),
        (_doubling("x" * 9999), "max_request_bytes"),
        ("interactions: " + "[" * 300, "max_json_depth"),
        ("interactions: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(300)), "max_json_depth"),
        (yaml.safe_dump({"interactions": [interaction(gzip.compress(bytes(600_000)))] * 2}), "max_held_bytes"),
    ],
    ids=range(5),
)
def test_limits_bound_a_cassette(saved, limit):
    with pytest.raises(LimitError, match=limit):
        ReplayTransport(saved.encode(), limits=Limits(max_held_bytes=1_000_000))


@pytest.mark.parametrize(
    ("saved", "saying"),
    [
        (cassette(interaction("a{}", method="GET")), "none of the file's 1 exchanges is with a model"),
        (cassette(interaction(TEXT)) * 2, "repeats a key"),
        (cassette(interaction(TEXT))[:400], "malformed YAML at line"),
        (cassette({"request": REQUEST}), "entry 1: the response is missing"),
        (cassette(interaction(TEXT, status="fine")), "status is 'fine'"),
        (cassette(interaction(gzip.compress(RAW)[:12] + b"\xff" * 40)), "damaged"),
        (b"interactions: &a [*a]", "no earlier value"),
        (b"interactions: !odd []", "!odd"),
        (cassette(interaction(TEXT, "http://[")), "URL is not valid"),
        (b"// saved\n" + har(entry(TEXT)), "malformed JSON at line 1"),
        (b"interactions: 3", "no list of exchanges"),
        (har(entry(RAW)).replace(b'"text": "', b'"text": "*'), "not valid base64"),
        (har(entry(TEXT))[:-9], "malformed JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_gets_a_message_that_names_the_cause(saved, saying):
    with pytest.raises(StreamsigError, match=saying):
        ReplayTransport(saved)


def test_yaml_needs_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "yaml", None)
    with pytest.raises(StreamsigError, match='the extra "yaml"'):
        ReplayTransport(LAYOUTS["yaml"])
    assert responses(LAYOUTS["json"])


def test_a_damaged_answer_at_a_providers_path_is_not_passed_over():
    url = "https://aiplatform.googleapis.com/v1/projects/p/locations/global/publishers/google/models/m:generateContent"
    request = '{"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]}'
    replay = ReplayTransport(cassette(interaction('{"candidates": [{"finishReason": []}]}', url, request)))
    assert [recording.protocol for recording in replay.recordings] == ["gemini"]
