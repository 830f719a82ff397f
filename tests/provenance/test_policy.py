"""Where a signature may go."""

import pytest

from streamsig.signature import SENTINEL, Target, decide
from tests.support.signatures import UUID, antigravity, b64, cais, claude, gemini, gpt, shapeless, vertex

ANTIGRAVITY = Target.of("gemini", "claude-sonnet-4-6", antigravity=True)
ON_GOOGLE = claude(channel={2: 2})


@pytest.mark.parametrize(
    ("value", "provenance", "target", "action", "sent"),
    [
        (shapeless(), "claude", Target.of("claude"), "keep", shapeless()),
        (f"gemini-next:{shapeless()}", None, Target.of("gemini"), "keep", shapeless()),
        (f"responses:rs_1:{shapeless()}", None, Target.of("responses", "grok-4"), "keep", shapeless()),
        (f"claude:{cais()}", None, Target.of("chat", "anthropic/claude-opus-5"), "keep", cais()),
        (vertex(), None, Target.of("gemini"), "keep", vertex()),
        (shapeless(), None, Target.of("claude"), "drop_block", ""),
        (f"claude:{claude()}", None, Target.of("responses"), "drop_block", ""),
        (f"claude:{claude()}", None, Target.of("gemini"), "drop_block", ""),
        (f"claude:{claude()}", None, Target.of("chat", "openai/gpt-5"), "drop_block", ""),
        (f"claude:{claude()}", None, Target.of("chat", "unheard-of"), "drop_block", ""),
        (f"claude:{claude()}", None, Target.of("chat", "kimi-k2"), "drop_signature", ""),
        (f"claude:{claude()}", None, Target.of("claude", "glm-4.6"), "drop_block", ""),
        (gemini(), "claude", Target.of("claude"), "drop_block", ""),
        (gpt(), "responses", Target.of("responses", "grok-4"), "drop_block", ""),
        (gpt(), "gemini", Target.of("gemini"), "drop_signature", ""),
        (f"gemini:{antigravity()}", None, Target.of("gemini"), "drop_block", ""),
        (f"gemini:{antigravity()}", None, ANTIGRAVITY, "keep", antigravity()),
        (f"gemini:{antigravity()}", None, Target.of("claude"), "reencode", ON_GOOGLE),
        (f"group#{antigravity()}", "claude", Target.of("claude"), "reencode", ON_GOOGLE),
        (ON_GOOGLE, "claude", ANTIGRAVITY, "reencode", antigravity()),
        (claude(), "claude", ANTIGRAVITY, "drop_block", ""),
        (f"gemini:{cais()}", None, ANTIGRAVITY, "drop_block", ""),
        (f"gemini:{gemini()}", None, ANTIGRAVITY, "drop_block", ""),
        ("gemini:", None, Target.of("gemini"), "drop_block", ""),
        ("claude:", None, Target.of("claude"), "drop_block", ""),
        ("claude:gemini:abc", None, Target.of("claude"), "drop_block", ""),
        ("gemini-next:not base64!", None, Target.of("gemini"), "drop_signature", ""),
        ("chat:!!", None, Target.of("chat"), "drop_block", ""),
        (SENTINEL, "gemini", Target.of("gemini"), "drop_signature", ""),
    ],
    ids=lambda value: str(value)[:24],
)
def test_the_policy(value, provenance, target, action, sent):
    decision = decide(value, target, provenance=provenance)
    assert (decision.action, decision.signature) == (action, sent)
    assert not sent or sent not in repr(decision)


def test_a_first_call_gets_the_sentinel_and_only_the_strict_rule_goes_by_shape():
    target = Target.of("gemini")
    assert decide(f"claude:{claude()}", target, first_call=True).signature == SENTINEL
    assert decide(shapeless(), target, provenance="gemini", first_call=True).action == "keep"
    assert decide(shapeless(), target, provenance="gemini", first_call=True, by_shape=True).action == "sentinel"
    assert decide(b64(UUID), target, provenance="gemini", first_call=True).action == "sentinel"
