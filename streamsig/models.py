"""What each model accepts: efforts, sampling settings and token limits."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Literal, TypeAlias, get_args

from msgspec import Struct
from msgspec.structs import replace

__all__ = ["TABLE", "Effort", "Traits", "traits_of"]

Effort: TypeAlias = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
EFFORTS: tuple[Effort, ...] = get_args(Effort)
ANY_FAMILY = "any"


class Traits(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The defaults describe a model that we do not know."""

    family: str | None = None
    """Whose signatures it reads: "claude", "gemini", "gpt", another name, or "any" for a router."""
    thinking: Literal["unknown", "none", "budget", "adaptive", "level", "effort"] = "unknown"
    efforts: tuple[Effort, ...] = ("low", "medium", "high")
    """The efforts that it accepts. They include "none" if its thinking can be switched off."""
    least_budget: int = 1024
    most_budget: int | None = None
    max_output_tokens: int | None = None
    takes_sampling: bool = True
    takes_forced_tools: bool = True
    takes_prefill: bool = True
    """It accepts a history that ends with an assistant message."""
    takes_result_media: bool = True
    """It accepts images inside a Gemini function response."""
    needs_call_signature: bool = False
    needs_reasoning_content: bool = False


_USUAL: tuple[Effort, ...] = ("low", "medium", "high")
_CLAUDE = Traits(family="claude", thinking="budget", efforts=("none", *_USUAL), max_output_tokens=64_000)
_CLAUDE_4_6 = replace(_CLAUDE, thinking="adaptive", efforts=("none", *_USUAL, "max"), takes_prefill=False)
_CLAUDE_4_7 = replace(
    _CLAUDE_4_6, efforts=("none", *_USUAL, "xhigh", "max"), max_output_tokens=128_000, takes_sampling=False
)
_CLAUDE_ALWAYS_THINKING = replace(_CLAUDE_4_7, efforts=(*_USUAL, "xhigh", "max"))
_GEMINI = Traits(family="gemini", thinking="level", max_output_tokens=65_536, needs_call_signature=True)
_GEMINI_2 = Traits(family="gemini", thinking="budget", max_output_tokens=65_536, takes_result_media=False)
_GPT = Traits(family="gpt", thinking="effort", max_output_tokens=128_000, takes_sampling=False)
_OTHER_FAMILIES = "qwen glm minimax llama mistral gemma gpt-oss command nova"

# Patterns are tried in order against the name in lower case, with "-" for ".". A family's last row is its newest
# generation, so a model released after this table is treated like the latest that it knows.
TABLE: dict[str, Traits] = {
    "*claude-3-7*": _CLAUDE,
    "*claude-3-5*": replace(_CLAUDE, thinking="none", max_output_tokens=8192),
    "*claude-3-*": replace(_CLAUDE, thinking="none", max_output_tokens=4096),
    "*claude-opus-4 *claude-opus-4-[01]* *claude-opus-4[-@]2025*": replace(_CLAUDE, max_output_tokens=32_000),
    "*claude*-4-6*": _CLAUDE_4_6,
    "*claude*-4-[7-9]*": _CLAUDE_4_7,
    "*claude*-4 *claude*-4[-@]*": _CLAUDE,
    "*claude-[fm]*-5 *claude-[fm]*-5[-@]20*": _CLAUDE_ALWAYS_THINKING,
    "*claude-[os]*[a-z]-5 *claude-[os]*[a-z]-5[-@]20*": _CLAUDE_4_7,
    "*claude* anthropic*": replace(_CLAUDE_ALWAYS_THINKING, takes_forced_tools=False),
    "*gemini-1* *gemini-2-0*": replace(_GEMINI_2, thinking="none", max_output_tokens=8192),
    "*gemini-2-5*image*": replace(_GEMINI_2, thinking="none", max_output_tokens=32_768),
    "*gemini-2-5-pro*": replace(_GEMINI_2, least_budget=128, most_budget=32_768),
    "*gemini-2*": replace(_GEMINI_2, efforts=("none", *_USUAL), least_budget=512, most_budget=24_576),
    "*gemini-3-pro*": replace(_GEMINI, efforts=("low", "high")),
    "*gemini-3-flash* *gemini-3-1-flash*": replace(_GEMINI, efforts=("minimal", *_USUAL)),
    "*gemini*": _GEMINI,
    "*deepseek*": Traits(family="deepseek", needs_reasoning_content=True),
    "*kimi* *moonshot*": Traits(family="kimi", needs_reasoning_content=True),
    "*grok* xai*": Traits(family="grok"),
    **{f"*{family}*": Traits(family=family) for family in _OTHER_FAMILIES.split()},
    "*gpt-4-1*": Traits(family="gpt", thinking="none", max_output_tokens=32_768),
    "*gpt-[34]* *gpt-5-chat*": Traits(family="gpt", thinking="none", max_output_tokens=16_384),
    "o[1-9]* */o[1-9]*": replace(_GPT, max_output_tokens=100_000),
    "*codex*": _GPT,
    "*gpt-5 *gpt-5-mini* *gpt-5-nano* *gpt-5-20*": replace(_GPT, efforts=("minimal", *_USUAL)),
    "*gpt-5-1*": replace(_GPT, efforts=("none", *_USUAL)),
    "*gpt-5*-pro*": replace(_GPT, efforts=("high",)),
    "*gpt-5*": replace(_GPT, efforts=("none", *_USUAL, "xhigh")),
    "*gpt-* *openai*": replace(_GPT, efforts=(*_USUAL, "xhigh")),
    "openrouter/* @preset/*": Traits(family=ANY_FAMILY),
}


def traits_of(model: str | None, overrides: Mapping[str, Traits] | None = None) -> Traits:
    """Return a model's traits. `overrides` maps shell-style patterns to traits, and is tried before the table."""
    name = (model or "")[:256]
    for pattern, traits in (overrides or {}).items():
        if fnmatchcase(name, pattern):
            return traits
    return _look_up(name.lower().replace(".", "-"))


@lru_cache(maxsize=256)
def _look_up(name: str) -> Traits:
    rows = (traits for patterns, traits in TABLE.items() if any(fnmatchcase(name, one) for one in patterns.split()))
    return next(rows, Traits())
