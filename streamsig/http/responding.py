"""Write a response to an ASGI client."""

import time
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any, TypeAlias

import anyio

from streamsig.gateway.replies import Reply

Message: TypeAlias = MutableMapping[str, Any]
Send: TypeAlias = Callable[[Message], Awaitable[None]]


class Responder:
    """Writes one response. Its timers are sleeping tasks, since a timer for each write triples an event's CPU cost."""

    def __init__(self, send: Send, kind: str = "http.response") -> None:
        self._send, self._start_type, self._body_type = send, f"{kind}.start", f"{kind}.body"
        self._lock = anyio.Lock(fast_acquire=True)
        self._last_activity = time.monotonic()
        self._has_begun = self._is_writing = self._has_ended = False

    async def reply(self, reply: Reply) -> None:
        if self._has_begun:  # a shutdown came while the first reply was being written
            return
        await self.begin(reply.status, reply.headers | {"content-length": str(len(reply.body))})
        await self.write(reply.body, is_last=True)

    async def begin(self, status: int, headers: dict[str, str]) -> None:
        self._has_begun = True
        encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
        await self._send({"type": self._start_type, "status": status, "headers": encoded})
        self._last_activity = time.monotonic()

    async def write(self, piece: bytes, is_last: bool = False) -> None:
        async with self._lock:
            if self._has_ended:
                return
            self._is_writing, self._last_activity = True, time.monotonic()
            # If the write is cancelled, the piece may be lost, and then nothing may follow it.
            self._has_ended = True
            await self._send({"type": self._body_type, "body": piece, "more_body": not is_last})
            self._has_ended = is_last
            self._is_writing, self._last_activity = False, time.monotonic()

    async def keep_alive(self, interval: float, keepalive: Callable[[], list[bytes]]) -> None:
        """Write a keep-alive after each `interval` seconds of silence, until cancelled."""
        while True:
            await self._wait_for_silence(interval)
            for piece in [] if self._lock.locked() else keepalive():
                await self.write(piece)
            await anyio.sleep(interval)

    async def wait_for_stall(self, timeout: float) -> None:
        """Return once a write has waited `timeout` seconds for the client to read."""
        while True:
            await self._wait_for_silence(timeout)
            if self._is_writing:
                return
            await anyio.sleep(timeout)

    async def _wait_for_silence(self, seconds: float) -> None:
        while (seconds_left := self._last_activity + seconds - time.monotonic()) > 0:
            await anyio.sleep(seconds_left)
