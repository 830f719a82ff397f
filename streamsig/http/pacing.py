"""Add keep-alives to an async generator's outputs.

The generator runs in a task of its own, so that a wait for its next output can time out without cancelling it. That
task belongs to the event loop, because an async generator must not yield inside a task group.
"""

from collections import deque
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from typing import Generic, Self, TypeVar

import anyio

from streamsig.errors import UsageError
from streamsig.http.background import spawn

KEEPALIVE_SECONDS = 10.0

_Output = TypeVar("_Output")


def checked_interval(keepalive: float | None) -> float | None:
    if keepalive and not keepalive > 0:
        raise UsageError("keepalive must be above 0 seconds, or None")
    return keepalive


class Paced(Generic[_Output]):
    """Reads one output ahead. After each `interval` seconds without one, it yields what `keepalive` returns."""

    def __init__(
        self, source: AsyncGenerator[_Output, None], interval: float, keepalive: Callable[[], Sequence[_Output]]
    ) -> None:
        self._interval, self._keepalive = interval, keepalive
        self._keepalives: deque[_Output] = deque()
        self._send, self._receive = anyio.create_memory_object_stream[_Output]()
        self._scope = anyio.CancelScope()
        self._finished = anyio.Event()
        self._is_output_waiting = False
        self._error: Exception | None = None
        self._task = spawn(self._read, source)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> _Output:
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

    async def _read(self, source: AsyncGenerator[_Output, None]) -> None:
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
    source: AsyncGenerator[_Output, None], interval: float | None, keepalive: Callable[[], Sequence[_Output]]
) -> Paced[_Output] | AsyncGenerator[_Output, None]:
    return Paced(source, interval, keepalive) if interval else source
