"""The real Claude Code, Codex and Gemini CLI, through `streamsig run` to fake upstreams.

Opt-in, and only in a network namespace that has nothing but loopback: see docs/development.md.
"""

import json
import os
import random
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support import streams
from tests.support.reading import ROOT
from tests.support.streams import MODELS, PROTOCOLS, Say, Use
from tests.support.upstreams import FakeUpstream, Server

MODULES = Path(os.environ.get("STREAMSIG_AGENTS", ""))
pytestmark = pytest.mark.skipif(
    "STREAMSIG_AGENTS" not in os.environ, reason="set STREAMSIG_AGENTS to run the real agents"
)

PROMPT, NOTE, SUMMARY = "read the notes", "the parcel is on the porch", "Many notes were read, and more are left."
WINDOW = 64_000
TINY_MODEL = "--model", "acme/tiny:7b", "--context-window", str(WINDOW)
OWN_PROTOCOL = {"claude": "claude", "codex": "responses", "gemini": "gemini"}
ARGUMENTS = {"claude": ["-p", PROMPT], "codex": ["exec", "--skip-git-repo-check", PROMPT], "gemini": ["-p", PROMPT]}
RESUME = {"claude": ["--continue"], "codex": ["resume", "--last", "again"], "gemini": ["--resume", "latest"]}
READ = {
    "claude": lambda name: ("Read", {"file_path": name}),
    "codex": lambda name: ("exec_command", {"cmd": f"cat {name}", "login": False}),
    "gemini": lambda name: ("read_file", {"file_path": name}),
}
ASKS_FOR_SUMMARY = {"claude": b"detailed summary", "codex": b"CHECKPOINT COMPACTION", "gemini": b"<scratchpad>"}

# These only stop each agent's updates and telemetry, and trust the test's folder.
CODEX_FEATURES = "plugins remote_plugin apps daemon_auto_start daemon_updates in_app_updates shell_snapshot"
CODEX_CONFIG = """
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel = { exporter = "none", trace_exporter = "none", metrics_exporter = "none" }
""" + "".join(f"features.{name} = false\n" for name in CODEX_FEATURES.split())
GEMINI_SETTINGS = {
    "general": dict.fromkeys(("enableAutoUpdate", "enableAutoUpdateNotification"), False),
    "privacy": {"usageStatisticsEnabled": False},
    "advanced": {"ignoreLocalEnv": True},
    "tools": {"useRipgrep": False},
}
SWITCHES = {"GEMINI_CLI_TRUST_WORKSPACE": "true", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}


