"""Transcode a stream from the upstream's protocol to the client's."""

from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from typing import TypedDict, Unpack

from streamsig import providers
from streamsig.errors import StreamsigError, TruncatedError, UsageError
from streamsig.events import KeepAlive, StopReason, Usage
from streamsig.limits import Limits
from streamsig.notes import Note
from streamsig.protocols import ProtocolName
from streamsig.providers import Provider
from streamsig.streams.context import Context, RequestFacts, Stamps
from streamsig.translate.decoding import as_bytes
from streamsig.translate.pipelines import Edit, HookGuard, Reencoder, Relay, Watch


class TranscoderOptions(TypedDict, total=False):
    model: str | None
    limits: Limits | None
    watch: Watch | None
    edit: Edit | None
    stamps: Stamps | None
    provider: str | Provider | None


class Transcoder:
    """Transcodes one response. It does no I/O, and raises only on misuse: a fault becomes the client's error event.

    `model` is the name that the client is told. `watch` is shown each event. `edit` returns the events that replace
    each one; with it, even equal protocols are encoded afresh. `stamps` supplies made-up ids and times. If
    `provider` puts its events in an envelope, a client of the same protocol gets them without it.
    """

    def __init__(
        self,
        upstream: ProtocolName,
        client: ProtocolName,
        *,
        model: str | None = None,
        limits: Limits | None = None,
        watch: Watch | None = None,
        edit: Edit | None = None,
        stamps: Stamps | None = None,
        provider: str | Provider | None = None,
        _facts: RequestFacts | None = None,  # from a Turn
        _guard: HookGuard | None = None,  # from the gateway, in place of `watch` and `edit`
    ) -> None:
        is_wrapped = provider is not None and providers.get(provider).api(upstream).wraps_events
        context = self._context = Context(model, limits, _facts, stamps)
        guard = self._guard = _guard or HookGuard(watch, edit)
        self.upstream, self.client, self.model, self.limits = upstream, client, model, context.limits
        must_reencode = (
            guard.edit or is_wrapped or (_facts and (_facts.reencode or _facts.is_summary or any(_facts.stop)))
        )
        self.is_native = upstream == client and not must_reencode
        """True if the upstream's events pass unchanged."""
        self.notes: list[Note] = context.notes
        """What was left out or changed."""
        self._is_closed = False
        self._unsent = b""  # the output of a call that raised a hook's exception
        self.relay = Relay(upstream, context, guard.watch) if self.is_native else None
        self._pipeline = self.relay or Reencoder(upstream, client, context, guard.watch, guard.edit)
        self._reader = self._pipeline.reader

    @property
    def error(self) -> StreamsigError | None:
        """Why the stream failed. The client has been sent this error."""
        return self._reader.error

    @property
    def usage(self) -> Usage | None:
        """The upstream's latest token counts."""
        return self._reader.wire.usage()

    @property
    def stop_reason(self) -> StopReason | None:
        """Why the turn ended, as `Finish.reason` says it. It is None until then, and after a failure."""
        return None if self.error else self._reader.blocks.stop_reason

    @property
    def response_id(self) -> str | None:
        """The upstream's own id for its response, which the client may not have been given."""
        return self._reader.blocks.response_id

    @property
    def is_stored(self) -> bool:
        """True if the upstream has said that it keeps its response, under that id."""
        return self._reader.wire.is_stored

    @property
    def started(self) -> bool:
        """True once the upstream has begun its response."""
        return self._reader.blocks.started is not None

    @property
    def has_ended(self) -> bool:
        """True once the turn's last event has been returned, whether it succeeded or failed."""
        return self._reader.blocks.over

    @property
    def is_spent(self) -> bool:
        """True once the stream has failed or an edit has ended it, so that further input cannot matter."""
        return self._reader.is_spent

    @property
    def is_paused(self) -> bool:
        """True if the upstream paused the turn and the client has been sent no ending. Call `resume` after `close`."""
        return self._reader.is_paused

    def allow_pauses(self, most: int) -> None:
        """Let the turn go on after up to `most` pauses. Call it before `feed`.

        The answer is then kept. So this does nothing for a request without a hosted tool, which cannot pause.
        """
        wire, facts = self._reader.wire, self._context.request_facts
        if wire.can_pause and not self.is_native and (facts is None or facts.asks_for_search):
            wire.allow_pauses(most)

    def resume(self, body: bytes) -> bytes:
        """Take the body that the upstream was last sent, and return the next. Feed its answer to this transcoder."""
        following = self._reader.resume(body)
        self._is_closed = False
        return following

    def feed(self, chunk: bytes) -> bytes:
        """Return the client's bytes for every event that `chunk` completes."""
        reader = self._reader
        blocks = reader.blocks
        # Most chunks are one frame in the middle of a turn. Decoding it from here saves 15%.
        if blocks.started and not blocks.over and type(chunk) is bytes and (data := reader.framer.sole_frame(chunk)):
            out = blocks.out = []
            try:
                reader.wire.decode(data)
                if self.relay:
                    return self.relay.pass_on(data, chunk)
            except StreamsigError as error:
                if self.relay:
                    self.relay.fail_at(error, data, chunk)
                else:
                    reader.fail(error)
        elif self._is_closed:
            raise UsageError("feed() was called after close()")
        else:
            out = reader.read(as_bytes(chunk))
        output = b"".join(out)
        return self._raise_hook_fault(output) if self._guard.fault else output

    def _raise_hook_fault(self, output: bytes) -> bytes:
        """Raise a hook's exception once, and keep `output` for `close`."""
        fault, self._guard.fault = self._guard.fault, None
        if fault:
            self._unsent += output
            raise fault
        return output

    def close(self, cause: StreamsigError | None = None) -> bytes:
        """End the input, and return the last bytes. If the turn is unfinished, the client is told `cause`."""
        was_closed, self._is_closed = self._is_closed, True
        unsent, self._unsent = self._unsent, b""
        if was_closed and cause and self.is_paused:  # the caller will not resume it
            self._reader.fail(cause)
            return unsent + (self._reader.error_output or b"")
        return unsent if was_closed else self._raise_hook_fault(unsent + b"".join(self._reader.end(cause)))

    def keepalive(self) -> bytes:
        """Return bytes that this client takes as a sign of life. They are empty if none can be sent now."""
        is_over = self.has_ended or (self._is_closed and not self.is_paused)
        return b"" if is_over else self._pipeline.encoder.keepalive(KeepAlive())

    def writes(self, output: bytes) -> list[bytes]:
        """Split output into separate writes, because Gemini CLI sees an error only in a write of its own."""
        error = self._reader.error_output
        pieces = output.partition(error) if error else (output,)
        return [piece for piece in pieces if piece]

    def stream(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Feed every chunk, then close. If `chunks` raises, yield the client's error event and raise again."""
        try:
            for chunk in chunks:
                yield from self.writes(self.feed(chunk))
                if self.is_spent:
                    break
            yield from self.writes(self.close())
        except Exception as error:
            yield from self.writes(self.close(_interrupted(error)))
            raise

    async def astream(self, chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
        """`stream` for an async source."""
        try:
            async for chunk in chunks:
                for piece in self.writes(self.feed(chunk)):
                    yield piece
                if self.is_spent:
                    break
            for piece in self.writes(self.close()):
                yield piece
        except Exception as error:
            for piece in self.writes(self.close(_interrupted(error))):
                yield piece
            raise


def transcode(
    chunks: Iterable[bytes], *, upstream: ProtocolName, client: ProtocolName, **options: Unpack[TranscoderOptions]
) -> Iterator[bytes]:
    """Yield the client's bytes as the upstream's arrive."""
    return Transcoder(upstream, client, **options).stream(chunks)


def atranscode(
    chunks: AsyncIterable[bytes], *, upstream: ProtocolName, client: ProtocolName, **options: Unpack[TranscoderOptions]
) -> AsyncIterator[bytes]:
    """`transcode` for an async source."""
    return Transcoder(upstream, client, **options).astream(chunks)


def _interrupted(error: Exception) -> StreamsigError:
    return TruncatedError(f"reading the upstream's stream failed with {type(error).__name__}")
