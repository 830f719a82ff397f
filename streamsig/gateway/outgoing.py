"""Builds the URL, headers and body that an upstream is sent."""

import base64
from collections.abc import Mapping
from functools import lru_cache, partial
from urllib.parse import unquote

from msgspec import Struct

from streamsig import protocols
from streamsig.errors import UsageError
from streamsig.formats.jsonio import JSONObject, dumps, load_object
from streamsig.gateway.upstreams import Upstream, api_of, base_of, given_headers, key_owner
from streamsig.limits import UNLIMITED
from streamsig.protocols.endpoint import Counting, Operation
from streamsig.providers.api import Envelope
from streamsig.translate.turn import Turn

_USUAL_HEADERS = {"content-type": "application/json", "user-agent": "streamsig", "accept-encoding": "gzip"}


class UpstreamRequest(Struct, frozen=True):
    """What to POST."""

    url: str
    headers: dict[str, str]
    body: bytes

    def __repr__(self) -> str:
        return f"<UpstreamRequest {len(self.body)} bytes>"  # the headers hold a key, and the body holds signatures


class RequestBuilder:
    """Builds one upstream's requests. They lack the credentials if `has_changing_credentials`.

    The headers are built from nothing, so that the client's credentials and cookies cannot be among them.
    """

    def __init__(self, upstream: Upstream) -> None:
        self._upstream = upstream
        self._betas = protocols.get(upstream.protocol).endpoint.betas
        self.own_headers = key_headers(upstream) | given_headers(upstream)
        self._own_betas = self._betas.take(self.own_headers) if self._betas else []
        self._url = lru_cache(maxsize=64)(partial(url_of, upstream))

    def build(self, turn: Turn, operation: Operation | None = None) -> UpstreamRequest:
        upstream, body, headers = self._upstream, turn.body, dict(turn.headers)
        if upstream.extra_body and not operation:  # counting and compacting take fewer fields
            request = load_object(body, UNLIMITED)
            _merge(upstream.extra_body, api_of(upstream).unwrap(request))
            body = dumps(request)
        operation = operation or ("stream" if turn.stream else "generate")
        if self._betas and self._own_betas:  # the user's betas join the client's, wherever the provider wants those
            self._betas.add(headers, self._own_betas)
            if not (api := api_of(upstream)).is_wrapped(request := load_object(body, UNLIMITED)):
                body = dumps(api.wrap(request, Envelope(turn.model, upstream.project, headers)))
        if operation == "count":
            if not (counting := counting_of(upstream)):
                raise UsageError(f"a {upstream.protocol} upstream cannot count tokens")
            body = dumps(counting.request(load_object(body, UNLIMITED), turn.model or ""))
        return UpstreamRequest(
            self._url(turn.model or "", operation), _USUAL_HEADERS | headers | self.own_headers, body
        )


def _merge(extra: Mapping[str, object], request: JSONObject) -> None:
    for name, value in extra.items():
        if isinstance(value, dict) and isinstance(request.get(name), dict):
            _merge(value, request[name])
        else:
            request[name] = value


def counting_of(upstream: Upstream) -> Counting | None:
    return api_of(upstream).counting(protocols.get(upstream.protocol).endpoint)


def check_turn(upstream: Upstream, turn: Turn) -> None:
    """Raise unless the turn is in the upstream's protocol and envelope."""
    owner = key_owner(upstream)
    if turn.upstream != upstream.protocol:
        raise UsageError(f"the turn is for a {turn.upstream} upstream, and this one speaks {upstream.protocol}")
    if turn.provider != owner and not (turn.provider is None and api_of(upstream).is_wrapped({})):
        raise UsageError(f'translate the request with provider="{owner.name}" for this upstream')


def root_of(upstream: Upstream) -> str:
    """Return the URL that paths are added to. A user and password are left out, and sent by `key_headers`."""
    base = base_of(upstream)
    base_url = f"{base.scheme}://{base.netloc.rpartition('@')[2]}{base.path.rstrip('/')}"
    return api_of(upstream).root(base_url, upstream.region, upstream.project)


def url_of(upstream: Upstream, model: str, operation: Operation) -> str:
    endpoint = protocols.get(upstream.protocol).endpoint
    return with_base_query(upstream, api_of(upstream).url(endpoint, root_of(upstream), model, operation))


def with_base_query(upstream: Upstream, url: str) -> str:
    query = base_of(upstream).query  # Azure's base URL has one
    return f"{url}{'&' if '?' in url else '?'}{query}" if query else url


def key_headers(upstream: Upstream) -> dict[str, str]:
    """Return the headers that hold the upstream's key and the login in its URL."""
    endpoint, base, headers = protocols.get(upstream.protocol).endpoint, base_of(upstream), {}
    if isinstance(key := upstream.api_key, str) and key:
        if api_of(upstream).is_bearer(key, upstream.project):
            headers["authorization"] = f"Bearer {key}"
        else:
            headers[endpoint.key_header] = endpoint.key_prefix + key
    if base.username or base.password:
        login = unquote(f"{base.username}:{base.password or ''}")
        headers["authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
    return headers
