"""A service that speaks one or more protocols: where it is, its dialect, and the betas that it accepts."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import reduce
from typing import Literal
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import force_setattr, replace

from streamsig import protocols
from streamsig.errors import UsageError, excerpt
from streamsig.formats.access import objects_at
from streamsig.formats.jsonio import JSONObject
from streamsig.models import TraitOverrides, Traits, check_overrides, traits_of, with_changes
from streamsig.models.lookup import with_overrides
from streamsig.notes import Notes
from streamsig.protocols import ProtocolName
from streamsig.protocols.dialects import NO_RULES
from streamsig.protocols.endpoint import Betas
from streamsig.providers.api import Api
from streamsig.providers.probes import Probe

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


class Provider(Struct, frozen=True):
    """A service's URLs, key and dialect. `Upstream` and `translate_request` take one, or the name of a built-in one."""

    name: str
    urls: Mapping[ProtocolName, str]
    """The base URL for each protocol that it speaks, the usual one first. It is empty if each user has their own."""
    key_variables: tuple[str, ...] = ()
    headers: Mapping[str, str] = {}
    dialect: Mapping[str, Mapping[str, object]] = {}
    """Changes to the traits of the models that match each pattern, in order. `refused_fields` adds to the model's."""
    betas: tuple[str, ...] | None = None
    """Patterns of the betas that it accepts. With None, every beta is passed on."""

    def __post_init__(self) -> None:
        if not self.urls:
            raise UsageError(f"the provider {excerpt(self.name)} needs a URL for at least one protocol")
        if isinstance(self.key_variables, str) or isinstance(self.betas, str):
            raise UsageError("key_variables and betas take a list, not one string")
        for protocol in self.urls:
            protocols.get(protocol)
        if any(isinstance(changes, Traits) for changes in self.dialect.values()):
            raise UsageError("a dialect maps patterns to the traits that change, not to whole Traits")
        force_setattr(self, "dialect", check_overrides(self.dialect))

    def __repr__(self) -> str:
        return f"<Provider {self.name}>"  # its URLs and headers may hold keys


class Service(Provider, frozen=True):
    """A provider as the package sees it, with the fields that only built-in ones use."""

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

    def match_origin(self, url: str) -> re.Match[str] | None:
        """Return a match if the URL is on one of the provider's servers. Its group `region` is set if it names one."""
        own = [re.escape(_origin(own)).replace(r"\{region\}", REGION) for own in self.urls.values() if own]
        matches = (re.fullmatch(pattern, _origin(url)) for pattern in (*own, *self.other_origins))
        return next(filter(None, matches), None)

    def traits_of(self, model: str | None, overrides: TraitOverrides | None = None) -> Traits:
        """Return the model's traits at this provider. The user's overrides outrank the dialect."""
        return with_overrides(self._with_dialect(traits_of(model), model), model, overrides)

    def dialect_for(self, model: str | None, traits: Traits) -> Traits:
        """Return default traits, changed by as much of the dialect as the overrides have left in `traits`."""
        dialect = self._with_dialect(NO_RULES, model)
        kept = {name: getattr(traits, name) for changes in self._changes_for(model) for name in changes}
        kept["refused_fields"] = tuple(name for name in dialect.refused_fields if name in traits.refused_fields)
        return replace(dialect, **kept)

    def _with_dialect(self, traits: Traits, model: str | None) -> Traits:
        return reduce(with_changes, self._changes_for(model), traits)

    def _changes_for(self, model: str | None) -> list[Mapping[str, object]]:
        name = (model or "").lower()
        return [changes for pattern, changes in self.dialect.items() if fnmatchcase(name, pattern.lower())]


def _origin(url: str) -> str:
    """Return the scheme and host, and the port unless it is the usual one."""
    parts = urlsplit(url)
    port = "" if parts.port in (None, _USUAL_PORTS.get(parts.scheme)) else f":{parts.port}"
    return f"{parts.scheme}://{(parts.hostname or '').removesuffix('.')}{port}"


def filter_betas(request: JSONObject, headers: dict[str, str], betas: Betas, provider: Service, notes: Notes) -> bool:
    """Remove the betas that the provider rejects, and the fields that need them. Return True if the request changed."""

    def is_accepted(beta: str) -> bool:
        return _matches(beta, provider.betas or ()) and not _matches(beta, provider.rejected_betas)

    asked = [provider.renamed_betas.get(beta, beta) for beta in betas.take(headers)]
    betas.add(headers, filter(is_accepted, asked))
    if rejected := [excerpt(beta) for beta in asked if not is_accepted(beta)]:
        notes.add("setting_dropped", betas.header, f"the provider rejects {', '.join(rejected)}", is_routine=True)

    is_changed = False
    for path, beta in betas.fields.items():
        *parents, key = path.split(".")
        holders = [] if is_accepted(beta) else [holder for holder in objects_at(request, parents) if key in holder]
        for holder in holders:
            del holder[key]
        if holders:
            notes.add("setting_dropped", path, f"it needs the beta {beta}, which the provider rejects")
            is_changed = True
    return is_changed


def _matches(beta: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(beta, pattern) for pattern in patterns)
