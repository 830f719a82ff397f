"""Run functions that may block for long, without taking one of the 40 threads that anyio shares with the host app."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from contextvars import copy_context
from typing import TypeVar
from weakref import WeakValueDictionary

import anyio
import anyio.to_thread

_THREADS_PER_OWNER = 40

_Result = TypeVar("_Result")
_limiters: WeakValueDictionary[Hashable, anyio.CapacityLimiter] = WeakValueDictionary()


async def in_thread(function: Callable[[], _Result], owner: Hashable, seconds: float | None) -> _Result:
    """Raises TimeoutError after `seconds`, and leaves the function running. Only calls of one owner share threads."""
    key = threading.get_ident(), owner  # a limiter works in one event loop only
    limiter = _limiters.setdefault(key, anyio.CapacityLimiter(_THREADS_PER_OWNER))
    with anyio.fail_after(seconds):
        # trio rejects a coroutine as a thread's result, so the result is wrapped in a list.
        [result] = await anyio.to_thread.run_sync(lambda: [function()], abandon_on_cancel=True, limiter=limiter)
    return result


def within(function: Callable[[], _Result], seconds: float | None) -> _Result:
    """Like `in_thread`, for a caller that may block."""
    if seconds is None:
        return function()
    outcome: Future[_Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    # An executor's threads are joined at exit, so a function that hangs there would keep the process alive.
    threading.Thread(target=copy_context().run, args=(run,), daemon=True).start()
    return outcome.result(seconds)
