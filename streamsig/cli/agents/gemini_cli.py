"""Gemini CLI takes its login, its models and its point of compaction only from a settings file.

It accepts an extra settings file only from root. So it gets a temporary home folder, in which the settings are a
changed copy and everything else is a link to the user's own.
"""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory

from streamsig.cli.agents.agent import Agent, Launch, Models, Session
from streamsig.errors import UsageError
from streamsig.formats.access import text_at
from streamsig.formats.jsonio import JSONObject

_FOLDER, _SETTINGS = ".gemini", "settings.json"
_HISTORY_FOLDERS = "tmp", "history"
_KEY_LOGIN = "gemini-api-key"
_ASSUMED_WINDOW, _USUAL_THRESHOLD = 1_048_576, 0.5  # by default, it compacts at this share of this window
_KEPT_RESULTS_FLAG, _HIDDEN_RESULTS_FLAG = 45758817, 45758818
_USUAL_KEPT_TOKENS = 50_000
_SUBAGENTS = "generalist", "codebase_investigator", "cli_help"
# It has no switch that hides its own rows, so each is hidden by name. A row that a later version adds will show.
_OWN_ROWS = (
    *("auto", "gemini-3.1-pro-preview", "gemini-3-pro-preview", "gemini-3-flash-preview", "gemini-3.8-flash"),
    *("gemini-3.5-flash", "gemini-3.5-flash-lite", "gemini-3.1-flash-lite", "gemini-2.5-pro", "gemini-2.5-flash"),
    *("gemini-2.5-flash-lite", "gemma-4-31b-it", "gemma-4-26b-a4b-it"),
)
_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*")|//[^\n]*|/\*.*?\*/', re.S)


@contextmanager
def _prepare(session: Session) -> Iterator[Launch]:
    home = _home()
    window = min(session.models.context_window or _ASSUMED_WINDOW, _ASSUMED_WINDOW)
    settings = _changed_settings(home / _FOLDER / _SETTINGS, window, session.models)
    with _linked_home(home) as linked_home:
        (linked_home / _FOLDER / _SETTINGS).write_text(settings)
        with NamedTemporaryFile("w", dir=linked_home, delete=False) as flags:
            json.dump({"flags": _masking_flags(window)}, flags)
        trusted_folders = os.environ.get("GEMINI_CLI_TRUSTED_FOLDERS_PATH") or home / _FOLDER / "trustedFolders.json"
        variables = {
            "GOOGLE_GEMINI_BASE_URL": session.url,
            "GEMINI_API_KEY": session.token,
            "GEMINI_MODEL": session.models.name,
            "GEMINI_EXP": os.environ.get("GEMINI_EXP") or flags.name,
            "GEMINI_CLI_HOME": str(linked_home),
            "GEMINI_CLI_TRUSTED_FOLDERS_PATH": str(trusted_folders),
        }
        yield Launch(session.arguments, variables)


def _home() -> Path:
    return Path(os.environ.get("GEMINI_CLI_HOME") or Path.home()).absolute()


def _read_settings(path: Path) -> JSONObject:
    text = path.read_text(encoding="utf-8-sig") if path.exists() else ""
    settings: JSONObject = json.loads(_STRING_OR_COMMENT.sub(r"\1", text).strip() or "{}")
    return settings


def _saved_model() -> str:
    with suppress(OSError, ValueError):
        return os.environ.get("GEMINI_MODEL") or text_at(_read_settings(_home() / _FOLDER / _SETTINGS), "model", "name")
    return ""


def _changed_settings(path: Path, window: int, models: Models) -> str:
    """Return the user's settings, with the key as the login and compaction at their share of the real window."""
    try:
        settings = _read_settings(path)
        login = _table(settings, "security", "auth")
        login["selectedType"] = _KEY_LOGIN
        login.setdefault("enforcedType", _KEY_LOGIN)  # a project's other login then fails, and cannot skip the proxy
        model = _table(settings, "model")
        share = model.get("compressionThreshold") or _USUAL_THRESHOLD
        model["compressionThreshold"] = share * window / _ASSUMED_WINDOW
        _offer(models, settings)
    except (ValueError, TypeError, AttributeError) as error:
        raise UsageError(f"{path} does not hold valid settings: {error}") from None
    return json.dumps(settings, indent=2)


def _offer(models: Models, settings: JSONObject) -> None:
    """Put the models in the picker, and give the subagents theirs."""
    if models.choices:
        _table(settings, "experimental")["dynamicModelConfiguration"] = True
        for name in () if models.keeps_own else _OWN_ROWS:
            _table(settings, "modelConfigs", "modelDefinitions", name)["isVisible"] = False
    for choice in models.choices:
        row = _table(settings, "modelConfigs", "modelDefinitions", choice.name)
        row |= {"isVisible": True, "dialogDescription": choice.description}
        if choice.name not in _OWN_ROWS:  # the tier of a model that it knows decides how it treats that model
            row.setdefault("tier", "custom")
    for name in _SUBAGENTS if models.subagent_name else ():
        _table(settings, "agents", "overrides", name, "modelConfig")["model"] = models.subagent_name


def _table(settings: JSONObject, *keys: str) -> JSONObject:
    for key in keys:
        settings = settings.setdefault(key, {})
    return settings


def _masking_flags(window: int) -> list[dict[str, object]]:
    """Gemini CLI compacts only between prompts. Within one it hides old tool results, too late for a small window."""
    kept = window // 5
    tokens = {_KEPT_RESULTS_FLAG: kept, _HIDDEN_RESULTS_FLAG: kept // 2} if kept < _USUAL_KEPT_TOKENS else {}
    return [{"flagId": flag, "intValue": str(count)} for flag, count in tokens.items()]


@contextmanager
def _linked_home(home: Path) -> Iterator[Path]:
    """Yield a home folder without settings. What Gemini CLI saves beside the links is moved to `home` at the end."""
    for name in _HISTORY_FOLDERS:
        (home / _FOLDER / name).mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="streamsig-") as folder:
        linked = Path(folder)
        _link_entries(home, linked, but=_FOLDER)
        _link_entries(home / _FOLDER, linked / _FOLDER, but=_SETTINGS)
        yield linked
        for saved in (linked / _FOLDER).iterdir():
            if saved.is_symlink() or saved.name.startswith(_SETTINGS):
                continue
            if saved.is_dir():
                shutil.copytree(saved, home / _FOLDER / saved.name, symlinks=True, dirs_exist_ok=True)
            else:
                shutil.copy(saved, home / _FOLDER / saved.name)


def _link_entries(source: Path, target: Path, but: str) -> None:
    target.mkdir(exist_ok=True)
    for entry in source.iterdir():
        if entry.name != but:
            (target / entry.name).symlink_to(entry, entry.is_dir())


AGENT = Agent(
    package="@google/gemini-cli",
    bypassing_variables=("GOOGLE_API_KEY", "GOOGLE_GENAI_USE_*", "GEMINI_CLI_AUTH_OVERRIDE"),
    prepare=_prepare,
    first_prompt_tokens=8_700,
    own_names=("gemini-*",),
    usual_models=("gemini-3.1-pro-preview", "gemini-3.8-flash"),
    small_model="gemini-3.5-flash-lite",
    saved_model=_saved_model,
)
