"""Move an upstream's chunks into the gateway, and yield what it returns for the client."""

import socket
import threading
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Sequence
from contextlib import aclosing, suppress
from typing import Generic, Protocol, TypeVar, TypeVarTuple

import anyio
import anyio.lowlevel
import anyio.to_thread

from streamsig.http.libraries import HTTPResponse, read_errors, socket_of

_LARGE_BYTES = 256 * 1024  # translating less takes a few milliseconds

# How long to read on after the last event. A connection can be reused only if its body was read to the end.
_LINGER_SECONDS = 0.25

_Arguments = TypeVarTuple("_Arguments")
_Result = TypeVar("_Result")
_Output = TypeVar("_Output", covariant=True)


class Receiver(Protocol[_Output]):
    """An `Answer` or an `Exchange`."""

    @property
    def is_done(self) -> bool: ...
    @property
    def has_ended(self) -> bool: ...
    @property
    def is_relayed(self) -> bool: ...
    @property
    def backlog(self) -> int: ...
    def feed(self, chunk: bytes) -> Sequence[_Output]: ...
    def keepalive(self) -> Sequence[_Output]: ...


def pump(chunks: Iterable[bytes], receiver: Receiver[_Output], response: HTTPResponse | None) -> Iterator[_Output]:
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


class AsyncPump(Generic[_Output]):
    """Like `pump`. Large work runs in a thread, so that other streams keep moving."""

    def __init__(self, receiver: Receiver[_Output], needs_thread: bool = False) -> None:
        self._receiver = receiver
        self._most_inline_bytes = -1 if needs_thread else _LARGE_BYTES
        self._is_in_thread = False

    def keepalive(self) -> Sequence[_Output]:
        """Return a keep-alive, unless another thread is using the receiver."""
        return [] if self._is_in_thread else self._receiver.keepalive()

    async def call(self, method: Callable[[*_Arguments], _Result], *arguments: *_Arguments, size: int = 0) -> _Result:
        """Call a method of the receiver. It runs in a thread if the receiver's backlog plus `size` is large."""
        if self._receiver.backlog + size <= self._most_inline_bytes:
            return method(*arguments)
        self._is_in_thread = True
        try:
            return await anyio.to_thread.run_sync(method, *arguments)
        finally:
            self._is_in_thread = False

    async def run(
        self, chunks: AsyncGenerator[bytes, None], has_arrived: Callable[[], bool] = lambda: False
    ) -> AsyncGenerator[_Output, None]:
        """`has_arrived` returns True if it knows that no chunk is left, which saves setting a timer for the rest."""
        receiver = self._receiver
        async with aclosing(chunks):
            async for chunk in chunks:
                for output in await self.call(receiver.feed, chunk, size=len(chunk)):
                    yield output
                if receiver.is_done or receiver.has_ended:
                    break
            if not has_arrived():
                for output in await self._linger(chunks):
                    yield output

    async def _linger(self, chunks: AsyncGenerator[bytes, None]) -> list[_Output]:
        """Return the client's outputs for what soon follows the last event."""
        outputs: list[_Output] = []
        if self._receiver.has_ended and not self._receiver.is_done:
            with anyio.move_on_after(_LINGER_SECONDS), suppress(*read_errors()):
                async for chunk in chunks:
                    outputs += await self.call(self._receiver.feed, chunk, size=len(chunk))
                    if self._receiver.is_done:
                        break
                    await anyio.lowlevel.checkpoint()  # the time is up even if the source never waits
        return outputs
