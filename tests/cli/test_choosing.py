"""Which models an agent is offered and starts on."""

import pytest
from msgspec.structs import replace

from streamsig import UsageError
from streamsig.cli.agents import AGENTS
from streamsig.cli.agents.choosing import models_for, select, with_side_routes, with_subagent_route
from streamsig.gateway.catalog import Catalog
from streamsig.gateway.config import Config
from streamsig.http import Upstream

TRAITS = {
    "big": {"context_window": 400_000, "max_output_tokens": 128_000},
    "small": {"context_window": 32_000, "max_output_tokens": 32_000, "takes_images": False},
    "tiny": {"context_window": 4096},
}
BIG, FAST = Upstream("chat", model="big", small_model="mini"), Upstream("chat", model="small", match="fast")
SMART, SPARE = Upstream("chat", model="big", match="smart"), Upstream("chat", model="spare", fallback=True)
OWN, TITLES = Upstream("claude", match="claude-*"), Upstream("chat", model="tiny", match="*haiku*")


def planned(*upstreams, arguments=(), subagent=None, saved=""):
    """Return what Claude Code is told, and a function that gives the models that serve a name."""
    agent, config = replace(AGENTS["claude"], saved_model=lambda: saved), Config(list(upstreams), TRAITS)
    selection = select(agent, config, arguments, subagent)
    config = with_side_routes(with_subagent_route(config, subagent), agent, selection)
    catalog = Catalog.of(config.upstreams)
    return models_for(agent, config, selection), lambda name: [model.name for model in catalog.serving(name)]


@pytest.mark.parametrize(
    ("upstreams", "arguments", "limits"),
    [
        ([BIG], [], (400_000, 128_000)),
        ([BIG, FAST], [], (400_000, 128_000)),
        ([BIG, replace(FAST, fallback=True)], [], (400_000, 128_000)),
        ([FAST, BIG], [], (32_000, 8000)),
        ([TITLES, BIG], [], (400_000, 128_000)),
        ([FAST, BIG], ["--model=other"], (400_000, 128_000)),
        ([FAST], ["-m", "alias"], (32_000, 8000)),
        ([Upstream("chat")], ["-m", "big"], (400_000, 128_000)),
        ([Upstream("chat")], [], (None, None)),
    ],
)
def test_the_limits_suit_every_model_that_the_agent_may_reach(upstreams, arguments, limits):
    models, _ = planned(*upstreams, arguments=arguments)
    assert (models.context_window, models.max_output_tokens) == limits


@pytest.mark.parametrize(
    ("upstreams", "saved", "start", "offered", "keeps_own"),
    [
        ([BIG], "", "big", ["big", "mini"], False),
        ([BIG], "mini", "big", ["big", "mini"], False),
        ([FAST, SMART], "", "fast", ["fast", "smart"], False),
        ([FAST, SMART], "smart", "smart", ["smart", "fast"], False),
        ([FAST, SMART], "opus", "fast", ["fast", "smart"], False),
        ([FAST, BIG, SPARE], "", "big", ["big", "fast", "mini"], False),
        ([FAST, OWN], "", None, ["fast"], True),
        ([FAST, OWN], "fast", "fast", ["fast"], True),
        ([FAST, replace(OWN, match="claude-sonnet-*")], "sonnet", None, ["fast"], True),
        ([Upstream("chat")], "", None, [], True),
    ],
)
def test_the_agent_starts_on_a_routed_model(upstreams, saved, start, offered, keeps_own):
    models, _ = planned(*upstreams, saved=saved)
    assert (models.name, [choice.name for choice in models.choices], models.keeps_own) == (start, offered, keeps_own)


def test_the_vendors_names_get_the_first_model_unless_they_have_a_route():
    models, serving = planned(SMART, TITLES, SPARE)
    assert serving("claude-sonnet-5") == ["big", "spare"] and serving("claude-haiku-5") == ["tiny", "spare"]
    assert serving("a-typo") == [] and models.small_name is None
    assert planned(SMART, arguments=["-m", "claude-opus-5"])[1]("claude-opus-5") == []
    assert planned(BIG)[0].small_name == "mini"


@pytest.mark.parametrize("name", ["small", "claude-haiku-5", "odd[1m]"])
def test_the_subagents_model_keeps_its_name_and_the_fallback(name):
    models, serving = planned(BIG, SPARE, subagent=name)
    assert serving(name) == [name, "spare"] and serving("any") == ["big", "spare"]
    assert (models.name, models.context_window, models.subagent_name) == ("big", 400_000, name)
    assert name in [choice.name for choice in models.choices]


def test_the_subagents_model_follows_a_route_of_the_file():
    assert planned(FAST, BIG, subagent="fast")[1]("fast") == ["small"]
    with pytest.raises(UsageError, match="--subagent-model: no upstream serves 'slow'"):
        planned(FAST, subagent="slow")


def test_the_subagents_share_the_pool():
    members = [replace(BIG, name=name, pool="keys") for name in "ab"]
    assert planned(*members, subagent="small")[1]("small") == ["small", "small"]


def test_images_are_offered_if_a_fallback_takes_them():
    assert [planned(FAST, *more)[0].choices[0].traits.takes_images for more in ([], [SPARE])] == [False, True]
