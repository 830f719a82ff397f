"""The refusals that a changed request can cure, and the traits that change it.

The wordings come from public bug reports. Each gap in a pattern has a bounded length.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from itertools import permutations
from typing import Any, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from streamsig import protocols
from streamsig.errors import StreamsigError
from streamsig.models.traits import EFFORTS, Traits
from streamsig.protocols.dialects import USUAL_PLACES
from streamsig.protocols.errors import any_of, is_signature_refusal

# llama.cpp reports a template's objection as a server error, and OpenRouter a missing feature as not found.
_REFUSING_KINDS = ("invalid_request", "context_overflow", "not_found", "server")
_SHARE_OF_WINDOW = 4  # an output limit that fills the window is lowered to a quarter of it


class Mend(Struct, frozen=True):
    """One way to change a request that was refused."""

    refused: str
    """What the upstream refused, in words for the log."""
    changes: Mapping[str, Any] = {}
    """The traits to change."""
    is_lasting: bool = True
    """False if the refusal says nothing about other requests, so that it must not be remembered."""
    drops_reasoning: bool = False

    def laid_over(self, earlier: Mapping[str, Any]) -> dict[str, object]:
        """Return earlier changes with these added. The refused fields of both add up."""
        fields = (*earlier.get("refused_fields", ()), *self.changes.get("refused_fields", ()))
        return {**earlier, **self.changes, "refused_fields": tuple(dict.fromkeys(fields))}


class _Refusal(Struct, frozen=True):
    status: int
    wording: str
    body: bytes
    traits: Traits


_Row: TypeAlias = Callable[[_Refusal], Mend | None]


def mends_for(error: StreamsigError, body: bytes, traits: Traits) -> Iterator[Mend]:
    """Yield the mends that an error suggests, best first. `body` is empty if the error came as an event."""
    if error.kind in _REFUSING_KINDS:
        refusal = _Refusal(error.status if body else 400, error.message, body, traits)
        for mend in filter(None, (row(refusal) for row in _TABLE)):
            yield replace(mend, is_lasting=False) if _ABOUT_ONE_REQUEST.search(refusal.wording) else mend


def mends_shown_by(headers: Mapping[str, str]) -> list[Mend]:
    """Return the mends for a server that names itself in an answer's headers, and ignores what it cannot read."""
    return [mend for name, mend in _BY_HEADER.items() if name in headers]


_BY_HEADER = {"x-litellm-call-id": Mend("signatures outside its own fields", {"needs_litellm_fields": True})}
_ABOUT_ONE_REQUEST = any_of(
    r"\bthis (image|prompt)|\bminus\b|\bremaining\b",  # what this prompt left over
    r"\b(corrupt(ed)?|animated|empty|negative)\b|\bimage/\w|string or (an? )?(array|list)",  # one bad value
    r"(should|must) be (one of )?\W{0,3}developer",  # a list of roles that accepts the one we would change
    r"\binput_schema\b|\]\.parameters\b|function\.parameters\b",  # a key in a tool's schema
)


def _first_number(pattern: re.Pattern[str], text: str) -> int:
    found = pattern.search(text)
    return int(next(filter(None, found.groups())).replace(",", "")) if found else 0


def _when(refused: str, changes: Mapping[str, object], *wordings: str) -> _Row:
    """Return a row that makes fixed changes."""
    pattern, mend = any_of(*wordings), Mend(refused, changes)
    return lambda refusal: mend if pattern.search(refusal.wording) else None


def _signature(refusal: _Refusal) -> Mend | None:
    is_refused = is_signature_refusal(refusal.status, refusal.body or refusal.wording)
    return Mend("a signature", is_lasting=False, drops_reasoning=True) if is_refused else None


