"""Claude Code is set up by variables."""

from collections.abc import Iterator
from contextlib import contextmanager

from streamsig.cli.agents.agent import Agent, Launch, Models, Session

_CLOUDS = "BEDROCK", "MANTLE", "VERTEX", "FOUNDRY", "GATEWAY*", "ANTHROPIC_*"
_LOGINS = "ANTHROPIC_API_KEY", "ANTHROPIC_UNIX_SOCKET", "CLAUDE_CODE_OAUTH_*", "CLAUDE_CODE_API_KEY_FILE_DESCRIPTOR"
_MAIN_MODELS = "ANTHROPIC_MODEL", *(f"ANTHROPIC_DEFAULT_{alias}_MODEL" for alias in ("FABLE", "OPUS", "SONNET"))
_COMPACT_WINDOWS = range(100_000, 1_000_000)  # it rejects a smaller one, and assumes no larger one
_NO_AUTO_MODE = '{"disableAutoMode": "disable"}'  # that mode's safety check runs on Anthropic's own server


@contextmanager
def _prepare(session: Session) -> Iterator[Launch]:
    models = session.models
    variables = {
        "ANTHROPIC_BASE_URL": session.url,
        "ANTHROPIC_AUTH_TOKEN": session.token,  # it would ask before it used ANTHROPIC_API_KEY
        "CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST": 1,  # it then ignores the URLs, clouds and keys in settings files
        **dict.fromkeys(_MAIN_MODELS, models.name),
        "ANTHROPIC_DEFAULT_HAIKU_MODEL": models.small_name or models.name,
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": models.context_window,
        "CLAUDE_CODE_AUTO_COMPACT_WINDOW": _compact_window(models),
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": models.max_output_tokens,
    }
    yield Launch(["--settings", _NO_AUTO_MODE, *session.arguments], variables)


def _compact_window(models: Models) -> int | None:
    """Claude Code ignores `CLAUDE_CODE_MAX_CONTEXT_TOKENS` for a name that it knows, but still obeys this window."""
    may_know_name = models.name is None or "claude" in models.name
    return models.context_window if may_know_name and (models.context_window or 0) in _COMPACT_WINDOWS else None


AGENT = Agent("@anthropic-ai/claude-code", (*_LOGINS, *(f"CLAUDE_CODE_USE_{cloud}" for cloud in _CLOUDS)), _prepare)
