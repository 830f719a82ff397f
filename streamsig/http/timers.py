"""Tasks and timers that belong to the event loop, on asyncio and trio.

anyio offers tasks only inside a task group, and a timer only as a task. For one request, those cost more than
translating it.
"""

import asyncio
import sys
import time
from collections.abc import Callable, Coroutine
from contextvars import copy_context
from functools import lru_cache
from typing import Any, Protocol

import anyio

TIMER_ERROR_SECONDS = 0.001  # uvloop rounds to milliseconds, and may call that much early
_LATEST_SECONDS = 0.5


class Cancellable(Protocol):
    def cancel(self) -> object: ...


def asyncio_loop() -> asyncio.AbstractEventLoop | None:
    """Return the running loop, or None under trio."""
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def running_loop() -> object:
    """Return an object that stands for the running loop, also under trio."""
    return asyncio_loop() or anyio.lowlevel.current_token().native_token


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


def do_nothing() -> None:
    pass


class Alarm:
    """Calls `action` after each `seconds` of silence, until it is cancelled.

    To report activity, set `last_activity` to `time.monotonic()`. That leaves the loop's timer alone, because a new
    timer for each event would cost about as much as translating the event.
    """

    def __init__(self, seconds: float, action: Callable[[], object]) -> None:
        self.last_activity = self.last_ring = time.monotonic()
        self.context, self._action = copy_context(), action
        self._clock = _clock_for(running_loop(), seconds)
        self._clock.add(self)

    def cancel(self) -> None:
        self._clock.alarms.discard(self)
        self._action = do_nothing  # the action's object holds this alarm, and a cycle would outlive the request

    def ring(self) -> None:
        self._action()


class _Clock:
    """One timer for all of a loop's alarms of one length. Timers of their own were a twentieth of a small request."""

    def __init__(self, seconds: float) -> None:
        self.alarms: set[Alarm] = set()
        self._seconds, self._is_running = seconds, False

    def add(self, alarm: Alarm) -> None:
        self.alarms.add(alarm)
        if not self._is_running:
            self._is_running = True
            _call_later(self._seconds, self._check)

    def _check(self) -> None:
        now = earliest = time.monotonic()
        for alarm in self.alarms:
            start = max(alarm.last_activity, alarm.last_ring)
            if start + self._seconds - now < TIMER_ERROR_SECONDS:
                alarm.last_ring = now
                alarm.context.run(_call_later, 0, alarm.ring)  # so that it sees only its own request's variables
            else:
                earliest = min(earliest, start)
        self._is_running = bool(self.alarms)
        if self._is_running:  # an alarm may ring a little late, so that thousands are not checked for each one
            _call_later(max(earliest + self._seconds - now, min(self._seconds / 20, _LATEST_SECONDS)), self._check)


@lru_cache(maxsize=32)
def _clock_for(_loop: object, seconds: float) -> _Clock:
    return _Clock(seconds)
