"""What each agent is told."""

import json
from pathlib import Path

import pytest

from streamsig import UsageError
from streamsig.cli.agents import AGENTS
from streamsig.cli.agents.agent import Launch, Models, Session, models_for
from streamsig.gateway.config import Config
from streamsig.http import Upstream

TRAITS = {
    "big": {"context_window": 400_000, "max_output_tokens": 128_000},
    "small": {"context_window": 32_000, "max_output_tokens": 32_000},
}
BIG, SMALL = Upstream("chat", model="big", small_model="mini"), Upstream("chat", model="small", match=("fast",))


def prepared(agent, *arguments, **models):
    return AGENTS[agent].prepare(Session("http://127.0.0.1:1", "token", Models(**models), arguments))


@pytest.mark.parametrize(
    ("upstreams", "arguments", "wanted"),
    [
        ([BIG], [], Models("big", "mini", 400_000, 128_000)),
        ([BIG, SMALL], [], Models("big", "mini", 400_000, 128_000)),
        ([BIG, Upstream("chat", model="small", fallback=True)], [], Models("big", "mini", 400_000, 128_000)),
        ([SMALL, BIG], [], Models(None, None, 32_000, 8000)),
        ([SMALL, BIG], ["--model=other"], Models(None, None, 400_000, 128_000)),
        ([SMALL], ["-m", "alias"], Models(None, None, 32_000, 8000)),
        ([Upstream("chat")], ["-m", "big"], Models(None, None, 400_000, 128_000)),
        ([Upstream("chat")], [], Models()),
    ],
)
def test_the_limits_suit_every_model_that_the_agent_may_reach(upstreams, arguments, wanted):
    assert models_for(Config(upstreams, TRAITS), arguments, None) == wanted


@pytest.mark.parametrize(
    ("inherited", "wanted"),
    [({}, "127.0.0.1"), ({"no_proxy": "a, b", "NO_PROXY": "b"}, "b,a,127.0.0.1"), ({"NO_PROXY": "*"}, "*")],
)
def test_loopback_is_added_to_the_hosts_that_skip_an_http_proxy(inherited, wanted):
    assert AGENTS["codex"].environment(inherited, (), Launch([], {})) == {"NO_PROXY": wanted, "no_proxy": wanted}


@pytest.mark.parametrize(
    ("name", "window", "wanted"),
    [("claude-sonnet-4-5", 200_000, 200_000), (None, 128_000, 128_000), (None, 64_000, None), ("big", 200_000, None)],
)
def test_claude_code_gets_a_second_window_for_a_name_that_it_may_know(name, window, wanted):
    with prepared("claude", name=name, context_window=window) as launch:
        assert launch.variables["CLAUDE_CODE_AUTO_COMPACT_WINDOW"] == wanted


@pytest.mark.parametrize(
    ("before", "after"),
    [([], ["exec", "hi"]), (["-c", "a=1", "exec"], ["--config=b=2", "hi"]), ([], ["exec", "--", "-c"])],
)
def test_codex_gets_its_options_where_the_users_own_do_not_discard_them(before, after):
    with prepared("codex", *before, *after, name='a "b"', context_window=64_000) as launch:
        assert launch.arguments[: len(before) + 2] == [*before, "-c", 'model_provider="streamsig"']
        assert launch.arguments[-len(after) - 3 :] == [r'model="a \"b\""', "-c", "model_context_window=64000", *after]


@pytest.fixture
def gemini_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GEMINI_CLI_HOME", str(tmp_path))
    (tmp_path / ".gemini").mkdir()
    return tmp_path / ".gemini"


@pytest.mark.parametrize(("window", "threshold"), [(131_072, 0.0375), (2_000_000, 0.3), (None, 0.3)])
def test_gemini_cli_gets_a_changed_copy_of_the_settings(window, threshold, gemini_folder):
    text = """\ufeff{ // mine
        "security": {"auth": {"selectedType": "oauth-personal"}, "disableYoloMode": true}, /* "a" */
        "model": {"compressionThreshold": 0.3}, "url": "http://a/*b*/" }"""
    (gemini_folder / "settings.json").write_text(text, encoding="utf-8")
    with prepared("gemini", context_window=window) as launch:
        settings = json.loads(Path(launch.variables["GEMINI_CLI_HOME"], ".gemini/settings.json").read_text())
    login = {"selectedType": "gemini-api-key", "enforcedType": "gemini-api-key"}
    assert settings == {
        "security": {"auth": login, "disableYoloMode": True},
        "model": {"compressionThreshold": threshold},
        "url": "http://a/*b*/",
    }
    assert (gemini_folder / "settings.json").read_text(encoding="utf-8") == text


@pytest.mark.parametrize(("window", "tokens"), [(64_000, ["12800", "6400"]), (400_000, [])])
def test_gemini_cli_hides_old_results_sooner_in_a_small_window(window, tokens, gemini_folder):
    with prepared("gemini", context_window=window) as launch:
        flags = json.loads(Path(launch.variables["GEMINI_EXP"]).read_text())["flags"]
    assert [flag["intValue"] for flag in flags] == tokens


def test_gemini_cli_reads_the_users_files_and_what_it_saves_is_kept(gemini_folder):
    (gemini_folder / "GEMINI.md").write_text("mine")
    saved = "tmp/chat.json", "projects.json", "acknowledgments/agents.json"
    with prepared("gemini") as launch:
        linked = Path(launch.variables["GEMINI_CLI_HOME"], ".gemini")
        assert (linked / "GEMINI.md").read_text() == "mine"
        (linked / "acknowledgments").mkdir()
        for name in saved:
            (linked / name).write_text(name)
    assert all((gemini_folder / name).read_text() == name for name in saved)
    assert (gemini_folder / "GEMINI.md").exists() and not (gemini_folder / "settings.json").exists()


@pytest.mark.parametrize("text", ["{", "[]", '{"security": 1}'])
def test_broken_gemini_settings_are_named(text, gemini_folder):
    (gemini_folder / "settings.json").write_text(text)
    with pytest.raises(UsageError, match=r"settings\.json does not hold valid settings"), prepared("gemini"):
        pass
