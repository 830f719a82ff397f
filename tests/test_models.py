"""What each model accepts, judged by its name."""

import pytest

from streamsig import Traits, traits_of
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
