"""Move an upstream's chunks into the gateway, yield what it returns for the client, and add keep-alives."""

import socket
import threading
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Sequence
from contextlib import aclosing, suppress
from typing import Generic, Self, TypeAlias, TypeVar, TypeVarTuple

import anyio
import anyio.lowlevel
import anyio.to_thread

from streamsig.errors import UsageError
from streamsig.gateway.replies import Progress
from streamsig.http.libraries import HTTPResponse, read_errors, socket_of
from streamsig.http.timers import spawn

KEEPALIVE_SECONDS = 10.0
# Translating less takes about 5 ms at most. A thread would not help, since Python lets one run for that long at a time.
LARGE_BYTES = 1024 * 1024
# How long to read on after the last event. A connection can be reused only if its body was read to the end.
_LINGER_SECONDS = 0.25

_Arguments = TypeVarTuple("_Arguments")
_Result = TypeVar("_Result")
_Output = TypeVar("_Output")
_Feed: TypeAlias = Callable[[bytes], Sequence[_Output]]


def pump(
    chunks: Iterable[bytes], feed: _Feed[_Output], progress: Progress, response: HTTPResponse | None
) -> Iterator[_Output]:
    timer = None
    try:
        for chunk in chunks:
            yield from feed(chunk)
            if progress.is_done:
                break
            if progress.has_ended and timer is None:
                if connection := socket_of(response):
                    timer = threading.Timer(_LINGER_SECONDS, _shut_down, [connection])
                    timer.start()
                elif not progress.is_relayed:  # nothing could interrupt a further read
                    break
    finally:
        if timer:
            timer.cancel()


def _shut_down(connection: socket.socket) -> None:
    """Interrupt a read that blocks in another thread."""
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


class AsyncPump(Generic[_Output]):
    """Like `pump`. Large work runs in a thread, so that other streams keep moving."""

    def __init__(
        self, feed: _Feed[_Output], keepalive: Callable[[], Sequence[_Output]], needs_thread: bool = False
    ) -> None:
        self._feed, self._keepalive = feed, keepalive
        self._most_inline_bytes = -1 if needs_thread else LARGE_BYTES
        # An async hook keeps its stream's thread waiting, so that thread must not be one of those that the app shares.
        self._limiter = anyio.CapacityLimiter(1) if needs_thread else None
        self._is_in_thread = False

    def keepalive(self) -> Sequence[_Output]:
        """Return a keep-alive, unless another thread is at work on this stream."""
        return [] if self._is_in_thread else self._keepalive()

    async def call(self, size: int, method: Callable[[*_Arguments], _Result], *arguments: *_Arguments) -> _Result:
        """Call a method that may have to work through `size` bytes."""
        if size <= self._most_inline_bytes:
            return method(*arguments)
        self._is_in_thread = True
        try:
            return await anyio.to_thread.run_sync(method, *arguments, limiter=self._limiter)
        finally:
            self._is_in_thread = False

    async def run(
        self,
        chunks: AsyncGenerator[bytes, None],
        progress: Progress,
        has_arrived: Callable[[], bool] = lambda: False,
        write_now: Callable[[_Output], bool] | None = None,
    ) -> AsyncGenerator[_Output, None]:
        """Yield each output, unless `write_now` has given it to the client and returns True.

        `has_arrived` returns True if it knows that no chunk is left, which saves setting a timer for the rest.
        """
        feed, most = self._feed, self._most_inline_bytes
        try:
            async for chunk in chunks:
                size = progress.backlog + len(chunk)
                for output in feed(chunk) if size <= most else await self.call(size, feed, chunk):
                    if not (write_now and write_now(output)):
                        yield output
                if progress.is_done or progress.has_ended:
                    break
            if progress.has_ended and not (progress.is_done or has_arrived()):
                for output in await self._linger(chunks, progress):
                    yield output
        finally:
            await chunks.aclose()

    async def _linger(self, chunks: AsyncGenerator[bytes, None], progress: Progress) -> list[_Output]:
        """Return the client's outputs for what soon follows the last event."""
        outputs: list[_Output] = []
        with anyio.move_on_after(_LINGER_SECONDS), suppress(*read_errors()):
            async for chunk in chunks:
                outputs += await self.call(progress.backlog + len(chunk), self._feed, chunk)
                if progress.is_done:
                    break
                await anyio.lowlevel.checkpoint()  # the time is up even if the source never waits
        return outputs


def checked_interval(keepalive: float | None) -> float | None:
    if keepalive and not keepalive > 0:
        raise UsageError("keepalive must be above 0 seconds, or None")
    return keepalive


class Paced(Generic[_Result]):
    """Reads one output ahead. After each `interval` seconds without one, it yields what `keepalive` returns.

    The source runs in a task of its own, so that a wait for it can time out without cancelling it. That task belongs
    to the event loop, because an async generator must not yield inside a task group.
    """

    def __init__(
        self, source: AsyncGenerator[_Result, None], interval: float, keepalive: Callable[[], Sequence[_Result]]
    ) -> None:
        self._interval, self._keepalive = interval, keepalive
        self._keepalives: deque[_Result] = deque()
        self._send, self._receive = anyio.create_memory_object_stream[_Result]()
        self._scope = anyio.CancelScope()
        self._finished = anyio.Event()
        self._is_output_waiting = False
        self._error: Exception | None = None
        self._task = spawn(self._read, source)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> _Result:
        while not self._keepalives:
            try:
                with anyio.move_on_after(self._interval):
                    return await self._receive.receive()
            except (anyio.EndOfStream, anyio.ClosedResourceError):
                raise self._error or StopAsyncIteration from None
            if not self._is_output_waiting:  # a keep-alive must not overtake an earlier event
                self._keepalives.extend(self._keepalive())
        return self._keepalives.popleft()

    async def aclose(self) -> None:
        """End the task, even if the caller is cancelled."""
        self._scope.cancel()
        with anyio.CancelScope(shield=True):
            await self._finished.wait()
        self._receive.close()

    async def _read(self, source: AsyncGenerator[_Result, None]) -> None:
        try:
            with self._scope:
                async with aclosing(source):
                    async for output in source:
                        self._is_output_waiting = True
                        await self._send.send(output)
                        self._is_output_waiting = False
        except Exception as error:
            self._error = error
        finally:
            self._send.close()
            self._finished.set()


def paced(
    source: AsyncGenerator[_Result, None], interval: float | None, keepalive: Callable[[], Sequence[_Result]]
) -> Paced[_Result] | AsyncGenerator[_Result, None]:
    return Paced(source, interval, keepalive) if interval else source
