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
from functools import partial

from streamsig.cli.agents import AGENTS
from streamsig.cli.agents.agent import HOST, Agent, Launch, Models, Session
from streamsig.cli.agents.choosing import models_for, select, with_side_routes, with_subagent_route
from streamsig.cli.preflight import Preflight, with_windows
from streamsig.cli.serve import Source, add_proxy_arguments, build_proxy, source_of
from streamsig.cli.summary import Summary
from streamsig.cli.terminal import printable, report
from streamsig.errors import UsageError
from streamsig.gateway.config import Config
from streamsig.gateway.routing import key_variables
from streamsig.http.proxy import Proxy
from streamsig.http.server import check_extra, listen, server_for

_SECONDS_TO_END = 5  # how long a program may take to obey SIGTERM or SIGHUP before it is killed
_SECONDS_TO_ANSWER = 20
_POLL_SECONDS = 0.1
_SIGNALLED = 128  # a shell reports death by a signal as this plus the signal's number

_FROM_KEYBOARD = [number for number in signal.Signals if number.name in ("SIGINT", "SIGQUIT")]
_ENDING = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = f"%(prog)s {'|'.join(AGENTS)} [options] [-- the agent's arguments]"
    parser.add_argument("agent", choices=AGENTS, help="the agent's command, which must be on the PATH")
    add_launch_arguments(parser)


def add_launch_arguments(parser: argparse.ArgumentParser) -> None:
    """`check` takes these too, so that one command line serves for both."""
    add_proxy_arguments(parser)
    parser.add_argument("--subagent-model", metavar="MODEL", help="the model for the agent's subagents")
    parser.add_argument("--context-window", type=int, metavar="TOKENS", help="by default, the host's or our table's")
    parser.add_argument("--no-probe", action="store_true", help="skip the free check of the host, its key and window")
    parser.add_argument("--log", metavar="FILE", help="append the log here; `run` otherwise makes a temporary file")


def run(options: argparse.Namespace) -> int:
    check_extra()
    agent, source, token = AGENTS[options.agent], source_of(options), secrets.token_urlsafe()
    if not (program := shutil.which(options.agent)):
        raise UsageError(f"{options.agent} is not on the PATH: install it, as with npm install -g {agent.package}")
    withheld = key_variables(source.config.upstreams) | source.config.key_variables
    config, models = _plan(agent, source, options)
    summary = Summary()
    proxy = build_proxy(options, source._replace(config=config), token, on_finish=summary)
    ask = partial(_output_of, program, agent.environment(os.environ, withheld, Launch((), {})))

    with (
        _caught_signals() as endings,
        logging_to(options.log, options.verbose),
        _serving(proxy, options.timeout) as url,
        agent.prepare(Session(url, token, models, options.agent_arguments, ask)) as launch,
    ):
        for warning in launch.warnings:
            report(warning)
        status = _run_to_end([program, *launch.arguments], agent.environment(os.environ, withheld, launch), endings)
    with suppress(OSError):  # after SIGHUP, the terminal is gone
        for line in summary.lines():
            report(line)
    return status


def _plan(agent: Agent, source: Source, options: argparse.Namespace) -> tuple[Config, Models]:
    """Return the proxy's routes and what the agent is told. Raises if the agent could not work."""
    config = source.config
    if options.context_window is not None:
        if options.context_window < 1000:
            raise UsageError("--context-window is a number of tokens, such as 128000")
        config = with_windows(config, dict.fromkeys(("*", *config.traits), options.context_window))
    selection = select(agent, config, options.agent_arguments, options.subagent_model)
    config = with_subagent_route(config, selection.subagent)
    if not (source.transport or options.no_probe):
        preflight = Preflight(config, agent, selection)
        config = preflight.config
        for warning in preflight.warnings:
            report(warning)
    config = with_side_routes(config, agent, selection)
    models = models_for(agent, config, selection)
    if models.choices and not models.context_window:
        name = models.choices[0].model
        report(f"the window of {name} is not known: give --context-window, or a long conversation may get stuck")
    return config, models


def _output_of(program: str, environment: Mapping[str, str], arguments: Sequence[str]) -> bytes:
    with suppress(subprocess.SubprocessError):
        return subprocess.check_output(
            [program, *arguments],
            env=environment,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=_SECONDS_TO_ANSWER,
        )
    return b""


@contextmanager
def logging_to(path: str | None, verbose: bool) -> Iterator[None]:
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
