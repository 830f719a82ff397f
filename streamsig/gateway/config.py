"""Reads a routing file."""

import io
import json
import os
import re
import tomllib
from pathlib import Path
from typing import Any, Literal, TypeAlias

import msgspec
from msgspec import Struct

from streamsig import protocols, providers
from streamsig.errors import UsageError, excerpt
from streamsig.gateway.secrets import KEY_NAME
from streamsig.gateway.upstreams import Upstream
from streamsig.models import TraitOverrides, check_overrides
from streamsig.protocols import ProtocolName
from streamsig.providers import Service

_VARIABLE = re.compile(r"\$\$\{|\$\{(?P<name>[A-Za-z_]\w*)(?P<default>:[-?=][^{}]{0,200})?\}", re.ASCII)

CarryInIds: TypeAlias = bool | Literal["store"]


class Config(Struct, frozen=True):
    """What a routing file holds."""

    upstreams: list[Upstream]
    traits: TraitOverrides
    carry_in_ids: CarryInIds = True
    key_variables: frozenset[str] = frozenset()
    """The environment variables that `${VAR}` put into a key, or into a header that holds one."""


# An upstream as TOML can spell it: without functions or objects.
_UpstreamTable = msgspec.defstruct(
    "Upstream",
    [
        (field.name, str | None if field.name in ("api_key", "provider") else field.type, msgspec.UNSET)
        for field in msgspec.structs.fields(Upstream)
        if field.name != "credentials"
    ],
    forbid_unknown_fields=True,
)


class _ProviderTable(Struct, forbid_unknown_fields=True):
    urls: dict[ProtocolName, str]
    key_env: str | None = None
    headers: dict[str, str] = {}
    dialect: dict[str, dict[str, object]] = {}
    betas: tuple[str, ...] | None = None
    protocol_dialects: dict[ProtocolName, dict[str, dict[str, object]]] = {}


class _File(Struct, forbid_unknown_fields=True):
    upstream: list[dict[str, object]] = []
    provider: dict[str, dict[str, object]] = {}
    traits: dict[str, dict[str, object]] = {}
    carry_in_ids: CarryInIds = True


def load_config(path: str | os.PathLike[str]) -> Config:
    """Read a TOML file of `[[upstream]]` tables, tried in order, `[provider.NAME]` and `[traits."pattern"]` tables."""
    where, data = "the file", Path(path).read_bytes()
    try:
        text = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
        key_variables: set[str] = set()
        file = msgspec.convert(_expanded(tomllib.loads(text), "", key_variables), _File)
        own_providers = {}
        for name, table in file.provider.items():
            where = f"provider {excerpt(name)}"
            own_providers[name.lower()] = _provider(name, table)
        upstreams = []
        for number, table in enumerate(file.upstream, 1):
            where = f"upstream {number}"
            upstreams.append(_upstream(table, own_providers))
        where = "the traits"
        traits = check_overrides(file.traits)
    except (ValueError, msgspec.ValidationError) as error:
        raise UsageError(f"{path}: in {where}: {error}") from None
    if not upstreams:
        raise UsageError(f"{path} has no [[upstream]] table")
    return Config(upstreams, traits, file.carry_in_ids, frozenset(key_variables))


def _expanded(value: object, field: str, key_variables: set[str]) -> Any:
    """Replace `${VAR}` in every string, and `$${` by `${`. Doing so after parsing keeps a value's quotes as text."""
    if isinstance(value, dict):
        return {name: _expanded(member, name, key_variables) for name, member in value.items()}
    if isinstance(value, list):
        return [_expanded(member, field, key_variables) for member in value]

    def replacement(found: re.Match[str]) -> str:
        if not (name := found["name"]):
            return "${"
        if found["default"]:
            raise UsageError(f"{field}: write ${{{name}}}, since a variable takes no default here")
        if name not in os.environ:
            raise UsageError(f"{field}: the variable {name} is not set")
        if KEY_NAME.search(field):
            key_variables.add(name)
        return os.environ[name]

    return _VARIABLE.sub(replacement, value) if isinstance(value, str) else value


def _provider(name: str, table: dict[str, object]) -> Service:
    given = msgspec.convert(table, _ProviderTable)
    if given.key_env is not None and not given.key_env.isidentifier():  # it may be the key itself
        raise UsageError("key_env must be the name of a variable")
    key_variables = (given.key_env,) if given.key_env else ()
    return Service(name, given.urls, key_variables, given.headers, given.dialect, given.betas, given.protocol_dialects)


def _upstream(table: dict[str, object], own_providers: dict[str, Service]) -> Upstream:
    if isinstance(name := table.get("protocol"), str):
        table["protocol"] = name = name.strip().lower()
        protocols.get(name)  # its error lists the choices, and msgspec's does not
    checked = msgspec.convert(table, _UpstreamTable)
    fields = {name: getattr(checked, name) for name in table}
    if "provider" in fields:
        provider = own_providers.get(fields["provider"].strip().lower()) or providers.get(fields["provider"])
        fields = {"protocol": provider.protocol_for(fields.get("model"), fields.get("base_url"))} | fields
        fields["provider"] = provider
    if "protocol" not in fields:
        raise UsageError("give its protocol or its provider")
    return Upstream(**fields)
