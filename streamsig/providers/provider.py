"""A service that speaks one or more protocols: where it is, and its dialects."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import reduce
from typing import Literal, TypeAlias
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import force_setattr, replace

from streamsig import protocols
from streamsig.errors import UsageError, excerpt
from streamsig.models import TraitOverrides, Traits, check_overrides, traits_of, with_changes
from streamsig.models.lookup import ADDITIVE_TRAITS, traits_at, with_overrides
from streamsig.protocols import ProtocolName
from streamsig.protocols.dialects import NO_RULES
from streamsig.providers.api import Api
from streamsig.providers.probes import Probe

Dialect: TypeAlias = Mapping[str, Mapping[str, object]]
"""Changes to the traits of the models that match each pattern, in order."""

REGION = r"(?P<region>[a-z0-9-]+)"
_PLAIN = Api()
_USUAL_PORTS = {"http": 80, "https": 443}


class Cloud(Struct, frozen=True, kw_only=True):
    """A provider's regions and projects, and the credentials that it accepts instead of a key."""

    signer: Literal["aws", "google"]
    """It is also the name of the extra that installs `library`."""
    library: str
    service: str = ""
    """The name that AWS's signature must hold."""
    region_variables: tuple[str, ...] = ()
    project_variables: tuple[str, ...] = ()
    own_domains: tuple[tuple[str, str, str], ...] = ()
    """Each is the start of some regions' names, a usual domain, and the one that those regions have instead."""


class Provider(Struct, frozen=True):
    """A service's URLs, key and dialect. `Upstream` and `translate_request` take one, or the name of a built-in one."""

    name: str
    urls: Mapping[ProtocolName, str]
    """The base URL for each protocol that it speaks, the usual one first. It is empty if each user has their own."""
    key_variables: tuple[str, ...] = ()
    headers: Mapping[str, str] = {}
    dialect: Dialect = {}
    betas: tuple[str, ...] | None = None
    """Patterns of the betas that it accepts. With None, every beta is passed on."""
    protocol_dialects: Mapping[ProtocolName, Dialect] = {}
    """What applies after `dialect` in one protocol."""

    def __post_init__(self) -> None:
        if not self.urls:
            raise UsageError(f"the provider {excerpt(self.name)} needs a URL for at least one protocol")
        if isinstance(self.key_variables, str) or isinstance(self.betas, str):
            raise UsageError("key_variables and betas take a list, not one string")
        for protocol in self.urls:
            protocols.get(protocol)
        if unspoken := [protocol for protocol in self.protocol_dialects if protocol not in self.urls]:
            raise UsageError(f"the provider {excerpt(self.name)} has a dialect but no URL for {excerpt(unspoken[0])}")
        force_setattr(self, "dialect", _checked(self.dialect))
        force_setattr(self, "protocol_dialects", {name: _checked(own) for name, own in self.protocol_dialects.items()})

    def __repr__(self) -> str:
        return f"<Provider {self.name}>"  # its URLs and headers may hold keys


