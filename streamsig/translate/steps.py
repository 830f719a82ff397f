"""The steps of the ladder: each plainer form of a request, the words that name it, and when it may be a guess.

A step is a change of traits, so a dialect can ask for it at once. No step removes the client's tools, a hosted search,
a limit on access or cost, an unknown field, or the media that the user has just sent.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import TypeAlias, get_args

from msgspec import Struct

from streamsig.errors import UpstreamError
from streamsig.formats.access import object_at
from streamsig.formats.jsonio import dumps
from streamsig.models import EFFORTS
from streamsig.models.traits import Spelling
from streamsig.protocols.causes import either
from streamsig.protocols.dialects import Subject
from streamsig.protocols.draft import Draft
from streamsig.requests import settings
from streamsig.translate.mends import NO_REASONING, PLAIN_CONVERSATION, Mend

# Validators quote the request, and list what they would accept. Neither is what they refuse.
_QUOTATION = either(
    r"input_value=.*?(?=input_type|$)",
    r"""(?<=[{,]) ?\\?['"](?!(loc|msg|message|param|field|error|detail|reason)\b)\w+\\?['"]: ?"""
    r"""('[^']*'|"[^"]*"|[\w.-]+)?""",
    r"\b(expected one of|(supported|allowed|valid|permitted) (param|field|key|argument)\w*( are| include|:))[^.;]*",
)
_IN_HISTORY = r"\b(?:messages|input|contents)(?:\[|\.|', )(\d{1,9})(?:[\w.\[\]]|'?, '|', (?=\d))*"
_PLACE = either(_IN_HISTORY, r"\b(tools|system)\W{1,3}\d")
_NO_SETTING = either(_IN_HISTORY, r"\b(thinking|reasoning)\W{1,3}(block|part|item|content|text)")
_OBJECTION = either("support|invalid|unexpected|unknown|unrecogni|must|should be|allowed|permitted|required")
_PARTICULARS = r"(?a)(?<![\w-])(?=[\w-]*\d|[a-f]{6,}\b|[A-Za-z]{24})[\w-]+"  # numbers and ids
_ROUND_NUMBER = r"(?a)(?<![\w.])\d{1,3},?\d{3}\b"
_MOST_PLACES = 8

_CONTENT = either(r"\bcontent\W(type|block|part)|\bmessages\.content")
_LIMIT = r"max(imum)?[_ -]?(completion|output|new)?[_ -]?tokens"
_THINKING = r"\b(enable_)?thinking(_?config)?\b(?!.(level|budget|display))|\breasoning\b(?!.(effort|summary|encrypted))"
_EFFORT = r"effort|thinking.?(level|budget)"
_FORMAT = r"response_?(format|mime|(json_?)?schema)|\b(text|output(_config)?)[._]format|json.(schema|object|mode)"
_RESULTS_NAME = r"(response|result|messages\W{1,3}\d{1,9})\W{1,4}name\b"
_REASONING_KEY = rb'"(reasoning\w*|thinking|\w*[sS]ignature|encrypted_content)":'
_SWITCHES = ("thinking", "reasoning_switches")
_RANGES = {  # no host takes a value outside these, so it is the client's mistake
    "temperature": (0, 2),
    "top_p": (0, 1),
    "top_k": (-1, float("inf")),
    "presence_penalty": (-2, 2),
    "frequency_penalty": (-2, 2),
    "seed": (float("-inf"), float("inf")),
}


class Complaint:
    """What an error says about a request."""

    def __init__(self, error: UpstreamError) -> None:
        self.text = re.sub(_QUOTATION, " ", f"{error.message} `{error.param}`" if error.param else error.message)
        self.about_settings = re.sub(_NO_SETTING, " ", self.text)
        self.gist = re.sub(_PARTICULARS, "", self.text)
        """Two errors with the same gist are one complaint."""
        self.names_a_place = bool(error.param or re.search(_PLACE, self.text))
        is_refusal = error.kind == "invalid_request"
        self.is_objection = is_refusal or self.names_a_place or bool(re.search(_OBJECTION, self.text))
        """False for a server's failure that only happens to hold a word such as "file" or "thinking"."""
        places = re.finditer(_IN_HISTORY, self.text) if is_refusal else ()
        self.indexes = {int(place[1]) for place in islice(places, _MOST_PLACES)}
        """The members of the history that it blames."""


class Refused(Struct, frozen=True):
    """The request that an upstream refused."""

    draft: Draft
    history_length: int
    """How long its history was before any mend."""
    betas: list[str]
    is_native: bool
    has_strict_format: bool
    """True if the client itself called the answer's schema strict."""


_Test: TypeAlias = Callable[[Draft], bool]


def _always(_: Draft) -> bool:
    return True


def _never(_: Draft) -> bool:
    return False


class Step(Struct, frozen=True):
    mend: Mend
    words: str = "(?!)"
    """The pattern by which an error names it."""
    may_guess: _Test = _always
    """False where it could cost money or a guarantee, so that it is taken only when named."""
    applies: _Test = _always
    is_setting: bool = False
    """True if it changes only settings, which no respelling could cure instead."""
    is_about: Callable[[Draft, int], bool] = lambda _draft, _at: False
    """True if it changes the member of the history at this index, so that an error which gives the index names it."""

    def is_named(self, complaint: Complaint) -> bool:
        text = complaint.about_settings if self.is_setting else complaint.text
        return complaint.is_objection and re.search(either(self.words), text) is not None


def steps_for(complaint: Complaint, request: Refused) -> Iterator[Step]:
    """Yield the steps that may change this request. Those that take a value from the error come first."""
    if quoted := tuple(beta for beta in request.betas if beta in complaint.text):
        yield Step(Mend(f"the betas {', '.join(quoted)}", betas=quoted), "", is_setting=True)
    numbers = (int(number.replace(",", "")) for number in re.findall(_ROUND_NUMBER, complaint.text))
    limit = _limit_of(request.draft)
    if caps := [number for number in numbers if 0 < number < limit and 0 in (number % 1000, number % 1024)]:
        yield _cap(max(caps))
    barred = [] if request.betas else [_NO_BETAS]
    barred += [] if request.is_native else [PLAIN_CONVERSATION]
    barred += [_NO_SCHEMA, _NO_FORMAT] if request.has_strict_format else []
    yield from (step for step in _STEPS if step.mend not in barred and step.applies(request.draft))


def names_anything(complaint: Complaint) -> bool:
    return complaint.names_a_place or any(step.is_named(complaint) for step in _STEPS)


def is_vague_about_content(complaint: Complaint) -> bool:
    """True if the error names nothing, or only the content of some message."""
    return not names_anything(complaint) or (not complaint.indexes and bool(re.search(_CONTENT, complaint.text)))


def is_general(mend: Mend) -> bool:
    """False for media, reasoning and cache marks: one history can be at fault, and their loss is costly."""
    return mend.subject is None and "cache" not in mend.refused


def _key(name: str) -> str:
    """Return a pattern for a key, in snake case, in camel case or as words."""
    return rf"\b{name.replace('_', '[_ -]?')}\b"


def _word(name: str) -> str:
    """Return a pattern for a key that is also a common word, where it is not used as that word."""
    as_key = rf"(?<!the )(?<!\ba )(?<!your )(?<!\bto )(?<!must )(?<!not )(?<![\w/-])(?-i:{name})(?![\w/-])"
    as_role = r"\W{0,3}(message|turn|content|prompt|input|quer)"
    return rf"^(?!.*\brole).*{as_key}(?!{as_role})|\b{name}\W{{1,3}}(field|param)"


def _without(*fields: str, words: str = "", may_guess: _Test = _never, is_setting: bool = True) -> Step:
    """Return the step that leaves out optional fields. Without `words`, the first one's key names it."""

    def applies(draft: Draft) -> bool:
        values = [(field, value) for field in fields for value in draft.values(field)]
        return bool(values) and all(_may_go(*pair) for pair in values)

    mend = Mend(" and ".join(field for field in fields if field != _SWITCHES[1]), {"refused_fields": fields})
    return Step(mend, words or _key(fields[0]), may_guess, applies, is_setting)


def _may_go(field: str, value: object) -> bool:
    """False for a value that no host takes, and for one that is a guarantee."""
    match field, value:
        case _ if field in _RANGES:
            return isinstance(value, int | float) and _RANGES[field][0] <= value <= _RANGES[field][1]
        case "reasoning_effort", str(effort):
            return effort.lower() in EFFORTS
        case "stop", _:
            return all(isinstance(sequence, str) for sequence in (value if isinstance(value, list) else [value]))
        case "store", _:
            return value is True
        case "strict", _:
            return value is False
    return True


def _change(refused: str, changes: Mapping[str, object], words: str, may_guess: _Test = _always) -> Step:
    return Step(Mend(refused, changes), words, may_guess)


def _media(subject: Subject, trait: str, words: str) -> Step:
    def is_about(draft: Draft, at: int) -> bool:
        return any(each.media.at == at and each.media.is_image == (subject == "image") for each in draft.attachments())

    mend = Mend(f"earlier {subject}s", {trait: False}, subject)
    return Step(mend, words, lambda draft: subject not in draft.model.known_media, is_about=is_about)


def _has_result_media(draft: Draft, at: int) -> bool:
    return any(each.media.at == at and each.is_result for each in draft.attachments())


def _has_reasoning(draft: Draft, at: int) -> bool:
    return draft.is_from_model(member := draft.history[at]) and re.search(_REASONING_KEY, dumps(member)) is not None


def _has_parts(draft: Draft, at: int) -> bool:
    return isinstance(object_at(draft.history[at]).get("content"), list)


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
    """True if removing the switches for thinking would remove nothing that keeps the bill down."""
    switches = [slot for name in _SWITCHES for slot in draft.field(name)]
    holders = {id(each) for holder, key in switches for each in (holder, holder[key])} - {id(draft.request)}
    efforts = [holder[key] for holder, key in draft.field("reasoning_effort") if id(holder) in holders]
    return not draft.is_thinking_off() and all(map(_is_high, efforts))


def _has_format(draft: Draft) -> bool:
    return draft.output_schema() is not None


_OWN_STEPS = ("empty_content", "result_names", "schema_subset", "marked_text_parts")
RESPELLING = Mend("a spelling", {"needs_plain": tuple(name for name in get_args(Spelling) if name not in _OWN_STEPS)})
"""Everything that loses nothing, all at once."""
IMAGES = _media("image", "takes_images", r"image|vision|multi-?modal|picture|(inline|file)_?data|图片|图像")
FILES = _media("file", "takes_files", r'(\b|_)(files?(?! ")|documents?|pdf|audio|video)(\b|_)|(inline|file)_?data|文件')
_NO_BETAS = Mend("the betas", betas=("*",))
_NO_SCHEMA = Mend("a schema for the answer", {"takes_json_schema": False})
_NO_FORMAT = Mend("a format for the answer", {"refused_fields": ("response_format",)})
_BLANK_REASONING = {"needs_reasoning_content": True, "needs_reasoning_on_text": True}

_STEPS: tuple[Step, ...] = (  # the least harmful first
    _change("absent content", {"needs_plain": ("empty_content",)}, r"\bcontent\b(?![\[.]\d)"),
    _change("the developer role", {"takes_developer_role": False}, r"\bdeveloper\b|\broles?\b"),
    _change("a user after a tool", {"takes_user_after_tool": False}, r"\broles?\b|alternat|\buser\b.{0,40}\btool\b"),
    _change("a message without reasoning", _BLANK_REASONING, "reasoning_content"),
    _change(
        "a message with empty reasoning",
        _BLANK_REASONING | {"takes_empty_reasoning": False},
        r"reasoning_content.{0,40}(missing|required|empty|passed back)|missing.{0,20}reasoning_content",
        _never,
    ),
    Step(
        Mend("media inside a tool's result", {"takes_result_media": False}),
        r"function.?responses?\b.{0,20}(parts|support)|\b(tool|role)\b.{0,60}image|image.{0,60}\b(tool|role)\b",
        _never,
        is_about=_has_result_media,
    ),
    _without("summary", words=r"summar(y|ies)|include_?thoughts|\bdisplay\b", may_guess=_always),
    _without("stream_options", words=r"stream_?options|include_usage", may_guess=_always),
    Step(
        PLAIN_CONVERSATION,
        r"\btools\W{1,3}\d+\W{0,2}(\.type|:)|\b(custom|namespace|variant|tag)\b(?!\.)|tool.?(type|result|output|use|call)",
        applies=lambda draft: not draft.is_plain(),
        is_about=lambda _draft, _at: True,
    ),
    _change(
        "a tool's schema",
        {"needs_plain": ("schema_subset",)},
        r"schema|\bparameters\b(?!:)|\bproperties\b|\$(ref|defs)|(any|one|all)_?of|grammar",
    ),
    Step(_NO_BETAS, r"\bbetas?\b", is_setting=True),
    *(_without(name, may_guess=_always) for name in ("top_k", "top_p", "presence_penalty", "frequency_penalty")),
    _without("presence_penalty", "frequency_penalty", words=r"\bpenalt(y|ies)\b"),  # Gemini does not say which
    *(_without(name, may_guess=_always) for name in ("seed", "temperature")),
    _without("stop", words=rf"{_word('stop')}|stop.?sequence", may_guess=_always),
    _change("a last assistant message", {"takes_prefill": False}, r"prefill|\b(last|final|end(s|ing)? with|role)\b"),
    _change("a later system message", {"takes_later_system": False}, r"\bsystem\b|\broles?\b"),
    _cap(8192, _always),
    _cap(4096),
    _rename_limit("max_tokens", "max_completion_tokens"),
    _rename_limit("max_completion_tokens", "max_tokens"),
    Step(Mend("an effort above high", {"efforts": EFFORTS[:-2]}), _EFFORT, _never, is_setting=True),
    _without("reasoning_effort", words=rf"{_EFFORT}|output_config(?!.format)", may_guess=_has_high_effort),
    FILES,
    IMAGES,
    Step(NO_REASONING, r"reasoning|thinking|thought|signature|encrypted|extra_content", is_about=_has_reasoning),
    _without(*_SWITCHES, words=_THINKING, may_guess=_thinks_freely),
    _without(*_SWITCHES, "reasoning_effort", words=_THINKING),
    _without("include", words=rf"{_word('include')}|reasoning\.encrypted_content", may_guess=_always),
    _without("phase", may_guess=_always, is_setting=False),
    Step(Mend("text in parts", {"needs_plain": ("marked_text_parts",)}), r"content.{0,60}\bstr", is_about=_has_parts),
    _change("a result without a name", {"needs_plain": ("result_names",)}, _RESULTS_NAME),
    _without("strict", may_guess=_always),
    # The rest are taken only when named.
    _without("cache_scope", words=r"cache_control\S{0,12}scope", is_setting=False),
    _without("cache_ttl", words=r"\bttl\b", is_setting=False),
    *(_without(name, is_setting=False) for name in ("cache_control", "prompt_cache_breakpoint")),
    *map(_without, ("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options", "context_management")),
    *map(_without, ("verbosity", "logit_bias", "chat_template_kwargs", "block_binding", "safety_settings")),
    *map(_without, ("top_logprobs", "defer_loading", "safety_identifier")),
    _without("logprobs", "top_logprobs"),
    _without("parallel_tool_calls", words="parallel.?tool"),
    _without("search_hints", words=r"user_location|search_conte[nx]t_"),
    *(_without(name, words=_word(name)) for name in ("store", "user")),
    _without("metadata", words=r"\bmetadata\b|\buser_id\b"),
    Step(
        Mend("a forced tool", {"takes_forced_tools": False}),
        r"tool_?(choice|config)|function.?calling.?(config|mode)|forc(ed|ing) (a )?(tool|function)",
        _never,
        lambda draft: draft.forces_tool(),
        is_setting=True,
    ),
    *(Step(mend, _FORMAT, _never, _has_format, is_setting=True) for mend in (_NO_SCHEMA, _NO_FORMAT)),
)
