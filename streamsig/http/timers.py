"""Tasks and timers that belong to the event loop, on asyncio and trio.

anyio offers tasks only inside a task group, and a timer only as a task. For one request, those cost more than
translating it.
"""

import asyncio
import sys
import time
from collections.abc import Callable, Coroutine
from contextvars import copy_context
from typing import Any, Protocol

import anyio

TIMER_ERROR_SECONDS = 0.001  # uvloop rounds to milliseconds, and may call that much early


class Cancellable(Protocol):
    def cancel(self) -> object: ...


def asyncio_loop() -> asyncio.AbstractEventLoop | None:
    """Return the running loop, or None under trio."""
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def spawn(work: Callable[..., Coroutine[Any, Any, None]], *arguments: object) -> Cancellable:
    """Start `work`, which must not raise. Keep the result: asyncio holds a task only weakly."""
    if loop := asyncio_loop():
        return loop.create_task(work(*arguments))
    scope = anyio.CancelScope()

    async def run() -> None:
        with scope:
            await work(*arguments)

    sys.modules["trio"].lowlevel.spawn_system_task(run, context=copy_context())
    return scope


def _call_later(seconds: float, action: Callable[[], object]) -> Cancellable:
    if loop := asyncio_loop():
        return loop.call_later(seconds, action)
    return spawn(_sleep_and_call, seconds, action)


async def _sleep_and_call(seconds: float, action: Callable[[], object]) -> None:
    await anyio.sleep(seconds)
    action()


def _do_nothing() -> None:
    pass


class Alarm:
    """Calls `action` after each `seconds` of silence, until it is cancelled.

    To report activity, set `last_activity` to `time.monotonic()`. That leaves the loop's timer alone, because a new
    timer for each event would cost about as much as translating the event.
    """

    def __init__(self, seconds: float, action: Callable[[], object]) -> None:
        self.last_activity = time.monotonic()
        self._seconds, self._action = seconds, action
        self._timer = _call_later(seconds, self._check)

    def cancel(self) -> None:
        self._timer.cancel()
        self._action = _do_nothing  # the action's object holds this alarm, and a cycle would outlive the request

    def _check(self) -> None:
        seconds_left = self.last_activity + self._seconds - time.monotonic()
        is_due = seconds_left < TIMER_ERROR_SECONDS
        self._timer = _call_later(self._seconds if is_due else seconds_left, self._check)
        if is_due:
            self._action()
