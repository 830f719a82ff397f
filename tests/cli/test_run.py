"""`streamsig run`, with a Python script in the place of each agent."""

import json
import os
import re
import shlex
import signal
import socket
import stat
import subprocess
import sys
from argparse import Namespace
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from streamsig import cli
from streamsig.cli import run
from streamsig.cli.agents import AGENTS
from streamsig.cli.serve import source_of
from tests.support.reading import ROOT
from tests.support.upstreams import FakeUpstream, Server, eventually

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the stand-in agent needs POSIX")

KEY = "sk-made-up-upstream-key"
LOCAL = "--no-probe", "--upstream", "chat", "--base-url", "http://127.0.0.1:9", "--model", "gpt-5"
IMPATIENT = "from streamsig import cli; cli.run._SECONDS_TO_END = 0.5; raise SystemExit(cli.main())"
STAND_IN = """
import json, os, re, signal, sys, time, urllib.request
from pathlib import Path

if sys.argv[1:2] == ["debug"]:  # Codex is first asked for its catalog
    sys.exit("sk-made-up" in str(os.environ) or print('{"models": [{"slug": "plain"}]}'))
given = " ".join([*sys.argv, os.getenv("ANTHROPIC_BASE_URL", ""), os.getenv("GOOGLE_GEMINI_BASE_URL", "")])
url = re.search(r"http://[0-9.:]+", given)[0]
token = os.getenv("ANTHROPIC_AUTH_TOKEN") or os.getenv("STREAMSIG_TOKEN") or os.getenv("GEMINI_API_KEY")

def ask(token):
    body = json.dumps({"model": "any", "messages": [{"role": "user", "content": "Hi"}]}).encode()
    request = urllib.request.Request(url + "/v1/chat/completions", body, {"authorization": "Bearer " + token})
    try:
        return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]
    except urllib.error.HTTPError as error:
        return error.code

def wait():
    Path("ready").touch()
    time.sleep(30)

print(json.dumps({"url": url, "token": token, "arguments": sys.argv[1:], "environment": dict(os.environ)}), flush=True)
"""


def obey_signals():
    """A child inherits ignored signals, and pytest ignores these two when it runs in the background or under nohup."""
    for number in signal.SIGINT, signal.SIGHUP:
        signal.signal(number, signal.SIG_DFL)


@pytest.fixture
def start(tmp_path):
    """Starts the command in a process group of its own, as a terminal would. The agent ends by running `then`."""
    for name in "bin", "home", "temporary":
        (tmp_path / name).mkdir()

    def start(agent, *arguments, then="", **variables):
        program = tmp_path / "bin" / agent
        program.write_text(f"#!{sys.executable}{STAND_IN}{then}")
        program.chmod(0o755)
        folders = {"PATH": tmp_path / "bin", "HOME": tmp_path / "home", "TMPDIR": tmp_path / "temporary"}
        return subprocess.Popen(
            [sys.executable, "-c", IMPATIENT, "run", agent, *arguments],
            env=folders | {"PYTHONPATH": ROOT} | variables,
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            preexec_fn=obey_signals,
        )

    return start


def finish(process):
    """Return what the agent was given, the lines that it printed after that, and the standard error."""
    out, err = process.communicate(timeout=60)
    assert out, err
    given, *lines = out.splitlines()
    return json.loads(given), lines, err


@pytest.mark.parametrize("agent", AGENTS)
def test_the_agent_reaches_the_upstream_by_its_token_and_never_has_the_key(agent, start, tmp_path):
    then = "print(ask(token)); print(ask('wrong')); sys.exit(7)"
    with Server(FakeUpstream("claude")) as server:
        options = "--upstream", "claude", "--base-url", server.url, "--model", "claude-sonnet-4-5", "--key-env", "MINE"
        process = start(agent, *options, "--", "-p", "--", "a b", then=then, MINE=KEY, ANTHROPIC_API_KEY=KEY, A="kept")
        given, lines, err = finish(process)
    assert (process.returncode, lines) == (7, ["It is sunny.", "401"])
    assert server.seen[0][1]["x-api-key"] == KEY and KEY not in json.dumps(given)
    assert given["arguments"][-3:] == ["-p", "--", "a b"] and given["environment"]["A"] == "kept"
    assert given["token"] not in " ".join(given["arguments"])

    [log] = (tmp_path / "temporary").iterdir()
    place, totals, failures = err.splitlines()
    assert place == f"streamsig: the log is in {log}" and stat.S_IMODE(log.stat().st_mode) == 0o600
    assert re.fullmatch(r"streamsig: [12] requests?, [\d,]+ tokens in.* out", totals) and "1 request failed" in failures
    assert "chat>claude" in log.read_text() and given["token"] not in log.read_text()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", urlsplit(given["url"]).port))


