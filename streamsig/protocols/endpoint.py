"""Describes how a protocol uses HTTP: how we call its upstreams, and how we serve its clients."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Literal, TypeAlias

from msgspec import Struct

from streamsig.events import Usage
from streamsig.formats.jsonio import JSONObject
from streamsig.models import Traits

Operation: TypeAlias = Literal["generate", "stream", "count", "compact"]
Query: TypeAlias = Mapping[str, list[str]]

PLAIN_MODEL_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._@-]{0,200}")
"""The names that may go in a URL. Escaping others is not safe, since servers differ on when they decode a path."""


class Counting(Struct, frozen=True):
    """How a protocol counts tokens."""

    request: Callable[[JSONObject, str], JSONObject]
    """Takes a generation request and a model, and returns the body that asks for the count."""
    count_field: str
    """The field of the answer that holds the count."""
    extra_fields: Mapping[str, str] = {}
    wrapper_field: str = ""
    """The field in which a client may wrap the request that it wants counted."""


class Betas(Struct, frozen=True):
    """How a client opts into features that not every provider has."""

    header: str
    fields: Mapping[str, str]
    """The beta that each field needs, by its dotted path. Only fields that hold no content are listed."""
    content: Mapping[str, str]
    """The paths of the content that needs each beta, by its undated name. `=` is followed by a value's start."""

    def take(self, headers: dict[str, str]) -> list[str]:
        """Remove the header, and return the betas that it named."""
        return headers.pop(self.header, "").replace(",", " ").split()

    def add(self, headers: dict[str, str], names: Iterable[str]) -> None:
        if added := list(names):
            headers[self.header] = ",".join(dict.fromkeys((*self.take(headers), *added)))


class Endpoint(Struct, frozen=True, kw_only=True):
    url: Callable[[str, str, Operation], str]
    """Takes a base URL, a model and an operation, and returns the URL to call."""
    root: Callable[[str], str]
    """Takes a base URL, and returns it with the version of the API. Its list of models is at `/models` there."""
    key_header: str
    key_prefix: str = ""
    key_parameter: str | None = None
    """The query parameter in which a client may give its key instead."""
    headers: Mapping[str, str] = {}
    relayed_headers: tuple[str, ...] = ()
    """Headers that pass from the client to an upstream of the same protocol, which needs them to read the body."""
    betas: Betas | None = None

    paths: Mapping[Operation, re.Pattern[str]]
    """What a client's path ends with. A group named `model` captures the model."""
    rank_client: Callable[[str, Query, Mapping[str, str]], int] = lambda _path, _query, _headers: 0
    """Ranks a request that matches no path, such as one for `/models`. The protocol with the highest rank answers."""
    wants_array: Callable[[Query], bool] = lambda _query: False
    """Returns True if the client wants its stream as a JSON array instead of SSE."""
    websocket_operation: Operation | None = None
    """The operation for which clients try a websocket before HTTP."""
    counting: Counting | None = None
    read_compaction: Callable[[JSONObject], Usage | None] | None = None
    """Checks the answer to a request that only compacts a history, and returns its usage."""
    list_models: Callable[[Mapping[str, Traits]], JSONObject]
    """Takes the models by name, and returns their list with the limits that are known."""


def only(request: JSONObject, fields: str) -> JSONObject:
    """Return the request with only these space-separated fields."""
    return {field: request[field] for field in fields.split() if field in request}


def versioned(base_url: str, version: str) -> str:
    """Add the version unless the URL has one. The SDKs disagree on whether a base URL includes it."""
    return base_url if re.search(r"/v\d\w*(/|$)", base_url.partition("://")[2]) else f"{base_url}/{version}"


def safe_headers(headers: Mapping[str, str], names: Iterable[str]) -> dict[str, str]:
    """Return the named headers whose values are printable ASCII, and so safe to pass on."""
    given = filter(headers.get, names)
    return {name: value for name in given if (value := headers[name]).isascii() and value.isprintable()}
