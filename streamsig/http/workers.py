"""Run a server in several processes that share one listening socket."""

import multiprocessing
import os
import signal
import socket
import threading
from multiprocessing.connection import wait
from typing import TYPE_CHECKING

from streamsig.errors import StreamsigError

if TYPE_CHECKING:
    import uvicorn

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def run_workers(server: "uvicorn.Server", listener: socket.socket, count: int) -> None:
    """Return once a signal has stopped them. If one ends by itself, stop the others and raise."""
    lifeline = os.pipe()
    fork = multiprocessing.get_context("fork")
    workers = [fork.Process(target=_work, args=(server, listener, lifeline)) for _ in range(count)]
    received: list[int] = []

    def pass_on(number: int, _frame: object = None) -> None:
        # The workers get Ctrl-C from the terminal too, and a second SIGINT would end their streams at once.
        number = number if received else signal.SIGTERM
        received.append(number)
        for worker in workers:
            if worker.pid and worker.is_alive():
                os.kill(worker.pid, number)

    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)  # until every worker exists
    for worker in workers:
        worker.start()
    listener.close()
    for number in _SIGNALS:
        signal.signal(number, pass_on)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)

    wait([worker.sentinel for worker in workers])
    if has_failed := not received:
        pass_on(signal.SIGTERM)
    for worker in workers:
        worker.join()
    if has_failed:
        raise StreamsigError("a worker ended unexpectedly, so the others were stopped")


def _work(server: "uvicorn.Server", listener: socket.socket, lifeline: tuple[int, int]) -> None:
    """Serve until a signal comes, or until the parent's end of the pipe closes because the parent was killed."""
    own_end, parents_end = lifeline
    os.close(parents_end)

    def stop_with_parent() -> None:
        os.read(own_end, 1)
        server.should_exit = True

    threading.Thread(target=stop_with_parent, daemon=True).start()
    for number in _SIGNALS:  # uvicorn raises each signal again when it has stopped, which must do no harm
        signal.signal(number, lambda *_: setattr(server, "should_exit", True))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)
    server.run([listener])
