"""Run Claude Code, Codex or Gemini CLI on any upstream, through a proxy of its own."""

import argparse
import logging
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from streamsig.cli.agents import AGENTS
from streamsig.cli.agents.agent import HOST, Session, models_for
from streamsig.cli.serve import add_proxy_arguments, build_proxy, source_of
from streamsig.cli.terminal import printable, report
from streamsig.errors import UsageError
from streamsig.gateway.routing import key_variables
from streamsig.http.proxy import Proxy
from streamsig.http.server import check_extra, listen, server_for

_SECONDS_TO_END = 5  # how long a program may take to obey SIGTERM or SIGHUP before it is killed
_POLL_SECONDS = 0.1
_SIGNALLED = 128  # a shell reports death by a signal as this plus the signal's number

_FROM_KEYBOARD = [number for number in signal.Signals if number.name in ("SIGINT", "SIGQUIT")]
_ENDING = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = f"%(prog)s {'|'.join(AGENTS)} [options] [-- the agent's arguments]"
    parser.add_argument("agent", choices=AGENTS, help="the agent's command, which must be on the PATH")
    add_proxy_arguments(parser)
    parser.add_argument("--context-window", type=int, metavar="TOKENS", help="by default, the model's in our table")
    parser.add_argument("--log", metavar="FILE", help="append the log here; by default, to a new temporary file")


def run(options: argparse.Namespace) -> int:
    check_extra()
    if options.context_window is not None and options.context_window < 1000:
        raise UsageError("--context-window is a number of tokens, such as 128000")
    agent, source, token = AGENTS[options.agent], source_of(options), secrets.token_urlsafe()
    config, proxy = source.config, build_proxy(options, source, token)
    if not (program := shutil.which(options.agent)):
        raise UsageError(f"{options.agent} is not on the PATH: install it, as with npm install -g {agent.package}")
    models = models_for(config, options.agent_arguments, options.context_window)
    if models.name and not models.context_window:
        report(f"the window of {models.name} is not known: give --context-window, or a long conversation may get stuck")

    with (
        _caught_signals() as endings,
        _logging_to(options.log, options.verbose),
        _serving(proxy, options.timeout) as url,
        agent.prepare(Session(url, token, models, options.agent_arguments)) as launch,
    ):
        environment = agent.environment(os.environ, key_variables(config.upstreams), launch)
        return _run_to_end([program, *launch.arguments], environment, endings)


@contextmanager
def _logging_to(path: str | None, verbose: bool) -> Iterator[None]:
    """Send every library's log and warnings to a file, since the screen belongs to the agent."""
    if path:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    else:
        descriptor, path = tempfile.mkstemp(prefix="streamsig-", suffix=".log")
    print(f"streamsig: the log is in {printable(path)}", file=sys.stderr)  # `report` would take a long path for a key
    with open(descriptor, "a", encoding="utf-8", errors="backslashreplace") as file:
        logging.basicConfig(stream=file, format="%(asctime)s %(message)s")
        logging.captureWarnings(True)
        logging.getLogger("streamsig").setLevel(logging.DEBUG if verbose else logging.INFO)
        yield


@contextmanager
def _serving(proxy: Proxy, timeout: float) -> Iterator[str]:
    """Serve in a thread, and yield the URL. A request that comes early waits in the socket's queue."""
    server = server_for(proxy, timeout, grace_seconds=0)  # once the agent has ended, nobody waits for an answer
    with listen(HOST, 0) as listener:
        url = f"http://{HOST}:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def _caught_signals() -> Iterator[list[int]]:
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


def _run_to_end(command: Sequence[str], environment: Mapping[str, str], endings: Sequence[int]) -> int:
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
