"""Serve the proxy in one process or several, with uvicorn, which comes with the extra "proxy"."""

import asyncio
import gc
import logging
import math
import multiprocessing
import os
import re
import signal
import socket
import sys
import threading
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from importlib.util import find_spec
from multiprocessing.connection import wait
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, TypeAlias, cast

from streamsig.errors import StreamsigError, UsageError
from streamsig.limits import DEFAULT_LIMITS

if sys.platform != "win32":
    import resource

if TYPE_CHECKING:
    import uvicorn

_Around: TypeAlias = Iterable[Callable[[], AbstractContextManager[object]]]

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_DAY_SECONDS = 24 * 3600
# With Python's usual 700, the objects of open streams are scanned again and again, though few of them are garbage.
_ALLOCATIONS_PER_COLLECTION = 50_000
# glibc keeps free memory up to twice the largest block that it has freed. Without one this large, it returns the memory
# of each large request to the system, and the next request's page faults are a tenth of its cost.
_KEPT_FREE_BYTES = 4 * 1024 * 1024
# These are Codex's websocket attempt, a client that was dropped because it stopped reading, and a shutdown.
_EXPECTED = re.compile(r"upgrade|websocket|without completing response|graceful shutdown", re.I)


def check_extra() -> None:
    if not find_spec("uvicorn"):
        raise UsageError('the proxy needs the extra "proxy": in the checkout, run pip install ".[proxy]"')


