"""How a provider serves one protocol."""

import re

from msgspec import Struct

from streamsig.formats.jsonio import JSONObject
from streamsig.protocols.endpoint import Counting, Endpoint, Operation


class Envelope(Struct, frozen=True):
    """What a provider may want in the body, beside the protocol's own request."""

    model: str | None
    project: str | None
    headers: dict[str, str]
    """The protocol's headers for this request. `Api.wrap` removes those that it moves into the body."""


class Api:
    """Serves the protocol as its vendor does. A subclass overrides what its provider does differently."""

    wraps_events = False
    """True if the answer is in an envelope too, which the protocol's usual clients cannot read."""
    is_antigravity = False
    """True if Antigravity's rules for schemas and signatures hold."""
    path: re.Pattern[str] | None = None
    """What the path of a request ends with, if not with the protocol's own. A group named `model` captures that."""
    count_path: re.Pattern[str] | None = None
    """What the path of a count of tokens ends with, if not with the protocol's own."""

    def root(self, base_url: str, region: str | None, project: str | None) -> str:
        """Return the URL that the operations' paths are added to."""
        return base_url

    def url(self, endpoint: Endpoint, root: str, model: str, operation: Operation) -> str:
        return endpoint.url(root, model, operation)

    def is_wrapped(self, request: JSONObject) -> bool:
        """True if the request is already as the provider wants it, so that `wrap` must not be called."""
        return True

    def wrap(self, request: JSONObject, envelope: Envelope) -> JSONObject:
        return request

    def unwrap(self, wrapped: JSONObject) -> JSONObject:
        """Return the object that holds the protocol's own fields."""
        return wrapped

    def counting(self, endpoint: Endpoint) -> Counting | None:
        """Return how to count the tokens of a wrapped request."""
        return endpoint.counting

    def is_bearer(self, key: str, project: str | None) -> bool:
        """True if this key goes in `Authorization`, instead of the protocol's own header."""
        return False


class BearerApi(Api):
    def is_bearer(self, key: str, project: str | None) -> bool:
        return True
