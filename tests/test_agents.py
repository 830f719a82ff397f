"""The real Claude Code, Codex and Gemini CLI, each through `streamsig serve` to every foreign fake upstream.

Opt-in, and only in a network namespace that has nothing but loopback: see docs/development.md.
"""

import json
import os
import socket
import subprocess
from pathlib import Path

import pytest

from tests.support.streams import MODELS, PROTOCOLS
from tests.support.upstreams import FakeUpstream, Server, serve

MODULES = Path(os.environ.get("STREAMSIG_AGENTS", ""))
pytestmark = pytest.mark.skipif(
    "STREAMSIG_AGENTS" not in os.environ, reason="set STREAMSIG_AGENTS to run the real agents"
)

PROMPT, NOTE = "read the notes", "the parcel is on the porch"
CODEX_CONFIG = """
check_for_update_on_startup = false
model_provider = "streamsig"

[model_providers.streamsig]
name = "streamsig"
base_url = "%s/v1"
env_key = "STREAMSIG_TOKEN"
wire_api = "responses"

[analytics]
enabled = false

[feedback]
enabled = false

[otel]
exporter = "none"
trace_exporter = "none"
metrics_exporter = "none"

[features]
"""
CODEX_FEATURES_OFF = "plugins remote_plugin apps daemon_auto_start daemon_updates in_app_updates shell_snapshot"
CLAUDE_SWITCHES = """CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC DISABLE_TELEMETRY DISABLE_ERROR_REPORTING
    DISABLE_AUTOUPDATER CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL"""


def save(path, text):
    path.parent.mkdir(parents=True)
    path.write_text(text)


def claude_code(url, home):
    command = [MODULES / "@anthropic-ai/claude-code-linux-x64/claude", "-p", PROMPT, "--model", "claude-opus-5-6"]
    return command, {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "made-up"} | dict.fromkeys(
        CLAUDE_SWITCHES.split(), "1"
    )


def codex(url, home):
    save(
        home / ".codex/config.toml",
        CODEX_CONFIG % url + "".join(f"{name} = false\n" for name in CODEX_FEATURES_OFF.split()),
    )
    command = ["node", MODULES / "@openai/codex/bin/codex.js", "exec", "--skip-git-repo-check", PROMPT, "-m", "gpt-5.5"]
    return command, {"STREAMSIG_TOKEN": "made-up"}


def gemini_cli(url, home):
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "general": dict.fromkeys(("enableAutoUpdate", "enableAutoUpdateNotification"), False),
        "telemetry": {"enabled": False},
        "privacy": {"usageStatisticsEnabled": False},
        "advanced": {"ignoreLocalEnv": True},
        "tools": {"useRipgrep": False},
    }
    save(home / ".gemini/settings.json", json.dumps(settings))
    command = ["node", MODULES / "@google/gemini-cli/bundle/gemini.js", "-p", PROMPT, "-m", "gemini-3-pro-preview"]
    switches = dict.fromkeys(("GEMINI_CLI_TRUST_WORKSPACE", "GEMINI_CLI_NO_RELAUNCH"), "true")
    return command, {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": "made-up"} | switches


AGENTS = {
    "claude": (claude_code, lambda name: ("Read", {"file_path": name})),
    "responses": (codex, lambda name: ("exec_command", {"cmd": f"cat {name}", "login": False})),
    "gemini": (gemini_cli, lambda name: ("read_file", {"file_path": name})),
}


@pytest.mark.parametrize(("client", "upstream"), [(c, u) for c in AGENTS for u in PROTOCOLS if u != c])
def test_a_tool_loop(client, upstream, tmp_path):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this only in a namespace with just loopback"
    prepare, read_file = AGENTS[client]
    home, work, names = tmp_path / "home", tmp_path / "work", ["a.txt", "b.txt", "c.txt"]
    home.mkdir()
    work.mkdir()
    for name in names:
        (work / name).write_text(f"{NOTE} {name}\n")
    fake = FakeUpstream(upstream, [[read_file("a.txt"), read_file("b.txt")], [read_file("c.txt")]])
    with Server(fake) as server:
        arguments = "--upstream", upstream, "--base-url", server.url, "--model", MODELS[upstream]
        with serve(*arguments, log=tmp_path / "log") as (url, _):
            command, variables = prepare(url, home)
            variables |= {"PATH": os.environ["PATH"], "HOME": str(home)}
            done = subprocess.run(
                command, cwd=work, env=variables, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120
            )
    assert done.returncode == 0 and "It is sunny." in done.stdout, (
        done.stdout + done.stderr + (tmp_path / "log").read_text()
    )
    fake.assert_every_signature_came_back()
    assert len(fake.requests) == 3 and len(fake.returned[-1][0]) == 2
    assert all(f"{NOTE} {name}" in json.dumps(fake.requests[-1]) for name in names)