def listen(host: str, port: int) -> socket.socket:
    """Return a listening socket. Port 0 takes a free one."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, TypeError) as error:  # TypeError is for a name that cannot be encoded
        raise UsageError(f"cannot listen on {address(host, port)}; try another --host or --port: {error}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # send each token without delay
    return listener


def address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def server_for(app: Callable[..., Awaitable[None]], timeout: float, grace_seconds: float) -> "uvicorn.Server":
    """Tune this process for serving, and return the server.

    Its `run([listener])` blocks until `should_exit` is set or, in the main thread, until SIGTERM or SIGINT. Open
    requests then get `grace_seconds`. A connection that stalls outside a request is dropped within twice `timeout`.
    """
    check_extra()
    import uvicorn

    logging.getLogger("uvicorn.error").addFilter(_is_unexpected)
    _allow_many_connections()
    has_extra = find_spec("httptools") and find_spec("websockets")
    # No access log: a Gemini client may have the token in its URL.
    config = uvicorn.Config(
        app,
        http="streamsig.http.uvicorn_protocol:HttpProtocol" if has_extra else "h11",
        ws="streamsig.http.uvicorn_protocol:WebSocketProtocol" if has_extra else "none",
        ws_max_size=DEFAULT_LIMITS.max_request_bytes * 9 // 8,  # a frame just past the limit still gets our error
        ws_ping_timeout=None,  # a client may read nothing between its turns
        ws_per_message_deflate=False,  # it costs more than translating an event
        log_config=None,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=cast("int", grace_seconds),  # a fraction works too
        timeout_notify=math.ceil(min(timeout, _DAY_SECONDS)),
    )
    config.load()
    server = uvicorn.Server(config)
    config.callback_notify = _StallCheck(server.server_state.connections)
    bytes(_KEPT_FREE_BYTES)
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    gc.freeze()  # otherwise each full collection scans the imported modules again, and stalls every stream
    return server


class _StallCheck:
    """Drops each connection that has no request running, and has made no progress since the last call.

    uvicorn would wait for ever for a request's headers, and for a dropped client to read what is still buffered.
    """

    def __init__(self, connections: Collection[Any]) -> None:
        self._connections = connections
        self._progress: dict[object, tuple[object, int]] = {}

    async def __call__(self) -> None:
        before, self._progress = self._progress, {}
        for connection in list(self._connections):
            request, transport = getattr(connection, "cycle", None), connection.transport
            is_http = hasattr(connection, "cycle")  # a websocket may be idle between its turns
            if (is_http and (request is None or request.response_complete)) or transport.is_closing():
                self._progress[connection] = request, transport.get_write_buffer_size()
                if self._progress[connection] == before.get(connection):
                    transport.abort()


def _is_unexpected(record: logging.LogRecord) -> bool:
    """False for what uvicorn says about events that the proxy expects and handles."""
    was_cancelled = record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError)
    return not (was_cancelled or _EXPECTED.search(str(record.msg)))


def _allow_many_connections() -> None:
    """Each stream takes two descriptors, and the usual soft limit is 1,024."""
    if sys.platform == "win32":
        return
    with suppress(ValueError, OSError):
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 65_536 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


@contextmanager
def _handling(number: int, action: Callable[[], object]) -> Iterator[None]:
    previous = signal.signal(number, lambda *_: action())
    try:
        yield
    finally:
        signal.signal(number, previous)


class Reloader:
    """Calls `reload` after each SIGHUP, in a thread, so that reading a file delays no stream.

    Enter `catching` before the server is announced, and `obeying` in each process that serves.
    """

    def __init__(self, reload: Callable[[], object]) -> None:
        self._reload = reload
        self._requests: SimpleQueue[bool] = SimpleQueue()  # unlike a lock, this is safe in a signal's handler

    def catching(self) -> AbstractContextManager[None]:
        return nullcontext() if sys.platform == "win32" else _handling(signal.SIGHUP, partial(self._requests.put, True))

    @contextmanager
    def obeying(self) -> Iterator[None]:
        threading.Thread(target=self._obey, daemon=True).start()
        yield
        self._requests.put(False)

    def _obey(self) -> None:
        while self._requests.get():
            self._reload()


def run_here(server: "uvicorn.Server", listener: socket.socket, around: _Around) -> None:
    """Serve in this process, inside each of the contexts that `around` makes, until a signal has stopped it."""
    # uvicorn raises the signal again when it has stopped. By default that would kill us before the contexts end.
    with _handling(signal.SIGTERM, partial(setattr, server, "should_exit", True)), ExitStack() as stack:
        for context in around:
            stack.enter_context(context())
        server.run([listener])


def run_workers(server: "uvicorn.Server", listener: socket.socket, around: _Around, count: int) -> None:
    """Like `run_here`, in each of `count` processes. If one ends by itself, stop the others and raise."""
    lifeline = os.pipe()
    fork = multiprocessing.get_context("fork")
    workers = [fork.Process(target=_work, args=(server, listener, around, lifeline)) for _ in range(count)]
    is_stopping = False

    def pass_on(number: int, _frame: object = None) -> None:
        nonlocal is_stopping
        # The workers get Ctrl-C from the terminal too, and a second SIGINT would end their streams at once.
        if number in _STOP_SIGNALS and not is_stopping:
            number, is_stopping = signal.SIGTERM, True
        for worker in workers:
            if worker.pid and worker.is_alive():
                os.kill(worker.pid, number)

    numbers = (*_STOP_SIGNALS, signal.SIGHUP)
    signal.pthread_sigmask(signal.SIG_BLOCK, numbers)  # until every worker exists
    for worker in workers:
        worker.start()
    listener.close()
    for number in numbers:
        signal.signal(number, pass_on)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)

    wait([worker.sentinel for worker in workers])
    if has_failed := not is_stopping:
        pass_on(signal.SIGTERM)
    for worker in workers:
        worker.join()
    if has_failed:
        raise StreamsigError("a worker ended unexpectedly, so the others were stopped")


def _work(server: "uvicorn.Server", listener: socket.socket, around: _Around, lifeline: tuple[int, int]) -> None:
    """Serve until a signal comes, or until the parent's end of the pipe closes because the parent was killed."""
    own_end, parents_end = lifeline
    os.close(parents_end)

    def stop_with_parent() -> None:
        os.read(own_end, 1)
        server.should_exit = True

    threading.Thread(target=stop_with_parent, daemon=True).start()
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: setattr(server, "should_exit", True))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, (*_STOP_SIGNALS, signal.SIGHUP))
    run_here(server, listener, around)
