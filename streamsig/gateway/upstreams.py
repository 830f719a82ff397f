"""Where requests go, and with which key."""

import base64
import logging
import os
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import lru_cache, partial
from importlib.util import find_spec
from typing import Any, TypeAlias
from urllib.parse import SplitResult, unquote, urlsplit

from msgspec import Struct
from msgspec.structs import force_setattr, replace

from streamsig import protocols, providers
from streamsig.errors import UsageError
from streamsig.formats.jsonio import dumps, load_object
from streamsig.gateway.addresses import check_base_url, checked_headers, is_loopback
from streamsig.gateway.addresses import may_use_proxy as may_use_proxy
from streamsig.limits import UNLIMITED
from streamsig.protocols import ProtocolName
from streamsig.protocols.endpoint import Counting, Operation
from streamsig.providers import Provider
from streamsig.providers.api import Api, Envelope
from streamsig.translate.turn import Turn

log = logging.getLogger("streamsig")

KeyFunction: TypeAlias = Callable[[], str | Awaitable[str]]

_USUAL_HEADERS = {"content-type": "application/json", "user-agent": "streamsig", "accept-encoding": "gzip"}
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


class UpstreamRequest(Struct, frozen=True):
    """What to POST."""

    url: str
    headers: dict[str, str]
    body: bytes

    def __repr__(self) -> str:
        return f"<UpstreamRequest {len(self.body)} bytes>"  # the headers hold a key, and the body holds signatures


def serves(upstream: Upstream, model: str) -> bool:
    return any(fnmatchcase(model, pattern) for pattern in upstream.match)


def provider_of(upstream: Upstream) -> Provider | None:
    """Return None for a host that no provider is known at."""
    if upstream.provider is not None:
        return providers.get(upstream.provider)
    if upstream.base_url:
        return providers.implied_by(upstream.base_url, upstream.protocol)
    return providers.vendor_of(upstream.protocol)


def counting_of(upstream: Upstream) -> Counting | None:
    return api_of(upstream).counting(protocols.get(upstream.protocol).endpoint)


def check_turn(upstream: Upstream, turn: Turn) -> None:
    """Raise unless the turn is in the upstream's protocol and envelope."""
    owner = key_owner(upstream)
    if turn.upstream != upstream.protocol:
        raise UsageError(f"the turn is for a {turn.upstream} upstream, and this one speaks {upstream.protocol}")
    if turn.provider != owner and not (turn.provider is None and api_of(upstream).is_wrapped({})):
        raise UsageError(f'translate the request with provider="{owner.name}" for this upstream')


class RequestBuilder:
    """Builds one upstream's requests. They lack the credentials if `has_changing_credentials`.

    The headers are built from nothing, so that the client's credentials and cookies cannot be among them.
    """

    def __init__(self, upstream: Upstream) -> None:
        self._upstream = upstream
        self._betas = protocols.get(upstream.protocol).endpoint.betas
        self.own_headers = key_headers(upstream) | given_headers(upstream)
        self._own_betas = self._betas.take(self.own_headers) if self._betas else []
        self._url = lru_cache(maxsize=64)(partial(url_of, upstream))

    def build(self, turn: Turn, operation: Operation | None = None) -> UpstreamRequest:
        upstream, body, headers = self._upstream, turn.body, dict(turn.headers)
        operation = operation or ("stream" if turn.stream else "generate")
        if self._betas and self._own_betas:  # the user's betas join the client's, wherever the provider wants those
            self._betas.add(headers, self._own_betas)
            if not (api := api_of(upstream)).is_wrapped(request := load_object(body, UNLIMITED)):
                body = dumps(api.wrap(request, Envelope(turn.model, upstream.project, headers)))
        if operation == "count":
            if not (counting := counting_of(upstream)):
                raise UsageError(f"a {upstream.protocol} upstream cannot count tokens")
            body = dumps(counting.request(load_object(body, UNLIMITED), turn.model or ""))
        return UpstreamRequest(
            self._url(turn.model or "", operation), _USUAL_HEADERS | headers | self.own_headers, body
        )


def request_for(upstream: Upstream, turn: Turn) -> UpstreamRequest:
    return RequestBuilder(upstream).build(turn)


def url_of(upstream: Upstream, model: str, operation: Operation) -> str:
    """Return the URL to call. A user and password in the base URL are left out, and sent by `key_headers`."""
    base, api = base_of(upstream), api_of(upstream)
    base_url = f"{base.scheme}://{base.netloc.rpartition('@')[2]}{base.path.rstrip('/')}"
    root = api.root(base_url, upstream.region, upstream.project)
    url = api.url(protocols.get(upstream.protocol).endpoint, root, model, operation)
    return f"{url}{'&' if '?' in url else '?'}{base.query}" if base.query else url  # Azure's base URL has a query


