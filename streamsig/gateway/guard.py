"""Decides who may use the proxy, and so spend its keys."""

import hmac
import ipaddress
from collections.abc import Collection, Iterator

from streamsig.errors import StreamsigError, UsageError
from streamsig.gateway.incoming import ENDPOINTS, Incoming
from streamsig.gateway.upstreams import is_loopback


class Guard:
    """With a token, it accepts whoever gives it. Without one, it accepts programs on this machine, but no web page."""

    def __init__(self, token: str | None, allowed_hosts: Collection[str]) -> None:
        if token is not None and not token.strip():
            raise UsageError("the client token is empty")
        self._token = token.strip().encode() if token else None
        self._allowed_hosts = allowed_hosts

    def check(self, incoming: Incoming, peer: str | None) -> None:
        if self._token:
            if not any(hmac.compare_digest(given.encode(), self._token) for given in _credentials(incoming)):
                raise StreamsigError("give the proxy's client token as the API key", kind="authentication")
            return
        host = incoming.headers.get("host", "")
        name = host if host.endswith("]") else host.rsplit(":", 1)[0]
        if _is_remote(peer):
            raise StreamsigError("without a client token, only this machine is served", kind="permission")
        if not (is_loopback(name) or name in self._allowed_hosts):  # this stops DNS rebinding
            raise StreamsigError("without a client token, the Host must be a loopback name", kind="permission")
        if incoming.headers.get("origin") not in (None, f"http://{host}", f"https://{host}"):
            raise StreamsigError("without a client token, another Origin is not served", kind="permission")
        media_type = incoming.headers.get("content-type", "").partition(";")[0].strip().lower()
        if incoming.method == "POST" and media_type != "application/json":  # any page may post a form
            raise StreamsigError("send the body as Content-Type: application/json", kind="invalid_request", status=415)


def _is_remote(peer: str | None) -> bool:
    try:
        ipaddress.ip_address(peer or "")
    except ValueError:  # a Unix socket, or a test client
        return False
    return not is_loopback(peer or "")


def _credentials(incoming: Incoming) -> Iterator[str]:
    """Yield what the request holds in each place where some protocol's clients put their key."""
    for endpoint in ENDPOINTS.values():
        value = incoming.headers.get(endpoint.key_header, "")
        if value.lower().startswith(endpoint.key_prefix.lower()):
            yield value[len(endpoint.key_prefix) :].strip()
        if endpoint.key_parameter:
            yield from incoming.query.get(endpoint.key_parameter, ())
