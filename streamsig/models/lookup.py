"""Join a model's rules with its facts, and apply the user's overrides."""

import re
from collections.abc import Mapping
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from typing import TypeAlias

import msgspec
from msgspec.structs import replace

from streamsig.errors import UsageError, excerpt
from streamsig.models.facts import facts_of
from streamsig.models.names import ModelName, key_of, parse_name
from streamsig.models.table import ENDPOINT_RULES, TABLE
from streamsig.models.traits import Traits

TraitOverrides: TypeAlias = Mapping[str, Traits | Mapping[str, object]]
"""Maps shell-style patterns to a whole model's traits, or to the traits that should change."""

_UNKNOWN = Traits()
_IMAGE_MODEL = re.compile(r"\bimage\b|nano-banana")
_LONGEST_NAME = 256
ADDITIVE_TRAITS = ("refused_fields", "needs_plain")


class _CheckedOverrides(dict[str, Traits | Mapping[str, object]]):
    """What `check_overrides` returns, so that a request need not check them again."""


def traits_of(model: str | None, overrides: TraitOverrides | None = None) -> Traits:
    """Return a model's traits.

    The first `Traits` value in `overrides` that matches stands in for the table. Every mapping that matches then
    changes what it names. Where two name the same trait, the longer pattern wins, and then the earlier one.
    """
    return with_overrides(traits_at(model), model, overrides)


def traits_at(model: str | None, host: str | None = None, keeps_rules_of: tuple[str, ...] = ()) -> Traits:
    """Return what the tables say of a model at a host.

    The rules of its vendor's endpoint apply without a host, and at one that keeps those of the model's family.
    """
    return _look_up((model or "")[:_LONGEST_NAME], host, keeps_rules_of)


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
    for name in ADDITIVE_TRAITS:
        if name in changes and (earlier := getattr(traits, name)):
            changed = replace(changed, **{name: tuple(dict.fromkeys((*earlier, *getattr(changed, name))))})
    return changed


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


@lru_cache(maxsize=512)
def _look_up(model: str, host: str | None, keeps_rules_of: tuple[str, ...]) -> Traits:
    traits, facts = _row_of(model), facts_of(model, host)
    changes: dict[str, object] = {"makes_images": bool(_IMAGE_MODEL.search(key_of(model)))}
    if host and traits.family not in keeps_rules_of:
        changes |= {name: getattr(_UNKNOWN, name) for name in ENDPOINT_RULES.get(traits.family or "", ())}
    if facts.window:
        changes["context_window"] = int(facts.window)
    if facts.output_cap:
        changes["max_output_tokens"] = int(facts.output_cap)
    if facts.efforts:
        changes["efforts"] = tuple(facts.efforts.split(","))
    if facts.input == "image":
        changes |= {"takes_images": True, "known_media": traits.known_media or ("image",)}
    elif facts.input:
        changes |= {"takes_images": False, "takes_files": facts.input != "text", "known_media": ()}
    return replace(traits, **changes)


def _row_of(model: str) -> Traits:
    """Return the newest row that is no newer than the model, or else the first row of its series."""
    name = parse_name(model)
    if name is None:
        return _UNKNOWN
    rows = _rows_of(name.series)
    fitting = [row for row in rows if row.version <= name.version and row.variant <= name.variant]
    return rows[max(fitting, key=lambda row: (row.version, len(row.variant)), default=next(iter(rows)))]


@cache
def _rows_of(series: str) -> dict[ModelName, Traits]:
    return {row: traits for key, traits in TABLE.items() if (row := parse_name(key)) and row.series == series}
