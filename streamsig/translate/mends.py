"""What a mend is, and the table of the refusals whose words say more than which step to take.

A row reads a value, knows a better form, or recognises something that is given up only when it is named. Every other
refusal is left to `steps.py`. The wordings come from public bug reports. Each gap in a pattern has a bounded length.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import reduce
from itertools import permutations
from typing import TypeAlias

from msgspec import Struct

from streamsig.errors import UpstreamError
from streamsig.models import EFFORTS, Traits, with_changes
from streamsig.protocols.causes import either
from streamsig.protocols.dialects import Subject
from streamsig.protocols.errors import refuses_signature

_SHARE_OF_WINDOW = 4  # an output limit that fills the window is lowered to a quarter of it
_WRITERS_TRAITS = frozenset(("thinking", "binds_thinking", "searches", "compacts"))


class Mend(Struct, frozen=True):
    """One change to a request that was refused."""

    refused: str
    """What the upstream refused, in words for the log. A later mend with the same words takes this one's place."""
    changes: Mapping[str, object] = {}
    """The traits to change."""
    subject: Subject | None = None
    """What it removes from the history, if anything."""
    reach: int = 0
    """From how many members at the start of the history it removes that."""
    betas: tuple[str, ...] = ()
    """Patterns of the betas to leave out."""

    @property
    def needs_rewriting(self) -> bool:
        """True if no edit of the finished request can make this change, so that the translation must know of it."""
        return self is PLAIN_CONVERSATION or not _WRITERS_TRAITS.isdisjoint(self.changes)


NO_REASONING = Mend("the earlier reasoning", subject="reasoning")
NO_COMPACTION = Mend("to compact", {"compacts": False})
PLAIN_CONVERSATION = Mend("a kind of tool or item, or a call without its result")

_Row: TypeAlias = Callable[[UpstreamError, Traits], Mend | None]


def with_mends(traits: Traits, mends: Iterable[Mend]) -> Traits:
    return reduce(with_changes, (mend.changes for mend in mends), traits)


def mends_for(error: UpstreamError, traits: Traits) -> Iterator[Mend]:
    """Yield the mends that an error's words call for, best first. Only a lower output limit can cure an overflow."""
    rows = (_output_cap, _full_window) if error.kind == "context_overflow" else _TABLE
    return filter(None, (row(error, traits) for row in rows))


def _first_number(pattern: str, text: str) -> int:
    found = re.search(pattern, text)
    return int(next(filter(None, found.groups())).replace(",", "")) if found else 0


def _when(refused: str, changes: Mapping[str, object], *wordings: str) -> _Row:
    """Return a row that makes fixed changes."""
    pattern, mend = either(*wordings), Mend(refused, changes)
    return lambda error, _: mend if re.search(pattern, error.message) else None


def _signature(error: UpstreamError, _: Traits) -> Mend | None:
    return NO_REASONING if refuses_signature(error) else None


_NUMBER = r"`?(\d{1,3}(?:,\d{3}){1,2}|\d{3,9})"
_LIMIT = r"max(?:imum)?[_ ]?(?:completion|output|new)?[_ ]?tokens"
_OUTPUT_CAP = either(
    rf"{_LIMIT}: \d+ > {_NUMBER}, which is the maximum",  # Anthropic
    rf"supports at most {_NUMBER} (?:completion|output) tokens",  # OpenAI
    rf"(?<!\+ )(?<!\+ `){_LIMIT}.{{0,100}}?"  # Groq, Volcengine; a sum with the limit is about the window
    rf"(?:less than or equal to|<=|at most|not exceed|limited to|between \d and) {_NUMBER}",
    rf"{_LIMIT}.{{0,40}}?\[\d, ?{_NUMBER}\]",  # DeepSeek, Alibaba
    rf"{_LIMIT}.{{0,40}}?exceeds (?:the )?(?:model\S* )?(?:limit|maximum)(?: of| output tokens)? \(?{_NUMBER}",
)
_EXCLUSIVE_CAP = either(rf"{_LIMIT}.{{0,100}}? to {_NUMBER} \(exclusive\)")  # Gemini
_WINDOW = either(
    rf"maximum context length (?:is|of) \(?{_NUMBER}",  # OpenAI, DeepSeek, OpenRouter, vLLM, SGLang
    rf"context limit: \d+ \+ \d+ > {_NUMBER}",  # Anthropic
    rf"model token limit: {_NUMBER}",  # Kimi
    rf"\+ `?max_new_tokens`? must be <= {_NUMBER}",  # Text Generation Inference, Together
    rf"max_model_len\D{{1,20}}{_NUMBER}",  # vLLM
    rf"context length is only {_NUMBER}",  # vLLM
)
_PROMPT = either(
    rf"{_NUMBER} (?:tokens )?(?:in the messages|in your prompt|of text input|from the input|`?inputs?`? tokens)",
    rf"(?:messages resulted in|context limit:) {_NUMBER}",
)


def _output_cap(error: UpstreamError, traits: Traits) -> Mend | None:
    cap = _first_number(_OUTPUT_CAP, error.message) or _first_number(_EXCLUSIVE_CAP, error.message) - 1
    return _lower_output(cap, traits)


def _full_window(error: UpstreamError, traits: Traits) -> Mend | None:
    """What one prompt left over would be wrong for the next, so the limit becomes a fixed share of the window."""
    window = _first_number(_WINDOW, error.message)
    share = window // _SHARE_OF_WINDOW
    return _lower_output(share, traits) if _first_number(_PROMPT, error.message) + share <= window else None


