"""Turn an upstream's response into the client's bytes."""

from collections.abc import AsyncGenerator, Generator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, aclosing
from typing import Any, Self, Unpack, cast

from streamsig.errors import StreamsigError, UsageError
from streamsig.gateway import replies
from streamsig.gateway.replies import UpstreamResponse, replay_stamps
from streamsig.http.relay import KEEPALIVE_SECONDS, AsyncPump, Paced, checked_interval, paced, pump
from streamsig.http.sources import Source, open_source
from streamsig.protocols import ProtocolName
from streamsig.translate.transcoder import Transcoder, TranscoderOptions
from streamsig.translate.turn import Turn


class _Wrapped:
    """`status_code` and `headers` are for the client. For an answer that is no stream, its body decides them."""

    def __init__(self, source: Source, transcoder: Transcoder, wants_stream: bool) -> None:
        self.transcoder, self._source = transcoder, source
        answer = self._answer = UpstreamResponse(
            source.status, source.headers, transcoder, wants_stream, source.secrets
        )
        self._whole_body: bytes | None = None
        self.status_code = answer.client_status
        self.headers = (replies.EVENT_STREAM if answer.is_stream else replies.JSON) | answer.headers

    @property
    def error(self) -> StreamsigError | None:
        """Why the response failed. The client's bytes already report it."""
        return self._answer.error

    def _last_pieces(self, failure: StreamsigError | None) -> list[bytes]:
        if self._answer.is_stream:
            return self._answer.end_stream(failure)
        reply = self._answer.reply(failure)
        self.status_code, self._whole_body = reply.status, reply.body
        self.headers.update(reply.headers)
        return [reply.body]


class Stream(_Wrapped, AbstractContextManager["Stream"]):
    """What `wrap` returns. Iterate it once. Finishing, `close` and leaving a `with` block all close the source."""

    def __init__(self, source: object, transcoder: Transcoder, wants_stream: bool = True) -> None:
        super().__init__(open_source(source, is_async=False), transcoder, wants_stream)
        if not self._answer.is_stream:
            list(self)  # reading the body settles the status

    def __iter__(self) -> Generator[bytes, None, None]:
        if self._whole_body is not None:
            yield self._whole_body
            return
        failure = None
        try:
            yield from pump(self._source.chunks(), self._answer.feed, self._answer, self._source.given)
        except UsageError:
            raise
        except StreamsigError as error:
            failure = error
        finally:
            self.close()
        yield from self._last_pieces(failure)

    def close(self) -> None:
        self._source.close()

    def __exit__(self, *exception: object) -> None:
        self.close()


class AsyncStream(_Wrapped, AbstractAsyncContextManager["AsyncStream"]):
    """What `awrap` returns. It is like `Stream`, and yields a keep-alive after each `keepalive` seconds of silence.

    `await` it or enter it with `async with` before you use `status_code`, so that it can read a body that is no stream.
    """

    def __init__(
        self,
        source: object,
        transcoder: Transcoder,
        keepalive: float | None = KEEPALIVE_SECONDS,
        wants_stream: bool = True,
    ) -> None:
        super().__init__(open_source(source, is_async=True), transcoder, wants_stream)
        self._pump, self._keepalive = AsyncPump(self._answer.feed, self._answer.keepalive), checked_interval(keepalive)
        self._pieces: Paced[bytes] | AsyncGenerator[bytes, None] | None = None

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        if not self._answer.is_stream:
            async for _ in self:  # reading the body settles the status
                pass
        return self

    async def __aiter__(self) -> AsyncGenerator[bytes, None]:
        if self._whole_body is not None:
            yield self._whole_body
            return
        self._pieces = paced(self._translate(), self._keepalive, self._pump.keepalive)
        async with aclosing(self._pieces) as pieces:
            async for piece in pieces:
                yield piece

    async def _translate(self) -> AsyncGenerator[bytes, None]:
        failure = None
        try:
            async with aclosing(self._pump.run(self._source.achunks(), self._answer)) as pieces:
                async for piece in pieces:
                    yield piece
        except UsageError:
            raise
        except StreamsigError as error:
            failure = error
        finally:
            await self._source.aclose()
        for piece in await self._pump.call(self._answer.backlog, self._last_pieces, failure):
            yield piece

    async def aclose(self) -> None:
        if isinstance(self._pieces, Paced):
            await self._pieces.aclose()
        await self._source.aclose()

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()


def wrap(
    source: object,
    *,
    upstream: ProtocolName | None = None,
    client: ProtocolName | None = None,
    turn: Turn | None = None,
    **options: Unpack[TranscoderOptions],
) -> Stream:
    """Wrap a streaming response of httpx or requests, an SDK's stream, or an iterable of bytes or parsed events.

    Give either both protocols, or the `turn` whose body was sent. If that turn's client asked for no stream, it gets
    JSON.
    """
    opened = open_source(source, is_async=False)
    return Stream(opened, _transcoder(opened, upstream, client, turn, options), turn.stream if turn else True)


def awrap(
    source: object,
    *,
    upstream: ProtocolName | None = None,
    client: ProtocolName | None = None,
    turn: Turn | None = None,
    keepalive: float | None = KEEPALIVE_SECONDS,
    **options: Unpack[TranscoderOptions],
) -> AsyncStream:
    """Like `wrap`, for the async forms of those sources and for aiohttp, on asyncio and trio."""
    opened = open_source(source, is_async=True)
    transcoder = _transcoder(opened, upstream, client, turn, options)
    return AsyncStream(opened, transcoder, keepalive, turn.stream if turn else True)


def _transcoder(
    source: Source,
    upstream: ProtocolName | None,
    client: ProtocolName | None,
    turn: Turn | None,
    options: TranscoderOptions,
) -> Transcoder:
    if stamps := replay_stamps(source.headers):
        options.setdefault("stamps", stamps)
    if turn and not (upstream or client or options.keys() - {"watch", "edit", "stamps"}):
        return turn.transcoder(**cast("dict[str, Any]", options))
    if upstream and client and not turn:
        return Transcoder(upstream, client, **options)
    raise UsageError("give either upstream= and client=, or turn=, which also knows the model and the limits")
