"""Checks that must pass for any bytes. A target raises when its check fails."""

import base64
import json
from contextlib import suppress
from functools import partial

from streamsig import (
    Decoder,
    MalformedError,
    SignatureError,
    StreamsigError,
    Transcoder,
    error_body,
    inspect_signature,
    signature,
    translate_request,
    translate_response,
)
from streamsig.events import Failure, Finish
from streamsig.formats.sse import Framer
from streamsig.protocols import NAMES
from streamsig.provenance import protobuf
from streamsig.testing.files import in_memory
from tests.support.event_stream import chunk, message
from tests.support.streams import pieces

MODELS = [
    "gemini-3-pro-preview",
    "gemini-2.5-pro",
    "claude-sonnet-4-5",
    "claude-opus-5",
    "gpt-5",
    "deepseek-chat",
    None,
]
PROVIDERS = [("gemini", "antigravity"), ("claude", "bedrock"), ("chat", "mistral")]
COMPLAINTS = """it messages.1 input[0] tools.0 schema image file reasoning role content tool_choice response_format
    effort cache_control max_tokens stop thinking""".split()  # noqa: SIM905


def framed(chunks):
    framer, found = Framer(), []
    try:
        for piece in chunks:
            for data, _ in framer.feed(piece):
                found.append(data)
        found.append(framer.close()[0])
    except StreamsigError:
        found.append(b"refused")
    return list(filter(None, found))


def framing(data):
    whole, cut = framed([data]), pieces(data, len(data) % 61 + 1)
    assert whole == framed(cut) == framed(data.splitlines(keepends=True)), "the chunking changed the frames"
    with suppress(StreamsigError):
        in_memory(data).load()


def event_stream(data):
    """Changed bytes never pass a checksum, so the input is also tried as the headers and payload of a valid frame."""
    headers, _, payload = data.partition(b"\xff")
    for raw in (b"\0" + data[1:], message(headers, payload), chunk(data)):
        assert framed([raw]) == framed(pieces(raw, len(data) % 61 + 1)), "the chunking changed the frames"
        stream("claude", raw)


def stream(upstream, data):
    for client in NAMES:
        transcoder = Transcoder(upstream, client, model="echoed" if len(data) % 2 else None)
        out = b"".join([*map(transcoder.feed, data.splitlines(keepends=True)), transcoder.close()])
        if client != upstream:
            decoder = Decoder(client)
            last = [*decoder.feed(out), *decoder.close()][-1]
            assert isinstance(last, Failure if transcoder.error else Finish | Failure), "a failed stream looks finished"
            assert not isinstance(getattr(last, "error", None), MalformedError), "our own output is malformed"
        with suppress(StreamsigError):
            json.loads(translate_response(data, upstream=upstream, client=client).decode("utf-8-sig", "surrogatepass"))


def request(client, data):
    model = MODELS[len(data) % len(MODELS)]
    for upstream, provider in (*((name, None) for name in NAMES), *PROVIDERS):
        try:
            turn = translate_request(data, client=client, upstream=upstream, model=model, provider=provider)
        except StreamsigError as error:
            json.loads(error_body(error, client))
        else:
            json.loads(turn.body.decode("utf-8-sig", "surrogatepass"))
    for review in (
        signature.without_carried_reasoning,
        signature.without_reasoning,
        signature.sanitise,
        signature.check_history,
    ):
        with suppress(StreamsigError):
            review(data, client)


def mend(client, data):
    """Each refusal has other words, so that every step is kept and the next is taken on top of it."""
    for upstream in {client, NAMES[len(data) % len(NAMES)]}:
        try:
            turn = translate_request(data, client=client, upstream=upstream, model=MODELS[len(data) % len(MODELS)])
        except StreamsigError:
            continue
        sends = 0
        while turn:
            json.loads(turn.body.decode("utf-8-sig", "surrogatepass"))
            sends += 1
            assert sends <= 13, "the search goes on too long"
            words = f"{COMPLAINTS[(len(data) + sends) % len(COMPLAINTS)]} is bad, {'very ' * sends}bad"
            turn = turn.mended(400, json.dumps({"error": {"message": words}}).encode())


def envelope(data):
    with suppress(SignatureError):
        protobuf.fields(data)
    once = base64.b64encode(data)
    for value in (data.decode("latin-1"), once.decode(), base64.b64encode(once).decode()):
        inspect_signature(value, as_gemini=len(data) % 2 == 0)
        for name in NAMES:
            target = signature.Target.of(name, MODELS[len(data) % len(MODELS)])
            signature.decide(value, target, provenance=NAMES[len(data) % len(NAMES)], by_shape=len(data) % 3 == 0)


TARGETS = {
    "framing": framing,
    "eventstream": event_stream,
    **{f"stream-{name}": partial(stream, name) for name in NAMES},
    **{f"request-{name}": partial(request, name) for name in NAMES},
    **{f"mend-{name}": partial(mend, name) for name in NAMES},
    "envelope": envelope,
}
