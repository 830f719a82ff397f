"""Turn an upstream's response into the client's bytes."""

from collections.abc import AsyncGenerator, AsyncIterable, Generator, Iterable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, aclosing
from typing import Any, Self, Unpack, cast

import anyio
from httpx_sse import EventSource, ServerSentEvent

from streamsig.errors import StreamsigError, UsageError
from streamsig.gateway import replies
from streamsig.gateway.replies import UpstreamResponse, replay_stamps
from streamsig.http.libraries import HTTPResponse, achunks_of, as_failure, chunks_of, read_errors, secrets_of
from streamsig.http.relay import KEEPALIVE_SECONDS, AsyncPump, Paced, checked_interval, paced, pump
from streamsig.protocols import ProtocolName
from streamsig.translate.transcoder import Transcoder, TranscoderOptions
from streamsig.translate.turn import Turn


class _Wrapped:
    """`status_code` and `headers` are for the client. For an answer that is no stream, its body decides them."""

    def __init__(self, source: Any, transcoder: Transcoder, wants_stream: bool) -> None:
        self.transcoder, self._source = transcoder, source
        response = self._response = _response_of(source)
        status, headers = (response.status_code, response.headers) if response else (200, {})
        answer = self._answer = UpstreamResponse(status, headers, transcoder, wants_stream, secrets_of(response))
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
    """What `wrap` returns. Iterate it once. Finishing, `close` and leaving a `with` block all close the response."""

    def __init__(self, source: object, transcoder: Transcoder, wants_stream: bool = True) -> None:
        super().__init__(source, transcoder, wants_stream)
        if not self._answer.is_stream:
            list(self)  # reading the body settles the status

    def __iter__(self) -> Generator[bytes, None, None]:
        if self._whole_body is not None:
            yield self._whole_body
            return
        chunks = chunks_of(self._response) if self._response else map(_frame, self._source)
        failure = None
        try:
            yield from pump(chunks, self._answer, self._response)
        except read_errors() as error:
            failure = as_failure(error)
        finally:
            self.close()
        yield from self._last_pieces(failure)

    def close(self) -> None:
        if self._response:
            self._response.close()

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
        super().__init__(source, transcoder, wants_stream)
        self._pump, self._keepalive = AsyncPump(self._answer), checked_interval(keepalive)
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
        chunks = achunks_of(self._response) if self._response else _aframes(self._source)
        failure = None
        try:
            async with aclosing(self._pump.run(chunks)) as pieces:
                async for piece in pieces:
                    yield piece
        except read_errors() as error:
            failure = as_failure(error)
        finally:
            await self._close_response()
        for piece in await self._pump.call(self._last_pieces, failure):
            yield piece

    async def aclose(self) -> None:
        if isinstance(self._pieces, Paced):
            await self._pieces.aclose()
        await self._close_response()

    async def _close_response(self) -> None:
        if self._response:
            with anyio.CancelScope(shield=True):
                await self._response.aclose()

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()


def wrap(
    source: HTTPResponse | EventSource | Iterable[ServerSentEvent],
    *,
    upstream: ProtocolName | None = None,
    client: ProtocolName | None = None,
    turn: Turn | None = None,
    **options: Unpack[TranscoderOptions],
) -> Stream:
    """Wrap a streaming response of httpx or httpx2, or an httpx-sse source or its events.

    Give either both protocols, or the `turn` whose body was sent. If that turn's client asked for no stream, it gets
    JSON.
    """
    return Stream(
        source, _transcoder(source, upstream, client, turn, options), wants_stream=turn.stream if turn else True
    )


def awrap(
    source: HTTPResponse | EventSource | AsyncIterable[ServerSentEvent],
    *,
    upstream: ProtocolName | None = None,
    client: ProtocolName | None = None,
    turn: Turn | None = None,
    keepalive: float | None = KEEPALIVE_SECONDS,
    **options: Unpack[TranscoderOptions],
) -> AsyncStream:
    """Like `wrap`, for asyncio and trio."""
    transcoder = _transcoder(source, upstream, client, turn, options)
    return AsyncStream(source, transcoder, keepalive, wants_stream=turn.stream if turn else True)


def _response_of(source: object) -> HTTPResponse | None:
    # httpx-sse's own parser drops Gemini's errors, so an EventSource is read through its response.
    source = source.response if isinstance(source, EventSource) else source
    return cast("HTTPResponse", source) if hasattr(source, "status_code") else None


def _transcoder(
    source: object,
    upstream: ProtocolName | None,
    client: ProtocolName | None,
    turn: Turn | None,
    options: TranscoderOptions,
) -> Transcoder:
    response = _response_of(source)
    if response and (stamps := replay_stamps(response.headers)):
        options.setdefault("stamps", stamps)
    if turn and not (upstream or client or options.keys() - {"watch", "edit", "stamps"}):
        return turn.transcoder(**cast("dict[str, Any]", options))
    if upstream and client and not turn:
        return Transcoder(upstream, client, **options)
    raise UsageError("give either upstream= and client=, or turn=, which also knows the model and the limits")


def _frame(event: ServerSentEvent) -> bytes:
    name = "" if event.event == "message" else f"event: {event.event}\n"
    return (name + "data: " + event.data.replace("\n", "\ndata: ") + "\n\n").encode()


async def _aframes(events: AsyncIterable[ServerSentEvent]) -> AsyncGenerator[bytes, None]:
    async for event in events:
        yield _frame(event)
