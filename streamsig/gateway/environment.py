"""Fills in an upstream's key, URL, region and project from the environment."""

import logging
import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib.util import find_spec
from urllib.parse import urlsplit

from msgspec.structs import replace

from streamsig.errors import UsageError
from streamsig.gateway.addresses import is_loopback
from streamsig.gateway.upstreams import Upstream, base_of, key_owner
from streamsig.providers import Service

log = logging.getLogger("streamsig")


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
