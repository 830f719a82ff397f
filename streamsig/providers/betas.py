"""Keeps from a provider the betas that it would reject."""

from fnmatch import fnmatchcase

from streamsig.errors import excerpt
from streamsig.formats.jsonio import JSONObject
from streamsig.notes import Notes
from streamsig.protocols.endpoint import Betas
from streamsig.protocols.optional_fields import objects_at
from streamsig.providers.provider import Service


def filter_betas(request: JSONObject, headers: dict[str, str], betas: Betas, provider: Service, notes: Notes) -> bool:
    """Remove the betas that the provider rejects, and the fields that need them. Return True if the request changed."""

    def is_accepted(beta: str) -> bool:
        return _matches(beta, provider.betas or ()) and not _matches(beta, provider.rejected_betas)

    asked = [provider.renamed_betas.get(beta, beta) for beta in betas.take(headers)]
    betas.add(headers, filter(is_accepted, asked))
    if rejected := [excerpt(beta) for beta in asked if not is_accepted(beta)]:
        notes.add("setting_dropped", betas.header, f"the provider rejects {', '.join(rejected)}", is_routine=True)

    is_changed = False
    for path, beta in betas.fields.items():
        *parents, key = path.split(".")
        holders = [] if is_accepted(beta) else [holder for holder in objects_at(request, parents) if key in holder]
        for holder in holders:
            del holder[key]
        if holders:
            notes.add("setting_dropped", path, f"it needs the beta {beta}, which the provider rejects")
            is_changed = True
    return is_changed


def _matches(beta: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(beta, pattern) for pattern in patterns)
