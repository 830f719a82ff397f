"""What each model accepts, judged by its name."""

import pytest
from msgspec.structs import replace

from streamsig import Traits, UsageError, providers, traits_of
from streamsig.models import EFFORTS, TABLE, check_overrides, facts, lookup
from tests.support.reading import ROOT
from tests.support.requests import thinking_of, translate, user


def test_traits_can_be_overridden():
    body = {"messages": [user("U")], "reasoning_effort": "low"}
    traits = {"claude-sonnet-*": Traits(family="claude", thinking="adaptive", max_output_tokens=99)}
    written, _ = translate(body, "chat", "claude", traits=traits)
    assert (thinking_of(written), written["max_tokens"]) == ({"type": "adaptive", "effort": "low"}, 99)


@pytest.mark.parametrize(
    ("model", "family"),
    [
        ("us.anthropic.claude-opus-4-1-20250805-v1:0", "claude"),
        ("models/gemini-flash-latest", "gemini"),
        ("openai/o4-mini", "gpt"),
        ("openai/gpt-oss-20b", "gpt-oss"),
        ("x-ai/grok-4", "grok"),
        ("mine", None),
    ],
)
def test_the_family_is_read_from_the_name(model, family):
    assert traits_of(model).family == family


@pytest.mark.parametrize("row", TABLE)
def test_every_row_is_found_by_its_own_name(row):
    assert lookup._row_of(row) is TABLE[row]


@pytest.mark.parametrize(
    ("model", "row"),
    [
        ("eu.anthropic.claude-opus-4-20250514-v1:0", "claude-opus-4"),
        ("arn:aws:bedrock:eu-west-1:1:inference-profile/global.anthropic.claude-opus-4-6-v1", "claude-4.6"),
        ("claude-3-5-sonnet-v2@20241022", "claude-3.5"),
        ("claude-sonnet-5@default", "claude-4.7"),
        ("anthropic/claude-sonnet-4:nitro", "claude-3.7"),
        ("Claude-Opus-4.6[1m]", "claude-4.6"),
        ("claude-opus-7", "claude-5.5"),
        ("claude-haiku-6", "claude-haiku-5.5"),
        ("gemini-2.5-flash-lite-preview-06-17", "gemini-2.5"),
        ("gemini-nano-banana-2.1", "gemini-nano-banana"),
        ("gemini-5-pro", "gemini-3.7"),
        ("gemma-4-31b-it", "gemma-4"),
        ("gpt-5-2025-08-07", "gpt-5"),
        ("gpt-10", "gpt-6"),
        ("ft:gpt-4o-mini:acme::5", "gpt-4"),
        ("chatgpt-4o-latest", "gpt-4"),
        ("accounts/fireworks/models/kimi-k2p5", "kimi-k2.5"),
        ("deepseek-r1-distill-llama-8b", "deepseek-v3"),
        ("Qwen3.5-27B-Claude-4.6-Distilled", "qwen"),
        ("x-ai/grok-5", "grok-4.5"),
        ("grok-4.20-0309-reasoning", "grok-4"),
        ("devstral-small-2507", "mistral"),
        ("openrouter/auto", "openrouter"),
        ("@preset/mine", "openrouter"),
        ("deepseek-flash", "deepseek-v4"),
        ("~moonshotai/kimi-latest", "kimi-k3"),
        ("claude-sonnet", "claude-5.5"),
    ],
)
def test_a_name_finds_its_row_however_it_is_spelt(model, row):
    assert lookup._row_of(model) is TABLE[row]


@pytest.fixture
def made_up_facts(monkeypatch):
    """The shipped facts change with every refresh, so the rules of the lookup are tested on these."""
    rows = """\
        claude-opus-4-6 * 1000 100 image low,max
        gemini-2-5-pro * 2500 250 image
        gemini-3-pro-image * 30 3 image
        glm-4-6 * 460 - text
        glm-4-6 zai 461 46 text low
        glm-4-6:free openrouter 46 - text
        glm-4-6v * 466 - image
        glm-5 * 500 - text
        glm-5-air * 50 - image
        gpt-oss-20b * 20 - text
        llama-3-1-8b-instruct * 318 - text
        voxtral-small * 32 - audio"""
    cells = ([cell.strip("-") for cell in row.split()] for row in rows.splitlines())
    monkeypatch.setattr(facts, "_ROWS", ["\t".join(row) for row in cells])
    caches = (facts._table, facts._series, lookup._look_up)
    for cached in caches:
        cached.cache_clear()
    yield
    for cached in caches:
        cached.cache_clear()


