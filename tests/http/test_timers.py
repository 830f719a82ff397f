from contextvars import ContextVar

import anyio
import pytest

from streamsig.http.timers import Alarm

CALLER = ContextVar("caller")


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_alarms_that_share_a_timer_ring_apart_and_each_in_its_own_context(backend):
    rings = []

    def alarm_of(caller):
        CALLER.set(caller)
        return Alarm(0.005, lambda: rings.append((caller, CALLER.get())))

    async def wait_for(caller, count):
        with anyio.fail_after(10):
            while rings.count((caller, caller)) < count:
                await anyio.sleep(0.001)

    async def main():
        first, cancelled, second = map(alarm_of, ("first", "cancelled", "second"))
        cancelled.cancel()
        await wait_for("first", 2)
        first.cancel()
        await wait_for("second", 4)
        second.cancel()
        await anyio.sleep(0.02)  # the timer stops when it has no alarm, and must start again
        last = alarm_of("last")
        await wait_for("last", 1)
        last.cancel()

    anyio.run(main, backend=backend)
    assert set(rings) == {("first", "first"), ("second", "second"), ("last", "last")}
