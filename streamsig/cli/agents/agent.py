"""What all agents share: their description, their environment, and what they are told about the models."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from fnmatch import fnmatchcase
from itertools import pairwise

from msgspec import Struct

from streamsig.gateway.catalog import Catalog
from streamsig.gateway.config import Config

HOST = "127.0.0.1"
_USUAL_OUTPUT_TOKENS = 32_000


class Models(Struct, frozen=True):
    """What an agent is told about the upstream. None leaves the agent's own choice."""

    name: str | None = None
    """It is set only if this one model serves the whole conversation."""
    small_name: str | None = None
    context_window: int | None = None
    max_output_tokens: int | None = None


class Session(Struct, frozen=True):
    url: str
    token: str
    models: Models
    arguments: Sequence[str]
    """The user's own arguments for the agent."""

    def __repr__(self) -> str:
        return f"<Session at {self.url}>"


class Launch(Struct, frozen=True):
    arguments: Sequence[str]
    """Every user of the machine can read these, so they never hold the token."""
    variables: Mapping[str, str | int | None]
    """A variable that is None stays as the user has it."""

    def __repr__(self) -> str:
        return f"<Launch {self.arguments}>"


class Agent(Struct, frozen=True):
    package: str
    """The npm package that installs it."""
    bypassing_variables: tuple[str, ...]
    """Patterns of the variables that would give it another server or login."""
    prepare: Callable[[Session], AbstractContextManager[Launch]]
    """The context lasts while the agent runs."""

    def environment(self, inherited: Mapping[str, str], key_names: Collection[str], launch: Launch) -> dict[str, str]:
        """Return the user's environment with the launch's variables, and without keys or ways around the proxy."""
        kept = {name: value for name, value in inherited.items() if not (name in key_names or self._bypasses(name))}
        added = {name: str(value) for name, value in launch.variables.items() if value is not None}
        return kept | added | _direct_to_loopback(inherited)

    def _bypasses(self, variable: str) -> bool:
        return any(fnmatchcase(variable, pattern) for pattern in self.bypassing_variables)


def _direct_to_loopback(inherited: Mapping[str, str]) -> dict[str, str]:
    """Programs differ in which spelling of `NO_PROXY` they prefer, so both get every host."""
    names = "NO_PROXY", "no_proxy"
    hosts = [host.strip() for name in names for host in inherited.get(name, "").split(",") if host.strip()]
    return dict.fromkeys(names, "*" if "*" in hosts else ",".join(dict.fromkeys([*hosts, HOST])))


def models_for(config: Config, arguments: Sequence[str], context_window: int | None) -> Models:
    """Where the agent's requests may reach several models, return the limits that suit all of them."""
    choices = [one for one in config.upstreams if not (one.fallback or one.search)] or config.upstreams
    takes_everything = "*" in choices[0].match
    if takes_everything:
        choices = choices[:1]
    asked = _model_option(arguments)
    catalog = Catalog.of(config.upstreams, config.traits)
    found = (asked and catalog.serving(asked)[:1]) or catalog.first_choices()[: len(choices)]
    served = [model.traits for model in found]
    window = context_window or _least(model.context_window for model in served)
    output_tokens = _output_limit(_least(model.max_output_tokens for model in served), window)
    if not takes_everything:
        return Models(None, None, window, output_tokens)
    return Models(choices[0].model, choices[0].small_model, window, output_tokens)


def _model_option(arguments: Sequence[str]) -> str:
    """Return the model that the agent's own arguments name, or "". All three agents spell the option alike."""
    words = [word for argument in arguments for word in argument.split("=", 1)]
    names = [value for option, value in pairwise(words) if option in ("-m", "--model")]
    return names[-1] if names else ""


def _least(limits: Iterable[int | None]) -> int | None:
    return min(filter(None, limits), default=None)


def _output_limit(cap: int | None, window: int | None) -> int | None:
    """Most hosts count the output limit against the window, so it must leave room for the conversation."""
    if not window or (cap and cap <= window // 2):
        return cap
    return min(window // 4, _USUAL_OUTPUT_TOKENS)
