"""Reads a routing file."""

import io
import json
import os
import tomllib
from pathlib import Path

import msgspec
from msgspec import Struct

from streamsig import protocols
from streamsig.errors import UsageError
from streamsig.gateway.upstreams import Upstream
from streamsig.models import TraitOverrides, check_overrides


class Config(Struct, frozen=True):
    """What a routing file holds."""

    upstreams: list[Upstream]
    traits: TraitOverrides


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


class _File(Struct, forbid_unknown_fields=True):
    upstream: list[dict[str, object]] = []
    traits: dict[str, dict[str, object]] = {}


def load_config(path: str | os.PathLike[str]) -> Config:
    """Read a TOML file of `[[upstream]]` tables, tried in order, and `[traits."pattern"]` tables."""
    where, data = "the file", Path(path).read_bytes()
    try:
        text = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
        file = msgspec.convert(tomllib.loads(text), _File)
        upstreams = []
        for number, table in enumerate(file.upstream, 1):
            where = f"upstream {number}"
            upstreams.append(_upstream(table))
        where = "the traits"
        traits = check_overrides(file.traits)
    except (ValueError, msgspec.ValidationError) as error:
        raise UsageError(f"{path}: in {where}: {error}") from None
    if not upstreams:
        raise UsageError(f"{path} has no [[upstream]] table")
    return Config(upstreams, traits)


def _upstream(table: dict[str, object]) -> Upstream:
    if isinstance(name := table.get("protocol"), str):
        table["protocol"] = name = name.strip().lower()
        protocols.get(name)  # its error lists the choices, and msgspec's does not
    if isinstance(table.get("match"), str):
        table["match"] = [table["match"]]
    checked = msgspec.convert(table, _UpstreamTable)
    return Upstream(**{name: getattr(checked, name) for name in table})
