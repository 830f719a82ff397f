"""Look up a model's window, output cap, input and efforts in `facts.tsv`, which `scripts/refresh_facts.py` writes.

A model has a general row, and a row for each provider at which its facts differ. A name that has no row is treated
like its nearest relative.
"""

import os.path
import re
from functools import cache
from typing import NamedTuple

from streamsig.models.names import NEWEST, ModelName, key_of, names_of, parse_name

ANY_HOST = "*"
_SEES = frozenset(("v", "vl", "vision", "omni", "ocr", "audio", "multimodal", "pixtral", "voxtral"))
"""The words by which a name marks a model that takes more than text."""


class Facts(NamedTuple):
    """Each is empty if it is not known."""

    window: str = ""
    output_cap: str = ""
    input: str = ""
    """It is "image" for a model that sees images, "audio" for one that takes other media only, or else "text"."""
    efforts: str = ""


def rows_beside(module_path: str, file: str) -> list[str]:
    """Return the lines of a generated table, without its comments. `importlib.resources` would slow the import."""
    with open(os.path.join(os.path.dirname(module_path), file), encoding="utf-8") as table:
        return [line for line in table.read().splitlines() if not line.startswith("#")]


_ROWS = rows_beside(__file__, "facts.tsv")


def facts_of(model: str, host: str | None) -> Facts:
    key = key_of(model)
    untagged = key.partition(":")[0]
    for spelling in (key, key.replace(":", "-"), untagged, f"{untagged}-latest"):  # tags are like :free, :20b or :nitro
        if listed := _listed(spelling, host):
            return listed
    if not (name := parse_name(model)):
        return Facts()
    relatives = _series(name.series)
    if name.version == NEWEST:
        is_old = re.search(rf"\d|[a-z]{name.series}", key)  # such as mixtral-8x7b or codellama, which are no aliases
        return Facts() if is_old else _guess(name, relatives)
    twins = [other for other, parsed in relatives.items() if parsed == name]  # they differ in a date or in packaging
    facts = (_listed(min(twins, key=len), host) or Facts()) if twins else _guess(name, relatives)
    is_derived = not key.startswith(names_of(name.series))  # llava-llama-3.1 sees, and llama-3.1 does not
    return facts._replace(input="") if is_derived else facts


def _listed(key: str, host: str | None) -> Facts | None:
    by_host = _table().get(key, {})
    row = by_host.get(host or ANY_HOST) or by_host.get(ANY_HOST)
    return Facts(*row.split("\t")) if row else None


def _guess(name: ModelName, relatives: dict[str, ModelName]) -> Facts:
    """Return the limits of the most alike recent model that is no newer than this one."""
    older = [
        (parsed, facts)
        for key, parsed in relatives.items()
        if NEWEST != parsed.version <= name.version and (facts := _listed(key, None))
    ]
    if not older:
        return Facts()
    generation = max(parsed.version for parsed, _ in older)[0]

    def likeness(relative: tuple[ModelName, Facts]) -> tuple[object, ...]:
        _, version, variant = relative[0]
        words = _without_sizes(variant)
        is_no_special_case = words <= name.variant
        is_same_kind = bool(words) and is_no_special_case and version[0] >= generation - 1  # such as the last Haiku
        is_recent = is_same_kind or version[0] == generation
        return is_same_kind, is_recent, is_no_special_case, len(variant & name.variant), version, -len(variant)

    _, nearest = max(older, key=likeness)
    # A model that is wrongly taken for text-only is refused its images. So all of its version must be text-only,
    # and its name must have no word that is new to the series.
    inputs = {facts.input for parsed, facts in older if parsed.version == name.version and not parsed.variant & _SEES}
    usual_words = {word for parsed in relatives.values() for word in parsed.variant} - _SEES
    is_text_only = inputs - {""} == {"text"} and _without_sizes(name.variant) <= usual_words
    return Facts(nearest.window, nearest.output_cap, "text" if is_text_only else "")


def _without_sizes(variant: frozenset[str]) -> set[str]:
    return {word for word in variant if not word[0].isdigit()}


@cache
def _table() -> dict[str, dict[str, str]]:
    table: dict[str, dict[str, str]] = {}
    for row in _ROWS:
        key, host, facts = row.split("\t", 2)
        table.setdefault(key, {})[host] = facts
    return table


@cache
def _series(series: str) -> dict[str, ModelName]:
    keys = (key for key, by_host in _table().items() if key.startswith(names_of(series)) and ANY_HOST in by_host)
    return {key: name for key in keys if (name := parse_name(key)) and name.series == series}
