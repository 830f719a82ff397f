"""The fields that a request can lose without losing content."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

from streamsig.formats.jsonio import JSONObject
from streamsig.models import Traits
from streamsig.notes import Notes

Places: TypeAlias = Mapping[str, str]
"""Where a protocol has each name of `refused_fields`, as dotted paths with spaces between them.

A path passes through every member of a list. A name that is not listed is its own path.
"""

_USUAL = """stream_options store include metadata user context_management prompt_cache_key prompt_cache_retention
    safety_identifier logit_bias logprobs top_logprobs enable_thinking chat_template_kwargs temperature top_p top_k
    seed presence_penalty frequency_penalty stop verbosity parallel_tool_calls thinking reasoning reasoning_effort"""
USUAL_PLACES: Places = {name: name for name in _USUAL.split()}
"""The optional fields that hosts borrow from each other, at the top of a request."""


def drop_refused(request: JSONObject, places: Places, traits: Traits, notes: Notes) -> JSONObject:
    """Remove the fields that the upstream rejects, with a note for each, and return the same request."""
    for name in traits.refused_fields:
        is_dropped = False
        for path in places.get(name, name).split():
            *parents, key = path.split(".")
            for holder in objects_at(request, parents):
                if key in holder:
                    del holder[key]
                    is_dropped = True
            if is_dropped and len(parents) == 1 and request.get(parents[0]) == {}:
                del request[parents[0]]
        if is_dropped:
            notes.add("setting_dropped", name, "the upstream rejects it")
    return request


def objects_at(value: object, keys: Sequence[str]) -> Iterator[JSONObject]:
    """Yield every object at a path of keys, passing through the members of each list on the way."""
    for member in value if isinstance(value, list) else (value,):
        if isinstance(member, dict):
            yield from objects_at(member.get(keys[0]), keys[1:]) if keys else (member,)
