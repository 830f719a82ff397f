"""Claude Code is set up by variables, and by settings on its command line."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from streamsig.cli.agents.agent import Agent, Launch, Models, Session
from streamsig.formats.access import text_at

_CLOUDS = "BEDROCK", "MANTLE", "VERTEX", "FOUNDRY", "GATEWAY*", "ANTHROPIC_*"
_LOGINS = "ANTHROPIC_API_KEY", "ANTHROPIC_UNIX_SOCKET", "CLAUDE_CODE_OAUTH_*", "CLAUDE_CODE_API_KEY_FILE_DESCRIPTOR"
_ALIASES = [f"ANTHROPIC_DEFAULT_{alias}_MODEL" for alias in ("FABLE", "OPUS", "SONNET")]
_COMPACT_WINDOWS = range(100_000, 1_000_000)  # it rejects a smaller one, and assumes no larger one


@contextmanager
def _prepare(session: Session) -> Iterator[Launch]:
    models = session.models
    variables = {
        "ANTHROPIC_BASE_URL": session.url,
        "ANTHROPIC_AUTH_TOKEN": session.token,  # it would ask before it used ANTHROPIC_API_KEY
        "CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST": 1,  # it then ignores the URLs, clouds and keys in settings files
        "ANTHROPIC_MODEL": models.name,
        **dict.fromkeys(_ALIASES, None if models.keeps_own else models.name),
        "ANTHROPIC_DEFAULT_HAIKU_MODEL": models.small_name,
        "CLAUDE_CODE_SUBAGENT_MODEL": models.subagent_name,
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": models.context_window,
        "CLAUDE_CODE_AUTO_COMPACT_WINDOW": _compact_window(models),
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": models.max_output_tokens,
    }
    yield Launch(["--settings", json.dumps(_settings(models)), *session.arguments], variables)


def _settings(models: Models) -> dict[str, object]:
    settings: dict[str, object] = {"disableAutoMode": "disable"}  # its safety check runs on Anthropic's own server
    if rows := [{"model": choice.name, "description": choice.description} for choice in models.choices]:
        settings["modelPicker"] = {"options": rows, "replaceBuiltInOptions": not models.keeps_own}
    return settings


def _compact_window(models: Models) -> int | None:
    """Claude Code ignores `CLAUDE_CODE_MAX_CONTEXT_TOKENS` for a name that it knows, but still obeys this window."""
    may_know_name = models.keeps_own or models.name is None or any("claude" in one.name for one in models.choices)
    return models.context_window if may_know_name and (models.context_window or 0) in _COMPACT_WINDOWS else None


def _saved_model() -> str:
    folder = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")
    with suppress(OSError, ValueError):
        return os.environ.get("ANTHROPIC_MODEL") or text_at(
            json.loads((folder / "settings.json").read_bytes()), "model"
        )
    return ""


AGENT = Agent(
    package="@anthropic-ai/claude-code",
    bypassing_variables=(*_LOGINS, *(f"CLAUDE_CODE_USE_{cloud}" for cloud in _CLOUDS)),
    prepare=_prepare,
    first_prompt_tokens=12_300,
    own_names=("claude-*",),
    usual_models=("claude-opus-5-5", "claude-sonnet-5-5"),
    small_model="claude-haiku-4-5",
    saved_model=_saved_model,
)
