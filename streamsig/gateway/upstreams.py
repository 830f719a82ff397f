"""Where requests go, and with which key."""

import ipaddress
import os
import tomllib
from fnmatch import fnmatchcase
from pathlib import Path

import httpx
import msgspec
from msgspec import Struct
from msgspec.structs import replace

from streamsig import protocols
from streamsig.errors import UsageError, excerpt
from streamsig.models import Traits, traits_of
from streamsig.protocols.endpoint import Operation


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]").removeprefix("::ffff:")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Upstream(Struct, frozen=True, forbid_unknown_fields=True):
    protocol: str
    base_url: str | None = None
    """By default, the vendor's."""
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
        try:
            url = httpx.URL(self.url("model", "generate"))
        except httpx.InvalidURL as error:
            raise UsageError(f"base_url is not a URL: {error}") from None
        if url.scheme not in ("http", "https") or not url.host:
            raise UsageError("base_url must start with http:// or https://")

    def __repr__(self) -> str:
        return f"<Upstream {self.protocol} at {self.host}>"

    @property
    def host(self) -> str:
        return httpx.URL(self.url("model", "generate")).host

    def serves(self, model: str) -> bool:
        return any(fnmatchcase(model, pattern) for pattern in self.match)

    def url(self, model: str, operation: Operation) -> str:
        endpoint = protocols.get(self.protocol).endpoint
        base_url, _, query = (self.base_url or endpoint.base_url).partition("?")  # Azure's has one
        url = endpoint.url(base_url.rstrip("/"), model, operation)
        return f"{url}{'&' if '?' in url else '?'}{query}" if query else url

    def with_key(self, is_needed: bool, is_alone: bool) -> "Upstream":
        """With the key read from the environment. A host of the user's own may need none."""
        variables = (self.key_env,) if self.key_env else protocols.get(self.protocol).endpoint.key_variables
        found = self.api_key if self.api_key is not None else next(filter(None, map(os.environ.get, variables)), "")
        key = found.strip()
        if not key and (self.key_env or (is_needed and not self.base_url)):
            raise UsageError(f"the {self.protocol} upstream needs a key: set {' or '.join(variables)}")
        # For a lone upstream, users set the vendor's variable as they do for its SDK. Among several, it is ambiguous.
        is_third_party = self.host != Upstream(self.protocol).host and not is_loopback(self.host)
        if key and is_third_party and not (is_alone or self.key_env or self.api_key):
            raise UsageError(f'{self.host} would be sent {variables[0]}: give its key_env, or api_key = "" for none')
        if not (key.isascii() and key.isprintable()):
            raise UsageError(f"the key of the {self.protocol} upstream has characters that no key has")
        return replace(self, api_key=key)


class Config(Struct, frozen=True):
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
