"""The transcoder's public interface: hooks, model names, keep-alives and misuse."""

import anyio
import pytest

import streamsig
from streamsig import Transcoder, UsageError, events
from tests.support import signatures
from tests.support.reading import payloads, read, run, seen_by, steady
from tests.support.streams import PAIRS, PROTOCOLS, Say, frame, signed_turn, stream
from tests.support.streams import events as wire_events


def test_only_misuse_raises():
    with pytest.raises(UsageError, match="unknown protocol 'openai'"):
        Transcoder(upstream="openai", client="chat")
    transcoder = Transcoder(upstream="chat", client="claude")
    with pytest.raises(UsageError, match="bytes, not str"):
        transcoder.feed("data: ")
    assert transcoder.close() and transcoder.close() == b""
    with pytest.raises(UsageError, match="after close"):
        transcoder.feed(b"")


@pytest.mark.parametrize(("upstream", "client"), PAIRS)
def test_watch_sees_the_events_and_changes_nothing(upstream, client):
    raw, watched = stream(upstream, signed_turn(upstream)), []
    assert steady(run(upstream, client, raw, watch=watched.append)[0]) == steady(run(upstream, client, raw)[0])
    kinds = list(dict.fromkeys(event.kind for event in watched))
    blocks = [f"{block}_{step}" for block in ("reasoning", "text") for step in ("start", "delta", "end")]
    assert kinds == ["start", *blocks, "call_start", "arguments_delta", "call_end", "finish"]
    assert signatures.ISSUE[upstream]() not in repr(watched)


@pytest.mark.parametrize(("upstream", "client"), PAIRS)
def test_edit_changes_events(upstream, client):
    def shout(event):
        yield events.TextDelta(event.text.upper()) if isinstance(event, events.TextDelta) else event

    assert seen_by(client, upstream, stream(upstream, signed_turn(upstream)), edit=shout).text == "ANSWER"


def test_edit_can_fail_a_stream_but_not_hide_a_failure():
    def forbid_calls(event):
        return [events.Failure(streamsig.StreamsigError("no calls"))] if event.kind == "call_start" else [event]

    out, transcoder = run("chat", "claude", stream("chat", signed_turn("chat")), edit=forbid_calls)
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
    raw = stream("claude", signed_turn("claude"))

    async def chunks():
        yield raw[:99]
        yield raw[99:]

    async def collect():
        return b"".join([piece async for piece in streamsig.atranscode(chunks(), upstream="claude", client="gemini")])

    assert anyio.run(collect, backend=backend) == run("claude", "gemini", raw)[0]