def key_headers(upstream: Upstream) -> dict[str, str]:
    """Return the headers that hold the upstream's key and the login in its URL."""
    endpoint, base, headers = protocols.get(upstream.protocol).endpoint, base_of(upstream), {}
    if isinstance(key := upstream.api_key, str) and key:
        if api_of(upstream).is_bearer(key, upstream.project):
            headers["authorization"] = f"Bearer {key}"
        else:
            headers[endpoint.key_header] = endpoint.key_prefix + key
    if base.username or base.password:
        login = unquote(f"{base.username}:{base.password or ''}")
        headers["authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
    return headers


def has_changing_credentials(upstream: Upstream) -> bool:
    """True if each attempt needs credentials from a key function or a cloud's library. Call `with_key` first."""
    return not isinstance(upstream.api_key, str)


def with_key(upstream: Upstream, needs_key: bool, warn: Callable[[str], object] = log.warning) -> Upstream:
    """Return a copy that is filled in from the environment. Its `api_key` stays None for a cloud's credentials."""
    upstream = _with_location(upstream)
    key = upstream.api_key
    if key is None:
        key = _key_from_environment(upstream, needs_key, warn)
    elif key == "" and needs_key:
        _require_key(upstream)
    return replace(upstream, api_key=checked_key(key) if isinstance(key, str) else key)


def checked_key(key: str) -> str:
    if not (key.strip().isascii() and key.strip().isprintable()):
        raise UsageError("the key of the upstream has characters that no key has")
    return key.strip()


def _key_from_environment(upstream: Upstream, needs_key: bool, warn: Callable[[str], object]) -> str | None:
    """Return the key, "" if none is to be sent, or None if the cloud's credentials are to be used."""
    owner, base, key_env = key_owner(upstream), base_of(upstream), upstream.key_env
    if upstream.credentials is not None:
        return None
    if key := key_env and _from_environment([key_env]):
        return key
    if key_env and not key_env.isidentifier():  # it may be the key itself, so it is not quoted
        raise UsageError(f"key_env of the {upstream.protocol} upstream must be the name of a variable that is set")
    if key_env:
        raise UsageError(f"the {upstream.protocol} upstream needs a key: set {key_env}")

    key = _from_environment(owner.key_variables)
    if not (is_loopback(base.hostname or "") or owner.match_origin(base.geturl())):
        if key:
            advice = "if it needs a key, name the variable with --key-env or key_env"
            warn(f"{owner.key_variables[0]} is not sent to {base.scheme}://{base.hostname}: {advice}")
        return ""
    if owner.cloud and (upstream.project or not key):  # in Google's SDK too, a project outranks a key's variable
        if owner.cloud.project_variables and not (upstream.project or upstream.base_url) and needs_key:
            advice = f"give --project or project, or set {owner.cloud.project_variables[0]}"
            raise UsageError(f"without a key, {owner.name} needs a project: {advice}")
        if needs_key:
            check_library(owner)
        return None
    if needs_key and not key:
        _require_key(upstream)
    return key or ""


def _require_key(upstream: Upstream) -> None:
    """Raise unless the upstream may work without a key: it is local, or the user gave its URL or headers."""
    variables = key_owner(upstream).key_variables
    if variables and not (upstream.base_url or upstream.headers or is_loopback(base_of(upstream).hostname or "")):
        raise UsageError(f"the {upstream.protocol} upstream needs a key: set {' or '.join(variables)}")


def check_library(provider: Provider) -> None:
    """Raise if the library that finds the cloud's credentials is not installed."""
    assert provider.cloud
    with suppress(ImportError):
        if find_spec(provider.cloud.library):
            return
    extra = provider.cloud.signer
    raise UsageError(f'without a key, {provider.name} needs the extra "{extra}": run pip install ".[{extra}]"')


def _with_location(upstream: Upstream) -> Upstream:
    """Fill in the user's own URL, region and project. What the base URL says outranks the environment."""
    owner = key_owner(upstream)
    if owner.url_variable and not upstream.base_url:
        upstream = replace(upstream, base_url=_from_environment([owner.url_variable]))
    if owner.cloud:
        host = owner.match_origin(upstream.base_url or "")
        in_path = re.search(r"/projects/([^/]+)", urlsplit(upstream.base_url or "").path)
        region = upstream.region or (host and host.groupdict().get("region"))
        project = upstream.project or (in_path and in_path[1])
        upstream = replace(
            upstream,
            region=region or _from_environment(owner.cloud.region_variables),
            project=project or _from_environment(owner.cloud.project_variables),
        )
    upstream.__post_init__()  # older versions of msgspec do not check what `replace` returns
    return upstream


def _from_environment(variables: Iterable[str]) -> str | None:
    return next(filter(None, (os.environ.get(name, "").strip() for name in variables)), None)


def key_owner(upstream: Upstream) -> Provider:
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