def _lower_output(most: int, traits: Traits) -> Mend | None:
    is_lower = 0 < most < (traits.max_output_tokens or most + 1)
    return Mend("the output limit", {"max_output_tokens": most}) if is_lower else None


_LIST_OF_VALUES = r"\b(?:supported|valid|allowed) (?:values|levels|efforts)"
_EFFORT_CHOICES = either(
    rf"(?:effort|thinking.?level|'(?:none|minimal|xhigh|max)').{{0,120}}?"
    rf"(?:{_LIST_OF_VALUES}|one of|should be|must be)(.{{1,120}})",
    r"invalid option: expected one of (\W{0,2}(?:xhigh|max)\W{1,5}x?high\b.{1,120})",  # OpenRouter names no field
)


def _efforts(error: UpstreamError, traits: Traits) -> Mend | None:
    found = re.search(_EFFORT_CHOICES, error.message)
    if not found:
        return None
    choices = re.split(r"[.;] |\b(?:got|not|input)\b", (found[1] or found[2]).lower())[0]
    words = re.findall(r"[a-z]+", choices)
    efforts = tuple(effort for effort in EFFORTS if effort in words)
    return Mend("the reasoning effort", {"efforts": efforts}) if efforts else None


_ALWAYS_THINKS = either(
    r"reasoning is mandatory|only works in thinking mode|(thinking|reasoning).{0,30}cannot be (disabled|turned off)",
    r"effort.{0,40}\bnone\b.{0,30}(not supported|invalid)|(not support|invalid.{0,20}effort).{0,20}\bnone\b",
)


def _thinking_off(error: UpstreamError, traits: Traits) -> Mend | None:
    efforts = tuple(effort for effort in traits.efforts if effort != "none")
    return Mend("to stop thinking", {"efforts": efforts}) if re.search(_ALWAYS_THINKS, error.message) else None


_UNSUPPORTED = r"(?:(?:not|isn't) (?:currently |yet )?(?:supported|allowed|permitted|enabled)|unsupported|deprecated)"
_UNKNOWN_FIELD = r"(?:unsupported|unknown|unrecogni[sz]ed|unexpected) (?:request )?(?:param|field|argument|key)\w*"
_SEARCH = r"(?:web.?search(?:_\d{8}|_preview)?|google.?search|search (?:grounding|as tool))\b(?![.\[]\w)"

_TABLE: tuple[_Row, ...] = (
    _when(
        "thinking from a history that has changed",
        {"binds_thinking": True},
        r"bound to a different conversation",  # Anthropic
    ),
    _signature,
    _output_cap,
    _full_window,
    _when(
        "roles that do not alternate",
        {"takes_later_system": False, "takes_user_after_tool": False},
        r"roles must alternate",  # Mistral's and Gemma's templates
    ),
    _when(
        "an effort beside tools",
        {"takes_effort_with_tools": False},
        r"tools with reasoning.effort (is|are) not supported",  # OpenAI
    ),
    _when(
        "thinking beside a forced tool",
        {"takes_forced_tools_while_thinking": False},
        r"thinking may not be enabled when tool_choice|thinking mode does not support.{0,20}tool_choice",
        r"tool_choice.{0,80}(incompatible with|in) thinking",  # Kimi, Alibaba
    ),
    _when(
        "a JSON answer beside tools",
        {"takes_json_with_tools": False},
        r"function calling with a response mime type|json mode cannot be combined with tool",  # Gemini, Groq
    ),
    _when(
        "a schema for the answer",
        {"takes_json_schema": False},
        r"response_format type is unavailable|unknown variant .json_schema",  # DeepSeek
        r"json_schema\W{0,2} is not supported|not support response format .json_schema",  # OpenAI, Groq
    ),
    _when(
        "the strictness of schemas",
        {"refused_fields": ("strict",)},
        rf"\bstrict\W{{0,12}}(is |mode is )?{_UNSUPPORTED}|\bstrict\W{{0,12}}extra inputs",
        rf"{_UNKNOWN_FIELD}\W{{1,4}}[\w.\[\]]{{0,60}}\bstrict\b",
    ),
    _when(
        "a thinking budget",
        {"thinking": "adaptive"},
        r"thinking.type.enabled\W{0,2} is not supported",  # Anthropic
    ),
    _when(
        "this form of thinking",
        {"thinking": "budget"},
        rf"(adaptive( thinking|\W)?|thinking.?level) is\s+{_UNSUPPORTED}",  # Anthropic, Alibaba, Gemini
        r"tag .adaptive. found.{0,40}does not match",
    ),
    _when(
        "a hosted search",
        {"searches": False},
        rf"{_SEARCH}.{{0,40}}?(not (supported|enabled|available)|does not match any)",  # OpenAI, Gemini, Anthropic
        rf"(unsupported|unknown|not support) (tool|variant).{{0,20}}{_SEARCH}",
    ),
    _when(
        "a low thinking level",
        {"efforts": ("medium", "high")},
        r"thinking budget [1-9]\d{0,2} is invalid",  # Interactions, for a model that turns the level into a budget
    ),
    _efforts,
    _thinking_off,
    *(
        _when(
            "the name of the output limit",
            {"token_limit_field": other},
            rf"{_UNKNOWN_FIELD}[a-z ]{{0,12}}\W{{1,4}}{refused}\b",  # OpenAI, serde
            rf"\b{refused}\W{{1,12}}((is )?{_UNSUPPORTED}|extra inputs)",  # pydantic, Groq
        )
        for refused, other in permutations(("max_tokens", "max_completion_tokens"))
    ),
)
