"""The public ways in: hooks, keep-alives, whole responses, memory."""

import gc
import json
import subprocess
import sys
import tracemalloc
import weakref

import anyio
import pytest
from anthropic.types import Message
from google.genai.types import GenerateContentResponse
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

import streamsig
from streamsig import Decoder, Transcoder, events, translate_response
from tests.support import signatures
from tests.support.reading import payloads, read, run, seen_by, steady
from tests.support.streams import CROSS, PAIRS, PROTOCOLS, Say, Think, Use, frame, stream, whole
from tests.support.streams import events as wire_events

SDK_TYPES = {"claude": Message, "gemini": GenerateContentResponse, "responses": Response, "chat": ChatCompletion}


def turn(upstream):
    return [Think("why", signatures.ISSUE[upstream]()), Say("answer"), Use("call_1", "f", {"n": 10**30})]


@pytest.mark.parametrize(("upstream", "client"), PAIRS)
def test_watch_sees_the_events_and_changes_nothing(upstream, client):
    raw, watched = stream(upstream, turn(upstream)), []
    assert steady(run(upstream, client, raw, watch=watched.append)[0]) == steady(run(upstream, client, raw)[0])
    kinds = list(dict.fromkeys(event.kind for event in watched))
    blocks = [f"{block}_{step}" for block in ("reasoning", "text") for step in ("start", "delta", "end")]
    assert kinds == ["start", *blocks, "call_start", "arguments_delta", "call_end", "finish"]
    assert signatures.ISSUE[upstream]() not in repr(watched)


@pytest.mark.parametrize(("upstream", "client"), PAIRS)
def test_edit_changes_events(upstream, client):
    def shout(event):
        yield events.TextDelta(event.text.upper()) if isinstance(event, events.TextDelta) else event

    assert seen_by(client, upstream, stream(upstream, turn(upstream)), edit=shout).text == "ANSWER"


def test_edit_can_fail_a_stream_but_not_hide_a_failure():
    def forbid_calls(event):
        return [events.Failure(streamsig.StreamsigError("no calls"))] if event.kind == "call_start" else [event]

    out, transcoder = run("chat", "claude", stream("chat", turn("chat")), edit=forbid_calls)
    seen = read("claude", out)
    assert (seen.text, seen.calls, seen.stop, str(transcoder.error)) == ("answer", [], None, "no calls")
    assert seen_by("claude", "chat", b"", edit=lambda event: []).error


@pytest.mark.parametrize(("upstream", "client"), PAIRS)
def test_the_given_model_is_the_one_that_the_client_is_told(upstream, client):
    out, _ = run(upstream, client, stream(upstream, [Say("a")], model="theirs"), model='ours"\n')
    assert b"theirs" not in out and b'"ours\\"\\n"' in out and read(client, out).text == "a"


@pytest.mark.parametrize("upstream", PROTOCOLS)
def test_each_client_has_its_own_keep_alive(upstream):
    clients = {client: Transcoder(upstream=upstream, client=client) for client in PROTOCOLS}
    assert clients["responses"].keepalive() == b""
    (created, *_) = payloads(clients["responses"].feed(frame(wire_events(upstream, [Say("a")])[0])))
    (repeated,) = payloads(clients["responses"].keepalive())
    assert (repeated["type"], repeated["response"]["id"]) == ("response.in_progress", created["response"]["id"])
    assert clients["claude"].keepalive().startswith(b"event: ping\n")
    assert clients["gemini"].keepalive().isspace() and clients["chat"].keepalive().startswith(b":")
    for transcoder in clients.values():
        transcoder.close()
        assert transcoder.keepalive() == b""


def test_an_upstreams_keep_alive_becomes_the_clients():
    assert Transcoder(upstream="chat", client="claude").feed(b": a: b\n: c\n\n").count(b"event: ping") == 2
    assert Transcoder(upstream="claude", client="gemini").feed(frame({"type": "ping"})) == b"\n\n"


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_atranscode(backend):
    raw = stream("claude", turn("claude"))

    async def chunks():
        yield raw[:99]
        yield raw[99:]

    async def collect():
        return b"".join([piece async for piece in streamsig.atranscode(chunks(), upstream="claude", client="gemini")])

    assert anyio.run(collect, backend=backend) == run("claude", "gemini", raw)[0]


@pytest.mark.parametrize(("upstream", "client"), CROSS)
def test_a_whole_response_says_what_its_stream_does(upstream, client):
    out = translate_response(json.dumps(whole(upstream, turn(upstream))).encode(), upstream=upstream, client=client)
    SDK_TYPES[client].model_validate_json(out)
    again, streamed = seen_by(client, client, out), seen_by(client, upstream, stream(upstream, turn(upstream)))
    assert (again.text, again.reasoning, again.parsed_calls) == ("answer", "why", [("f", {"n": 10**30})])
    assert (again.stop, again.usage, bool(again.carriers)) == (streamed.stop, streamed.usage, True)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_whole_response_is_untouched_between_equal_protocols(protocol):
    body = json.dumps(whole(protocol, turn(protocol)), indent=1).encode()
    assert translate_response(body, upstream=protocol, client=protocol) == body


@pytest.mark.parametrize("upstream", PROTOCOLS)
@pytest.mark.parametrize(
    ("body", "saying"),
    [(b"<html>", "malformed JSON"), (b"[]", "not an object"), (b'{"error":{"message":"No."}}', "No.")],
)
def test_a_whole_response_that_failed_raises(upstream, body, saying):
    with pytest.raises(streamsig.StreamsigError, match=saying):
        translate_response(body, upstream=upstream, client="chat" if upstream == "claude" else "claude")


@pytest.mark.parametrize(("upstream", "client"), PAIRS)
def test_memory_does_not_grow_with_the_text(upstream, client):
    *opening, delta = (frame(event) for event in wire_events(upstream, [Say("0123456789" * 9)], 10)[:5])
    transcoder = Transcoder(upstream=upstream, client=client)
    transcoder.feed(b"".join(opening))
    tracemalloc.start()
    for _ in range(5000):
        assert transcoder.feed(delta)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < (100_000 if client == "responses" != upstream else 10_000)


def test_the_core_loads_no_http_stack_and_every_public_name_exists():
    code = "from streamsig import *; from streamsig.signature import *; import sys; Transcoder('chat', 'claude'); "
    code += "assert not {'httpx', 'anyio', 'ijson', 'starlette'} & sys.modules.keys(); from streamsig.http import *"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("watch", [None, print])
def test_a_failed_stream_is_freed(watch):
    """Its error's traceback leads back to it, and only the collector can break that cycle."""
    decoder, transcoder = Decoder("chat"), Transcoder("chat", "claude", watch=watch)
    errors = [weakref.ref(decoder.feed(b"data: {\n\n")[-1].error)]
    transcoder.feed(b"data: {\n\n")
    errors.append(weakref.ref(transcoder.error))
    del decoder, transcoder
    gc.collect()
    assert [error() for error in errors] == [None, None]