_NUMBER = r"`?(\d{1,3}(?:,\d{3}){1,2}|\d{3,9})"
_LIMIT = r"max(?:imum)?[_ ]?(?:completion|output|new)?[_ ]?tokens"
_OUTPUT_CAP = any_of(
    rf"{_LIMIT}: \d+ > {_NUMBER}, which is the maximum",  # Anthropic
    rf"supports at most {_NUMBER} (?:completion|output) tokens",  # OpenAI
    rf"(?<!\+ )(?<!\+ `){_LIMIT}.{{0,100}}?"  # Groq, Volcengine; a sum with the limit is about the window
    rf"(?:less than or equal to|<=|at most|not exceed|limited to|between \d and) {_NUMBER}",
    rf"{_LIMIT}.{{0,40}}?\[\d, ?{_NUMBER}\]",  # DeepSeek, Alibaba
    rf"{_LIMIT}.{{0,40}}?exceeds (?:the )?(?:model\S* )?(?:limit|maximum)(?: of| output tokens)? \(?{_NUMBER}",
)
_EXCLUSIVE_CAP = any_of(rf"{_LIMIT}.{{0,100}}? to {_NUMBER} \(exclusive\)")  # Gemini
_WINDOW = any_of(
    rf"maximum context length (?:is|of) \(?{_NUMBER}",  # OpenAI, DeepSeek, OpenRouter, vLLM, SGLang
    rf"context limit: \d+ \+ \d+ > {_NUMBER}",  # Anthropic
    rf"model token limit: {_NUMBER}",  # Kimi
    rf"\+ `?max_new_tokens`? must be <= {_NUMBER}",  # Text Generation Inference, Together
    rf"max_model_len\D{{1,20}}{_NUMBER}",  # vLLM
    rf"context length is only {_NUMBER}",  # vLLM
)
_PROMPT = any_of(
    rf"{_NUMBER} (?:tokens )?(?:in the messages|in your prompt|of text input|from the input|`?inputs?`? tokens)",
    rf"(?:messages resulted in|context limit:) {_NUMBER}",
)


def _output_cap(refusal: _Refusal) -> Mend | None:
    cap = _first_number(_OUTPUT_CAP, refusal.wording) or _first_number(_EXCLUSIVE_CAP, refusal.wording) - 1
    return _lower_output(cap, refusal.traits)


def _full_window(refusal: _Refusal) -> Mend | None:
    """What one prompt left over would be wrong for the next, so the limit becomes a fixed share of the window."""
    window = _first_number(_WINDOW, refusal.wording)
    share = window // _SHARE_OF_WINDOW
    return _lower_output(share, refusal.traits) if _first_number(_PROMPT, refusal.wording) + share <= window else None


def _lower_output(most: int, traits: Traits) -> Mend | None:
    is_lower = 0 < most < (traits.max_output_tokens or most + 1)
    return Mend("the output limit", {"max_output_tokens": most}) if is_lower else None


_LIST_OF_VALUES = r"\b(?:supported|valid|allowed) (?:values|levels|efforts)"
_EFFORT_CHOICES = any_of(
    rf"(?:effort|thinking.?level|'(?:none|minimal|xhigh|max)').{{0,120}}?"
    rf"(?:{_LIST_OF_VALUES}|one of|should be|must be)(.{{1,120}})",
    r"invalid option: expected one of (\W{0,2}(?:xhigh|max)\W{1,5}x?high\b.{1,120})",  # OpenRouter names no field
)


def _efforts(refusal: _Refusal) -> Mend | None:
    found = _EFFORT_CHOICES.search(refusal.wording)
    if not found:
        return None
    choices = re.split(r"[.;] |\b(?:got|not|input)\b", (found[1] or found[2]).lower())[0]
    words = re.findall(r"[a-z]+", choices)
    efforts = tuple(effort for effort in EFFORTS if effort in words)
    return Mend("the reasoning effort", {"efforts": efforts}) if efforts else None


