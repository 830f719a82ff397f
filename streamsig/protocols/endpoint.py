"""How a protocol is spoken over HTTP, as a client and as a server. Descriptions only: no I/O."""

import re
from collections.abc import Callable, Mapping
from typing import Literal, TypeAlias

from msgspec import Struct

from streamsig.formats.jsonio import JSONObject

Operation: TypeAlias = Literal["generate", "stream", "count"]


class Counting(Struct, frozen=True):
    """Token counting."""

    request: Callable[[JSONObject, str], JSONObject]
    """The body that counts a generation request for this model."""
    field: str
    """Of the answer."""
    extra_fields: Mapping[str, str] = {}
    request_field: str = ""
    """Under which a client may wrap the request that it wants counted."""


class Endpoint(Struct, frozen=True, kw_only=True):
    base_url: str
    key_variables: tuple[str, ...]
    key_header: tuple[str, str]
    """Its name, and what precedes the key."""
    headers: Mapping[str, str] = {}
    relayed_headers: tuple[str, ...] = ()
    """Those of a client of this same protocol that the upstream needs to understand the body."""
    url: Callable[[str, str, Operation], str]
    """From the base URL and the model."""
    paths: Mapping[Operation, re.Pattern[str]]
    """What a client's path ends with. A group named `model` names it."""
    counting: Counting | None = None
    list_models: Callable[[list[str]], JSONObject]


def only(request: JSONObject, fields: str) -> JSONObject:
    return {field: request[field] for field in fields.split() if field in request}


def versioned(base_url: str, version: str) -> str:
    """The SDKs disagree on whether a base URL holds the version, so both are taken."""
    return base_url if re.search(r"/v\d\w*(/|$)", base_url.partition("://")[2]) else f"{base_url}/{version}"