class Service(Provider, frozen=True):
    """A provider as the package sees it, with the fields that only built-in ones use."""

    listed_as: str | None = None
    """Its name in the table of facts, if that is not its own."""
    keeps_rules_of: tuple[str, ...] = ()
    """The families for which it has the rules of their vendor's own endpoint."""
    is_imitator: bool = False
    """True if it speaks a vendor's protocol for other models, and ignores the parts that it does not know."""
    rejected_betas: tuple[str, ...] = ()
    """Patterns of the exceptions to `betas`."""
    renamed_betas: Mapping[str, str] = {}
    url_variable: str | None = None
    """The environment variable that holds the user's own URL."""
    other_origins: tuple[str, ...] = ()
    """Regular expressions for the scheme, host and port of its servers, beside those in `urls`."""
    is_known_by_url: bool = True
    """True if a base URL at one of its origins implies it."""
    protocol_of_family: Mapping[str, ProtocolName] = {}
    """The protocol for the families of models that it does not serve in its usual one."""
    apis: Mapping[ProtocolName, Api] = {}
    """The protocols that it serves differently from their vendors."""
    cloud: Cloud | None = None
    probe: Probe = Probe()

    def api(self, protocol: ProtocolName) -> Api:
        if protocol not in self.urls:
            raise UsageError(f"the provider {self.name} does not speak {protocol}, only {', '.join(self.urls)}")
        return self.apis.get(protocol, _PLAIN)

    def protocol_for(self, model: str | None, base_url: str | None = None) -> ProtocolName:
        """Return the protocol to use when the user names none: the one that the URL or the model needs."""
        path = (base_url or "").rstrip("/").removesuffix("/v1")
        if path.endswith("/anthropic") and "claude" in self.urls:  # hosts agree on this path for their Messages API
            return "claude"
        return self.protocol_of_family.get(traits_of(model).family or "", next(iter(self.urls)))

    def url_in(self, region: str, protocol: ProtocolName) -> str:
        url = self.urls[protocol].replace("{region}", region)
        for start, usual, own in self.cloud.own_domains if self.cloud else ():
            url = url.replace(usual, own) if region.startswith(start) else url
        return url

    def match_origin(self, url: str) -> re.Match[str] | None:
        """Return a match if the URL is on one of the provider's servers. Its group `region` is set if it names one."""
        origin = _origin(url)
        for start, usual, own in self.cloud.own_domains if self.cloud else ():
            origin = origin.removesuffix(own) + usual if origin.endswith(own) and f".{start}" in origin else origin
        patterns = [re.escape(_origin(own)).replace(r"\{region\}", REGION) for own in self.urls.values() if own]
        return next(filter(None, (re.fullmatch(pattern, origin) for pattern in (*patterns, *self.other_origins))), None)

    def traits_of(
        self, model: str | None, overrides: TraitOverrides | None = None, protocol: ProtocolName | None = None
    ) -> Traits:
        """Return the model's traits at this provider. The user's overrides outrank the dialect."""
        traits = traits_at(model, self.listed_as or self.name, self.keeps_rules_of)
        changes = self._changes_for(model, protocol or self.protocol_for(model))
        return with_overrides(reduce(with_changes, changes, traits), model, overrides)

    def dialect_for(self, model: str | None, traits: Traits, protocol: ProtocolName) -> Traits:
        """Return the rules for a request that keeps its protocol: as much of the dialect as is left in `traits`."""
        if not (changes := self._changes_for(model, protocol)):
            return NO_RULES
        dialect = reduce(with_changes, changes, NO_RULES)
        kept = {name: getattr(traits, name) for changed in changes for name in changed}
        for name in kept.keys() & ADDITIVE_TRAITS:  # the model's own share of these is no part of the dialect
            kept[name] = tuple(value for value in getattr(dialect, name) if value in kept[name])
        return replace(dialect, **kept)

    def _changes_for(self, model: str | None, protocol: ProtocolName) -> list[Mapping[str, object]]:
        name, rows = (model or "").lower(), (*self.dialect.items(), *self.protocol_dialects.get(protocol, {}).items())
        return [changes for pattern, changes in rows if pattern == "*" or fnmatchcase(name, pattern.lower())]


def _checked(dialect: Dialect) -> Dialect:
    checked = check_overrides(dialect)
    changes = {pattern: changed for pattern, changed in checked.items() if not isinstance(changed, Traits)}
    if len(changes) < len(checked):
        raise UsageError("a dialect maps patterns to the traits that change, not to whole Traits")
    return changes


def _origin(url: str) -> str:
    """Return the scheme and host, and the port unless it is the usual one."""
    parts = urlsplit(url)
    port = "" if parts.port in (None, _USUAL_PORTS.get(parts.scheme)) else f":{parts.port}"
    return f"{parts.scheme}://{(parts.hostname or '').removesuffix('.')}{port}"
