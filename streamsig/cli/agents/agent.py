"""The description of an agent, what it is told, and the part of its environment that all agents share."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from fnmatch import fnmatchcase

from msgspec import Struct

from streamsig.models import Traits

HOST = "127.0.0.1"
ROOMY_WINDOW = 32_000
"""In a smaller window, an agent's own prompt leaves little room for the work."""


class Choice(Struct, frozen=True):
    """A row of the agent's model picker."""

    name: str
    model: str
    """The upstream's model that this name gets."""
    upstream: str
    traits: Traits

    @property
    def description(self) -> str:
        return f"At {self.upstream}" if self.model == self.name else f"{self.model} at {self.upstream}"


class Models(Struct, frozen=True, kw_only=True):
    """What an agent is told about the upstreams. None leaves the agent's own choice."""

    choices: Sequence[Choice] = ()
    keeps_own: bool = False
    """True if the agent's own models stay in its picker."""
    name: str | None = None
    """The model to start on."""
    small_name: str | None = None
    subagent_name: str | None = None
    context_window: int | None = None
    """The limits suit every model that the conversation may move to."""
    max_output_tokens: int | None = None


class Session(Struct, frozen=True):
    url: str
    token: str
    models: Models
    arguments: Sequence[str]
    """The user's own arguments for the agent."""
    ask: Callable[[Sequence[str]], bytes]
    """Runs the agent with these arguments, and returns its output, or nothing if it fails."""

    def __repr__(self) -> str:
        return f"<Session at {self.url}>"


class Launch(Struct, frozen=True):
    arguments: Sequence[str]
    """Every user of the machine can read these, so they never hold the token."""
    variables: Mapping[str, str | int | None]
    """A variable that is None stays as the user has it."""
    warnings: Sequence[str] = ()

    def __repr__(self) -> str:
        return f"<Launch {self.arguments}>"


class Agent(Struct, frozen=True, kw_only=True):
    package: str
    """The npm package that installs it."""
    bypassing_variables: tuple[str, ...]
    """Patterns of the variables that would give it another server or login."""
    prepare: Callable[[Session], AbstractContextManager[Launch]]
    """The context lasts while the agent runs."""
    first_prompt_tokens: int
    own_names: tuple[str, ...]
    """Patterns of the names of its vendor's models."""
    usual_models: tuple[str, ...]
    """Examples of those names, for trying the routes on. The first is its default."""
    small_model: str
    """An example of the names that it uses for titles."""
    saved_model: Callable[[], str]
    """Returns the model that the user's own settings choose, or nothing."""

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
