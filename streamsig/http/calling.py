"""Call a program's hooks. In the async forms a hook may be async."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any

import anyio.from_thread

from streamsig.errors import UsageError
from streamsig.gateway.hooks import Call, Choose, Upstreams
from streamsig.gateway.settings import Settings, Setup

_EVENT_HOOKS = ("watch", "edit")


def sync_setup(upstreams: Upstreams | Choose, needs_keys: bool, settings: Settings) -> Setup:
    options: dict[str, Any] = dict(settings)
    for name, hook in {"choose": upstreams, **options}.items():
        if _is_async(hook):
            raise _needs_async_form(name)
    return Setup(upstreams, needs_keys, **options)


def async_setup(upstreams: Upstreams | Choose, needs_keys: bool, settings: Settings) -> Setup:
    """A transcoder cannot await. So with an async event hook it runs in a thread, and calls back into the loop."""
    options: dict[str, Any] = dict(settings)
    async_hooks = [name for name in _EVENT_HOOKS if _is_async(options.get(name))]
    for name in async_hooks:
        options[name] = _called_from_thread(options[name])
    return Setup(upstreams, needs_keys, **options, needs_thread=bool(async_hooks))


def call(step: Call) -> object:
    """Return the hook's result, or the error for the client."""
    try:
        result = step.hook(step.argument)
        if inspect.iscoroutine(result):
            result.close()
            raise _needs_async_form(step.name)
        return result
    except Exception as error:
        return step.failure(error)


async def acall(step: Call, shield: bool = False) -> object:
    """With `shield`, an async hook runs to its end even if the caller is cancelled."""
    try:
        result = step.hook(step.argument)
        if isinstance(result, Awaitable):
            with anyio.CancelScope(shield=shield):
                result = await result
        return result
    except Exception as error:
        return step.failure(error)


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
