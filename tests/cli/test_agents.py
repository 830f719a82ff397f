"""What each agent is told."""

import json
import tomllib
from pathlib import Path

import pytest

from streamsig import UsageError
from streamsig.cli.agents import AGENTS
from streamsig.cli.agents.agent import Choice, Launch, Models, Session
from streamsig.models import Traits

# Synthetic, in the shape of `codex debug models --bundled`.
OWN_ENTRIES = [
    {"slug": "gpt-new", "tool_mode": "code_mode_only", "priority": 1, "context_window": 272_000, "base": "write code"},
    {"slug": "gpt-old", "priority": 2, "context_window": 272_000, "base": "call tools", "upgrade": {"model": "x"}},
]


def prepared(agent, *arguments, output=b"", **models):
    return AGENTS[agent].prepare(Session("http://127.0.0.1:1", "token", Models(**models), arguments, lambda _: output))


def choice(name, model=None, **traits):
    return Choice(name, model or name, "host", Traits(**traits))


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
    with prepared("claude", name=name, choices=[choice(name)] if name else [], context_window=window) as launch:
        assert launch.variables["CLAUDE_CODE_AUTO_COMPACT_WINDOW"] == wanted


@pytest.mark.parametrize(
    ("before", "after"),
    [([], ["exec", "hi"]), (["-c", "a=1", "exec"], ["--config=b=2", "hi"]), ([], ["exec", "--", "-c"])],
)
def test_codex_gets_its_options_where_the_users_own_do_not_discard_them(before, after):
    with prepared("codex", *before, *after, name='a "b"', context_window=64_000) as launch:
        assert launch.arguments[: len(before) + 2] == [*before, "-c", 'model_provider="streamsig"']
        assert launch.arguments[-len(after) - 3 :] == [r'model="a \"b\""', "-c", "model_context_window=64000", *after]


@pytest.mark.parametrize("keeps_own", [False, True])
def test_claude_code_gets_the_picker_and_the_subagents_model(keeps_own):
    choices = [choice("big"), choice("fast", "tiny")]
    with prepared("claude", choices=choices, name="big", subagent_name="fast", keeps_own=keeps_own) as launch:
        rows = [{"model": "big", "description": "At host"}, {"model": "fast", "description": "tiny at host"}]
        assert json.loads(launch.arguments[1])["modelPicker"] == {
            "options": rows,
            "replaceBuiltInOptions": not keeps_own,
        }
        assert launch.variables["ANTHROPIC_DEFAULT_OPUS_MODEL"] == (None if keeps_own else "big")
        assert launch.variables["CLAUDE_CODE_SUBAGENT_MODEL"] == "fast"


def codex_settings(output=json.dumps({"models": OWN_ENTRIES}).encode(), **models):  # noqa: B008
    """Return the `-c` options, the catalog's entries by name, and the warnings."""
    with prepared("codex", output=output, **models) as launch:
        settings = tomllib.loads("\n".join(launch.arguments[1::2]))
        entries = json.loads(Path(path).read_text())["models"] if (path := settings.get("model_catalog_json")) else []
    assert not (path and Path(path).exists())
    return settings, {entry["slug"]: entry for entry in entries}, launch.warnings


def test_codex_gets_a_catalog_made_from_its_own():
    choices = [
        choice("big", context_window=1_000_000, max_output_tokens=64_000),
        choice("blind", takes_images=False),
        choice("alias", "gpt-new", context_window=1_000_000),
        choice("gpt-other", family="gpt", context_window=400_000, max_output_tokens=128_000),
    ]
    settings, entries, warnings = codex_settings(choices=choices, subagent_name="blind", context_window=400_000)
    assert [(name, entry["base"], entry["context_window"], entry["priority"]) for name, entry in entries.items()] == [
        ("big", "call tools", 1_000_000, 0),
        ("blind", "call tools", 272_000, 1),
        ("alias", "write code", 272_000, 2),
        ("gpt-other", "call tools", 272_000, 3),
    ]
    assert [name for name, entry in entries.items() if entry.get("input_modalities") == ["text"]] == ["blind"]
    assert entries["big"]["upgrade"] is None and entries["big"]["supports_search_tool"] is False
    assert settings["agents"] == {"default_subagent_model": "blind"}
    assert "model_context_window" not in settings and not warnings


def test_codex_keeps_its_own_models_and_default_if_they_are_routed():
    settings, entries, _ = codex_settings(choices=[choice("fast")], keeps_own=True, context_window=64_000)
    assert list(entries) == ["gpt-new", "gpt-old", "fast"] and entries["fast"]["priority"] > 1
    assert settings["model_context_window"] == 64_000


@pytest.mark.parametrize("output", [b"", b"usage: codex", b'{"models": 1}', b'{"models": [{"tool_mode": "code"}]}'])
def test_a_codex_without_a_catalog_still_starts(output):
    settings, entries, [warning] = codex_settings(output, choices=[choice("big")], context_window=64_000)
    assert not entries and settings["model_context_window"] == 64_000 and "update it" in warning


@pytest.mark.parametrize(
    ("agent", "name", "text"),
    [
        ("claude", ".claude/settings.json", '\ufeff{"model": "fast"}'),
        ("codex", ".codex/config.toml", '\ufeffmodel = "fast"'),
        ("gemini", ".gemini/settings.json", '{"model": {"name": "fast"}} // mine'),
    ],
)
def test_the_model_that_the_agent_saved_is_read(agent, name, text, tmp_path, monkeypatch):
    monkeypatch.setattr("os.environ", {"HOME": str(tmp_path)})
    assert AGENTS[agent].saved_model() == ""
    (tmp_path / name).parent.mkdir()
    for content, wanted in (text, "fast"), ("[", ""):
        (tmp_path / name).write_text(content, encoding="utf-8")
        assert AGENTS[agent].saved_model() == wanted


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


def test_gemini_cli_gets_the_picker_and_the_subagents_model(gemini_folder):
    (gemini_folder / "settings.json").write_text('{"agents": {"overrides": {"generalist": {"enabled": false}}}}')
    with prepared("gemini", choices=[choice("big"), choice("gemini-2.5-pro")], subagent_name="big") as launch:
        settings = json.loads(Path(launch.variables["GEMINI_CLI_HOME"], ".gemini/settings.json").read_text())
    rows = settings["modelConfigs"]["modelDefinitions"]
    assert {name: row.get("tier") for name, row in rows.items() if row["isVisible"]} == {
        "big": "custom",
        "gemini-2.5-pro": None,
    }
    assert rows["auto"] == {"isVisible": False} and settings["experimental"]["dynamicModelConfiguration"]
    assert settings["agents"]["overrides"]["generalist"] == {"enabled": False, "modelConfig": {"model": "big"}}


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
