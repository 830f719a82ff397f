"""Translate responses that are not streamed. They pass through the same events as streams do."""

import re

from streamsig import protocols
from streamsig.errors import UpstreamError
from streamsig.formats.jsonio import dumps, load_object
from streamsig.formats.sse import OutputReader
from streamsig.limits import UNLIMITED, Limits
from streamsig.notes import Note
from streamsig.protocols import ProtocolName
from streamsig.streams.context import Stamps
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
    """Return the client's body. The transcoder must not allow pauses."""
    return WholeAnswer(transcoder).translate(body) or b""


class WholeAnswer:
    """Makes one whole response from the upstream's answers, of which there are several if it pauses the turn."""

    def __init__(self, transcoder: Transcoder) -> None:
        self._transcoder = transcoder
        self._stream = b""

    def translate(self, body: bytes) -> bytes | None:
        """Return the client's body, or None if the turn is paused. Then resume it, and pass the next answer."""
        transcoder, limits = self._transcoder, self._transcoder.limits
        if len(body) > limits.max_event_bytes:
            raise limits.exceeded("max_event_bytes", "the response")
        # Some upstreams stream though they were not asked to.
        payload = None if _STREAM_START.match(body) else load_object(body, limits)
        self._stream += transcoder.feed(body if payload is None else dumps(payload)) + transcoder.close()
        if transcoder.is_paused:
            return None
        if transcoder.is_native and payload is None and not transcoder.error:
            return collect(transcoder.client, self._stream, notes=transcoder.notes)
        if transcoder.relay and payload is not None and _can_be_relayed(body, transcoder):
            return transcoder.relay.pass_on_whole(body, payload)
        return _assemble(transcoder, self._stream)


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
