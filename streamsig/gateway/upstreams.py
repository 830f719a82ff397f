"""An upstream as a program describes it, with the provider, URL and key that follow from that."""

import ipaddress
import json
import logging
import os
import re
import socket
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import lru_cache
from importlib.util import find_spec
from typing import Any, TypeAlias
from urllib.parse import SplitResult, urlsplit

from msgspec import Struct
from msgspec.structs import force_setattr, replace

from streamsig import protocols, providers
from streamsig.errors import StreamsigError, UsageError
from streamsig.models import EFFORTS, Effort
from streamsig.protocols import ProtocolName
from streamsig.providers import Provider, Service
from streamsig.providers.api import Api

log = logging.getLogger("streamsig")

KeyFunction: TypeAlias = Callable[[], str | Awaitable[str]]

_NAMES = {"key_env": "a variable", "small_model": "a model", "pool": "a pool"}
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_CONNECTION_HEADERS = ("host", "content-length", "transfer-encoding", "content-encoding", "connection", "upgrade")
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
    match: str | Sequence[str] = ("*",)
    """Shell-style patterns of the model names that this upstream serves. It becomes a tuple."""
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
    name: str = ""
    """For logs, errors and metrics. By default, the host of `base_url`, or else the provider."""
    pool: str | None = None
    """Matching upstreams of one pool share the traffic, and each conversation stays with one of them."""
    timeout: float | None = None
    """How many seconds it may be silent, in the place of the gateway's timeout."""
    effort: Effort | None = None
    """The effort of a translated request that gives no effort or budget."""
    extra_body: Mapping[str, Any] = {}
    """It is merged into each request, table by table, and its values win."""

    def __post_init__(self) -> None:
        protocols.get(self.protocol)
        for field, meaning in _NAMES.items():
            if (value := getattr(self, field)) is not None and not (isinstance(value, str) and value.strip()):
                raise UsageError(f"{field} is empty, or no string: give the name of {meaning}, or leave it out")
        if self.timeout is not None and not (isinstance(self.timeout, int | float) and 0 < self.timeout < 1e9):
            raise UsageError("timeout must be a number of seconds above 0")
        if self.effort is not None and self.effort not in EFFORTS:
            raise UsageError(f"effort must be one of {', '.join(EFFORTS)}")
        if not (self.api_key is None or isinstance(self.api_key, str) or callable(self.api_key)):
            raise UsageError("api_key must be a string, or a function that returns one")
        if self.region is not None and not _REGION.fullmatch(self.region):
            raise UsageError("region must be a name such as eu-west-1: lower-case letters, digits and hyphens")
        if self.project is not None and not _PROJECT.fullmatch(self.project):
            raise UsageError("project must be a project's id or number: letters, digits and hyphens")
        if self.base_url is not None:
            _check_base_url(self.base_url)
        if self.provider is not None:
            provider = providers.get(self.provider)
            provider.api(self.protocol)
            if url := provider.urls[self.protocol]:
                _check_base_url(url)
        owner = key_owner(self)
        if self.credentials is not None and (not owner.cloud or self.api_key is not None or self.key_env):
            raise UsageError("credentials is for Bedrock and Vertex, in the place of api_key and key_env")
        name = self.name or (urlsplit(self.base_url).hostname if self.base_url else owner.name)
        if not (isinstance(name, str) and name.isprintable()):
            raise UsageError("name must be one line of text")
        force_setattr(self, "name", name)
        given_headers(self)
        # These are copied, because the gateway keeps what it builds from them.
        force_setattr(self, "match", (self.match,) if isinstance(self.match, str) else tuple(self.match))
        force_setattr(self, "headers", dict(self.headers))
        force_setattr(self, "extra_body", _json_copy(self.extra_body))

    def __hash__(self) -> int:
        key = self.api_key if isinstance(self.api_key, str) else None
        return hash((self.name, self.protocol, self.base_url, self.model, key, *self.headers.values()))

    def __repr__(self) -> str:
        return f"<Upstream {self.protocol} at {self.name}>"


def _json_copy(extra_body: object) -> object:
    """The errors quote no value, since one may be a key."""
    if not isinstance(extra_body, Mapping):
        raise UsageError("extra_body must be a table of fields")
    try:
        return json.loads(json.dumps(dict(extra_body), allow_nan=False))
    except (TypeError, ValueError, RecursionError):
        raise UsageError("extra_body holds a value that JSON lacks, such as a date or an infinite number") from None


def _check_base_url(url: str) -> None:
    """The errors do not quote the URL, which may hold a password."""
    if not url.strip():  # it is probably an unset variable, and the key is not meant for the vendor
        raise UsageError("base_url is empty: give a URL, or leave it out for the vendor's own API")
    if not url.isprintable() or set(url) & set(" #\\"):  # parsers disagree on the host of such a URL
        raise UsageError("base_url is not a URL: it holds a space, #, a backslash or a character that is not printable")
    try:
        parts = urlsplit(url)
        host, _ = (parts.hostname or "").encode("idna"), parts.port  # both raise if they are not valid
    except ValueError:
        raise UsageError("base_url is not a URL: its host or port is not valid") from None
    if not (host and parts.scheme in ("http", "https")):
        raise UsageError("base_url must start with http:// or https://, and name a host")