@pytest.mark.parametrize(
    ("model", "provider", "window", "takes_images"),
    [
        ("GLM-4.6", None, 460, False),
        ("glm-4.6", "zai", 461, False),
        ("accounts/fireworks/models/glm-4p6", "groq", 460, False),
        ("z-ai/glm-4.6:free", "openrouter", 46, False),
        ("z-ai/glm-4.6:nitro", "openrouter", 460, False),
        ("glm-4.6-FP8", "zai", 461, False),
        ("glm-4.6", "vllm", None, False),
        ("gpt-oss:20b", None, 20, False),
        ("us.meta.llama3-1-8b-instruct-v1:0", "bedrock-mantle", 318, False),
        ("claude-opus-4-6@20260205", "vertex", 1000, True),
        # The table holds none of these.
        ("glm-4.6-air", None, 460, False),
        ("glm-4.6-9b", None, 460, False),
        ("glm-4.6-llava", None, 460, True),
        ("llava-llama-3.1-8b", None, 318, True),
        ("glm-4.6-vision", None, 460, True),
        ("glm-5-turbo", None, 500, True),
        ("glm-6", None, 500, True),
        ("glm-6-air", None, 50, True),
        ("glm-latest", None, 500, True),
        ("team-glm", None, 500, True),
        ("glm-3", None, None, True),
        ("gemini-3-pro", None, 2500, True),
        ("codellama", None, None, True),
        ("llama-70b", None, None, True),
    ],
)
def test_facts_are_the_providers_or_the_vendors_or_a_relatives(made_up_facts, model, provider, window, takes_images):
    traits = traits_of(model, provider=provider)
    assert (traits.context_window, traits.takes_images) == (window, takes_images)


def test_facts_outrank_a_row_only_where_they_are_known(made_up_facts):
    at_vendor, elsewhere = traits_of("glm-4.6", provider="zai"), traits_of("glm-4.6")
    assert (at_vendor.max_output_tokens, at_vendor.efforts) == (46, ("low",))
    assert (elsewhere.max_output_tokens, elsewhere.efforts) == (None, TABLE["glm-4"].efforts)
    assert [traits_of(name).takes_files for name in ("glm-4.6", "glm-4.6v", "voxtral-small")] == [False, True, True]
    known = [traits_of(name).known_media for name in ("glm-4.6", "glm-4.6v", "glm-6", "claude-opus-4-6")]
    assert known == [(), ("image",), (), ("image", "file")]


def test_every_shipped_row_gives_valid_traits():
    assert len(facts._ROWS) > 500
    for model, host in (row.split("\t")[:2] for row in facts._ROWS):
        traits = traits_of(model, provider=None if host == facts.ANY_HOST else host)
        assert traits.context_window > (traits.max_output_tokens or 0) or traits.thinking == "none", model
        assert set(traits.efforts) <= set(EFFORTS), model


@pytest.mark.parametrize(
    ("model", "trait", "keepers"),
    [
        ("gpt-5.5", "takes_effort_with_tools", [None, "openai", "azure"]),
        ("deepseek-v4-pro", "takes_json_schema", [None, "deepseek", "litellm"]),
        ("kimi-k3", "takes_sampling", [None, "moonshot"]),
    ],
)
def test_a_rule_of_the_vendors_endpoint_holds_only_there(model, trait, keepers):
    others = ["openrouter", "vllm", providers.Provider("mine", {"chat": "http://127.0.0.1:1"})]
    assert not any(getattr(traits_of(model, provider=provider), trait) for provider in keepers)
    assert all(getattr(traits_of(model, provider=provider), trait) for provider in others)


@pytest.mark.parametrize("model", ["deepseek", "deepseek-v9", "deepseek-v9-32b"])
def test_a_name_without_a_variant_is_like_the_newest_generation(model):
    assert traits_of(model).context_window > 2 * traits_of("deepseek-v3.2").context_window


def test_image_models_are_known_by_name():
    names = ("gemini-3-pro-image-preview", "google/gemini-nano-banana-3", "openai/gpt-5-image-mini", "gemini-3-pro")
    assert [traits_of(name).makes_images for name in names] == [True, True, True, False]


def test_a_hosts_name_is_not_a_models():
    assert traits_of("ollama/phi4") == traits_of("sambanova/mine") == Traits()


@pytest.mark.parametrize("model", ["claude-haiku-4-5", "google/gemini-3.5-flash", "mine"])
def test_changes_leave_the_other_traits_of_each_model(model):
    assert traits_of(model, {"*": {"max_output_tokens": 8000.0}}) == replace(traits_of(model), max_output_tokens=8000)


@pytest.mark.parametrize("order", [list, reversed])
def test_all_matching_changes_apply_and_the_longer_pattern_wins(order):
    overrides = [
        ("*", {"max_output_tokens": 1, "efforts": ["low"]}),
        ("mine-*", {"max_output_tokens": 2}),
        ("m*", Traits(family="gemini")),
        ("other", {"takes_images": False}),
    ]
    assert traits_of("mine-1", dict(order(overrides))) == Traits(family="gemini", max_output_tokens=2, efforts=("low",))


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ({"x": {"max_output_token": 1}}, "did you mean max_output_tokens"),
        ({"x": {"efforts": ["huge"]}}, "'x'.*huge.*efforts"),
        ({"x": {"max_output_tokens": 0}}, "max_output_tokens must be positive"),
        ({"max_output_tokens": 1}, "under a pattern"),
        (Traits(), "must map patterns"),
    ],
)
def test_a_wrong_override_is_named(overrides, words):
    with pytest.raises(UsageError, match=words):
        traits_of("m", overrides)


def test_every_trait_is_documented():
    page = (ROOT / "docs/providers.md").read_text(encoding="utf-8")
    assert [name for name in Traits.__struct_fields__ if f"`{name}`" not in page] == []


def test_overrides_that_were_checked_are_not_checked_again(monkeypatch):
    checked = check_overrides({"*": {"max_output_tokens": "7"}})
    monkeypatch.delattr("msgspec.convert")
    assert traits_of("m", checked).max_output_tokens == 7
    assert providers.get("groq").traits_of("m", checked).max_output_tokens == 7
