"""An upstream's streaming response in, the client's bytes out."""

import time
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator, Iterable
from contextlib import aclosing
from typing import Any, Self, Unpack

from httpx_sse import EventSource, ServerSentEvent

from streamsig.errors import StreamsigError, UsageError
from streamsig.gateway import replies
from streamsig.http import bodies
from streamsig.http.background import BackgroundReader
from streamsig.http.libraries import as_failure, read_errors
from streamsig.translate.transcoder import Options, Transcoder
from streamsig.translate.turn import Turn

KEEPALIVE_SECONDS = 10.0


class _Wrapped:
    """`status_code` and `headers` are for the client's response, and are known before the body is read."""

    def __init__(self, source: Any, transcoder: Transcoder, tap: Callable[[bytes], object] | None = None) -> None:
        self.transcoder = transcoder
        self._source = source
        self._tap = tap
        self._refusal: StreamsigError | None = None
        # httpx-sse's own parser drops Gemini's errors, so an EventSource is read through its response.
        self._response: Any = source.response if isinstance(source, EventSource) else source
        if not hasattr(self._response, "status_code"):
            self._response = None
        self._is_refused = self._response is not None and not self._response.is_success
        self.status_code = replies.client_status(self._response.status_code) if self._is_refused else 200
        kept = replies.kept_headers(self._response.headers) if self._response is not None else {}
        self.headers = (replies.JSON if self._is_refused else replies.EVENT_STREAM) | kept

    @property
    def error(self) -> StreamsigError | None:
        return self._refusal or self.transcoder.error

    def _feed(self, chunk: bytes) -> list[bytes]:
        if self._tap:
            self._tap(chunk)
        return self.transcoder.writes(self.transcoder.feed(chunk))

    def _end(self, cause: Exception | None, refusal_body: bytes) -> list[bytes]:
        transcoder = self.transcoder
        if self._is_refused:
            status = self._response.status_code
            self._refusal, body = replies.refusal(status, refusal_body, transcoder.upstream, transcoder.client)
            return [body]
        return transcoder.writes(transcoder.close(as_failure(cause) if cause else None))


class Stream(_Wrapped):
    """Iterate it once. That, `close` or leaving a `with` block closes the upstream's response."""

    def __iter__(self) -> Generator[bytes, None, None]:
        cause, body = None, b""
        try:
            if self._is_refused:
                body = bodies.read_up_to(self._response, replies.MOST_ERROR_BYTES)
            else:
                for chunk in map(_frame, self._source) if self._response is None else bodies.chunks_of(self._response):
                    yield from self._feed(chunk)
                    if self.transcoder.is_spent:
                        break
        except read_errors() as error:
            cause = error
        finally:
            self.close()
        yield from self._end(cause, body)

    def close(self) -> None:
        if self._response is not None:
            self._response.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class AsyncStream(_Wrapped):
    """As `Stream`, and it sends the client's keep-alive after each `keepalive` seconds of silence."""

    keepalive: float | None = KEEPALIVE_SECONDS
    _reader: BackgroundReader | None = None
    _quiet_since = 0.0

    async def __aiter__(self) -> AsyncGenerator[bytes, None]:
        cause, body = None, b""
        try:
            if self._is_refused:
                body = await bodies.aread_up_to(self._response, replies.MOST_ERROR_BYTES)
            else:
                source = _aframes(self._source) if self._response is None else bodies.achunks_of(self._response)
                async with aclosing(self._with_pauses(source) if self.keepalive else source) as chunks:
                    async for chunk in chunks:
                        for piece in self._pieces(chunk):
                            yield piece
                            self._quiet_since = time.monotonic()
                        if self.transcoder.is_spent:
                            break
        except read_errors() as error:
            cause = error
        finally:
            await self.aclose()
        for piece in self._end(cause, body):
            yield piece

    async def aclose(self) -> None:
        if self._reader:
            await self._reader.aclose()
        if self._response is not None:
            await bodies.aclose(self._response)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def _pieces(self, chunk: bytes | None) -> list[bytes]:
        return self.transcoder.writes(self.transcoder.keepalive()) if chunk is None else self._feed(chunk)

    async def _with_pauses(self, source: AsyncGenerator[bytes, None]) -> AsyncGenerator[bytes | None, None]:
        """The chunks, and None whenever the client has heard nothing for too long, even if the upstream has spoken."""
        reader = self._reader = BackgroundReader(source)
        self._quiet_since, patience = time.monotonic(), self.keepalive or 0
        while True:
            left = self._quiet_since + patience - time.monotonic()
            chunk = await reader.next(left) if left > 0 else b""
            if chunk is None:
                return
            if not chunk:
                self._quiet_since = time.monotonic()
            yield chunk or None


def wrap(
    source: Any | EventSource | Iterable[ServerSentEvent],
    *,
    upstream: str | None = None,
    client: str | None = None,
    turn: Turn | None = None,
    **options: Unpack[Options],
) -> Stream:
    """Wrap a streaming response of httpx or httpx2, or an httpx-sse source or its events.

    Give either both protocols, or the `turn` whose body was sent.
    """
    return Stream(source, _transcoder(upstream, client, turn, options))


def awrap(
    source: Any | EventSource | AsyncIterable[ServerSentEvent],
    *,
    upstream: str | None = None,
    client: str | None = None,
    turn: Turn | None = None,
    keepalive: float | None = KEEPALIVE_SECONDS,
    **options: Unpack[Options],
) -> AsyncStream:
    """`wrap` for asyncio and trio."""
    stream = AsyncStream(source, _transcoder(upstream, client, turn, options))
    stream.keepalive = keepalive
    return stream


def _transcoder(upstream: str | None, client: str | None, turn: Turn | None, options: Options) -> Transcoder:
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
