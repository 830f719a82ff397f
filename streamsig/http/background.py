"""Read a source in a task of its own, so that waiting for it can time out without cancelling the read.

An async generator must not yield inside a task group, and whoever iterates it gives us none. So the task is the event
loop's own, and `aclose` ends it.
"""

import asyncio
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from contextvars import copy_context

import anyio


class BackgroundReader:
    """It reads one piece ahead and no further."""

    def __init__(self, source: AsyncGenerator[bytes, None]) -> None:
        self._send, self._receive = anyio.create_memory_object_stream[bytes]()
        self._scope = anyio.CancelScope()
        self._finished = anyio.Event()
        self._error: Exception | None = None
        self._task = _spawn(lambda: self._read(source))

    async def next(self, timeout: float) -> bytes | None:
        """Empty if nothing came in time, None at the end."""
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
