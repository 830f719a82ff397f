"""Move an upstream's chunks into the gateway, and yield what it returns for the client.

To send a keep-alive, a wait for the next chunk must time out without cancelling the read, so the read has its own
task. An async generator must not yield inside a task group, so that task belongs to the event loop.
"""

import asyncio
import sys
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Iterator
from contextlib import aclosing
from contextvars import copy_context

import anyio

from streamsig.gateway.answer import Answer
from streamsig.gateway.exchange import Exchange

KEEPALIVE_SECONDS = 10.0


def pump(chunks: Iterable[bytes], receiver: Answer | Exchange) -> Iterator[bytes]:
    for chunk in chunks:
        yield from receiver.feed(chunk)
        if receiver.is_done:
            break


class AsyncPump:
    """Like `pump`, and it adds a keep-alive whenever the client has been sent nothing for `keepalive` seconds."""

    def __init__(self, receiver: Answer | Exchange, keepalive: float | None) -> None:
        self._receiver, self._keepalive = receiver, keepalive
        self._reader: _BackgroundReader | None = None
        self._quiet_since = 0.0

    async def run(self, chunks: AsyncGenerator[bytes, None]) -> AsyncGenerator[bytes, None]:
        receiver = self._receiver
        async with aclosing(self._with_pauses(chunks, self._keepalive) if self._keepalive else chunks) as source:
            async for chunk in source:
                for piece in receiver.keepalive() if chunk is None else receiver.feed(chunk):
                    yield piece
                    self._quiet_since = time.monotonic()
                if receiver.is_done:
                    break

    async def aclose(self) -> None:
        """End the task that reads. Call this after each `run`."""
        if self._reader:
            await self._reader.aclose()

    async def _with_pauses(
        self, chunks: AsyncGenerator[bytes, None], interval: float
    ) -> AsyncGenerator[bytes | None, None]:
        """Yield the chunks, and None whenever a keep-alive is due."""
        reader = self._reader = _BackgroundReader(chunks)
        self._quiet_since = time.monotonic()
        while True:
            seconds_left = self._quiet_since + interval - time.monotonic()
            chunk = await reader.next(seconds_left) if seconds_left > 0 else b""
            if chunk is None:
                return
            if not chunk:
                self._quiet_since = time.monotonic()
            yield chunk or None


class _BackgroundReader:
    """Reads a source in its own task, one chunk ahead and no further."""

    def __init__(self, source: AsyncGenerator[bytes, None]) -> None:
        self._send, self._receive = anyio.create_memory_object_stream[bytes]()
        self._scope = anyio.CancelScope()
        self._finished = anyio.Event()
        self._error: Exception | None = None
        self._task = _spawn(lambda: self._read(source))

    async def next(self, timeout: float) -> bytes | None:
        """Return the next chunk, empty bytes if none came in time, or None at the end."""
        try:
            with anyio.move_on_after(timeout):
                return await self._receive.receive()
        except anyio.EndOfStream:
            if self._error:
                raise self._error from None
            return None
        return b""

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
                        if piece:
                            await self._send.send(piece)
        except Exception as error:
            self._error = error
        finally:
            self._send.close()
            self._finished.set()


def _spawn(run: Callable[[], Awaitable[None]]) -> object:
    if anyio.get_cancelled_exc_class() is asyncio.CancelledError:
        return asyncio.ensure_future(run())
    return sys.modules["trio"].lowlevel.spawn_system_task(run, context=copy_context())
