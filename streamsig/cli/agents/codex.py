"""Codex is set up by `-c` options, which outrank its configuration files.

Its tools, instructions and window depend on the model's entry in its catalog. For a model that the catalog lacks, its
instructions demand a tool that it does not declare. So it is given a catalog that is made from its own.
"""

import json
import os
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryDirectory

from streamsig.cli.agents.agent import Agent, Choice, Launch, Models, Session
from streamsig.errors import StreamsigError
from streamsig.formats.access import objects, text_at
from streamsig.formats.jsonio import JSONObject, dumps, load_object

_TOKEN_VARIABLE = "STREAMSIG_TOKEN"
_NO_CATALOG = "this Codex gave no model catalog to start from, so its edits may fail: update it"
_NO_OFFERS: JSONObject = {"upgrade": None, "availability_nux": None}  # these would offer a model that is not routed
_ONLY_AT_OPENAI: JSONObject = {
    "supports_search_tool": False,
    "support_verbosity": False,
    "service_tiers": [],
    "additional_speed_tiers": [],
}


@contextmanager
def _prepare(session: Session) -> Iterator[Launch]:
    models = session.models
    catalog = _catalog(_own_entries(session), models) if models.choices else []
    with TemporaryDirectory(prefix="streamsig-") as folder:
        path = Path(folder, "models.json")
        path.write_bytes(dumps({"models": catalog}))
        settings = {
            "model_provider": "streamsig",
            "model_providers.streamsig.name": "streamsig",
            "model_providers.streamsig.base_url": f"{session.url}/v1",
            "model_providers.streamsig.env_key": _TOKEN_VARIABLE,
            "model_providers.streamsig.wire_api": "responses",
            "model_catalog_json": str(path) if catalog else None,
            "agents.default_subagent_model": models.subagent_name,
            "model": models.name,
            # This lowers the window of every entry.
            "model_context_window": models.context_window if models.keeps_own or not catalog else None,
        }
        options: list[str] = []
        for name, value in settings.items():
            if value is not None:
                options += "-c", f"{name}={json.dumps(value, ensure_ascii=False)}"
        place = _place_for_options(session.arguments)
        arguments = [*session.arguments[:place], *options, *session.arguments[place:]]
        warnings = [_NO_CATALOG] if models.choices and not catalog else []
        yield Launch(arguments, {_TOKEN_VARIABLE: session.token}, warnings)


def _own_entries(session: Session) -> dict[str, JSONObject]:
    with suppress(StreamsigError):
        catalog = load_object(session.ask(["debug", "models", "--bundled"]))
        return {text_at(entry, "slug"): entry for _, entry in objects(catalog, "models")}
    return {}


def _catalog(own: dict[str, JSONObject], models: Models) -> list[JSONObject]:
    """An entry with a `tool_mode` has the model write code that calls the tools, which only OpenAI's have learnt."""
    plain = next((entry for entry in own.values() if not entry.get("tool_mode")), None)
    if plain is None:
        return []
    entries = {choice.name: _entry(choice, own.get(choice.model), plain) for choice in models.choices}
    if not models.keeps_own:
        return [entry | {"priority": rank} for rank, entry in enumerate(entries.values())]
    return list((own | entries).values())  # their priorities stay, since those choose Codex's default


def _entry(choice: Choice, own: JSONObject | None, plain: JSONObject) -> JSONObject:
    traits, window = choice.traits, choice.traits.context_window
    entry = (own or plain | _ONLY_AT_OPENAI) | _NO_OFFERS
    entry |= {"slug": choice.name, "display_name": choice.name, "description": choice.description, "visibility": "list"}
    if not traits.takes_images:
        entry["input_modalities"] = ["text"]  # a pasted image then becomes its path
    if window and own:  # a known model's own window may be below its limit, because longer prompts cost more
        entry |= {key: min(own.get(key) or window, window) for key in ("context_window", "max_context_window")}
    elif window:
        reserved = traits.max_output_tokens or 0  # OpenAI keeps that much of the window for the output
        usable = window - reserved if traits.family == "gpt" and reserved <= window // 2 else window
        entry |= {"context_window": usable, "max_context_window": usable}
    return entry


def _place_for_options(arguments: Sequence[str]) -> int:
    """Return the index of the user's last `-c`, or 0. A `-c` after a subcommand discards all those before it."""
    options = takewhile(lambda argument: argument != "--", arguments)
    return max((index for index, option in enumerate(options) if option.startswith(("-c", "--config"))), default=0)


def _saved_model() -> str:
    folder = Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex")
    with suppress(OSError, ValueError):
        return text_at(tomllib.loads((folder / "config.toml").read_text(encoding="utf-8-sig")), "model")
    return ""


AGENT = Agent(
    package="@openai/codex",
    bypassing_variables=("OPENAI_BASE_URL", "CODEX_API_KEY", "CODEX_ACCESS_TOKEN"),
    prepare=_prepare,
    first_prompt_tokens=11_000,
    own_names=("gpt-*", "codex-*"),
    usual_models=("gpt-6.3-astra", "gpt-5.5"),
    small_model="gpt-5.4-mini",
    saved_model=_saved_model,
)
