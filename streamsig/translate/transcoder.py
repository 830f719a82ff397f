"""A stream in one protocol in, the same stream in another out."""

from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from typing import TypedDict, Unpack

from streamsig.errors import StreamsigError, TruncatedError, UsageError
from streamsig.events import Usage
from streamsig.formats.jsonio import DECODE_ERRORS, check_shape
from streamsig.limits import Limits
from streamsig.protocols import ProtocolName
from streamsig.streams.context import Context, RequestFacts
from streamsig.translate.pipelines import Edit, Hooked, Recode, Relay, Watch


class TranscoderOptions(TypedDict, total=False):
    model: str | None
    limits: Limits | None
    watch: Watch | None
    edit: Edit | None


Options = TranscoderOptions


class Transcoder:
    """Transcodes one response. It does no I/O, and raises only on misuse: a fault becomes the client's error event.

    `model` is the name that the client is told. `watch` is shown each event. `edit` returns the events that replace
    each one; with it, even equal protocols are encoded afresh.
    """

    _request_facts: RequestFacts | None = None

    def __init__(
        self,
        upstream: ProtocolName,
        client: ProtocolName,
        *,
        model: str | None = None,
        limits: Limits | None = None,
        watch: Watch | None = None,
        edit: Edit | None = None,
        request_facts: RequestFacts | None = None,
    ) -> None:
        request_facts = request_facts or self._request_facts
        context = Context(model, limits, request_facts)
        self.upstream, self.client, self.model, self.limits = upstream, client, model, context.limits
        self.is_native = upstream == client and not edit and not (request_facts and request_facts.reencode)
        """The upstream's events pass unchanged."""
        self.notes = context.notes
        """What was left out or changed."""
        self._is_closed = False
        self._relay = Relay(upstream, context, watch) if self.is_native else None
        if self._relay:
            self._pipeline: Recode = self._relay
        elif watch or edit:
            self._pipeline = Hooked(upstream, client, context, watch, edit)
        else:
            self._pipeline = Recode(upstream, client, context)
        wire = self._pipeline.wire
        self._blocks, self._sole_frame = self._pipeline.blocks, self._pipeline.framer.sole_frame
        self._parse, self._handle, self._max_unchecked_bytes = wire.parse, wire.handle, wire.max_unchecked_bytes

    @property
    def error(self) -> StreamsigError | None:
        """Why the stream failed. The client has been sent it."""
        return self._pipeline.error

    @property
    def usage(self) -> Usage | None:
        """The upstream's latest token counts."""
        return self._pipeline.wire.usage()

    @property
    def started(self) -> bool:
        """The upstream has begun its response."""
        return self._pipeline.blocks.started is not None

    def feed(self, chunk: bytes) -> bytes:
        """The client's bytes for every event that `chunk` completes."""
        blocks = self._blocks
        if not (blocks.is_flowing and type(chunk) is bytes and (data := self._sole_frame(chunk))):
            return b"".join(self._pipeline.read(self._checked(chunk)))
        # Nearly every chunk is one small frame in the middle of a turn, and is spared the layers for the rest.
        out = blocks.out = []
        try:
            if len(data) > self._max_unchecked_bytes:
                check_shape(data, self.limits)
            try:
                event = self._parse(data)
            except DECODE_ERRORS:
                self._pipeline.wire.decode_slowly(data)
            else:
                self._handle(event)
        except StreamsigError as error:
            return self._pipeline.recover(error, data, chunk)
        if relay := self._relay:
            relay.events_sent += 1
            return relay.renamed(data, chunk) if self.model else chunk
        return b"".join(out)

    def close(self, cause: StreamsigError | None = None) -> bytes:
        """End the input, and return the last bytes. If the turn is unfinished, the client is told `cause`."""
        was_closed, self._is_closed = self._is_closed, True
        return b"" if was_closed else b"".join(self._pipeline.end(cause))

    def keepalive(self) -> bytes:
        """Bytes that this client takes as a sign of life. Empty when its protocol has none to send now."""
        return b"" if self._is_closed else self._pipeline.keepalive()

    def writes(self, output: bytes) -> list[bytes]:
        """Output cut as it should be written: Gemini CLI sees an error only in a write of its own."""
        error = self._pipeline.error_bytes
        pieces = output.partition(error) if error else (output,)
        return [piece for piece in pieces if piece]

    def stream(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Feed every chunk, and close. If the source raises, the client gets its error event before you do."""
        try:
            for chunk in chunks:
                yield from self.writes(self.feed(chunk))
                if self.is_spent:
                    break
        except Exception as error:
            yield from self.writes(self.close(_interrupted(error)))
            raise
        yield from self.writes(self.close())

    async def astream(self, chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
        try:
            async for chunk in chunks:
                for piece in self.writes(self.feed(chunk)):
                    yield piece
                if self.is_spent:
                    break
        except Exception as error:
            for piece in self.writes(self.close(_interrupted(error))):
                yield piece
            raise
        for piece in self.writes(self.close()):
            yield piece

    @property
    def is_spent(self) -> bool:
        """The stream has failed and no more input can matter, so an endless upstream need not be read on."""
        return self._pipeline.is_spent

    def _checked(self, chunk: object) -> bytes:
        if self._is_closed:
            raise UsageError("feed() was called after close()")
        if not isinstance(chunk, bytes | bytearray | memoryview):
            raise UsageError(f"feed() takes bytes, not {type(chunk).__name__}")
        return bytes(chunk)


class TurnTranscoder(Transcoder):
    """The transcoder that a `Turn` makes. It knows the request that the stream answers."""

    def __init__(
        self, upstream: ProtocolName, client: ProtocolName, facts: RequestFacts, **options: Unpack[TranscoderOptions]
    ) -> None:
        self._request_facts = facts
        super().__init__(upstream, client, **options)


def transcode(
    chunks: Iterable[bytes], *, upstream: ProtocolName, client: ProtocolName, **options: Unpack[TranscoderOptions]
) -> Iterator[bytes]:
    """The client's bytes, as the upstream's arrive."""
    return Transcoder(upstream, client, **options).stream(chunks)


def atranscode(
    chunks: AsyncIterable[bytes], *, upstream: ProtocolName, client: ProtocolName, **options: Unpack[TranscoderOptions]
) -> AsyncIterator[bytes]:
    """`transcode` for an async source."""
    return Transcoder(upstream, client, **options).astream(chunks)


def _interrupted(error: Exception) -> StreamsigError:
    return TruncatedError(f"reading the upstream's stream failed with {type(error).__name__}")
