"""Read a model's name, find its row in the table, and apply the user's overrides."""

import re
from collections.abc import Mapping
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import msgspec
from msgspec.structs import replace

from streamsig.errors import UsageError, excerpt
from streamsig.models.table import TABLE
from streamsig.models.traits import Traits

TraitOverrides: TypeAlias = Mapping[str, Traits | Mapping[str, object]]
"""Maps shell-style patterns to a whole model's traits, or to the traits that should change."""

_SERIES = (
    *("gemini-nano-banana", "gemini-omni", "gemini-robotics", "gpt-oss"),  # these come before the names they extend
    *("claude", "gemini", "gemma", "gpt", "codex", "deepseek", "kimi", "grok"),
    *("qwen", "glm", "minimax", "llama", "mistral", "command", "nova"),
)
_OTHER_NAMES = {
    **dict.fromkeys(("codestral", "devstral", "magistral", "ministral", "mixtral", "pixtral"), "mistral"),
    "qwq": "qwen",
}
_SERIES_OF_VENDOR = {
    **{series: series for series in _SERIES},
    "anthropic": "claude",
    "openai": "gpt",
    "xai": "grok",
    "moonshot": "kimi",
    "moonshotai": "kimi",
    "mistralai": "mistral",
    "openrouter": "openrouter",
    "preset": "openrouter",
}
_SERIES_NAME = re.compile("|".join((*_SERIES, *_OTHER_NAMES, r"\bo(?=[1-9]\b)")))  # the last is OpenAI's o1, o3, ...
_HOST_SUFFIX = re.compile(r"-v\d+:|[:@]")  # Bedrock's -v1:0, OpenRouter's :nitro, Ollama's :27b, Vertex's @default
_VERSION = re.compile(
    r"""
    (?<!\d) (?P<major>\d) (?![\db])                  # a lone digit, so neither a date nor a size such as 8b
    (?: [._p-] (?P<minor>\d\d?) (?![\dbkm]) )?       # 4.5 is also spelt 4-5, 4_5 and 4p5
    """,
    re.VERBOSE,
)
_WORD = re.compile(r"[a-z]+")
_NEWEST = (10, 0)  # the version of a name that has none
_LONGEST_NAME = 256
ADDITIVE_TRAITS = ("refused_fields", "needs_plain")


class _CheckedOverrides(dict[str, Traits | Mapping[str, object]]):
    """What `check_overrides` returns, so that a request need not check them again."""


class _Name(NamedTuple):
    series: str
    version: tuple[int, int]
    variant: frozenset[str]
    """The other words, such as "opus" or "flash"."""


def traits_of(model: str | None, overrides: TraitOverrides | None = None) -> Traits:
    """Return a model's traits.

    The first `Traits` value in `overrides` that matches stands in for the table. Every mapping that matches then
    changes what it names. Where two name the same trait, the longer pattern wins, and then the earlier one.
    """
    return with_overrides(_look_up((model or "")[:_LONGEST_NAME]), model, overrides)


def with_overrides(traits: Traits, model: str | None, overrides: TraitOverrides | None) -> Traits:
    if not overrides:
        return traits
    checked = overrides if isinstance(overrides, _CheckedOverrides) else check_overrides(overrides)
    name = (model or "")[:_LONGEST_NAME]
    matching = {pattern: value for pattern, value in checked.items() if fnmatchcase(name, pattern)}
    traits = next((value for value in matching.values() if isinstance(value, Traits)), traits)
    strongest_first = sorted(matching, key=lambda pattern: -len(pattern.replace("*", "")))
    for pattern in reversed(strongest_first):
        if not isinstance(changes := matching[pattern], Traits):
            traits = replace(traits, **changes)
    return traits


def with_changes(traits: Traits, changes: Mapping[str, object]) -> Traits:
    """Lay a provider's dialect or a mend over a model's traits. Refused fields and plain spellings add up."""
    if not changes:
        return traits
    changed = replace(traits, **changes)
    sums = {name: tuple(dict.fromkeys(getattr(traits, name) + getattr(changed, name))) for name in ADDITIVE_TRAITS}
    return replace(changed, **sums)


def check_overrides(overrides: TraitOverrides) -> dict[str, Traits | Mapping[str, object]]:
    """Return the overrides with each value in its trait's type. Raises a UsageError that names what is wrong."""
    if not isinstance(overrides, Mapping) or not all(isinstance(pattern, str) for pattern in overrides):
        raise UsageError('traits must map patterns to traits, as in {"my-model*": {"max_output_tokens": 8000}}')
    return _CheckedOverrides(
        (pattern, value if isinstance(value, Traits) else _checked_changes(pattern, value))
        for pattern, value in overrides.items()
    )


def _checked_changes(pattern: str, changes: Mapping[str, object]) -> dict[str, object]:
    where = f"the traits of {excerpt(pattern)}"
    if not isinstance(changes, Mapping):
        raise UsageError(f"{where} must be a table of traits, under a pattern that matches the model's name")
    for name in changes:
        if name not in Traits.__struct_fields__:
            similar = get_close_matches(str(name), Traits.__struct_fields__, n=1)
            hint = f"; did you mean {similar[0]}?" if similar else ""
            raise UsageError(f"{where}: there is no trait {excerpt(str(name))}{hint}")
    try:
        converted = msgspec.convert(dict(changes), Traits, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(f"{where}: {error}") from None
    return {name: getattr(converted, name) for name in changes}


@lru_cache(maxsize=256)
def _look_up(model: str) -> Traits:
    """Return the newest row that is no newer than the model, or else the first row of its series."""
    name = _parse_name(model)
    if name is None:
        return Traits()
    rows = {row: traits for key, traits in TABLE.items() if (row := _parse_name(key)) and row.series == name.series}
    fitting = [row for row in rows if row.version <= name.version and row.variant <= name.variant]
    return rows[max(fitting, key=lambda row: (row.version, len(row.variant)), default=next(iter(rows)))]


def _parse_name(model: str) -> _Name | None:
    """Return what a name says, whatever its host put around it, or None if it names no series that we know."""
    model = model.lower()
    own_name = model.rpartition("/")[2]
    if found := _SERIES_NAME.search(own_name):
        return _described(_OTHER_NAMES.get(found[0], found[0]), own_name[found.end() :])
    for word in reversed(_WORD.findall(model)):
        if series := _SERIES_OF_VENDOR.get(word):
            return _described(series, model.rpartition(word)[2])
    return None


def _described(series: str, rest: str) -> _Name:
    rest = _HOST_SUFFIX.split(rest, maxsplit=1)[0]
    found = _VERSION.search(rest)
    version = (int(found["major"]), int(found["minor"] or 0)) if found else _NEWEST
    return _Name(series, version, frozenset(_WORD.findall(rest)))
