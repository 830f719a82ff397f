"""Decides which models an agent is offered and starts on, and adds the routes that this needs."""

import glob
from collections.abc import Iterable, Sequence
from itertools import pairwise

from msgspec import Struct
from msgspec.structs import replace

from streamsig.cli.agents.agent import ROOMY_WINDOW, Agent, Choice, Models
from streamsig.errors import UsageError, excerpt
from streamsig.gateway.catalog import Catalog, ServedModel
from streamsig.gateway.config import Config
from streamsig.gateway.upstreams import Upstream

_USUAL_OUTPUT_TOKENS = 32_000


class Selection(Struct, frozen=True):
    """The names that an agent is to ask for."""

    asked: str
    """The model that the agent's own arguments name, if any."""
    start: str | None
    """None leaves the agent's own choice."""
    subagent: str | None
    keeps_own: bool
    """True if the routes are meant for the models of the agent's vendor too."""

    @property
    def first(self) -> str:
        """The name in the agent's first request, or "" if the agent chooses it."""
        return self.asked or self.start or ""


def select(agent: Agent, config: Config, arguments: Sequence[str], subagent: str | None) -> Selection:
    catalog, asked = Catalog.of(config.upstreams), _model_option(arguments)
    names = catalog.named()
    usual = [served[0] if (served := catalog.serving(name)) else None for name in agent.usual_models]
    is_kept = [bool(one and not _replaces_every_name(one.upstream)) for one in usual]
    # With one model for everything, a choice that the agent saved in another run must not outrank it.
    saved = "" if _replaces_every_name(catalog.first_choices()[0].upstream) else agent.saved_model()
    start = next((name for name in (asked, saved, agent.usual_models[0]) if name in names), None)
    if start is None and not (is_kept[0] or (saved and any(is_kept))):
        start = usual[0].name if usual[0] and usual[0].name in names else next(iter(names), None)
    keeps_own = any(kept and name not in names for kept, name in zip(is_kept, agent.usual_models, strict=True))
    return Selection(asked, start, subagent, keeps_own)


def _replaces_every_name(upstream: Upstream) -> bool:
    return "*" in upstream.match and bool(upstream.model)


def _model_option(arguments: Sequence[str]) -> str:
    """Return the model that the agent's own arguments name, or "". All three agents spell the option alike."""
    words = [word for argument in arguments for word in argument.split("=", 1)]
    names = [value for option, value in pairwise(words) if option in ("-m", "--model")]
    return names[-1] if names else ""


def with_subagent_route(config: Config, name: str | None) -> Config:
    """Let the subagents' model keep its name at an upstream that replaces every other."""
    if name is None:
        return config
    if not (name.strip() and name.isprintable()):
        raise UsageError("--subagent-model must be the name of a model")
    if not (served := Catalog.of(config.upstreams).serving(name)):
        raise UsageError(f"--subagent-model: no upstream serves {excerpt(name)}; give it a `match` in the routing file")
    if served[0].name == name or not _replaces_every_name(served[0].upstream):
        return config
    copies = _copies(served, "subagents", match=(glob.escape(name),), model=name, small_model=None)
    return _inserted(config, config.upstreams.index(served[0].upstream), copies)


def with_side_routes(config: Config, agent: Agent, selection: Selection) -> Config:
    """Send the vendor's names that no route serves to the first model. Agents use them to compact, search and more."""
    catalog = Catalog.of(config.upstreams)
    served, last = catalog.serving(selection.first), catalog.first_choices()[-1].upstream
    if not (selection.first and served) or any("*" in one.upstream.match for one in catalog.first_choices()):
        return config
    copies = _copies(served, "side calls", match=agent.own_names)
    named = [replace(copy, model=copy.model or served[0].name) for copy in copies]
    return _inserted(config, config.upstreams.index(last) + 1, named)


def _copies(served: Sequence[ServedModel], purpose: str, **changes: object) -> list[Upstream]:
    """Return changed copies of the usual upstream and the other members of its pool. They form a pool of their own."""
    usual = served[0].upstream
    members = [one.upstream for one in served if one.upstream.pool == usual.pool] if usual.pool else [usual]
    return [replace(member, pool=usual.pool and f"{usual.pool} for {purpose}", **changes) for member in members]


def _inserted(config: Config, place: int, upstreams: Sequence[Upstream]) -> Config:
    return replace(config, upstreams=[*config.upstreams[:place], *upstreams, *config.upstreams[place:]])


def models_for(agent: Agent, config: Config, selection: Selection) -> Models:
    """Return what the agent is told. `config` has the added routes, and the windows that the hosts gave."""
    catalog = Catalog.of(config.upstreams, config.traits)
    names = dict.fromkeys(filter(None, (selection.start, selection.asked, *catalog.named(), selection.subagent)))
    choices = [_choice(name, served) for name in names if (served := catalog.serving(name))]
    small = next((one.name for one in catalog.serving(agent.small_model)[:1]), None)
    reachable = [model.traits for model in _reachable(catalog, selection)]
    window = _least(traits.context_window for traits in reachable)
    return Models(
        choices=choices,
        name=selection.start,
        small_name=small if small in names else None,
        subagent_name=selection.subagent,
        keeps_own=selection.keeps_own,
        context_window=window,
        max_output_tokens=_output_limit(_least(traits.max_output_tokens for traits in reachable), window),
    )


def _choice(name: str, served: Sequence[ServedModel]) -> Choice:
    usual, takes_images = served[0], any(model.traits.takes_images for model in served)
    return Choice(name, usual.name, usual.upstream.name, replace(usual.traits, takes_images=takes_images))


def _reachable(catalog: Catalog, selection: Selection) -> list[ServedModel]:
    """Return the models whose limits must hold, for an agent that takes only one window."""
    first = catalog.serving(selection.first)[:1] if selection.first else []
    if selection.asked and first:
        return first
    others = []
    for model in catalog.first_choices():
        if model.upstream.match != (glob.escape(selection.subagent or ""),):
            others.append(model)
        if "*" in model.upstream.match:
            break
    # A tiny model is there for titles, and must not shrink the window of the one that does the work.
    roomy = [model for model in others if (model.traits.context_window or ROOMY_WINDOW) >= ROOMY_WINDOW]
    return first + roomy or others


def _least(limits: Iterable[int | None]) -> int | None:
    return min(filter(None, limits), default=None)


def _output_limit(cap: int | None, window: int | None) -> int | None:
    """Most hosts count the output limit against the window, so it must leave room for the conversation."""
    if not window or (cap and cap <= window // 2):
        return cap
    return min(window // 4, _USUAL_OUTPUT_TOKENS)
