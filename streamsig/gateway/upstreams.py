"""Where requests go, and with which key."""

import base64
import ipaddress
import logging
import os
import socket
from contextlib import suppress
from fnmatch import fnmatchcase
from urllib.parse import SplitResult, unquote, urlsplit

from msgspec import Struct
from msgspec.structs import replace

from streamsig import protocols
from streamsig.errors import UsageError
from streamsig.protocols import ProtocolName
from streamsig.protocols.endpoint import Operation

log = logging.getLogger("streamsig")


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


class Upstream(Struct, frozen=True, forbid_unknown_fields=True):
    """A service that requests are sent to."""

    protocol: ProtocolName
    base_url: str | None = None
    """By default, the vendor's own API."""
    model: str | None = None
    """Replaces the name that the client asks for."""
    api_key: str | None = None
    key_env: str | None = None
    """The environment variable to read when there is no `api_key`. By default, the vendor's usual one, but only
    for the vendor's own host and loopback."""
    match: tuple[str, ...] = ("*",)
    """Shell-style patterns of the model names that this upstream serves."""

    def __post_init__(self) -> None:
        protocols.get(self.protocol)
        if isinstance(self.match, str):
            raise UsageError("match takes a list of patterns, not one string")
        if self.key_env is not None and not self.key_env.strip():
            raise UsageError("key_env is empty: give the name of a variable, or leave it out")
        _check_base_url(self.base_url)

    def __repr__(self) -> str:
        return f"<Upstream {self.protocol} at {_base_of(self).hostname}>"


def serves(upstream: Upstream, model: str) -> bool:
    return any(fnmatchcase(model, pattern) for pattern in upstream.match)


def url_of(upstream: Upstream, model: str, operation: Operation) -> str:
    """Return the URL to call. A user and password in the base URL are left out, and sent by `key_headers`."""
    base = _base_of(upstream)
    root = f"{base.scheme}://{base.netloc.rpartition('@')[2]}{base.path.rstrip('/')}"
    url = protocols.get(upstream.protocol).endpoint.url(root, model, operation)
    return f"{url}{'&' if '?' in url else '?'}{base.query}" if base.query else url  # Azure's base URL has a query


def key_headers(upstream: Upstream) -> dict[str, str]:
    """Return the headers that hold the upstream's credentials."""
    endpoint, base, headers = protocols.get(upstream.protocol).endpoint, _base_of(upstream), {}
    if upstream.api_key:
        headers[endpoint.key_header] = endpoint.key_prefix + upstream.api_key
    if base.username or base.password:
        login = unquote(f"{base.username}:{base.password or ''}")
        headers["authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
    return headers


def with_key(upstream: Upstream, needs_key: bool) -> Upstream:
    """Return a copy whose `api_key` is filled in from the environment. One with its own `base_url` may have no key."""
    protocol, key_env = upstream.protocol, upstream.key_env
    variables = (key_env,) if key_env else protocols.get(protocol).endpoint.key_variables
    key = upstream.api_key
    if key is None:
        key = next(filter(None, map(os.environ.get, variables)), "")
        if key and not (key_env or _may_get_vendors_key(upstream)):
            base, key = _base_of(upstream), ""
            advice = "if it needs a key, name the variable with --key-env or key_env"
            log.warning("%s is not sent to %s://%s: %s", variables[0], base.scheme, base.hostname, advice)
    key = key.strip()
    if not key and key_env and not key_env.isidentifier():  # it may be the key itself, so it is not quoted
        raise UsageError(f"key_env of the {protocol} upstream must be the name of a variable that is set")
    if not key and (key_env or (needs_key and not upstream.base_url)):
        raise UsageError(f"the {protocol} upstream needs a key: set {' or '.join(variables)}")
    if not (key.isascii() and key.isprintable()):
        raise UsageError(f"the key of the {protocol} upstream has characters that no key has")
    return replace(upstream, api_key=key)


def _may_get_vendors_key(upstream: Upstream) -> bool:
    """True for loopback, and for the vendor's own host over TLS."""
    base, vendor = _base_of(upstream), _base_of(Upstream(upstream.protocol))
    is_vendor = (base.scheme, base.hostname, base.port or 443) == ("https", vendor.hostname, 443)
    return is_vendor or is_loopback(base.hostname or "")


def _base_of(upstream: Upstream) -> SplitResult:
    return urlsplit(upstream.base_url or protocols.get(upstream.protocol).endpoint.base_url)


def _check_base_url(url: str | None) -> None:
    """The errors do not quote the URL, which may hold a password."""
    if url is None:
        return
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
