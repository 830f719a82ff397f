"""Runs another program in the foreground, as a shell would."""

import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

_SECONDS_TO_END = 5  # how long a program may take to obey SIGTERM or SIGHUP before it is killed
_POLL_SECONDS = 0.1
_SIGNALLED = 128  # a shell reports death by a signal as this plus the signal's number

_FROM_KEYBOARD = [number for number in signal.Signals if number.name in ("SIGINT", "SIGQUIT")]
_ENDING = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]


@contextmanager
def caught_signals() -> Iterator[list[int]]:
    """Yield a list that collects SIGTERM and SIGHUP. Ctrl-C does nothing here: the terminal sends it to the program."""
    endings: list[int] = []

    def catch(number: int, _: object) -> None:
        if number in _ENDING:
            endings.append(number)

    # A signal that is ignored, as under nohup, stays ignored for the program too.
    numbers = [number for number in _FROM_KEYBOARD + _ENDING if signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, catch) for number in numbers}
    try:
        yield endings
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def run_to_end(command: Sequence[str], environment: Mapping[str, str], endings: Sequence[int]) -> int:
    """Return the program's exit status. The first signal that appears in `endings` is passed on to it."""
    with subprocess.Popen(command, env=environment) as process:
        while process.poll() is None and not endings:
            time.sleep(_POLL_SECONDS)
        if endings:
            process.send_signal(endings[0])
            with suppress(subprocess.TimeoutExpired):
                process.wait(_SECONDS_TO_END)
            process.kill()
    return process.returncode if process.returncode >= 0 else _SIGNALLED - process.returncode
