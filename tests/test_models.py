"""What each model accepts, judged by its name."""

import pytest
from msgspec.structs import replace

from streamsig import Traits, UsageError, providers, traits_of
from streamsig.models import TABLE, check_overrides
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
    assert traits_of(row) is TABLE[row]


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
        ("gemini-5-pro", "gemini-4"),
        ("gemma-4-31b-it", "gemma-4"),
        ("gpt-5-2025-08-07", "gpt-5"),
        ("gpt-5.5-pro-2026-04-23", "gpt-5.4-pro"),
        ("gpt-10", "gpt-6"),
        ("ft:gpt-4o-mini:acme::5", "gpt-4"),
        ("chatgpt-4o-latest", "gpt-4"),
        ("accounts/fireworks/models/kimi-k2p5", "kimi-k2.5"),
        ("deepseek-r1-distill-llama-8b", "deepseek-v3"),
        ("Qwen3.5-27B-Claude-4.6-Distilled", "qwen3.5"),
        ("x-ai/grok-4.7", "grok-4.6"),
        ("grok-4-1-fast-reasoning", "grok-4-fast"),
        ("grok-4.20-0309-reasoning", "grok-4.20"),
        ("devstral-small-2507", "mistral"),
        ("openrouter/auto", "openrouter"),
        ("@preset/mine", "openrouter"),
    ],
)
def test_a_name_finds_its_row_however_it_is_spelt(model, row):
    assert traits_of(model) is TABLE[row]


@pytest.mark.parametrize(
    ("model", "window"),
    [
        ("Qwen/Qwen3-Coder-480B-A35B-Instruct", 262_144),
        ("qwen3-32b", 131_072),
        ("qwen3.8-27b", 262_144),
        ("qwen3.7-plus", 1_000_000),
        ("qwen-max", None),
        ("z-ai/glm-4.7-flash", 200_000),
        ("glm-4.6v", 128_000),
        ("glm-5v-turbo", 200_000),
        ("GLM-5.4", 1_000_000),
        ("MiniMax-M2.7", 204_800),
        ("MiniMax-M4-Highspeed", 1_000_000),
        ("mistral-medium-3-5", 262_144),
        ("mistral.devstral-2-123b", 128_000),
        ("Mistral-7B-Instruct-v0.3", 32_000),
        ("mistralai/mixtral-8x22b-instruct", 32_000),
        ("meta.llama3-70b-instruct-v1:0", 8192),
        ("meta.llama3-3-70b-instruct-v1:0", 128_000),
        ("codellama", None),
    ],
)
def test_an_open_models_window_follows_its_version(model, window):
    assert traits_of(model).context_window == window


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
