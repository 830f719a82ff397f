"""Codex is set up by `-c` options, which outrank its configuration files."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile

from streamsig.cli.agents.agent import Agent, Launch, Session

_TOKEN_VARIABLE = "STREAMSIG_TOKEN"


@contextmanager
def _prepare(session: Session) -> Iterator[Launch]:
    settings = {
        "model_provider": "streamsig",
        "model_providers.streamsig.name": "streamsig",
        "model_providers.streamsig.base_url": f"{session.url}/v1",
        "model_providers.streamsig.env_key": _TOKEN_VARIABLE,
        "model_providers.streamsig.wire_api": "responses",
        "model": session.models.name,
        "model_context_window": session.models.context_window,
    }
    options: list[str] = []
    for name, value in settings.items():
        if value is not None:
            options += "-c", f"{name}={json.dumps(value, ensure_ascii=False)}"
    place = _place_for_options(session.arguments)
    yield Launch([*session.arguments[:place], *options, *session.arguments[place:]], {_TOKEN_VARIABLE: session.token})


def _place_for_options(arguments: Sequence[str]) -> int:
    """Return the index of the user's last `-c`, or 0. A `-c` after a subcommand discards all those before it."""
    options = takewhile(lambda argument: argument != "--", arguments)
    return max((index for index, option in enumerate(options) if option.startswith(("-c", "--config"))), default=0)


AGENT = Agent("@openai/codex", ("OPENAI_BASE_URL", "CODEX_API_KEY", "CODEX_ACCESS_TOKEN"), _prepare)
