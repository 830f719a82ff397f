"""Keeps from a provider the betas that it would reject."""

from fnmatch import fnmatchcase

from streamsig.errors import excerpt
from streamsig.formats.jsonio import JSONObject
from streamsig.notes import Notes
from streamsig.protocols.endpoint import Betas


def filter_betas(
    request: JSONObject, headers: dict[str, str], betas: Betas, accepted: tuple[str, ...], notes: Notes
) -> bool:
    """Remove the betas that match no pattern in `accepted`, and their fields. Return True if the request changed."""

    def is_accepted(beta: str) -> bool:
        return any(fnmatchcase(beta, pattern) for pattern in accepted)

    asked = dict.fromkeys(filter(None, headers.pop(betas.header, "").replace(" ", "").split(",")))
    if kept := list(filter(is_accepted, asked)):
        headers[betas.header] = ",".join(kept)
    for beta in asked:
        if beta not in kept:
            notes.add("setting_dropped", betas.header, f"the provider rejects {excerpt(beta)}", is_routine=True)

    is_changed = False
    for beta, paths in betas.fields.items():
        for path in () if is_accepted(beta) else paths:
            if remove_field(request, path.split(".")):
                notes.add("setting_dropped", path, f"it needs the beta {beta}, which the provider rejects")
                is_changed = True
    return is_changed


def remove_field(value: object, path: list[str]) -> bool:
    """Remove the field at a path of keys, from every element of each list on the way. Return True if there was one."""
    if isinstance(value, list):
        return sum(remove_field(element, path) for element in value if isinstance(element, dict)) > 0
    if not isinstance(value, dict) or path[0] not in value:
        return False
    if len(path) > 1:
        return remove_field(value[path[0]], path[1:])
    del value[path[0]]
    return True
