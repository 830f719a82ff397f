"""Turn an upstream's streaming response into the client's bytes."""

from collections.abc import AsyncGenerator, AsyncIterable, Generator, Iterable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, aclosing
from typing import Any, Unpack, cast

from httpx_sse import EventSource, ServerSentEvent

from streamsig.errors import StreamsigError, UsageError
from streamsig.gateway import replies
from streamsig.gateway.replies import Answer
from streamsig.http import bodies
from streamsig.http.libraries import HTTPResponse, as_failure, read_errors
from streamsig.http.pumping import KEEPALIVE_SECONDS, AsyncPump, pump
from streamsig.protocols import ProtocolName
from streamsig.translate.transcoder import Transcoder, TranscoderOptions
from streamsig.translate.turn import Turn


class _Wrapped:
    """Send `status_code` and `headers` to the client. Both are known before the body is read."""

    def __init__(self, source: Any, transcoder: Transcoder) -> None:
        self.transcoder, self._source = transcoder, source
        # httpx-sse's own parser drops Gemini's errors, so an EventSource is read through its response.
        source = source.response if isinstance(source, EventSource) else source
        response = self._response = cast("HTTPResponse", source) if hasattr(source, "status_code") else None
        status, headers = (response.status_code, response.headers) if response else (200, {})
        answer = self._answer = Answer(status, headers, transcoder, expects_stream=True)
        self._http_error: StreamsigError | None = None
        error_status = status if status >= 400 else 502  # a redirect is not passed on
        self.status_code = 200 if answer.is_stream else error_status
        self.headers = (replies.EVENT_STREAM if answer.is_stream else replies.JSON) | answer.headers

    @property
    def error(self) -> StreamsigError | None:
        """Why the response failed. The client's bytes already report it."""
        return self._http_error or self.transcoder.error

    def _last_pieces(self, failure: StreamsigError | None) -> list[bytes]:
        if self._answer.is_stream:
            return self._answer.end_stream(failure)
        self._http_error, body = self._answer.translate_error(b"" if failure else bytes(self._answer.body))
        return [body]


class Stream(_Wrapped, AbstractContextManager["Stream"]):
    """What `wrap` returns. Iterate it once. Finishing, `close` and leaving a `with` block all close the response."""

    def __iter__(self) -> Generator[bytes, None, None]:
        chunks = bodies.chunks_of(self._response) if self._response else map(_frame, self._source)
        failure = None
        try:
            yield from pump(chunks, self._answer)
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
    """What `awrap` returns. It is like `Stream`, and yields a keep-alive after each `keepalive` seconds of silence."""

    def __init__(self, source: object, transcoder: Transcoder, keepalive: float | None = KEEPALIVE_SECONDS) -> None:
        super().__init__(source, transcoder)
        self._pump = AsyncPump(self._answer, keepalive)

    async def __aiter__(self) -> AsyncGenerator[bytes, None]:
        chunks = bodies.achunks_of(self._response) if self._response else _aframes(self._source)
        failure = None
        try:
            async with aclosing(self._pump.run(chunks)) as pieces:
                async for piece in pieces:
                    yield piece
        except read_errors() as error:
            failure = as_failure(error)
        finally:
            await self.aclose()
        for piece in self._last_pieces(failure):
            yield piece

    async def aclose(self) -> None:
        await self._pump.aclose(self._response)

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

    Give either both protocols, or the `turn` whose body was sent.
    """
    return Stream(source, _transcoder(upstream, client, turn, options))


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
    return AsyncStream(source, _transcoder(upstream, client, turn, options), keepalive)


def _transcoder(
    upstream: ProtocolName | None, client: ProtocolName | None, turn: Turn | None, options: TranscoderOptions
) -> Transcoder:
    if turn and not (upstream or client or options.keys() - {"watch", "edit"}):
        return turn.transcoder(watch=options.get("watch"), edit=options.get("edit"))
    if upstream and client and not turn:
        return Transcoder(upstream, client, **options)
    raise UsageError("give either upstream= and client=, or turn=, which also knows the model and the limits")


def _frame(event: ServerSentEvent) -> bytes:
    name = "" if event.event == "message" else f"event: {event.event}\n"
    return (name + "data: " + event.data.replace("\n", "\ndata: ") + "\n\n").encode()


async def _aframes(events: AsyncIterable[ServerSentEvent]) -> AsyncGenerator[bytes, None]:
    async for event in events:
        yield _frame(event)
