"""Carry out an exchange's steps and call a program's hooks. The sync and async forms differ only in how they wait."""

import inspect
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextlib import aclosing, closing
from typing import Any

import anyio.from_thread
import httpx

from streamsig.errors import StreamsigError, UsageError
from streamsig.gateway.exchange import Exchange
from streamsig.gateway.hooks import Choose, RunHook, Upstreams
from streamsig.gateway.replies import Authorize, End, Output, Send
from streamsig.gateway.settings import Settings, Setup
from streamsig.http import credentials
from streamsig.http.connections import AsyncConnections, AsyncDelivery, Connections, Delivery, Timeout
from streamsig.http.libraries import as_failure, chunks_of, read_errors
from streamsig.http.relay import AsyncPump, pump
from streamsig.http.stores import keeping_of

_EVENT_HOOKS = ("watch", "edit")
# A connection that was closed while idle fails within one round trip. After longer, the upstream may have worked on the
# request, and would bill a second copy too.
_PROMPT_CLOSE_SECONDS = 0.4


class Forward:
    """Iterate `outputs`, and then call `close`."""

    def __init__(self, exchange: Exchange, connections: Connections[httpx.BaseTransport], timeout: Timeout) -> None:
        self._exchange, self._connections, self._timeout = exchange, connections, timeout
        self._response: httpx.Response | None = None

    def outputs(self) -> Generator[Output, None, None]:
        exchange, outcome = self._exchange, None
        while not isinstance(step := exchange.next_step(outcome), End):
            outcome, delivery, start_time = None, None, time.monotonic()
            try:
                if isinstance(step, RunHook):
                    outcome = _call(step)
                elif isinstance(step, Authorize):
                    outcome = credentials.fresh_headers(step, self._timeout.get("read"))
                else:
                    delivery = Delivery(_timeout_of(step, self._timeout))
                    request = delivery.request(step, is_async=False)
                    response = self._response = self._connections.transport_for(step).handle_request(request)
                    with closing(response):
                        yield from exchange.begin_answer(response.status_code, response.headers)
                        yield from pump(chunks_of(response), exchange.feed, exchange.progress, response)
            except read_errors() as error:
                outcome = _failure(error, delivery, exchange, start_time)
            except Exception as error:
                exchange.report_exception(error)
                raise
        yield from step.outputs

    def close(self) -> None:
        if self._response:
            self._response.close()
        for step in self._exchange.close():
            _call(step)


class AsyncForward:
    def __init__(self, exchange: Exchange, connections: AsyncConnections, timeout: Timeout) -> None:
        self._exchange, self._connections, self._timeout = exchange, connections, timeout
        self._delivery: AsyncDelivery | None = None
        self.pump = AsyncPump(exchange.feed, exchange.keepalive, exchange.needs_thread)

    async def outputs(self, write_now: Callable[[Output], bool] | None = None) -> AsyncGenerator[Output, None]:
        exchange, outcome = self._exchange, None
        while True:
            step = await self.pump.call(exchange.backlog, exchange.next_step, outcome)
            if isinstance(step, End):
                break
            outcome, delivery, start_time = None, None, time.monotonic()
            try:
                if isinstance(step, RunHook):
                    outcome = await acall(step)
                elif isinstance(step, Authorize):
                    outcome = await credentials.afresh_headers(step, self._timeout.get("read"))
                else:
                    delivery = self._delivery = await self._connections.delivery(step, _timeout_of(step, self._timeout))
                    for output in exchange.begin_answer(*await delivery.start()):
                        yield output
                    outputs = self.pump.run(delivery.chunks(), exchange.progress, delivery.has_arrived, write_now)
                    async with aclosing(outputs):
                        async for output in outputs:
                            yield output
            except read_errors() as error:
                outcome = _failure(error, delivery, exchange, start_time)
            except Exception as error:
                exchange.report_exception(error)
                raise
            finally:
                await self._close_delivery()
        for output in step.outputs:
            yield output

    async def aclose(self) -> None:
        """Close and report the request, even if the caller is cancelled."""
        await self._close_delivery()
        for step in self._exchange.close():
            await acall(step, shield=True)

    async def _close_delivery(self) -> None:
        delivery, self._delivery = self._delivery, None
        if delivery:
            await delivery.aclose()


def _timeout_of(step: Send, usual: Timeout) -> Timeout:
    if step.timeout is None:
        return usual
    return httpx.Timeout(step.timeout, connect=min(step.timeout, usual.get("connect") or step.timeout)).as_dict()


def _failure(
    error: Exception, delivery: Delivery | AsyncDelivery | None, exchange: Exchange, start_time: float
) -> StreamsigError:
    if delivery and delivery.met_stale_connection(error) and time.monotonic() - start_time < _PROMPT_CLOSE_SECONDS:
        exchange.report_stale_connection()
    return as_failure(error)


def sync_setup(upstreams: Upstreams | Choose, transport: object, settings: Settings) -> Setup:
    options = _options(settings, is_async=False)
    for name, hook in {"choose": upstreams, **options}.items():
        if _is_async(hook):
            raise _needs_async_form(name)
    return Setup(upstreams, transport is None, **options, is_replay=_is_replay(transport))


def async_setup(upstreams: Upstreams | Choose, transport: object, settings: Settings) -> Setup:
    """A transcoder cannot await. So with an async event hook it runs in a thread, and calls back into the loop."""
    options = _options(settings, is_async=True)
    async_hooks = [name for name in _EVENT_HOOKS if _is_async(options.get(name))]
    for name in async_hooks:
        options[name] = _called_from_thread(options[name])
    return Setup(
        upstreams, transport is None, **options, is_replay=_is_replay(transport), needs_thread=bool(async_hooks)
    )


def _options(settings: Settings, is_async: bool) -> dict[str, Any]:
    options: dict[str, Any] = dict(settings)
    keeping = keeping_of(options.pop("store", "memory"), options.pop("store_seconds", None), is_async)
    return options | {"keeping": keeping}


def _call(step: RunHook) -> object:
    """Return the hook's result, or the error for the client."""
    try:
        result = step.hook(step.argument)
        if inspect.iscoroutine(result):
            result.close()
            raise _needs_async_form(step.name)
        return result
    except Exception as error:
        return step.failure(error)


async def acall(step: RunHook, shield: bool = False) -> object:
    """With `shield`, an async hook runs to its end even if the caller is cancelled."""
    try:
        result = step.hook(step.argument)
        if isinstance(result, Awaitable):
            with anyio.CancelScope(shield=shield):
                result = await result
        return result
    except Exception as error:
        return step.failure(error)


def _is_replay(transport: object) -> bool:
    return getattr(transport, "is_replay", False)


def _is_async(hook: object) -> bool:
    functions = (hook, type(hook).__call__) if callable(hook) else ()
    return any(inspect.iscoroutinefunction(one) or inspect.isasyncgenfunction(one) for one in functions)


def _needs_async_form(name: str) -> UsageError:
    return UsageError(f"the {name} hook is async, which needs Proxy, AsyncTransport or async_sdk_client")


def _called_from_thread(hook: Callable[[Any], Any]) -> Callable[[Any], Any]:
    async def run(event: object) -> object:
        result = hook(event)
        return [edited async for edited in result] if inspect.isasyncgen(result) else await result

    return lambda event: anyio.from_thread.run(run, event)
