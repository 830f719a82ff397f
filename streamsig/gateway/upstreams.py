"""Where requests go, and with which key."""

import ipaddress
import os
import tomllib
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from streamsig import protocols
from streamsig.errors import UsageError, excerpt
from streamsig.models import Traits, traits_of
from streamsig.protocols import ProtocolName
from streamsig.protocols.endpoint import Operation


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]").removeprefix("::ffff:")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Upstream(Struct, frozen=True, forbid_unknown_fields=True):
    """A service that requests are sent to."""

    protocol: ProtocolName
    base_url: str | None = None
    """By default, the vendor's own API."""
    model: str | None = None
    """Replaces the name that the client asks for."""
    api_key: str | None = None
    key_env: str | None = None
    """The environment variable to read when there is no `api_key`. By default, the vendor's usual one."""
    match: tuple[str, ...] = ("*",)
    """Shell-style patterns of the model names that this upstream serves."""

    def __post_init__(self) -> None:
        protocols.get(self.protocol)
        if isinstance(self.match, str):
            raise UsageError("match takes a list of patterns, not one string")
        _host_of(self)

    def __repr__(self) -> str:
        return f"<Upstream {self.protocol} at {_host_of(self)}>"


def serves(upstream: Upstream, model: str) -> bool:
    return any(fnmatchcase(model, pattern) for pattern in upstream.match)


def url_of(upstream: Upstream, model: str, operation: Operation) -> str:
    endpoint = protocols.get(upstream.protocol).endpoint
    base_url, _, query = (upstream.base_url or endpoint.base_url).partition("?")  # Azure's base URL has a query
    url = endpoint.url(base_url.rstrip("/"), model, operation)
    return f"{url}{'&' if '?' in url else '?'}{query}" if query else url


def with_key(upstream: Upstream, needs_key: bool, is_alone: bool) -> Upstream:
    """Return a copy whose `api_key` is filled in from the environment. One with its own `base_url` may have no key."""
    protocol, key_env, host = upstream.protocol, upstream.key_env, _host_of(upstream)
    variables = (key_env,) if key_env else protocols.get(protocol).endpoint.key_variables
    from_environment = next(filter(None, map(os.environ.get, variables)), "")
    key = (from_environment if upstream.api_key is None else upstream.api_key).strip()
    if not key and (key_env or (needs_key and not upstream.base_url)):
        raise UsageError(f"the {protocol} upstream needs a key: set {' or '.join(variables)}")
    # A lone upstream may use the vendor's variable, as the vendor's SDK would. Among several, it may be another's key.
    is_third_party = host != _host_of(Upstream(protocol)) and not is_loopback(host)
    if key and is_third_party and not (is_alone or key_env or upstream.api_key):
        raise UsageError(f'{host} would be sent {variables[0]}: give its key_env, or api_key = "" for none')
    if not (key.isascii() and key.isprintable()):
        raise UsageError(f"the key of the {protocol} upstream has characters that no key has")
    return replace(upstream, api_key=key)


def _host_of(upstream: Upstream) -> str:
    """Raises UsageError if the upstream's `base_url` is not an HTTP URL."""
    try:
        url = url_of(upstream, "model", "generate")
        host, _ = urlsplit(url).hostname, urlsplit(url).port  # reading the port validates it
    except ValueError as error:
        raise UsageError(f"base_url is not a URL: {error}") from None
    if not url.isprintable():  # urlsplit drops a line break silently
        raise UsageError("base_url is not a URL: it holds a character that is not printable")
    if not (host and url.lower().startswith(("http://", "https://"))):
        raise UsageError("base_url must start with http:// or https://")
    return host


class Config(Struct, frozen=True):
    """What a routing file holds."""

    upstreams: list[Upstream]
    traits: dict[str, Traits]


class _File(Struct, forbid_unknown_fields=True):
    upstream: list[dict[str, object]] = []
    traits: dict[str, dict[str, object]] = {}


def load_config(path: str | os.PathLike[str]) -> Config:
    """Read a TOML file of `[[upstream]]` tables, tried in order, and `[traits."pattern"]` tables."""
    where = "the file"
    try:
        file = msgspec.convert(tomllib.loads(Path(path).read_text(encoding="utf-8-sig")), _File)
        upstreams, traits = [], {}
        for number, table in enumerate(file.upstream, 1):
            where = f"upstream {number}"
            if isinstance(name := table.get("protocol"), str):
                protocols.get(name)  # its error lists the choices, and msgspec's does not
            patterns = {"match": [table["match"]]} if isinstance(table.get("match"), str) else {}
            upstreams.append(msgspec.convert(table | patterns, Upstream))
        for pattern, changes in file.traits.items():
            where = f"the traits of {excerpt(pattern)}"
            known = msgspec.structs.asdict(traits_of(pattern.replace("*", "")))
            traits[pattern] = msgspec.convert(known | changes, Traits)
    except (ValueError, msgspec.ValidationError) as error:
        raise UsageError(f"{path}: in {where}: {error}") from None
    if not upstreams:
        raise UsageError(f"{path} has no [[upstream]] table")
    return Config(upstreams, traits)
