"""Checks of hosts, URLs and headers that users give."""

import ipaddress
import re
import socket
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from urllib.parse import urlsplit

from streamsig.errors import UsageError

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_CONNECTION_HEADERS = ("host", "content-length", "transfer-encoding", "content-encoding", "connection", "upgrade")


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


def check_base_url(url: str) -> None:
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


def checked_headers(headers: Mapping[str, str]) -> dict[str, str]:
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