class User:
    """A fresh home and a folder to work in."""

    def __init__(self, folder):
        self.folder, self.home, self.work = folder, folder / "home", folder / "work"
        self.work.mkdir()
        self.save(".codex/config.toml", CODEX_CONFIG)
        self.save(".gemini/settings.json", json.dumps(GEMINI_SETTINGS))

    def save(self, name, text):
        (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        (self.home / name).write_text(text)

    def run(self, agent, upstream, server, *options, more=(), variables=None):
        """Return the exit status, and everything that was printed and logged."""
        path = [MODULES / "@anthropic-ai/claude-code-linux-x64", MODULES / ".bin", os.environ["PATH"]]
        environment = {"PATH": os.pathsep.join(map(str, path)), "HOME": self.home, "PYTHONPATH": ROOT} | SWITCHES
        log = self.folder / "log"
        one = ("--upstream", upstream, "--base-url", server.url, "--model", MODELS[upstream]) if upstream else ()
        options = *one, "--log", log, *options
        done = subprocess.run(
            [sys.executable, "-m", "streamsig", "run", agent, *options, "--", *ARGUMENTS[agent], *more],
            cwd=self.work,
            env=environment | (variables or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=200,
        )
        return done.returncode, done.stdout + done.stderr[-3000:] + log.read_text()


@pytest.fixture
def user(tmp_path, only_loopback):
    return User(tmp_path)


@pytest.mark.parametrize(("agent", "upstream"), [(a, u) for a in READ for u in PROTOCOLS if u != OWN_PROTOCOL[a]])
def test_a_tool_loop(agent, upstream, user):
    read, names = READ[agent], ["a.txt", "b.txt", "c.txt"]
    for name in names:
        (user.work / name).write_text(f"{NOTE} {name}\n")
    fake = FakeUpstream(upstream, [[read("a.txt"), read("b.txt")], [read("c.txt")]])
    with Server(fake) as server:
        status, output = user.run(agent, upstream, server)
    assert status == 0 and "It is sunny." in output, output
    fake.assert_every_signature_came_back()
    assert len(fake.requests) == 3 and len(fake.returned[-1][0]) == 2
    assert all(f"{NOTE} {name}" in json.dumps(fake.requests[-1]) for name in names)


def test_codex_edits_a_file_with_a_model_that_it_does_not_know(user):
    (user.work / "a.txt").write_text("old\n")
    patch = "*** Begin Patch\n*** Update File: a.txt\n@@\n-old\n+new\n*** End Patch\n"
    with Server(FakeUpstream("claude", [[("apply_patch", {"input": patch})]])) as server:
        status, output = user.run("codex", "claude", server, more=["-s", "workspace-write"])
    assert (status, (user.work / "a.txt").read_text()) == (0, "new\n"), output


@pytest.mark.parametrize("agent", READ)
def test_with_a_routing_file_it_starts_on_a_routed_model(agent, user):
    fake = FakeUpstream("chat")
    with Server(fake) as server:
        table = f'[[upstream]]\nprotocol = "chat"\nbase_url = "{server.url}"\n'
        user.save(
            "routes.toml", "".join(f'{table}match = "{name}"\nmodel = "{name}-2"\n' for name in ("smart", "fast"))
        )
        status, output = user.run(agent, None, server, "--config", user.home / "routes.toml")
    assert status == 0 and {request["model"] for request in fake.requests} == {"smart-2"}, output


class SmallWindow:
    """A Chat upstream that refuses what does not fit. For each prompt it reads long notes, and then answers."""

    def __init__(self, agent, folder, notes_per_prompt, answer="It is sunny."):
        self.agent, self.folder, self.notes_per_prompt, self.answer = agent, folder, notes_per_prompt, answer
        self.notes = self.prompts = self.overflows = self.steps_after_summary = 0

    def __call__(self, handler):
        body, tokens = json.loads(handler.body), len(handler.body) // 4
        wanted = tokens + body.get("max_tokens", 0)
        if wanted > WINDOW:
            self.overflows += 1
            message = f"This model's maximum context length is {WINDOW} tokens. However, you requested {wanted} tokens."
            error = {"message": message, "type": "invalid_request_error", "code": "context_length_exceeded"}
            return handler.reply(400, json.dumps({"error": error}).encode())
        blocks = [self._next_block(handler.body)]
        usage = {"usage": {"prompt_tokens": tokens, "completion_tokens": 20, "total_tokens": tokens + 20}}
        if not body.get("stream"):
            return handler.reply(200, json.dumps(streams.whole("chat", blocks) | usage).encode())
        *events, last, done = streams.events("chat", blocks)
        return handler.reply(200, streams.sse(*events, last | usage, done))

    def _next_block(self, request):
        if ASKS_FOR_SUMMARY[self.agent] in request:
            return Say(SUMMARY)
        self.steps_after_summary += SUMMARY.encode() in request
        if self.notes == (self.prompts + 1) * self.notes_per_prompt:
            self.prompts += 1
            return Say(self.answer)
        self.notes += 1
        name = f"note{self.notes}.txt"
        (self.folder / name).write_text("".join(f"{name}, line {n}: {NOTE}\n" for n in range(190)))
        return Use(f"call_{self.notes}", *READ[self.agent](name))


@pytest.mark.parametrize("agent", READ)
def test_one_long_job_outlasts_a_small_window(agent, user):
    upstream = SmallWindow(agent, user.work, notes_per_prompt=28)
    with Server(behave=upstream) as server:
        status, output = user.run(agent, "chat", server, *TINY_MODEL)
    assert status == 0 and "It is sunny." in output and (upstream.notes, upstream.overflows) == (28, 0), output
    assert upstream.steps_after_summary or agent == "gemini"  # within one prompt, it hides old results instead


def test_gemini_cli_compacts_between_prompts_and_goes_on(user):
    upstream = SmallWindow("gemini", user.work, notes_per_prompt=1, answer=random.Random(0).randbytes(30_000).hex())
    with Server(behave=upstream) as server:
        for more in [], *[RESUME["gemini"]] * 3:
            status, output = user.run("gemini", "chat", server, *TINY_MODEL, more=more)
            assert status == 0, output[-3000:]
    assert (upstream.prompts, upstream.overflows) == (4, 0) and upstream.steps_after_summary


@pytest.mark.parametrize("agent", READ)
def test_the_users_own_server_login_and_http_proxy_are_passed_over(agent, user):
    with Server(FakeUpstream("chat")) as server, Server(behave=lambda handler: handler.reply(400, b"{}")) as other:
        claude = {"ANTHROPIC_BASE_URL": other.url, "ANTHROPIC_AUTH_TOKEN": "mine", "CLAUDE_CODE_USE_BEDROCK": "1"}
        codex = f'model_provider = "mine"\nmodel_providers.mine = {{ name = "mine", base_url = "{other.url}" }}\n'
        files = {
            ".claude/settings.json": json.dumps({"env": claude, "apiKeyHelper": "echo mine"}),
            ".codex/config.toml": CODEX_CONFIG + codex,
            ".gemini/settings.json": json.dumps(
                GEMINI_SETTINGS | {"security": {"auth": {"selectedType": "vertex-ai"}}}
            ),
        }
        for name, text in files.items():
            user.save(name, text)
        variables = {"HTTP_PROXY": other.url, "http_proxy": other.url, "CLAUDE_CODE_USE_VERTEX": "1"}
        more = ["-c", "model_reasoning_effort=low"] if agent == "codex" else []
        status, output = user.run(agent, "chat", server, more=more, variables=variables)
    assert status == 0 and "It is sunny." in output and not other.seen, output
    assert {name: (user.home / name).read_text() for name in files} == files


@pytest.mark.parametrize("agent", READ)
def test_the_users_instructions_and_history_stay_in_effect(agent, user):
    for name in ".claude/CLAUDE.md", ".codex/AGENTS.md", ".gemini/GEMINI.md":
        user.save(name, NOTE)
    fake = FakeUpstream("chat")
    with Server(fake) as server:
        user.run(agent, "chat", server)
        status, output = user.run(agent, "chat", server, more=RESUME[agent])
    assert status == 0, output
    assert NOTE in json.dumps(fake.requests[0]) and "It is sunny." in json.dumps(fake.requests[-1])


@pytest.mark.parametrize("agent", ["claude", "gemini"])
def test_what_the_user_forbids_stays_forbidden(agent, user):
    user.save(".claude/settings.json", json.dumps({"permissions": {"deny": ["Read(./a.txt)"]}}))
    rule = 'toolName = "read_file"\nargsPattern = "a.txt"\ndecision = "deny"\npriority = 900\n'
    user.save(".gemini/policies/mine.toml", f"[[rule]]\n{rule}")
    for name in "a.txt", "b.txt":
        (user.work / name).write_text(f"{NOTE} {name}\n")
    fake = FakeUpstream("chat", [[READ[agent]("a.txt")], [READ[agent]("b.txt")]])
    with Server(fake) as server:
        status, output = user.run(agent, "chat", server)
    seen = json.dumps(fake.requests[-1])
    assert status == 0 and f"{NOTE} b.txt" in seen and f"{NOTE} a.txt" not in seen, output


@pytest.mark.parametrize(
    ("status", "code", "message"),
    [(401, "invalid_api_key", "Incorrect API key provided"), (429, "insufficient_quota", "You exceeded your quota")],
)
def test_claude_code_shows_a_wrong_key_or_spent_quota_at_once(status, code, message, user):
    error = json.dumps({"error": {"code": code, "message": message}}).encode()
    with Server(behave=lambda handler: handler.reply(status, error)) as server:
        exit_status, output = user.run("claude", "chat", server)
    assert exit_status == 1 and message in output.partition("streamsig: the log")[0], output
    assert len(server.seen) == 1


@pytest.mark.parametrize("agent", READ)
def test_it_waits_for_an_upstream_that_is_slow_to_begin(agent, user):
    """The proxy sends its headers after 20 seconds. Gemini CLI is told to wait only a little longer for them."""
    fake = FakeUpstream("chat")

    def answer_late(handler):
        time.sleep(32)
        handler.reply(*fake.answer(handler.path, handler.body))

    with Server(behave=answer_late) as server:
        status, output = user.run(agent, "chat", server, variables={"GEMINI_API_HEADERS_TIMEOUT_MS": "25000"})
    assert status == 0 and "It is sunny." in output and len(server.seen) == 1, output
