"""Run Claude Code, Codex or Gemini CLI on any upstream, through a proxy of its own."""

import argparse
import logging
import os
import secrets
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from streamsig.cli.agents import AGENTS
from streamsig.cli.agents.agent import HOST, Session
from streamsig.cli.agents.models import models_for
from streamsig.cli.foreground import caught_signals, run_to_end
from streamsig.cli.proxy_options import add_proxy_arguments, build_proxy, config_of
from streamsig.cli.terminal import printable, report
from streamsig.errors import UsageError
from streamsig.gateway.survey import key_variables
from streamsig.http.proxy import Proxy
from streamsig.http.server import check_extra, listen, server_for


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
    agent, config, token = AGENTS[options.agent], config_of(options), secrets.token_urlsafe()
    proxy = build_proxy(options, config, token)
    if not (program := shutil.which(options.agent)):
        raise UsageError(f"{options.agent} is not on the PATH: install it, as with npm install -g {agent.package}")
    models = models_for(config, options.agent_arguments, options.context_window)
    if models.name and not models.context_window:
        report(f"the window of {models.name} is not known: give --context-window, or a long conversation may get stuck")

    with (
        caught_signals() as endings,
        _logging_to(options.log, options.verbose),
        _serving(proxy, options.timeout) as url,
        agent.prepare(Session(url, token, models, options.agent_arguments)) as launch,
    ):
        environment = agent.environment(os.environ, key_variables(config.upstreams), launch)
        return run_to_end([program, *launch.arguments], environment, endings)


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