def _checked_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Return the headers under lower-case names. The errors quote no value and no odd name: either may be a key."""
    if not isinstance(headers, Mapping):
        raise UsageError("headers must map names to values")
    for name, value in headers.items():
        if not (isinstance(name, str) and _HEADER_NAME.fullmatch(name)):
            raise UsageError("headers: a name is empty, or has a character such as a space or a colon")
        if name.lower() in _CONNECTION_HEADERS:
            raise UsageError(f"headers: {name} is set by the connection")
        if not (isinstance(value, str) and value.strip().isascii() and value.strip().isprintable()):
            raise UsageError(f"headers: the value of {name} must be one line of ASCII text")
    return {name.lower(): value.strip() for name, value in headers.items()}


def serves(upstream: Upstream, model: str) -> bool:
    return any(fnmatchcase(model, pattern) for pattern in upstream.match)


def name_in_error(upstream: Upstream, error: StreamsigError) -> StreamsigError:
    """End the error's message with the upstream's name, so that the user knows whose key or host is at fault."""
    ending = f" Upstream: {upstream.name}"
    if not error.message.endswith(ending):
        error.message += ending if error.message.endswith((".", "!", "?")) else f".{ending}"
        error.args = (error.message,)
    return error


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
    return _checked_headers(key_owner(upstream).headers) | _checked_headers(upstream.headers)


def base_of(upstream: Upstream) -> SplitResult:
    if upstream.base_url:
        return urlsplit(upstream.base_url)
    provider = key_owner(upstream)
    url = provider.urls[upstream.protocol]
    if not url:
        raise UsageError(f"the provider {provider.name} needs your own URL: give --base-url or base_url")
    if "{region}" in url and not upstream.region:
        raise UsageError(f"the provider {provider.name} needs a region: give --region or region")
    return urlsplit(provider.url_in(upstream.region or "", upstream.protocol))


@lru_cache(maxsize=256)
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]").removeprefix("::ffff:")).is_loopback
    except ValueError:
        return host.lower().removesuffix(".") == "localhost"


def may_use_proxy(url: str) -> bool:
    """False for this machine. A proxy would see the key and the prompt, and then call its own machine."""
    host = (urlsplit(url).hostname or "").removesuffix(".")
    with suppress(OSError):
        host = socket.inet_ntoa(socket.inet_aton(host))  # this expands short forms such as 127.1
    return not (is_loopback(host) or host in ("0.0.0.0", "::") or host.endswith(".localhost"))


def has_changing_credentials(upstream: Upstream) -> bool:
    """True if each attempt needs credentials from a key function or a cloud's library. Call `with_key` first."""
    return not isinstance(upstream.api_key, str)


def with_key(upstream: Upstream, needs_key: bool, warn: Callable[[str], object] = log.warning) -> Upstream:
    """Return a copy that is filled in from the environment. Its `api_key` stays None for a cloud's credentials."""
    upstream = _with_location(upstream)
    key = upstream.api_key
    if key is None:
        key = _find_key(upstream, needs_key, warn)
    elif key == "" and needs_key:
        _require_key(upstream)
    return replace(upstream, api_key=checked_key(key) if isinstance(key, str) else key)


def checked_key(key: str) -> str:
    if not (key.strip().isascii() and key.strip().isprintable()):
        raise UsageError("the key of the upstream has characters that no key has")
    return key.strip()


def _find_key(upstream: Upstream, needs_key: bool, warn: Callable[[str], object]) -> str | None:
    """Return the key, "" if none is to be sent, or None if the cloud's library is to sign each request."""
    if upstream.credentials is not None:
        return None
    if upstream.key_env:
        return _key_in_named_variable(upstream.protocol, upstream.key_env)
    owner, base = key_owner(upstream), base_of(upstream)
    usual_key = _from_environment(owner.key_variables)
    may_get_usual_key = is_loopback(base.hostname or "") or owner.match_origin(base.geturl())
    if not may_get_usual_key:
        if usual_key:
            advice = "if it needs a key, name the variable with --key-env or key_env"
            warn(f"{owner.key_variables[0]} is not sent to {base.scheme}://{base.hostname}: {advice}")
        return ""
    if owner.cloud and (upstream.project or not usual_key):  # in Google's SDK too, a project outranks the usual key
        if needs_key:
            _require_cloud_login(upstream, owner)
        return None
    if needs_key and not usual_key:
        _require_key(upstream)
    return usual_key or ""


def _key_in_named_variable(protocol: ProtocolName, variable: str) -> str:
    if key := _from_environment([variable]):
        return key
    if not variable.isidentifier():  # the user may have put the key itself here, so it is not quoted
        raise UsageError(f"key_env of the {protocol} upstream must be the name of a variable that is set")
    raise UsageError(f"the {protocol} upstream needs a key: set {variable}")


def _require_cloud_login(upstream: Upstream, owner: Service) -> None:
    if owner.cloud and owner.cloud.project_variables and not (upstream.project or upstream.base_url):
        advice = f"give --project or project, or set {owner.cloud.project_variables[0]}"
        raise UsageError(f"without a key, {owner.name} needs a project: {advice}")
    check_library(owner)


def _require_key(upstream: Upstream) -> None:
    """Raise unless the upstream may work without a key: it is local, or the user gave its URL or headers."""
    variables = key_owner(upstream).key_variables
    if variables and not (upstream.base_url or upstream.headers or is_loopback(base_of(upstream).hostname or "")):
        raise UsageError(f"the {upstream.protocol} upstream needs a key: set {' or '.join(variables)}")


def check_library(provider: Service) -> None:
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
