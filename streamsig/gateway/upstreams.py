"""An upstream as a program describes it, and the provider and base URL that follow from that."""

import re
from collections.abc import Awaitable, Callable, Mapping
from fnmatch import fnmatchcase
from typing import Any, TypeAlias
from urllib.parse import SplitResult, urlsplit

from msgspec import Struct
from msgspec.structs import force_setattr

from streamsig import protocols, providers
from streamsig.errors import UsageError
from streamsig.gateway.addresses import check_base_url, checked_headers
from streamsig.protocols import ProtocolName
from streamsig.providers import Provider, Service
from streamsig.providers.api import Api

KeyFunction: TypeAlias = Callable[[], str | Awaitable[str]]

_REGION = re.compile(r"[a-z0-9]+(?:-[a-z0-9]+)*")
_PROJECT = re.compile(r"(?:[a-z0-9][a-z0-9.-]*:)?[A-Za-z0-9][\w-]*", re.ASCII)  # old ones start with a domain


class Upstream(Struct, frozen=True):
    """A service that requests are sent to."""

    protocol: ProtocolName
    base_url: str | None = None
    """By default, the provider's."""
    model: str | None = None
    """Replaces the name that the client asks for."""
    api_key: str | KeyFunction | None = None
    """A key, or a function that returns one. The function is called for each attempt."""
    key_env: str | None = None
    """The environment variable to read when there is no `api_key`. By default, the provider's usual one, but only
    for the provider's own host and loopback."""
    match: tuple[str, ...] = ("*",)
    """Shell-style patterns of the model names that this upstream serves."""
    provider: str | Provider | None = None
    """By default, the one that `base_url` belongs to, or else the protocol's vendor."""
    headers: Mapping[str, str] = {}
    region: str | None = None
    project: str | None = None
    credentials: Any = None
    """A credentials object of botocore or google-auth, to use instead of the default ones."""
    fallback: bool = False
    """It serves only when the upstreams before it have failed."""
    search: bool = False
    """It serves the search-only requests that the usual upstream cannot, and nothing else unless it is alone."""
    small_model: str | None = None
    """Replaces the name of a vendor's small model, which agents ask for to write titles and choose routes."""

    def __post_init__(self) -> None:
        protocols.get(self.protocol)
        if isinstance(self.match, str):
            raise UsageError("match takes a list of patterns, not one string")
        if self.key_env is not None and not self.key_env.strip():
            raise UsageError("key_env is empty: give the name of a variable, or leave it out")
        if not (self.api_key is None or isinstance(self.api_key, str) or callable(self.api_key)):
            raise UsageError("api_key must be a string, or a function that returns one")
        if self.region is not None and not _REGION.fullmatch(self.region):
            raise UsageError("region must be a name such as eu-west-1: lower-case letters, digits and hyphens")
        if self.project is not None and not _PROJECT.fullmatch(self.project):
            raise UsageError("project must be a project's id or number: letters, digits and hyphens")
        if self.base_url is not None:
            check_base_url(self.base_url)
        if self.provider is not None:
            provider = providers.get(self.provider)
            provider.api(self.protocol)
            if url := provider.urls[self.protocol]:
                check_base_url(url)
        owner = key_owner(self)
        if self.credentials is not None and (not owner.cloud or self.api_key is not None or self.key_env):
            raise UsageError("credentials is for Bedrock and Vertex, in the place of api_key and key_env")
        if self.small_model is not None and not self.small_model.strip():
            raise UsageError("small_model is empty: give the name of a model, or leave it out")
        given_headers(self)
        force_setattr(self, "headers", dict(self.headers))  # the gateway keeps what it builds from them

    def __hash__(self) -> int:
        key = self.api_key if isinstance(self.api_key, str) else None
        return hash((self.protocol, self.base_url, self.model, key, *self.headers.values()))

    def __repr__(self) -> str:
        place = urlsplit(self.base_url).hostname if self.base_url else key_owner(self).name
        return f"<Upstream {self.protocol} at {place}>"


def serves(upstream: Upstream, model: str) -> bool:
    return any(fnmatchcase(model, pattern) for pattern in upstream.match)


def provider_of(upstream: Upstream) -> Service | None:
    """Return None for a host that no provider is known at."""
    if upstream.provider is not None:
        return providers.get(upstream.provider)
    if upstream.base_url:
        return providers.implied_by(upstream.base_url, upstream.protocol)
    return providers.vendor_of(upstream.protocol)


def key_owner(upstream: Upstream) -> Service:
    """Return the provider whose key and API apply. An unknown host counts as the protocol's vendor."""
    return provider_of(upstream) or providers.vendor_of(upstream.protocol)


def api_of(upstream: Upstream) -> Api:
    return key_owner(upstream).api(upstream.protocol)


def given_headers(upstream: Upstream) -> dict[str, str]:
    return checked_headers(key_owner(upstream).headers) | checked_headers(upstream.headers)


def base_of(upstream: Upstream) -> SplitResult:
    if upstream.base_url:
        return urlsplit(upstream.base_url)
    provider = key_owner(upstream)
    url = provider.urls[upstream.protocol]
    if not url:
        raise UsageError(f"the provider {provider.name} needs your own URL: give --base-url or base_url")
    if "{region}" in url and not upstream.region:
        raise UsageError(f"the provider {provider.name} needs a region: give --region or region")
    return urlsplit(url.replace("{region}", upstream.region or ""))
