"""Translate responses that are not streamed. They pass through the same events as streams do."""

import re

from streamsig import protocols
from streamsig.errors import UpstreamError
from streamsig.formats.jsonio import dumps, load_object
from streamsig.formats.sse import OutputReader
from streamsig.limits import UNLIMITED, Limits
from streamsig.notes import Note
from streamsig.protocols import ProtocolName
from streamsig.streams.stamps import Stamps
from streamsig.translate.transcoder import Transcoder

_STREAM_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*+(?:\[\s*+\{|(?:data|event|error|id|retry)?:)")


def translate_response(
    body: bytes,
    *,
    upstream: ProtocolName,
    client: ProtocolName,
    model: str | None = None,
    limits: Limits | None = None,
    notes: list[Note] | None = None,
) -> bytes:
    """Return the client's body for the upstream's. Notes are appended to `notes`.

    Raises a StreamsigError, which `error_body` renders for the client, if the body is malformed or reports a failure.
    """
    transcoder = Transcoder(upstream, client, model=model, limits=limits)
    out = translate_whole(body, transcoder)
    if notes is not None:
        notes += transcoder.notes
    return out


def translate_whole(body: bytes, transcoder: Transcoder) -> bytes:
    limits, client = transcoder.limits, protocols.get(transcoder.client)
    if len(body) > limits.max_event_bytes:
        raise limits.exceeded("max_event_bytes", "the response")
    if _STREAM_START.match(body):  # some upstreams stream though they were not asked to
        stream = transcoder.feed(body) + transcoder.close()
        if transcoder.is_native and not transcoder.error:
            return collect(transcoder.client, stream, notes=transcoder.notes)
        return _assemble(transcoder, stream)
    payload = load_object(body, limits)
    stream = transcoder.feed(dumps(payload)) + transcoder.close()
    if transcoder.is_native and _can_be_relayed(body, transcoder):
        transcoder.notes.clear()  # they describe the stream, which is not used
        is_renamed = transcoder.model and client.rename_model(payload, transcoder.model)
        return dumps(payload) if is_renamed else body
    return _assemble(transcoder, stream)


def _can_be_relayed(body: bytes, transcoder: Transcoder) -> bool:
    """False if the body is another protocol's, or reports a failure in a way that the client would miss."""
    error, client = transcoder.error, transcoder.client
    if isinstance(error, UpstreamError) and not protocols.shows_failure(body, error, client, transcoder.limits):
        return False
    return error is None or protocols.recognise(body) == client


def collect(
    protocol: ProtocolName, stream: bytes, stamps: Stamps | None = None, notes: list[Note] | None = None
) -> bytes:
    """Return the whole response that is equivalent to a finished stream from any source."""
    transcoder = Transcoder(protocol, protocol, edit=lambda event: (event,), stamps=stamps)
    out = _assemble(transcoder, transcoder.feed(stream) + transcoder.close())
    if notes is not None:
        notes += transcoder.notes
    return out


def _assemble(transcoder: Transcoder, stream: bytes) -> bytes:
    """Return the whole response for the stream that `transcoder` wrote, or raise its error."""
    if transcoder.error:
        raise transcoder.error
    payloads = [load_object(data, UNLIMITED) for data in OutputReader().payloads(stream)]
    return dumps(protocols.get(transcoder.client).assemble(payloads))
