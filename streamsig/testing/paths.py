"""Recognise the path of a request to a model, which is a protocol's own or a provider's."""

import re
from collections.abc import Iterator
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from streamsig import providers
from streamsig.errors import MalformedError, StreamsigError
from streamsig.formats.access import text_at
from streamsig.formats.jsonio import loads
from streamsig.gateway.incoming import ENDPOINTS, ROUTED_CHARACTERS
from streamsig.protocols import ProtocolName
from streamsig.protocols.endpoint import Operation
from streamsig.providers import Service


class ModelPath(Struct, frozen=True):
    protocol: ProtocolName
    provider: Service | None
    """None for the protocol's own path."""
    operation: Operation
    """A provider's path tells only a count from the rest."""
    model: str
    base: str
    """The start of the path, which belongs to the base URL."""


def model_path(url: str) -> ModelPath | None:
    try:
        path = urlsplit(url).path
    except ValueError:
        raise MalformedError("the request's URL is not valid") from None
    for protocol, provider, operation, pattern in _patterns():
        if pattern and (found := pattern.search(path, max(len(path) - ROUTED_CHARACTERS, 0))):
            model = unquote(found.groupdict().get("model", ""))
            return ModelPath(protocol, provider, operation, model, path[: found.start()])
    return None


def model_of(url: str, body: bytes) -> str:
    """Return the model that a request names in its URL or its body, or nothing."""
    if (path := model_path(url)) and path.model:
        return path.model
    try:
        return text_at(loads(body), "model")
    except StreamsigError:
        return ""


def _patterns() -> Iterator[tuple[ProtocolName, Service | None, Operation, re.Pattern[str] | None]]:
    for provider in providers.ROWS:
        for protocol, api in provider.apis.items():
            yield protocol, provider, "count", api.count_path
            yield protocol, provider, "generate", api.path
    for protocol, endpoint in ENDPOINTS.items():
        for operation, pattern in endpoint.paths.items():
            yield protocol, None, operation, pattern
