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
        self._keepalive_written: anyio.Event | None = None  # this spares each write the cost of a lock
        self._last_activity = time.monotonic()
        self._has_begun = self._is_waiting = self._is_writing = self._has_ended = False

    async def write(self, output: Output | None) -> None:
        """None ends a stream."""
        if self._keepalive_written:
            self._is_waiting = True  # a further keep-alive must not overtake this output
            await self._keepalive_written.wait()
            self._is_waiting = False
        await self._write(output)

    async def end(self, outputs: Sequence[Output] = ()) -> None:
        """Write the last outputs, and end the response."""
        for output in outputs:
            await self.write(output)
        if self._has_begun:
            await self.write(None)

    async def _write(self, output: Output | None) -> None:
        if self._has_ended:
            return
        self._is_writing, self._last_activity = True, time.monotonic()
        self._has_ended = True  # if the write is cancelled, the output may be lost, and then nothing may follow it
        if isinstance(output, bytes):
            await self._send({"type": self._body_type, "body": output, "more_body": True})
        elif output is None:
            await self._send({"type": self._body_type, "body": b""})
        elif isinstance(output, Reply):
            await self._begin(output.status, output.headers | {"content-length": str(len(output.body))})
            await self._send({"type": self._body_type, "body": output.body})
        else:
            await self._begin(200, output)
        self._has_ended = output is None or isinstance(output, Reply)
        self._is_writing, self._last_activity = False, time.monotonic()

    async def _begin(self, status: int, headers: dict[str, str]) -> None:
        self._has_begun = True
        encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
        await self._send({"type": self._start_type, "status": status, "headers": encoded})

    async def keep_alive(self, interval: float, keepalive: Callable[[], Sequence[Output]]) -> None:
        """Write a keep-alive after each `interval` seconds of silence, until cancelled."""
        while True:
            await self._wait_for_silence(interval)
            if not (self._is_writing or self._is_waiting):
                await self._write_together(keepalive())
            await anyio.sleep(interval)

    async def _write_together(self, outputs: Sequence[Output]) -> None:
        written = self._keepalive_written = anyio.Event()
        try:
            for output in outputs:
                await self._write(output)
        finally:
            self._keepalive_written = None
            written.set()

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
