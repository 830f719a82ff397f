"""Write a response to an ASGI client, and watch over that client."""

import time
from collections.abc import Awaitable, Callable, MutableMapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import anyio

from streamsig.gateway.replies import Reply
from streamsig.gateway.steps import Output
from streamsig.http.background import Alarm, Cancellable, spawn

Message: TypeAlias = MutableMapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[Message]]
Send: TypeAlias = Callable[[Message], Awaitable[None]]


class Responder:
    """Writes one response. `kind` is the prefix of its ASGI messages."""

    def __init__(self, send: Send, kind: str = "http.response") -> None:
        self._send, self._start_type, self._body_type = send, f"{kind}.start", f"{kind}.body"
        self._has_begun = self._has_ended = False

    async def write(self, output: Output | None) -> None:
        """None ends the stream, if one has begun."""
        if self._has_ended:
            return
        self._has_ended = True  # if the write is cancelled, the output may be lost, and then nothing may follow it
        if isinstance(output, bytes):
            await self._send({"type": self._body_type, "body": output, "more_body": True})
            self._has_ended = False
        elif output is None:
            if self._has_begun:
                await self._send({"type": self._body_type, "body": b""})
        elif isinstance(output, Reply):
            await self._begin(output.status, output.headers | {"content-length": str(len(output.body))})
            await self._send({"type": self._body_type, "body": output.body})
        else:
            await self._begin(200, output)
            self._has_begun, self._has_ended = True, False

    async def _begin(self, status: int, headers: dict[str, str]) -> None:
        encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
        await self._send({"type": self._start_type, "status": status, "headers": encoded})


class Client:
    """One request's client. `scope` is cancelled if it goes away, or stalls for `timeout` seconds. Call `close`."""

    def __init__(self, receive: Receive, send: Send, timeout: float) -> None:
        self.scope = anyio.CancelScope()
        self._receive, self._responder = receive, Responder(send)
        self._stall = self._silence = Alarm(timeout, self._drop_if_stalled)
        self._background: list[Cancellable] = [self._stall]
        self._keepalive_task: Cancellable | None = None
        self._keepalive_written: anyio.Event | None = None  # set up only during a keep-alive; a lock costs more
        self._is_busy = False
        """True while the request waits for the client to send or to read."""

    async def receive(self) -> Message:
        self._is_busy, self._stall.last_activity = True, time.monotonic()
        message = await self._receive()
        self._is_busy = False
        return message

    def watch(self, interval: float | None, keepalive: Callable[[], Sequence[Output]]) -> None:
        """Notice a disconnect, and write a keep-alive after each `interval` of silence. Read the body first."""
        self._background.append(spawn(self._wait_for_disconnect))
        if interval:
            self._silence = Alarm(interval, lambda: self._start_keepalive(keepalive))
            self._background.append(self._silence)

    async def write(self, output: Output | None) -> None:
        self._is_busy = True
        self._stall.last_activity = self._silence.last_activity = time.monotonic()
        if self._keepalive_written:
            await self._keepalive_written.wait()
        await self._responder.write(output)
        self._is_busy = False

    async def end(self, outputs: Sequence[Output] = ()) -> None:
        """Write the last outputs, and end the response."""
        for output in (*outputs, None):
            await self.write(output)

    def close(self) -> None:
        for work in (*self._background, self._keepalive_task):
            if work:
                work.cancel()
        self._background.clear()  # a cancelled task's traceback refers to this object

    def _drop_if_stalled(self) -> None:
        if self._is_busy or self._keepalive_written:
            self.scope.cancel()

    async def _wait_for_disconnect(self) -> None:
        with suppress(Exception):  # a connection that cannot be read is as good as gone
            while (await self._receive())["type"] != "http.disconnect":
                pass
        self.scope.cancel()

    def _start_keepalive(self, keepalive: Callable[[], Sequence[Output]]) -> None:
        if not (self._is_busy or self._keepalive_written) and (outputs := keepalive()):
            self._keepalive_written, self._stall.last_activity = anyio.Event(), time.monotonic()
            self._keepalive_task = spawn(self._write_keepalive, outputs, self._keepalive_written)

    async def _write_keepalive(self, outputs: Sequence[Output], written: anyio.Event) -> None:
        try:
            for output in outputs:
                await self._responder.write(output)
        except Exception:  # the client has gone
            self.scope.cancel()
        finally:
            self._keepalive_written = None
            written.set()
