"""Write a response to an ASGI client."""

import time
from collections.abc import Awaitable, Callable, MutableMapping, Sequence
from typing import Any, TypeAlias

import anyio

from streamsig.gateway.replies import Reply
from streamsig.gateway.steps import Output

Message: TypeAlias = MutableMapping[str, Any]
Send: TypeAlias = Callable[[Message], Awaitable[None]]


class Responder:
    """Writes one response. Its timers are sleeping tasks, since a timer for each write triples an event's CPU cost."""

    def __init__(self, send: Send, kind: str = "http.response") -> None:
        self._send, self._start_type, self._body_type = send, f"{kind}.start", f"{kind}.body"
        self._lock = anyio.Lock(fast_acquire=True)
        self._last_activity = time.monotonic()
        self._has_begun = self._is_writing = self._has_ended = False

    async def write(self, outputs: Sequence[Output]) -> None:
        """Write outputs in order, with no other task's between them."""
        async with self._lock:
            for output in outputs:
                if self._has_ended:
                    return
                self._is_writing, self._last_activity = True, time.monotonic()
                # If the write is cancelled, the output may be lost, and then nothing may follow it.
                self._has_ended = True
                if isinstance(output, bytes):
                    await self._send({"type": self._body_type, "body": output, "more_body": True})
                elif isinstance(output, Reply):
                    await self._begin(output.status, output.headers | {"content-length": str(len(output.body))})
                    await self._send({"type": self._body_type, "body": output.body})
                else:
                    await self._begin(200, output)
                self._has_ended = isinstance(output, Reply)
                self._is_writing, self._last_activity = False, time.monotonic()

    async def end(self) -> None:
        async with self._lock:
            if self._has_begun and not self._has_ended:
                self._has_ended = self._is_writing = True
                await self._send({"type": self._body_type, "body": b""})

    async def _begin(self, status: int, headers: dict[str, str]) -> None:
        self._has_begun = True
        encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
        await self._send({"type": self._start_type, "status": status, "headers": encoded})

    async def keep_alive(self, interval: float, keepalive: Callable[[], Sequence[Output]]) -> None:
        """Write a keep-alive after each `interval` seconds of silence, until cancelled."""
        while True:
            await self._wait_for_silence(interval)
            if not self._lock.locked():
                await self.write(keepalive())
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
