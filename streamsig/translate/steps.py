"""The steps of the ladder: each plainer form of a request, the words that name it, and when it may be a guess.

A step is a change of traits, so a dialect can ask for it at once. No step removes the client's tools, a hosted search,
a limit on access or cost, an unknown field, or the media that the user has just sent.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias, get_args

from msgspec import Struct

from streamsig.errors import UpstreamError
from streamsig.models import EFFORTS
from streamsig.models.traits import Spelling
from streamsig.protocols.dialects import Subject
from streamsig.protocols.draft import Draft
from streamsig.requests import settings
from streamsig.translate.mends import NO_REASONING, Mend

_Test: TypeAlias = Callable[[Draft], bool]

# Validators quote the request, and list what they would accept. Neither is what they refuse.
_QUOTATION = re.compile(
    r"""input_value=.*?(?=input_type|$)
    | (?<=[{,])\s*\\?['"](?!(loc|msg|message|param|field|error|detail|reason)\b)\w+\\?['"]:\s*
        ('[^']*'|"[^"]*"|[\w.-]+)?
    | \b(expected\ one\ of|(supported|allowed|valid|permitted)\ (param|field|key|argument)\w*(\ are|\ include|:))[^.;]*
    """,
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
_IN_HISTORY = r"""\b(messages|input|contents)(\[|\.|', )\d+([\w.\[\]]|', '|, '|', (?=\d))*"""
_PLACE = re.compile(rf"{_IN_HISTORY}|\b(tools|system)\W{{1,3}}\d")
_NO_SETTING = re.compile(rf"{_IN_HISTORY}|\b(thinking|reasoning)\W{{1,3}}(block|part|item|content|text)", re.IGNORECASE)
_OBJECTION = re.compile(r"support|invalid|unexpected|unknown|unrecogni|must|should be|allowed|permitted|required", re.I)
_PARTICULARS = re.compile(r"[\w-]*\d[\w-]*|\b[a-f]{6,}\b|\b(?=\w*[a-z][A-Z])[A-Za-z]{20,}\b")  # numbers and ids
_ROUND_NUMBER = re.compile(r"(?<![\w.])\d{1,3},?\d{3}\b")

_RANGES = {  # no host takes a value outside these, so it is the client's mistake
    "temperature": (0, 2),
    "top_p": (0, 1),
    "top_k": (-1, float("inf")),
    "presence_penalty": (-2, 2),
    "frequency_penalty": (-2, 2),
    "seed": (float("-inf"), float("inf")),
}
_LIMIT = r"max(imum)?[_ -]?(completion|output|new)?[_ -]?tokens"
_THINKING = r"\b(enable_)?thinking(_?config)?\b|\breasoning\b(?!.(effort|summary))"
_EFFORT = r"effort|thinking.?(level|budget)"
_FORMAT = (
    r"response_?(format|mime_?type|(json_?)?schema)|\b(text|output(_config)?)[._]format|json_(schema|object)|json mode"
)
_SWITCHES = ("thinking", "reasoning_switches")


class Complaint:
    """What an error says about a request."""

    def __init__(self, error: UpstreamError) -> None:
        self.error = error
        self.text = _QUOTATION.sub(" ", f"{error.message} `{error.param}`" if error.param else error.message)
        self.about_settings = _NO_SETTING.sub(" ", self.text)
        self.gist = _PARTICULARS.sub("", self.text)
        """Two errors with the same gist are one complaint."""
        self.names_a_place = bool(error.param or _PLACE.search(self.text))
        self.is_objection = error.kind == "invalid_request" or self.names_a_place or bool(_OBJECTION.search(self.text))
        """False for a server's failure that only happens to hold a word such as "file" or "thinking"."""


class Step(Struct, frozen=True):
    mend: Mend
    words: str
    """The pattern by which an error names it."""
    may_guess: _Test = lambda _: True
    """False where it could cost money or a guarantee, so that it is taken only when named."""
    applies: _Test = lambda _: True
    is_setting: bool = False
    """True if it changes only settings, which no respelling could cure instead."""

    def is_named(self, complaint: Complaint) -> bool:
        text = complaint.about_settings if self.is_setting else complaint.text
        return complaint.is_objection and re.search(self.words, text, re.IGNORECASE) is not None


def _never(_: Draft) -> bool:
    return False


def _key(name: str) -> str:
    """Return a pattern for a key, in snake case, in camel case or as words."""
    return rf"\b{name.replace('_', '[_ -]?')}\b"


def _word(name: str) -> str:
    """Return a pattern for a key that is also a common word, where it is not used as that word."""
    as_key = rf"(?<!the )(?<!\ba )(?<!your )(?<!\bto )(?<!must )(?<![\w/-])(?-i:{name})(?![\w/-])"
    as_role = r"\W{0,3}(message|turn|content|prompt|input|quer|role)"
    return rf"^(?!.*\brole).*{as_key}(?!{as_role})|\b{name}\W{{1,3}}(field|param)"


def _without(name: str, words: str = "", may_guess: _Test = _never, is_setting: bool = True) -> Step:
    """Return the step that leaves out the optional fields in `name`."""
    fields = tuple(name.split(" and "))

    def applies(draft: Draft) -> bool:
        values = [(field, value) for field in fields for value in draft.values(field)]
        return bool(values) and all(_is_valid(*pair) for pair in values)

    return Step(Mend(name, {"refused_fields": fields}), words or _key(name), may_guess, applies, is_setting)


def _is_valid(field: str, value: object) -> bool:
    """False for a value that no host takes, and for one that is a guarantee."""
    match field, value:
        case _ if field in _RANGES:
            return isinstance(value, int | float) and _RANGES[field][0] <= value <= _RANGES[field][1]
        case "reasoning_effort", str(effort):
            return effort.lower() in EFFORTS
        case "stop", list(sequences):
            return all(isinstance(sequence, str) for sequence in sequences)
        case "stop", _:
            return isinstance(value, str)
        case "store", _:
            return value is True
        case "strict", _:
            return value is False
    return True


def _guess(refused: str, changes: Mapping[str, object], words: str, applies: _Test = lambda _: True) -> Step:
    return Step(Mend(refused, changes), words, applies=applies)


def _plain(refused: str, spelling: Spelling, words: str) -> Step:
    return _guess(refused, {"needs_plain": (spelling,)}, words)


def _media(subject: Subject, trait: str, words: str) -> Step:
    return Step(
        Mend(f"earlier {subject}s", {trait: False}, subject), words, lambda d: subject not in d.model.known_media
    )


def _limit_of(draft: Draft) -> int:
    limits = (holder[key] for holder, key in draft.slots(draft.token_limits))
    return max((limit for limit in limits if isinstance(limit, int)), default=0)


def _cap(most: int, may_guess: _Test = _never) -> Step:
    mend = Mend(f"an output limit above {most}", {"max_output_tokens": most})
    return Step(mend, _LIMIT, may_guess, lambda draft: _limit_of(draft) > most, is_setting=True)


def _rename_limit(old: str, new: str) -> Step:
    """A host may ignore the other name, and then nothing limits the bill."""
    mend = Mend("the name of the output limit", {"token_limit_field": new})
    return Step(mend, _key(old), _never, lambda draft: old in draft.request and _limit_of(draft) > 0, is_setting=True)


def _is_high(effort: object) -> bool:
    if isinstance(effort, int):  # a budget; Gemini's -1 leaves it to the model
        return effort < 0 or settings.effort_of_budget(effort) == "high"
    return str(effort).lower() in EFFORTS[EFFORTS.index("high") :]


def _has_high_effort(draft: Draft) -> bool:
    """Without an effort the model uses its default, which can cost more than one below high."""
    return all(map(_is_high, draft.values("reasoning_effort")))


def _thinks_freely(draft: Draft) -> bool:
    """True if the switches for thinking hold nothing that keeps the bill down."""
    switches = [slot for name in _SWITCHES for slot in draft.field(name)]
    holders = [
        *(holder[key] for holder, key in switches),
        *(holder for holder, _ in switches if holder is not draft.request),
    ]
    inside = [holder[key] for holder, key in draft.field("reasoning_effort") if any(holder is each for each in holders)]
    return not draft.is_thinking_off() and all(map(_is_high, inside))


def _has_format(draft: Draft) -> bool:
    return draft.output_schema() is not None


def _has_loose_format(draft: Draft) -> bool:
    strict = draft.slots("response_format.json_schema.strict text.format.strict")
    return _has_format(draft) and not any(holder[key] for holder, key in strict)


def _named(refused: str, changes: Mapping[str, object], words: str, applies: _Test) -> Step:
    return Step(Mend(refused, changes), words, _never, applies, is_setting=True)


def _always(_: Draft) -> bool:
    return True


_STEP_SPELLINGS = ("empty_content", "schema_subset", "marked_text_parts")
RESPELLING = Mend(
    "a spelling", {"needs_plain": tuple(name for name in get_args(Spelling) if name not in _STEP_SPELLINGS)}
)
"""Everything that loses nothing, all at once."""
IMAGES = _media("image", "takes_images", r"image|vision|multi-?modal|picture|(inline|file)_?data|图片|图像")
FILES = _media("file", "takes_files", r'(\b|_)(files?(?! ")|documents?|pdf|audio|video)(\b|_)|(inline|file)_?data|文件')
_BETAS = Mend("the betas", betas=("*",))
_BLANK_REASONING = {"needs_reasoning_content": True, "needs_reasoning_on_text": True}

_STEPS: tuple[Step, ...] = (  # the least harmful first
    _plain("absent content", "empty_content", r"\bcontent\b(?![\[.]\d)"),
    _guess("the developer role", {"takes_developer_role": False}, r"\bdeveloper\b|\broles?\b"),
    _guess("a user after a tool", {"takes_user_after_tool": False}, r"\broles?\b|alternat|\buser\b.{0,40}\btool\b"),
    _guess("a message without reasoning", _BLANK_REASONING, "reasoning_content"),
    Step(
        Mend("a message with empty reasoning", _BLANK_REASONING | {"takes_empty_reasoning": False}),
        r"reasoning_content.{0,40}(missing|required|empty|passed back)|missing.{0,20}reasoning_content",
        _never,
    ),
    Step(
        Mend("media inside a tool's result", {"takes_result_media": False}),
        r"function.?responses?\b.{0,20}(parts|support)|(tool|function).{0,60}(image|media)|(image|media).{0,60}\b(tool|role)",
        _never,
    ),
    _without("summary", r"summar(y|ies)|include_?thoughts|\bdisplay\b", _always),
    _without("stream_options", r"stream_?options|include_usage", _always),
    _plain(
        "a tool's schema", "schema_subset", r"schema|\bparameters\b(?!:)|\bproperties\b|\$(ref|defs)|(any|one|all)_?of"
    ),
    Step(_BETAS, r"\bbetas?\b", is_setting=True),
    *(
        _without(name, may_guess=_always)
        for name in ("top_k", "top_p", "presence_penalty", "frequency_penalty", "seed")
    ),
    _without("presence_penalty and frequency_penalty", r"\bpenalt(y|ies)\b"),
    _without("temperature", may_guess=_always),
    _without("stop", rf"{_word('stop')}|stop.?sequence", _always),
    _guess("a last assistant message", {"takes_prefill": False}, r"prefill|\b(last|final|end(s|ing)? with)\b|\brole\b"),
    _guess("a later system message", {"takes_later_system": False}, r"\bsystem\b|\broles?\b"),
    _cap(8192, _always),
    _cap(4096),
    _rename_limit("max_tokens", "max_completion_tokens"),
    _rename_limit("max_completion_tokens", "max_tokens"),
    _named("an effort above high", {"efforts": EFFORTS[: EFFORTS.index("xhigh")]}, _EFFORT, _always),
    _without("reasoning_effort", rf"{_EFFORT}|output_config(?!.format)", _has_high_effort),
    FILES,
    IMAGES,
    Step(NO_REASONING, r"reasoning|thinking|thought|signature|encrypted|extra_content"),
    _without(" and ".join(_SWITCHES), _THINKING, _thinks_freely),
    _without(" and ".join((*_SWITCHES, "reasoning_effort")), _THINKING),
    _without(
        "include", rf"{_word('include')}|reasoning\.encrypted_content|encrypted content is not supported", _always
    ),
    _without("phase", may_guess=_always, is_setting=False),
    _plain("text in parts", "marked_text_parts", r"content.{0,60}\bstr(ing)?\b"),
    # The rest are taken only when named.
    _without("cache_scope", r"cache_control\S{0,12}scope"),
    _without("cache_ttl", r"\bttl\b"),
    _without("cache_control", is_setting=False),
    _without("prompt_cache_breakpoint", is_setting=False),
    *map(_without, ("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options", "context_management")),
    *map(_without, ("verbosity", "logit_bias", "chat_template_kwargs", "block_binding", "safety_settings")),
    *map(_without, ("top_logprobs", "defer_loading", "strict", "safety_identifier")),
    _without("logprobs and top_logprobs", _key("logprobs")),
    _without("parallel_tool_calls", "parallel.?tool"),
    _without("search_hints", r"user_location|search_conte[nx]t_"),
    _without("store", _word("store")),
    _without("user", _word("user")),
    _without("metadata", r"\bmetadata\b|\buser_id\b"),
    _named("a schema for the answer", {"takes_json_schema": False}, _FORMAT, _has_loose_format),
    _named("the type of the answer's format", {"takes_json_schema": False}, r"format\W{1,4}type\b", _has_format),
    _named("a format for the answer", {"refused_fields": ("response_format",)}, _FORMAT, _has_loose_format),
    _named(
        "a forced tool",
        {"takes_forced_tools": False},
        r"tool_?(choice|config)|function.?calling.?(config|mode)|forc(ed|ing) (a )?(tool|function)",
        lambda draft: draft.forces_tool(),
    ),
)


def steps_for(complaint: Complaint, draft: Draft, betas: list[str]) -> Iterator[Step]:
    """Yield the steps that may change this request. Those that take a value from the error come first."""
    if quoted := tuple(beta for beta in betas if beta in complaint.text):
        yield Step(Mend(f"the betas {', '.join(quoted)}", betas=quoted), "", is_setting=True)
    numbers = (int(number.replace(",", "")) for number in _ROUND_NUMBER.findall(complaint.text))
    caps = [number for number in numbers if 0 < number < _limit_of(draft) and 0 in (number % 1000, number % 1024)]
    if caps:
        yield _cap(max(caps))
    yield from (step for step in _STEPS if step.applies(draft) and (betas or step.mend is not _BETAS))


def names_anything(complaint: Complaint) -> bool:
    return complaint.names_a_place or any(step.is_named(complaint) for step in _STEPS)


def is_general(mend: Mend) -> bool:
    """False for media, reasoning and cache marks: one history can be at fault, and their loss is costly."""
    return mend.subject is None and "cache" not in mend.refused
