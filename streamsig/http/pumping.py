"""Move an upstream's chunks into the gateway, and yield what it returns for the client.

To send a keep-alive, a wait for the next chunk must time out without cancelling the read, so the read has its own
task. An async generator must not yield inside a task group, so that task belongs to the event loop.
"""

import asyncio
import socket
import sys
import threading
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Iterator
from contextlib import aclosing, suppress
from contextvars import copy_context
from typing import Self, TypeVar, TypeVarTuple

import anyio
import anyio.lowlevel
import anyio.to_thread

from streamsig.gateway.exchange import Exchange
from streamsig.gateway.replies import Answer
from streamsig.http.libraries import HTTPResponse, read_errors, socket_of

KEEPALIVE_SECONDS = 10.0
LARGE_BYTES = 256 * 1024  # translating less takes a few milliseconds

# How long to read on after the last event. A connection can be reused only if its body was read to the end.
_LINGER_SECONDS = 0.25

_Arguments = TypeVarTuple("_Arguments")
_Result = TypeVar("_Result")


async def run_sized(size: int, work: Callable[[*_Arguments], _Result], *arguments: *_Arguments) -> _Result:
    """Call `work`, which handles `size` bytes. Large work runs in a thread, so that other streams keep moving."""
    return await anyio.to_thread.run_sync(work, *arguments) if size > LARGE_BYTES else work(*arguments)


def pump(chunks: Iterable[bytes], receiver: Answer | Exchange, response: HTTPResponse | None) -> Iterator[bytes]:
    timer = None
    try:
        for chunk in chunks:
            yield from receiver.feed(chunk)
            if receiver.is_done:
                break
            if receiver.has_ended and timer is None:
                if connection := socket_of(response):
                    timer = threading.Timer(_LINGER_SECONDS, _shut_down, [connection])
                    timer.start()
                elif not receiver.is_relayed:  # nothing could interrupt a further read
                    break
    finally:
        if timer:
            timer.cancel()


def _shut_down(connection: socket.socket) -> None:
    """Interrupt a read that blocks in another thread."""
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


class AsyncPump:
    """Like `pump`, and it adds a keep-alive whenever the client has been sent nothing for `keepalive` seconds."""

    def __init__(self, receiver: Answer | Exchange, keepalive: float | None) -> None:
        self._receiver, self._keepalive = receiver, keepalive
        self._reader: _PacedReader | None = None
        self._is_in_thread = False

    def keepalive(self) -> list[bytes]:
        """Return a keep-alive, unless another thread is using the receiver."""
        return [] if self._is_in_thread else self._receiver.keepalive()

    async def call(self, method: Callable[[*_Arguments], _Result], *arguments: *_Arguments, size: int = 0) -> _Result:
        """Call a method of the receiver's, in a thread if its backlog and `size` more bytes are large."""
        self._is_in_thread = True
        try:
            return await run_sized(self._receiver.backlog + size, method, *arguments)
        finally:
            self._is_in_thread = False

    async def run(self, chunks: AsyncGenerator[bytes, None]) -> AsyncGenerator[bytes, None]:
        receiver = self._receiver
        reader = self._reader = _PacedReader(chunks, self._keepalive) if self._keepalive else None
        source: _PacedReader | AsyncGenerator[bytes, None] = reader or chunks
        async with aclosing(source):
            async for chunk in source:
                for piece in await self._take(chunk):
                    yield piece
                    if reader:
                        reader.quiet_since = time.monotonic()
                if receiver.is_done or receiver.has_ended:
                    break
            for piece in await self._linger(source):
                yield piece

    async def _take(self, chunk: bytes | None) -> list[bytes]:
        return self.keepalive() if chunk is None else await self.call(self._receiver.feed, chunk, size=len(chunk))

    async def _linger(self, source: AsyncIterator[bytes | None]) -> list[bytes]:
        """Return the client's pieces for what soon follows the last event."""
        pieces: list[bytes] = []
        if self._receiver.has_ended and not self._receiver.is_done:
            with anyio.move_on_after(_LINGER_SECONDS), suppress(*read_errors()):
                async for chunk in source:
                    pieces += await self._take(chunk)
                    if self._receiver.is_done:
                        break
                    await anyio.lowlevel.checkpoint()  # the time is up even if the source never waits
        return pieces

    async def aclose(self, response: HTTPResponse | None) -> None:
        """End the task that reads, and close the response, even if `run` is unfinished or the caller is cancelled."""
        with anyio.CancelScope(shield=True):
            if self._reader:
                await self._reader.aclose()
            if response:
                await response.aclose()


class _PacedReader:
    """Reads one chunk ahead in its own task. It yields the chunks, and None `interval` seconds after `quiet_since`."""

    def __init__(self, source: AsyncGenerator[bytes, None], interval: float) -> None:
        self.quiet_since, self._interval = time.monotonic(), interval
        self._send, self._receive = anyio.create_memory_object_stream[bytes]()
        self._scope = anyio.CancelScope()
        self._finished = anyio.Event()
        self._error: Exception | None = None
        if anyio.get_cancelled_exc_class() is asyncio.CancelledError:
            self._task = asyncio.ensure_future(self._read(source))
        else:
            self._task = sys.modules["trio"].lowlevel.spawn_system_task(self._read, source, context=copy_context())

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes | None:
        if (seconds_left := self.quiet_since + self._interval - time.monotonic()) > 0:
            try:
                with anyio.move_on_after(seconds_left):
                    return await self._receive.receive()
            except anyio.EndOfStream:
                raise self._error or StopAsyncIteration from None
        self.quiet_since = time.monotonic()
        return None

    async def aclose(self) -> None:
        self._scope.cancel()
        self._receive.close()
        with anyio.CancelScope(shield=True):
            await self._finished.wait()

    async def _read(self, source: AsyncGenerator[bytes, None]) -> None:
        try:
            with self._scope:
                async with aclosing(source):
                    async for piece in source:
                        await self._send.send(piece)
        except Exception as error:
            self._error = error
        finally:
            self._send.close()
            self._finished.set()
