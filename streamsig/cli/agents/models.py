"""Works out what to tell an agent about the models behind a proxy."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import pairwise

from msgspec.structs import replace

from streamsig.cli.agents.agent import Models
from streamsig.errors import StreamsigError
from streamsig.gateway.config import Config
from streamsig.gateway.survey import served_model

_USUAL_OUTPUT_TOKENS = 32_000


def models_for(config: Config, arguments: Sequence[str], context_window: int | None) -> Models:
    """Where the agent's requests may reach several models, return the limits that suit all of them."""
    choices = [one for one in config.upstreams if not (one.fallback or one.search)] or config.upstreams
    takes_everything = "*" in choices[0].match
    if takes_everything:
        choices = choices[:1]
    asked = _model_option(arguments)
    served = [served_model([replace(one, match=("*",))], asked, config.traits) for one in choices]
    if asked:
        with suppress(StreamsigError):  # it may be an alias, which the agent expands before it asks
            served = [served_model(config.upstreams, asked, config.traits)]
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
