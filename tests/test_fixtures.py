"""What must hold for any stream, checked on every fixture with every client."""

import json
import re

import pydantic
import pytest
from anthropic.types import RawMessageStreamEvent
from google.genai.interactions import InteractionSSEEvent
from google.genai.types import GenerateContentResponse
from openai.types.chat import ChatCompletionChunk
from openai.types.responses import ResponseStreamEvent

from streamsig import Transcoder, TruncatedError
from tests.support.clients import API_ERRORS, CLIENTS, answering
from tests.support.reading import FIXTURES, FOLDER, payloads, read, run, steady
from tests.support.streams import PROTOCOLS, pieces

CHUNK_SIZE = 512
FAILING = ("overloaded", "rate-limit", "context-overflow")
SDK_TYPES = {
    "claude": RawMessageStreamEvent,
    "gemini": GenerateContentResponse,
    "responses": ResponseStreamEvent,
    "chat": ChatCompletionChunk,
    "interactions": InteractionSSEEvent,
}
ADAPTERS = {protocol: pydantic.TypeAdapter(kind) for protocol, kind in SDK_TYPES.items()}


def cases(keep=lambda path, client: True):
    found = [(path, client) for path in FIXTURES for client in PROTOCOLS if keep(path, client)]
    values = [(path.parent.name, client, path.read_bytes()) for path, client in found]
    ids = [f"{path.parent.name}/{path.stem}>{client}" for path, client in found]
    return pytest.mark.parametrize(("upstream", "client", "raw"), values, ids=ids)


def gets_every_byte(upstream, client):
    """An encoder never sees a cut inside a line, so only the relay and one foreign client are cut at every byte."""
    next_protocol = PROTOCOLS[(PROTOCOLS.index(upstream) + 1) % len(PROTOCOLS)]
    return client in (upstream, next_protocol)


def line_cuts(raw):
    """Return the positions of the start and the middle of each line."""
    return sorted({at for line in re.finditer(rb".+\n?|\n", raw) for at in (line.start(), sum(line.span()) // 2)})


def succeeds_across(path, client):
    return path.stem not in FAILING and path.parent.name != client


@cases()
def test_where_the_bytes_are_cut_changes_nothing(upstream, client, raw):
    expected = steady(run(upstream, client, raw)[0])
    assert steady(run(upstream, client, *pieces(raw, 1))[0]) == expected
    for at in line_cuts(raw):
        assert steady(run(upstream, client, raw[:at], raw[at:])[0]) == expected, at
    if gets_every_byte(upstream, client):
        # Shifting the chunks by one byte at a time puts a cut at every position of the fixture.
        for at in range(CHUNK_SIZE):
            assert steady(run(upstream, client, raw[:at], *pieces(raw[at:], CHUNK_SIZE))[0]) == expected, at


@cases(succeeds_across)
def test_a_stream_that_ends_at_any_byte_before_its_end_fails(upstream, client, raw):
    complete = read(client, run(upstream, client, raw)[0])
    ending = {"claude": b'"message_stop"}', "gemini": b'"finishReason"', "responses": b'"response.completed",'}
    ending["interactions"] = b'"usage"'
    is_finished_at = raw.index(ending[upstream]) if upstream in ending else raw.rindex(b'"finish_reason":"')
    unfinished = raw[: is_finished_at + 12]
    for at in range(len(unfinished)) if gets_every_byte(upstream, client) else line_cuts(unfinished):
        out, transcoder = run(upstream, client, raw[:at])
        seen = read(client, out)
        assert isinstance(transcoder.error, TruncatedError), at
        assert seen.error and seen.stop is None, at
        assert complete.text.startswith(seen.text)
        assert seen.calls[: seen.closed_calls] == complete.calls[: seen.closed_calls]


@cases(lambda path, client: path.parent.name == client and path.suffix == ".sse" and path.stem not in FAILING)
def test_equal_protocols_pass_unchanged_and_still_fail_honestly(upstream, client, raw):
    out, transcoder = run(upstream, client, raw)
    assert (out, transcoder.error, transcoder.notes) == (raw, None, [])
    assert transcoder.usage.input_tokens == 1000
    for at in range(len(raw) // 2):
        out, transcoder = run(upstream, client, raw[:at])
        assert transcoder.error and any(event.get("error") for event in payloads(out)), at


@cases(succeeds_across)
def test_the_vendors_sdk_takes_every_event(upstream, client, raw):
    out, _ = run(upstream, client, raw)
    for event in payloads(out):
        if event.get("type") != "ping":
            ADAPTERS[client].validate_json(json.dumps(event))
    sdk, seen = CLIENTS[client](), read(client, out)
    sdk.say("Hello")
    assert sdk.step("m", "http://127.0.0.1", answering(out)) == seen.parsed_calls
    assert sdk.text == seen.text


@cases(lambda path, client: path.stem in FAILING)
def test_the_vendors_sdk_raises_the_upstreams_error(upstream, client, raw):
    out, transcoder = run(upstream, client, raw)
    sdk = CLIENTS[client]()
    sdk.say("Hello")
    with pytest.raises(API_ERRORS) as caught:
        sdk.step("m", "http://127.0.0.1", answering(out))
    assert transcoder.error.message[-20:] in str(caught.value)


@cases(lambda path, client: path.stem == "thinking-tools" and path.parent.name != client)
def test_every_direction_tells_the_same_turn(upstream, client, raw):
    out, transcoder = run(upstream, client, raw)
    seen = read(client, out)
    assert seen.text == "Let me check both."
    assert seen.reasoning == "Two cities, so I can look both up at once."
    assert seen.parsed_calls == [("weather", {"city": "Zürich"}), ("weather", {"city": "Kyoto"})]
    stops = {"claude": "tool_use", "gemini": "STOP", "responses": "completed", "chat": "tool_calls"}
    assert seen.stop == (stops | {"interactions": "requires_action"})[client]
    assert (transcoder.usage.input_tokens, transcoder.usage.output_tokens, transcoder.usage.cache_read_tokens) == (
        1000,
        50,
        600,
    )


@cases(lambda path, client: path.stem == "thinking-tools" and path.parent.name != client)
def test_deltas_leave_in_the_call_that_completes_their_frame(upstream, client, raw):
    transcoder, so_far, out = Transcoder(upstream=upstream, client=client), b"", b""
    for frame in re.split(rb"(?<=\n\n)|(?<=\n\r\n)", raw):
        so_far, out = so_far + frame, out + transcoder.feed(frame)
        sent, seen = read(upstream, so_far), read(client, out)
        assert (seen.text, seen.reasoning) == (sent.text, sent.reasoning)
        if "gemini" not in (upstream, client):
            assert seen.calls in (sent.calls, [call for call in sent.calls if call[1]])  # a name may wait


def test_every_fixture_is_described():
    described = (FOLDER / "README.md").read_text()
    assert [path for path in FIXTURES if f"`{path.parent.name}/{path.name}`" not in described] == []
