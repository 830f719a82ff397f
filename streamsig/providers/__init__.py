"""The services that speak the protocols: their URLs, keys, envelopes and dialects."""

import re
from functools import lru_cache
from urllib.parse import urlsplit

from msgspec.structs import astuple

from streamsig import models
from streamsig.errors import UsageError, excerpt
from streamsig.models import TraitOverrides, Traits
from streamsig.protocols import ProtocolName
from streamsig.providers.provider import Provider, Service
from streamsig.providers.table import ANTIGRAVITY, ROWS

__all__ = ["ANTIGRAVITY", "NAMES", "ROWS", "Provider", "Service", "get", "implied_by", "traits_of", "vendor_of"]

NAMES = tuple(provider.name for provider in ROWS)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())  # people write Z.ai, llama-cpp and llamacpp


_BY_NAME = {_plain(provider.name): provider for provider in ROWS}


def get(provider: str | Provider) -> Service:
    if isinstance(provider, Provider):
        return provider if isinstance(provider, Service) else Service(*astuple(provider))
    if found := _BY_NAME.get(_plain(str(provider))):
        return found
    raise UsageError(f"unknown provider {excerpt(str(provider))}: choose from {', '.join(NAMES)}")


def traits_of(
    model: str | None,
    overrides: TraitOverrides | None = None,
    *,
    provider: str | Provider | None = None,
    upstream: ProtocolName | None = None,
) -> Traits:
    """Return a model's traits at a provider, over the protocol `upstream` or else the usual one.

    Without a provider, they are those at the model's vendor.
    """
    return get(provider).traits_of(model, overrides, upstream) if provider else models.traits_of(model, overrides)


def vendor_of(protocol: ProtocolName) -> Service:
    return next(provider for provider in ROWS if protocol in provider.urls)


@lru_cache(maxsize=256)
def implied_by(base_url: str, protocol: ProtocolName) -> Service | None:
    """Return the provider that serves the protocol at this URL's host. Where two share a host, the path decides."""
    path = urlsplit(base_url).path

    def matched_length(provider: Service) -> int:
        own_path = urlsplit(provider.urls[protocol]).path
        return len(own_path) if path.startswith(own_path) else -1

    speakers = [provider for provider in ROWS if protocol in provider.urls and provider.is_known_by_url]
    hosted = [provider for provider in speakers if provider.match_origin(base_url)]
    return max(hosted, key=matched_length, default=None)