_ALWAYS_THINKS = any_of(
    r"reasoning is mandatory|only works in thinking mode|(thinking|reasoning).{0,30}cannot be (disabled|turned off)",
    r"effort.{0,40}\bnone\b.{0,30}(not supported|invalid)|(not support|invalid.{0,20}effort).{0,20}\bnone\b",
)


def _thinking_off(refusal: _Refusal) -> Mend | None:
    efforts = tuple(effort for effort in refusal.traits.efforts if effort != "none")
    return Mend("to stop thinking", {"efforts": efforts}) if _ALWAYS_THINKS.search(refusal.wording) else None


_QUOTE = r"""[\\'"`]{0,3}"""
_PATH = rf"{_QUOTE}(?<![\w.])[\w.\[\]]{{1,100}}{_QUOTE}"
_PATHS = rf"({_PATH}(?:(?:,| and| or) {_PATH}){{0,8}})"
_NOUN = r"(?:request |keyword )?(?:param|parameter|argument|field|name|property|key)(?:s|\(s\))?"
_UNSUPPORTED = (
    r"(?:(?:not|isn't) (?:currently |yet |an? )?(?:supported|allowed|permitted|enabled|available)"
    r"|unsupported|deprecated|no longer)"
)
_REFUSED_FIELD = any_of(
    rf"(?:unsupported|unknown|unrecogni[sz]ed|unexpected) {_NOUN}"  # OpenAI, Gemini, serde
    rf"(?: supplied| for \w{{1,30}})?:? \[?{_PATHS}",
    rf"{_NOUN} {_UNSUPPORTED}[a-z ]{{0,20}}: {_PATHS}",  # xAI
    rf"{_PATHS}(?: {_NOUN})? (?:is |are )?{_UNSUPPORTED}",  # Anthropic, Groq, Cerebras
    rf"(?:not|n't) support (?:the )?(?:{_NOUN}:? )?\[?{_PATHS}",  # xAI, Ollama
    rf"{_PATHS}\)?(?:: |, 'msg': ')extra (?:inputs|fields)",  # pydantic: Anthropic, Mistral, vLLM
    rf"extra inputs are not permitted, field: {_PATHS}",  # Fireworks
    rf"{_PATHS} (?:was|were) unexpected",  # JSON Schema
    rf"{_PATHS} does not support.{{0,60}}only the default",  # OpenAI
    rf"invalid {_PATHS}: only \S+ is allowed",  # Kimi
    rf"and {_PATHS} cannot both be",  # Anthropic
)
_CONDITION = any_of(
    r"\b(when|while|unless|if|both|together)\b|(with|in) \W?(tool|function|think|reason|combination)",
    rf"{_LIST_OF_VALUES}|\b(level|value) \W{{1,2}}\w",  # other values of the field are accepted
)


def _refused_paths(wording: str) -> list[str]:
    lists = [next(filter(None, found.groups())) for found in _REFUSED_FIELD.finditer(wording)]
    return [path.strip("\\'\"`[].").lower() for listed in lists for path in re.split(r", | and | or ", listed)]


def _plain(key: str) -> str:
    return key.replace("_", "").lower()  # Gemini's errors spell in snake case what its requests spell in camel case


_NAME_OF_KEY = {
    _plain(path.rpartition(".")[2]): name
    for places in (USUAL_PLACES, *(protocols.get(name).fitter.optional_fields for name in protocols.NAMES))
    for name, paths in places.items()
    for path in paths.split()
}


def optional_field(path: str) -> str | None:
    """Return the name in `refused_fields` for a field as an upstream spells it, or None if a request needs it."""
    keys = re.findall(r"[A-Za-z_]+", path)
    return _NAME_OF_KEY.get(_plain(keys[-1])) if keys else None


