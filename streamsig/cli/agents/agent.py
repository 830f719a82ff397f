"""The description of an agent, and the part of its environment that all agents share."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from fnmatch import fnmatchcase

from msgspec import Struct

HOST = "127.0.0.1"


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
