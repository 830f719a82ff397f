"""Slow down or break the streams that a proxy sends, so that a client in any language can be tested against that."""

import math
from typing import Any, Literal, TypeAlias

import anyio

from streamsig.errors import UsageError
from streamsig.http.proxy import Proxy
from streamsig.http.websocket import Message, Receive, Send
from streamsig.testing.recordings import events_in

Fault: TypeAlias = Literal["cut", "reset", "stall"]


class FaultyProxy(Proxy):
    """A proxy for replays. It waits `delay` before each event, and has `fault` after half of them.

    The fault is on the client's connection, because the proxy would turn an upstream's into a tidy error event.
    """

    def __init__(self, *arguments: Any, delay: float, fault: Fault | None, **options: Any) -> None:
        if not 0 <= delay < math.inf:
            raise UsageError("--delay must be a number of seconds, from 0 up")
        super().__init__(*arguments, **options)
        self._delay, self._fault = delay, fault

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":  # this status makes a client use HTTP, where the faults are
            await send({"type": "websocket.http.response.start", "status": 426, "headers": []})
            await send({"type": "websocket.http.response.body", "body": b""})
            return
        if scope["type"] != "http" or scope["method"] != "POST":
            await super().__call__(scope, receive, send)
            return
        messages: list[Message] = []

        async def collect(message: Message) -> None:
            messages.append(message)

        await super().__call__(scope, receive, collect)  # a replay takes no time, and half is known only at its end
        if messages:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(_cancel_on_disconnect, receive, tasks.cancel_scope)
                await self._send_late(messages, send)
                tasks.cancel_scope.cancel()

    async def _send_late(self, messages: list[Message], send: Send) -> None:
        head, *bodies = messages
        if not (bodies and bodies[0].get("more_body")):  # a whole response counts as one event
            await anyio.sleep(self._delay)
            for message in messages:
                await send(message)
            return
        events = [event for message in bodies for event in events_in(message["body"])]
        await send(head)
        for event in events[: len(events) // 2] if self._fault else events:
            await anyio.sleep(self._delay)
            await send({"type": "http.response.body", "body": event, "more_body": True})
        if self._fault == "stall":
            await anyio.sleep_forever()
        if self._fault != "reset":  # a server breaks the connection of a response that is left unfinished
            await send({"type": "http.response.body", "body": b""})


async def _cancel_on_disconnect(receive: Receive, scope: anyio.CancelScope) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    scope.cancel()
