"""Requests that ask no model for an answer: the list of models, stored answers, and the paths that are relayed."""

import re
from collections.abc import Mapping
from urllib.parse import quote

from streamsig import protocols
from streamsig.errors import RequestError, StreamsigError, UpstreamError
from streamsig.formats.access import text_at
from streamsig.formats.jsonio import JSONObject, dumps
from streamsig.gateway.catalog import Catalog
from streamsig.gateway.exchange import Exchange, Steps
from streamsig.gateway.incoming import ENDPOINTS, Incoming
from streamsig.gateway.outgoing import root_of, url_of
from streamsig.gateway.replies import EVENT_STREAM, JSON, Authorize, Output, Progress, Reply, Send, kept_headers
from streamsig.gateway.routing import Route
from streamsig.gateway.secrets import BodyHider, Secrets
from streamsig.gateway.settings import Setup
from streamsig.gateway.stored.expansion import Expansion
from streamsig.gateway.stored.lanes import SocketTurn
from streamsig.gateway.stored.shelf import Calls, Shelf, StoreError
from streamsig.gateway.stored.turns import Turns, is_ours
from streamsig.gateway.upstreams import base_of, has_changing_credentials, name_in_error
from streamsig.limits import Limits
from streamsig.protocols.endpoint import safe_headers
from streamsig.protocols.storage import Storage

_VERSION = re.compile(r"/v\d\w*(?=/|$)")
_METHODS = {"": ("GET", "DELETE"), "input_items": ("GET",), "cancel": ("POST",)}  # by a stored answer's action


def exchange_for(setup: Setup, incoming: Incoming, socket_turn: SocketTurn | None = None) -> Exchange:
    return Exchange(setup, incoming, socket_turn) if incoming.operation else SideExchange(setup, incoming)


class SideExchange(Exchange):
    _relayed: "_RelayedResponse | None" = None

    def _run(self) -> Steps[list[Output]]:
        incoming, storage = self._incoming, protocols.get(self._incoming.client).storage
        self.check()
        if storage and incoming.stored_id:
            return (yield from self._serve_stored(storage))
        routes = yield from self._choose_routes()
        if incoming.asks_about_models:
            return self._reply(Catalog(routes, self._setup.traits).describe(incoming))
        route = routes.only()
        return (yield from self._relay(route, _relayed_url(route, incoming.local_path)))

    def _serve_stored(self, storage: Storage) -> Steps[list[Output]]:
        """Answer from the store. An id that is not ours goes to the only upstream that could have issued it."""
        incoming, answer_id = self._incoming, self._incoming.stored_id
        if incoming.method not in _METHODS[incoming.action]:
            message = f"this path takes only {' and '.join(_METHODS[incoming.action])}"
            raise StreamsigError(message, kind="invalid_request", status=405)
        turns = Turns(Shelf(self._setup.keeping, incoming), storage, self._setup.limits)
        is_our_id = self._setup.keeping is not None and is_ours(answer_id)
        if is_our_id and callable(self._setup.routes):  # the function may refuse the caller, and expects a model
            if not (yield from turns.holds(answer_id)):
                raise storage.missing(answer_id)
            self._model = text_at((yield from turns.answer(answer_id)), "model")
        routes = yield from self._choose_routes()
        issuers = [route for route in routes.all if route.upstream.protocol == incoming.client]
        is_relayed = len(issuers) == 1 and not is_our_id
        body = None
        if not is_relayed:
            body = yield from _read_stored(incoming, turns, storage, self._setup.limits, bool(issuers))
        elif not self._is_only(routes):  # we may hold a copy
            body = yield from self._use_copy(turns, storage)
        if body is not None:
            return self._reply(Reply(200, dumps(body), JSON))
        if not is_relayed:
            raise storage.missing(answer_id)
        path = "/".join(filter(None, (answer_id, incoming.action)))
        url, _, query = url_of(issuers[0].upstream, "model", "generate").partition("?")
        return (yield from self._relay(issuers[0], f"{url}/{_quoted(path)}?{query}"))

    def _use_copy(self, turns: Turns, storage: Storage) -> Calls[JSONObject | None]:
        """Return None if the upstream is to answer. Only the copy has an answer that a fallback completed."""
        incoming = self._incoming
        if incoming.method == "DELETE":  # the original must go too
            yield from turns.delete(incoming.stored_id)
        elif incoming.method == "GET" and not incoming.asks_for("stream"):
            try:
                return (yield from _read_stored(incoming, turns, storage, self._setup.limits, passes_on=True))
            except StoreError:
                return None
        return None

    def _relay(self, route: Route, url: str) -> Steps[list[Output]]:
        incoming, upstream, secrets = self._incoming, route.upstream, route.secrets
        endpoint, (path, _, own_query) = ENDPOINTS[upstream.protocol], url.partition("?")
        url = "?".join(filter(None, (path, "&".join(filter(None, (own_query, incoming.query_without_keys()))))))
        given = safe_headers(incoming.headers, ("content-type", "accept", *endpoint.relayed_headers))
        headers = {"user-agent": "streamsig", **endpoint.headers, **given, **route.requests.own_headers}
        if has_changing_credentials(upstream) and not self._setup.is_replay:
            credentials = yield Authorize(upstream, url, self.body, method=incoming.method)
            if isinstance(credentials, StreamsigError):
                raise credentials
            headers, secrets = headers | credentials, route.secrets_with(credentials)
        response = self._relayed = self.progress = _RelayedResponse(secrets, self._setup.limits)
        failure = None
        for needs_new_connection in (False, True):
            self._sends += 1
            self._start_recording(incoming.method, url, self.body, secrets)
            failure = yield Send(
                url, headers, self.body, needs_new_connection, upstream.timeout, self._original, incoming.method
            )
            self._stop_recording(failure)
            failure = failure and name_in_error(upstream, failure)
            if not (failure and self._met_stale_connection and not response.status):
                break
        if failure := failure or response.fault():
            secrets.hide_in_error(failure)
            raise failure
        self._status = response.status
        return response.end()

    def begin_answer(self, status: int, headers: Mapping[str, str]) -> list[Output]:
        assert self._relayed
        if self._recorder:
            self._recorder.begin(status, headers)
        outputs = self._relayed.begin(status, headers)
        self._stream.has_head = bool(outputs)
        return outputs

    def feed(self, chunk: bytes) -> list[bytes]:
        assert self._relayed
        if self._recorder:
            self._recorder.write(chunk)
        return self._relayed.feed(chunk)