def _fields(refusal: _Refusal) -> Mend | None:
    """`optional_field` knows no tool, content, output format, or limit on access or cost."""
    paths = _refused_paths(refusal.wording)
    paths = [path.removesuffix(".include_usage") for path in paths]
    if "penalty" in paths:  # Gemini does not say which
        paths += ("presence_penalty", "frequency_penalty")
    fields = tuple(dict.fromkeys(filter(None, map(optional_field, paths))))
    is_lasting = not _CONDITION.search(refusal.wording)
    return Mend(", ".join(fields), {"refused_fields": fields}, is_lasting) if fields else None


def _name_of_limit(refusal: _Refusal) -> Mend | None:
    """The output limit is never dropped, but Chat has two names for it."""
    names = {path.rpartition(".")[2] for path in _refused_paths(refusal.wording)}
    for refused, other in permutations(("max_tokens", "max_completion_tokens")):
        if refused in names:
            return Mend(refused, {"token_limit_field": other})
    return None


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
        "the developer role",
        {"takes_developer_role": False},
        r"(role|variant|tag|value|input).{0,40}\bdeveloper\b|\bdeveloper\b.{0,20}(role|is not one of)",
    ),
    _when(
        "a later system message",
        {"takes_later_system": False},
        r"system (message|prompt|role)s?.{0,40}(beginning|first|start)",  # Qwen's template
        r"only (the first|one|a single).{0,30}system|multiple system (message|prompt)",
        r"(unexpected|invalid|unsupported) (message )?role:? \W{0,2}system",  # Mistral, Anthropic
        r"role \W{0,2}system\W{0,2} is not supported|unknown variant .system\b",
        r"roles must alternate",  # Mistral's and Gemma's templates
    ),
    _when(
        "a user message after a tool's result",
        {"takes_user_after_tool": False},
        r"unexpected role .user. after role .tool|roles must alternate",  # Mistral
    ),
    _when(
        "a history that ends with the assistant",
        {"takes_prefill": False},
        r"not support assistant (message )?prefill|prefill is incompatible",  # Anthropic, llama.cpp
        r"must end with a user|expected last role.{0,40}got assistant",  # Anthropic, Mistral
        r"ending with a model turn (is|are) not supported",  # Gemini
    ),
    _when(
        "media inside a tool's result",
        {"takes_result_media": False},
        r"multimodal function responses? (is|are) not supported",  # Gemini
    ),
    _when(
        "images",
        {"takes_images": False},
        r"unknown variant .(image_url|input_image|image)\b",  # DeepSeek
        r"(not|n't|no endpoints found that) supports? (image|vision|multi-?modal)(?! (format|type|url|size))",
        rf"(image|vision|multi-?modal)s?( inputs?| content| input modality)? (is |are )?{_UNSUPPORTED}",  # llama.cpp
        r"not an? (multi-?modal|vision) model|image_url is only supported by|text-only.{0,40}image",  # vLLM, OpenAI
        r"at most 0 image|content\W{0,2} must be a string",  # vLLM, Groq
    ),
    _when(
        "the form of a call's id",
        {"call_id_length": 9},
        r"tool.call.ids?.{0,200}length (of )?9\b",  # Mistral
    ),
    _when(
        "a call without reasoning",
        {"needs_reasoning_content": True},
        r"reasoning_content.{0,40}(is missing|must be passed back)|missing .?reasoning_content",  # Kimi, DeepSeek
    ),
    _when(
        "a message without reasoning",
        {"needs_reasoning_content": True, "needs_reasoning_on_text": True},
        r"reasoning_content.{0,40}must be passed back",  # DeepSeek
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
        "a forced tool",
        {"takes_forced_tools": False},
        r"tool_choice.{0,40}(any|required).{0,40}not supported for this model|forced tool.{0,30}not supported",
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
    _name_of_limit,
    _fields,
    _when(
        "thinking",
        {"thinking": "none", "efforts": (), "refused_fields": ("reasoning_effort",)},
        r"not support (thinking|reasoning)|thinking is not (supported|enabled) (by|for)",  # Ollama, Gemini
    ),
)
