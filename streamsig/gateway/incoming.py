"""A client's HTTP request, what its path and headers say, and who may send it."""

import hmac
import ipaddress
import re
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from functools import lru_cache
from typing import TypeAlias
from urllib.parse import parse_qs, unquote_plus

from streamsig import protocols
from streamsig.errors import StreamsigError, UsageError
from streamsig.gateway.hooks import Request, RunHook
from streamsig.gateway.upstreams import is_loopback
from streamsig.protocols import ProtocolName
from streamsig.protocols.endpoint import Operation, Query

Token: TypeAlias = str | Collection[str] | Callable[[Request], object | Awaitable[object]]

ENDPOINTS = {name: protocols.get(name).endpoint for name in protocols.NAMES}
ROUTED_CHARACTERS = 320  # a route and its model are at the path's end, and searching more could take quadratic time
_LONGEST_QUERY = _LONGEST_PATH = 8192
_STORED_PATHS = {name: storage.path for name in protocols.NAMES if (storage := protocols.get(name).storage)}
_NOT_SERVED = (
    "streamsig does not serve this path. To send it to the upstream unchanged, with the upstream's key, "
    "name it in `relay` (--relay)"
)
_MODELS_PATH = re.compile(r"/models(?:/(?:models/)?(?P<model>.+))?/?$")
_parse_query: Callable[[str], Query] = lru_cache(maxsize=16)(parse_qs)


class Incoming:
    """`headers` is looked up by lower-case name. `operation` is None if the path asks no model for anything.

    `root` is the part of the path under which the proxy is mounted.
    """

    def __init__(self, method: str, path: str, query: str, headers: Mapping[str, str], root: str = "") -> None:
        self.method, self.path, self.headers = method, path[-ROUTED_CHARACTERS:], headers
        self.local_path, self._query_text = path.removeprefix(root), query
        self.query = _parse_query(query[:_LONGEST_QUERY])
        self.client, self.operation, self.model = _route(self.path) or (self._likeliest_client(), None, None)
        self.wants_array = self.operation == "stream" and ENDPOINTS[self.client].wants_array(self.query)
        self.accepted_token = ""
        """The key that the proxy accepted. Hooks are given this one, because a request can hold several."""
        self.asks_about_models = False
        self.stored_id = self.action = ""
        """The stored answer that the path names, and what follows that in the path."""
        if not self.operation:
            self._read_side_path()

    def _read_side_path(self) -> None:
        if self.method == "GET" and (found := _MODELS_PATH.search(self.path)):
            self.asks_about_models, self.model = True, found["model"]
            return
        for client, pattern in _STORED_PATHS.items():
            if found := pattern.search(self.local_path[-_LONGEST_PATH:]):
                self.client, self.stored_id, self.action = client, found["id"], found["action"] or ""

    @property
    def takes_websocket(self) -> bool:
        return self.operation is not None and self.operation == ENDPOINTS[self.client].websocket_operation

    def check(self, relayed: Collection[str]) -> None:
        """Raise if this method and path are not served. `relayed` holds the paths that may go to an upstream."""
        if len(self._query_text) > _LONGEST_QUERY:
            raise StreamsigError("the URL's query is too long", kind="invalid_request", status=414)
        is_ours = self.operation or self.asks_about_models or self.stored_id
        if not (is_ours or any(f"{self.local_path}/".startswith(f"{path}/") for path in relayed)):
            raise StreamsigError(_NOT_SERVED, kind="not_found")
        if self.method == "GET" and self.takes_websocket:  # after a 404, Codex waits seven seconds before it tries HTTP
            raise StreamsigError("this path takes POST or a websocket", kind="invalid_request", status=426)
        if self.operation and self.method != "POST":
            raise StreamsigError("this path takes only POST", kind="invalid_request", status=405)

    def keys(self) -> Iterator[str]:
        """Yield what the request holds in each place where clients put their key, its own protocol's place first."""
        for endpoint in (ENDPOINTS[self.client], *ENDPOINTS.values()):
            value = self.headers.get(endpoint.key_header, "")
            if value and value.lower().startswith(endpoint.key_prefix.lower()):
                yield value[len(endpoint.key_prefix) :].strip()
            if endpoint.key_parameter:
                yield from self.query.get(endpoint.key_parameter, ())

    def asks_for(self, parameter: str) -> bool:
        return self.query.get(parameter, [""])[0].lower() == "true"

    def query_without_keys(self) -> str:
        """Return the query as it came, less any parameter in which a client may give its key."""
        names = [endpoint.key_parameter for endpoint in ENDPOINTS.values()]
        pairs = self._query_text.split("&")
        return "&".join(pair for pair in pairs if unquote_plus(pair.partition("=")[0]) not in names)

    def for_hooks(self, model: str = "") -> Request:
        key = self.accepted_token or next(self.keys(), "")
        return Request(
            protocol=self.client, path=self.path, model=model or self.model or "", headers=self.headers, key=key
        )

    def _likeliest_client(self) -> ProtocolName:
        return max(ENDPOINTS, key=lambda name: ENDPOINTS[name].rank_client(self.path, self.query, self.headers))


@lru_cache(maxsize=256)
def _route(path: str) -> tuple[ProtocolName, Operation | None, str | None] | None:
    """Return the protocol, operation and model that a path names."""
    for client, endpoint in ENDPOINTS.items():
        for operation, pattern in endpoint.paths.items():
            if found := pattern.search(path):
                return client, operation, found.groupdict().get("model")
    return None


class Guard:
    """With tokens, it accepts whoever gives one. Without, it accepts programs on this machine, but no web page."""

    def __init__(self, token: Token | None, allowed_hosts: Collection[str]) -> None:
        self._token_function = token if callable(token) else None
        self._tokens = [] if token is None or callable(token) else _checked_tokens(token)
        self._allowed_hosts = [allowed_hosts] if isinstance(allowed_hosts, str) else allowed_hosts

    def question(self, incoming: Incoming) -> RunHook | None:
        """Return the call whose outcome `check` needs as `verdict`, if a function checks the callers."""
        return RunHook("token", self._token_function, incoming.for_hooks()) if self._token_function else None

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
        if incoming.method == "POST" and incoming.operation and media_type != "application/json":  # as a form is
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


def checked_paths(relay: Collection[str]) -> list[str]:
    paths = [relay] if isinstance(relay, str) else list(relay)
    if not all(isinstance(path, str) and path.startswith("/") and not set(path) & set("?#*") for path in paths):
        raise UsageError("relay takes the starts of paths, such as /v1/embeddings, without a host, query or pattern")
    return [path.rstrip("/") for path in paths]
