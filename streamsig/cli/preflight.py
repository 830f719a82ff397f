"""Checks the upstreams before an agent starts. An agent shows their faults late, or in words that mislead."""

import glob
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import cast

from msgspec.structs import replace

from streamsig.cli.agents.agent import ROOMY_WINDOW, Agent
from streamsig.cli.agents.choosing import Selection
from streamsig.errors import UsageError
from streamsig.gateway.catalog import Catalog, ServedModel
from streamsig.gateway.config import Config
from streamsig.gateway.upstreams import Upstream, serves
from streamsig.http.probing import Health, probe
from streamsig.models import Traits, traits_of


class Preflight:
    """Making one asks the hosts, and raises if the agent could not work. Then `config` holds what they said."""

    def __init__(self, config: Config, agent: Agent, selection: Selection) -> None:
        self.config, self._agent = config, agent
        self.warnings: list[str] = []
        catalog = Catalog.of(config.upstreams)
        main = _main_models(catalog, agent, selection)
        names = filter(None, (selection.subagent, *catalog.named()))
        self._models = [*main, *(model for name in names for model in catalog.serving(name)), *catalog.first_choices()]
        self._health = self._ask(main)

        self._require(main, selection.first)
        if selection.subagent:
            self._require(catalog.serving(selection.subagent), selection.subagent)
        self.warnings += dict.fromkeys(health.problem for health in self._health.values() if health.problem)
        self._take_windows(self._working(main))

    def _ask(self, main: Sequence[ServedModel]) -> dict[Upstream, Health]:
        wanted: dict[Upstream, list[str]] = {upstream: [] for upstream in self.config.upstreams}
        for model in self._models:
            wanted[model.upstream].append(model.name)
        health = probe(wanted, to_load=(main[0].upstream, main[0].name))
        spare = next((model for model in main if not health[model.upstream].problem), main[0])
        if spare is not main[0] and spare.name not in health[spare.upstream].windows:
            health |= probe({spare.upstream: wanted[spare.upstream]}, to_load=(spare.upstream, spare.name))
        return health

    def _working(self, served: Sequence[ServedModel]) -> ServedModel:
        for model in served:
            if not self._health[model.upstream].problem:
                return model
        raise UsageError("; ".join(dict.fromkeys(self._health[model.upstream].problem for model in served)))

    def _require(self, served: Sequence[ServedModel], name: str) -> None:
        """Raise unless one of them works. The gateway does not fall back after a wrong key, so that is done here."""
        usual, spare = served[0].upstream, self._working(served).upstream
        if not (spare.fallback and self._health[usual].is_key_problem):
            return
        match = [pattern for pattern in usual.match if serves(spare, pattern)] + [glob.escape(name)] * bool(name)
        upstreams = list(self.config.upstreams)
        upstreams.insert(upstreams.index(usual), replace(spare, fallback=False, pool=None, match=match or spare.match))
        self.config = replace(self.config, upstreams=upstreams)

    def _take_windows(self, main: ServedModel) -> None:
        """A window that the user gave outranks the host's, which outranks the table's."""
        found: defaultdict[str, list[int]] = defaultdict(list)
        only_the_users = {**self.config.traits, "**": Traits()}  # blank traits take the place of the table
        for upstream, name in dict.fromkeys((model.upstream, model.name) for model in self._models):
            health, is_main = self._health[upstream], (upstream, name) == (main.upstream, main.name)
            if not (window := health.windows.get(name)):
                continue
            given = traits_of(name, only_the_users).context_window
            if complaint := self._complaint(window, given):
                message = f"{name or upstream.name} has a window of {window:,} tokens, {complaint}: {health.cure}"
                if is_main and window < self._agent.first_prompt_tokens and not given:
                    raise UsageError(message)
                self.warnings.append(message)
            if not given and (is_main or (name and not upstream.fallback)):
                found[glob.escape(name) or "*"].append(window)
        self.config = with_windows(self.config, {pattern: min(windows) for pattern, windows in found.items()})

    def _complaint(self, window: int, given: int | None) -> str:
        prompt = f"the agent's first prompt takes about {self._agent.first_prompt_tokens:,}"
        if window < ROOMY_WINDOW:
            return f"and {prompt}"
        return f"not the {given:,} that you gave" if given and given > window else ""


def _main_models(catalog: Catalog, agent: Agent, selection: Selection) -> list[ServedModel]:
    """Return the models that may answer the agent's first request. One has no name if the agent chooses that."""
    if selection.first and (served := catalog.serving(selection.first)):
        return served
    guess = agent.usual_models[0]
    served = [replace(model, name="") if model.name == guess else model for model in catalog.serving(guess)]
    return served or catalog.first_choices()


def with_windows(config: Config, windows: Mapping[str, int]) -> Config:
    """Return the configuration with a window for the models that match each pattern."""
    tables = cast("Mapping[str, Mapping[str, object]]", config.traits)  # a file holds only tables
    changed = {pattern: {**tables.get(pattern, {}), "context_window": window} for pattern, window in windows.items()}
    return replace(config, traits={**tables, **changed})