def test_each_run_has_its_own_token_and_appends_to_a_named_log(start, tmp_path):
    (tmp_path / "log").write_text("earlier\n")
    tokens = {finish(start("codex", *LOCAL, "--log", "log", then="ask('wrong')"))[0]["token"] for _ in range(2)}
    lines = (tmp_path / "log").read_text().splitlines()
    assert len(tokens) == 2 and lines[0] == "earlier" and len(lines) == 3


def test_a_clouds_credentials_and_switches_are_withheld(start):
    options = "--no-probe", "--provider", "bedrock", "--region", "eu-west-1", "--base-url", "http://127.0.0.1:9"
    variables = {"AWS_BEARER_TOKEN_BEDROCK": KEY, "AWS_SECRET_ACCESS_KEY": KEY, "CLAUDE_CODE_USE_BEDROCK": "1"}
    given, _, _ = finish(start("claude", *options, **variables))
    assert not variables.keys() & given["environment"].keys()


def test_ctrl_c_reaches_the_agent_and_the_proxy_goes_on(start, tmp_path):
    then = "try:\n    wait()\nexcept KeyboardInterrupt:\n    time.sleep(0.5)\n    print(ask('wrong'))"
    process = start("claude", *LOCAL, then=then)
    assert eventually((tmp_path / "ready").exists)
    os.killpg(process.pid, signal.SIGINT)
    assert (finish(process)[1], process.returncode) == (["401"], 0)


@pytest.mark.parametrize(
    ("name", "then", "status"),
    [
        ("SIGTERM", "wait()", 143),
        ("SIGHUP", "wait()", 129),
        ("SIGTERM", "signal.signal(signal.SIGTERM, signal.SIG_IGN); wait()", 137),
    ],
)
def test_a_signal_ends_both_and_removes_the_temporary_files(name, then, status, start, tmp_path):
    process = start("gemini", *LOCAL, then=then)
    assert eventually((tmp_path / "ready").exists)
    process.send_signal(signal.Signals[name])
    given, _, _ = finish(process)
    assert process.returncode == status and not Path(given["environment"]["GEMINI_CLI_HOME"]).exists()


@pytest.mark.parametrize(
    ("options", "variables", "words"),
    [
        (LOCAL, {"PATH": "/nowhere"}, "codex is not on the PATH: install it, as with npm install -g @openai/codex"),
        (["--provider", "deepseek"], {}, "needs a key: set DEEPSEEK_API_KEY"),
        ([*LOCAL, "--context-window", "128"], {}, "a number of tokens"),
        ([*LOCAL, "--log", "no/folder"], {}, "no/folder: No such file"),
        ([], {}, "give --provider"),
        (LOCAL[1:], {}, "127.0.0.1:9 cannot be reached"),
    ],
)
def test_a_fault_is_told_before_anything_starts(options, variables, words, start, tmp_path):
    process = start("codex", *options, **variables)
    out, err = process.communicate(timeout=60)
    assert (process.returncode, out) == (1, "") and words in err and err.count("\n") == 1
    assert not any((tmp_path / "temporary").iterdir())


def test_the_user_gives_the_limits_of_an_unknown_model(start):
    assert "the window of tiny is not known: give --context-window" in finish(start("claude", *LOCAL[:-1], "tiny"))[2]
    limits = "--context-window", "64000", "--max-output-tokens", "4000", "--small-model", "tinier"
    given, _, err = finish(start("claude", *LOCAL[:-1], "tiny", *limits))
    wanted = {"ANTHROPIC_MODEL": "tiny", "ANTHROPIC_DEFAULT_HAIKU_MODEL": "tinier"}
    wanted |= {"CLAUDE_CODE_MAX_CONTEXT_TOKENS": "64000", "CLAUDE_CODE_MAX_OUTPUT_TOKENS": "4000"}
    assert wanted.items() <= given["environment"].items() and "not known" not in err


def test_the_commands_in_the_docs_have_a_model_to_start_on():
    pages = "".join(page.read_text(encoding="utf-8") for page in (ROOT / "README.md", ROOT / "docs/clients.md"))
    commands = re.findall(r"(?:^|bin/)streamsig (run .*)", pages, re.M)
    assert len(commands) >= 3
    for command in commands:
        ours, theirs = cli._split(shlex.split(command, comments=True))
        options = cli._parser().parse_args([*ours, "--no-probe"], Namespace(agent_arguments=theirs))
        _, models = run._plan(AGENTS[options.agent], source_of(options), options)
        assert models.name == options.model and (models.context_window or options.provider == "ollama"), command


def test_an_argument_for_the_agent_before_the_dashes_gets_a_hint(capsys):
    with pytest.raises(SystemExit):
        cli.main(["run", "claude", "--upstream", "chat", "-p", "hi"])
    assert "-p hi; put the agent's own arguments after --" in capsys.readouterr().err
