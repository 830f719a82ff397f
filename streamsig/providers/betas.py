"""Send a provider only the betas that it accepts, and nothing that needs another."""

import fnmatch
import re
from collections.abc import Mapping
from functools import lru_cache

from streamsig.errors import excerpt
from streamsig.formats.access import objects_at, text_at
from streamsig.formats.jsonio import JSONObject
from streamsig.models.facts import rows_beside
from streamsig.notes import Notes
from streamsig.protocols.endpoint import Betas
from streamsig.providers.provider import Service

_ROWS = [row.split("\t") for row in rows_beside(__file__, "betas.tsv")]
RENAMED = {beta: there for _, beta, *names in _ROWS for there in names if there != beta}
"""The clouds know these by another name."""


def accepted_at(cloud: str) -> tuple[str, ...]:
    return tuple(there for provider, _, *names in _ROWS if provider == cloud for there in names)


def rejected_at(cloud: str) -> tuple[str, ...]:
    return tuple(beta for provider, beta, *names in _ROWS if provider == cloud and not names)


def needs_rejected_beta(
    request: JSONObject, client_headers: Mapping[str, str], betas: Betas | None, provider: Service
) -> bool:
    """True if the request has content that cannot just be left out, and the provider rejects the beta for it.

    Such a request is translated as for another protocol, which says the same without the beta or refuses by name.
    """
    if not (betas and provider.betas is not None):
        return False
    return any(
        _holds(request, place)
        for beta in client_headers.get(betas.header, "").replace(",", " ").split()
        for place in betas.content.get(beta.rstrip("-0123456789"), "").split()
        if not _is_accepted(beta, provider)
    )


def filter_betas(request: JSONObject, headers: dict[str, str], betas: Betas, provider: Service, notes: Notes) -> bool:
    """Remove the betas that the provider rejects, and the fields that need them. Return True if the request changed."""
    asked = [provider.renamed_betas.get(beta, beta) for beta in betas.take(headers)]
    accepted = [beta for beta in asked if _is_accepted(beta, provider)]
    betas.add(headers, accepted)
    if rejected := [excerpt(beta) for beta in asked if beta not in accepted]:
        notes.add("setting_dropped", betas.header, f"the provider rejects {', '.join(rejected)}", is_routine=True)

    is_changed = False
    for path, beta in betas.fields.items():
        if _is_accepted(beta, provider):
            continue
        *parents, key = path.split(".")
        holders = [holder for holder in objects_at(request, parents) if key in holder]
        for holder in holders:
            del holder[key]
        if holders:
            notes.add("setting_dropped", path, f"it needs the beta {beta}, which the provider rejects")
            is_changed = True
    return is_changed


def _holds(request: JSONObject, place: str) -> bool:
    path, _, start = place.partition("=")
    *parents, key = path.split(".")
    holders = objects_at(request, parents)
    return any(text_at(holder, key).startswith(start) if start else holder.get(key) for holder in holders)


def _is_accepted(beta: str, provider: Service) -> bool:
    return _matches(beta, provider.betas or ()) and not _matches(beta, provider.rejected_betas)


def _matches(beta: str, patterns: tuple[str, ...]) -> bool:
    return bool(patterns and _any_of(tuple(patterns)).match(beta))


@lru_cache(maxsize=32)
def _any_of(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)))
