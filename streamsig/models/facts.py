"""Look up a model's window, output cap, input and efforts in `facts.tsv`, which `scripts/refresh_facts.py` writes.

A model has a general row, and a row for each provider at which its facts differ. A name that has no row is treated
like its nearest relative.
"""

import pkgutil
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


def rows_of(package: str, file: str) -> list[str]:
    """Return the lines of a generated table, without its comments."""
    lines = (pkgutil.get_data(package, file) or b"").decode().splitlines()
    return [line for line in lines if not line.startswith("#")]


_ROWS = rows_of("streamsig.models", "facts.tsv")


def facts_of(model: str, host: str | None) -> Facts:
    key = key_of(model)
    for spelling in (key, key.replace(":", "-"), key.partition(":")[0]):  # as in :free, :20b and :nitro
        if listed := _listed(spelling, host):
            return listed
    if not (name := parse_name(model)):
        return Facts()
    relatives = _series(name.series)
    if name.version == NEWEST:
        is_alias = key.startswith((name.series, *name.variant)) and not any(map(str.isdigit, key))
        return _guess(name, relatives) if is_alias else Facts()  # mixtral-8x7b and codellama are not the newest
    twins = [other for other, parsed in relatives.items() if parsed == name]  # they differ in a date or in packaging
    return (_listed(min(twins, key=len), host) or Facts()) if twins else _guess(name, relatives)


def _listed(key: str, host: str | None) -> Facts | None:
    by_host = _table().get(key, {})
    row = by_host.get(host or ANY_HOST) or by_host.get(ANY_HOST)
    return Facts(*row.split("\t")) if row else None


def _guess(name: ModelName, relatives: dict[str, ModelName]) -> Facts:
    """Return the limits of the most alike model of the last two generations that is no newer than this one."""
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
        is_no_special_case = all(word[0].isdigit() for word in variant - name.variant)  # sizes may differ
        return version[0] >= generation - 1, is_no_special_case, len(variant & name.variant), version, -len(variant)

    _, nearest = max(older, key=likeness)
    # A model that is wrongly taken for text-only is refused its images, so all of its version must be so.
    inputs = {facts.input for parsed, facts in older if parsed.version == name.version and not parsed.variant & _SEES}
    is_text_only = inputs - {""} == {"text"} and not name.variant & _SEES
    return Facts(nearest.window, nearest.output_cap, "text" if is_text_only else "")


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
