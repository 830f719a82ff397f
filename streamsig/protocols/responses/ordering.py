"""Return a call's Gemini signature to its call, if the client moved all reasoning to the start of the step.

Such a client rebuilds the other items without their ids. The id that we gave a reasoning item ends with the item's
index in the answer, which shows where it stood.
"""

import re
from itertools import groupby

from streamsig.formats.jsonio import JSONObject
from streamsig.protocols.responses.review import is_models
from streamsig.provenance.carried import NEXT_PREFIXES
from streamsig.requests.review import text_at

_OUR_ID = re.compile(r"rs_[\w-]+_(\d{1,4})")


def in_original_order(items: list[JSONObject]) -> list[tuple[int, JSONObject]]:
    """Return the items, each with its index in the request."""
    numbered = list(enumerate(items))
    if not any(_signs_next_part(item) and items[at + 1].get("role") == "assistant" for at, item in numbered[:-1]):
        return numbered
    runs = groupby(numbered, lambda pair: is_models(pair[1]))
    return [pair for _, run in runs for pair in _reordered(list(run))]


def _signs_next_part(item: JSONObject) -> bool:
    return "encrypted_content" in item and text_at(item, "encrypted_content").startswith(NEXT_PREFIXES)


def _reordered(step: list[tuple[int, JSONObject]]) -> list[tuple[int, JSONObject]]:
    items = [item for _, item in step]
    position = next((at - 1 for at, item in enumerate(items) if item.get("type") != "reasoning"), -1)
    if position < 0 or not _signs_next_part(items[position]) or items[position + 1].get("id"):
        return step
    ours = _OUR_ID.fullmatch(text_at(items[position], "id"))
    first_call = next((at for at, item in enumerate(items) if "call_id" in item), None)
    if ours and int(ours[1]) + 1 == first_call:
        step.insert(first_call - 1, step.pop(position))
    return step
