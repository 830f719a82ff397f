"""Decides who may use the proxy, and so spend its keys."""

import hmac
import ipaddress
from collections.abc import Awaitable, Callable, Collection
from functools import lru_cache
from typing import TypeAlias

from streamsig.errors import StreamsigError, UsageError
from streamsig.gateway.addresses import is_loopback
from streamsig.gateway.hooks import Call, Request
from streamsig.gateway.incoming import Incoming

Token: TypeAlias = str | Collection[str] | Callable[[Request], object | Awaitable[object]]


class Guard:
    """With tokens, it accepts whoever gives one. Without, it accepts programs on this machine, but no web page."""

    def __init__(self, token: Token | None, allowed_hosts: Collection[str]) -> None:
        self._token_function = token if callable(token) else None
        self._tokens = [] if token is None or callable(token) else _checked_tokens(token)
        self._allowed_hosts = [allowed_hosts] if isinstance(allowed_hosts, str) else allowed_hosts

    def question(self, incoming: Incoming) -> Call | None:
        """Return the call whose outcome `check` needs as `verdict`, if a function checks the callers."""
        return Call("token", self._token_function, incoming.for_hooks()) if self._token_function else None

    def check(self, incoming: Incoming, peer: str | None, verdict: object = None) -> None:
        if isinstance(verdict, StreamsigError):
            raise verdict
        if not (self._token_function or self._tokens):
            self._check_local(incoming, peer)
        elif token := next(filter(self._is_token, incoming.keys()), None):
            incoming.accepted_token = token
        elif not verdict:
            raise StreamsigError("give the proxy's client token as the API key", kind="authentication")

    def _is_token(self, key: str) -> bool:
        return any(hmac.compare_digest(key.encode(), token) for token in self._tokens)

    def _check_local(self, incoming: Incoming, peer: str | None) -> None:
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


@lru_cache(maxsize=256)
def _is_remote(peer: str | None) -> bool:
    try:
        ipaddress.ip_address(peer or "")
    except ValueError:  # a Unix socket, or a test client
        return False
    return not is_loopback(peer or "")


def _checked_tokens(token: str | Collection[str]) -> list[bytes]:
    tokens = list(token) if isinstance(token, Collection) and not isinstance(token, str) else [token]
    if not all(isinstance(one, str) for one in tokens):
        raise UsageError("token must be a string, several strings, or a function that checks a request")
    if not (tokens and all(one.strip() for one in tokens)):
        raise UsageError("the client token is empty")
    return [one.strip().encode() for one in tokens]