class _RelayedResponse(Progress):
    """A stream of events passes at once. Any other body is collected, so that a cut one cannot look complete."""

    def __init__(self, secrets: Secrets, limits: Limits) -> None:
        self.status = 0
        self._secrets, self._limits = secrets, limits
        self._headers: dict[str, str] = {}
        self._body = bytearray()
        self._hider: BodyHider | None = None

    def begin(self, status: int, headers: Mapping[str, str]) -> list[Output]:
        self.status = status
        passed = kept_headers(headers) | safe_headers(headers, ("content-type", "content-disposition"))
        self._headers = self._secrets.hide_in_headers(passed)
        if status == 200 and passed.get("content-type", "").startswith(EVENT_STREAM["content-type"]):
            self._hider = BodyHider(self._secrets)
            return [EVENT_STREAM | self._headers]
        return []

    def feed(self, chunk: bytes) -> list[bytes]:
        if self._hider:
            return [piece] if (piece := self._hider.feed(chunk)) else []
        self._body += chunk
        self.is_done = self.fault() is not None
        return []

    def fault(self) -> StreamsigError | None:
        if len(self._body) > self._limits.max_event_bytes:
            return self._limits.exceeded("max_event_bytes", "the response")
        if self.status and not (200 <= self.status < 300 or 400 <= self.status < 600):
            return UpstreamError(f"the upstream answered HTTP {self.status}; redirects are not followed", status=502)
        return None

    def end(self) -> list[Output]:
        if self._hider:
            return [rest] if (rest := self._hider.close()) else []
        body = bytes(self._body)
        return [Reply(self.status, body if self.status < 300 else self._secrets.hide(body), self._headers)]


def _read_stored(
    incoming: Incoming, turns: Turns, storage: Storage, limits: Limits, passes_on: bool
) -> Calls[JSONObject | None]:
    """Return the body for a request about a stored answer, or None if it is not held."""
    answer_id = incoming.stored_id
    if incoming.method == "DELETE":
        return storage.deleted(answer_id) if (yield from turns.delete(answer_id)) else None
    if not (answer := (yield from turns.answer(answer_id))):
        return None
    if incoming.action == "cancel" or incoming.asks_for("stream"):
        verb = "cancelled" if incoming.action else "streamed again"
        raise RequestError("id", f"only an answer that runs in the background can be {verb}")
    if not (incoming.action or incoming.asks_for("include_input")):
        return answer
    if not (history := (yield from turns.history(answer_id, names_items=bool(incoming.action), has_output=False))):
        raise storage.missing_previous(answer_id)
    yield from Expansion(turns, storage, limits, passes_on).resolve(history.items, answer_id, len(history.items))
    return storage.listed(history.items, incoming.query) if incoming.action else answer | {"input": history.items}


def _relayed_url(route: Route, path: str) -> str:
    """The client's path keeps its version only if the upstream's own paths add one to its base URL."""
    upstream, base, root = route.upstream, base_of(route.upstream), root_of(route.upstream)
    adds_version = _VERSION.match(url_of(upstream, "model", "generate").removeprefix(root))
    if not adds_version and (version := _VERSION.match(path)):
        path = path[version.end() :]
    return f"{root}{_quoted(path)}?{base.query}"


def _quoted(path: str) -> str:
    """Servers differ on how often they decode a path, and on what they take for a separator."""
    if ".." in path or "%" in path or "\\" in path or "/./" in path + "/" or not path.isprintable():
        raise RequestError("path", "may not hold `..`, a backslash, or an escape that is itself escaped")
    return quote(path, safe="/:@=,+")
