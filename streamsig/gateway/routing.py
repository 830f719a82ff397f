"""What to do with a client's HTTP request. No I/O: the transports and the proxy only carry bytes."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypedDict
from urllib.parse import parse_qs

from msgspec import Struct

from streamsig import protocols
from streamsig.errors import RequestError, StreamsigError, UsageError, excerpt
from streamsig.formats.jsonio import dumps
from streamsig.gateway.exchange import Exchange, Route
from streamsig.gateway.replies import JSON, Reply, error_reply
from streamsig.gateway.upstreams import Upstream
from streamsig.limits import DEFAULT_LIMITS, Limits
from streamsig.models import Traits
from streamsig.requests.parsing import load_request
from streamsig.requests.review import text_at
from streamsig.translate.turn import translate_request

log = logging.getLogger("streamsig")

_LONGEST_MODEL_NAME = 256


class Settings(TypedDict, total=False):
    traits: Mapping[str, Traits] | None
    limits: Limits | None
    record: str | os.PathLike[str] | None
    """A folder in which to save what the upstreams answer."""


class Incoming(Struct, frozen=True):
    method: str
    path: str
    query: str
    headers: Mapping[str, str]
    """Looked up by lower-case name."""

    @property
    def route(self) -> Route | None:
        for client in protocols.NAMES:
            for operation, pattern in protocols.get(client).endpoint.paths.items():
                if found := pattern.search(self.path):
                    is_array = operation == "stream" and parse_qs(self.query).get("alt") != ["sse"]
                    return Route(client, operation, found.groupdict().get("model"), is_array)
        return None

    @property
    def client(self) -> str:
        """The protocol in which to answer, also where the path does not say."""
        if route := self.route:
            return route.client
        if "x-goog-api-key" in self.headers or "/v1beta/" in self.path or "key" in parse_qs(self.query):
            return "gemini"
        return "claude" if "anthropic-version" in self.headers or "x-api-key" in self.headers else "chat"

    def refuse(self, error: StreamsigError) -> Reply:
        log.info("%s %s status=%d error=%r", self.client, excerpt(self.path[-48:]), error.status, error.message)
        return error_reply(error, self.client)


class Gateway:
    def __init__(
        self,
        upstreams: Upstream | Sequence[Upstream],
        needs_keys: bool,
        traits: Mapping[str, Traits] | None = None,
        limits: Limits | None = None,
        record: str | os.PathLike[str] | None = None,
    ) -> None:
        listed = [upstreams] if isinstance(upstreams, Upstream) else upstreams
        if not listed or not all(isinstance(upstream, Upstream) for upstream in listed):
            raise UsageError("give an Upstream, or a list of them")
        self.limits = limits or DEFAULT_LIMITS
        self._upstreams = [upstream.with_key(needs_keys, len(listed) == 1) for upstream in listed]
        self._traits = traits
        self._record = Path(record) if record else None
        if self._record:
            self._record.mkdir(mode=0o700, parents=True, exist_ok=True)

    def plan(self, incoming: Incoming, body: bytes) -> Exchange | Reply:
        """The exchange to have with an upstream, or the answer if none is needed."""
        route = incoming.route
        try:
            if route and incoming.method == "POST":
                return self._exchange(route, incoming, body)
            if incoming.method == "GET" and incoming.path.endswith("/models"):
                return Reply(200, dumps(protocols.get(incoming.client).endpoint.list_models(self._models())), JSON)
            if incoming.method == "GET" and incoming.path.endswith("/responses"):  # a 404 costs Codex seven seconds
                raise StreamsigError("websockets are not served; use POST", kind="invalid_request", status=426)
            if route:
                raise StreamsigError("this path takes only POST", kind="invalid_request", status=405)
            raise StreamsigError("streamsig does not serve this path", kind="not_found")
        except StreamsigError as error:
            return incoming.refuse(error)

    def _models(self) -> list[str]:
        """The names that the configuration gives. The upstreams are not asked."""
        names = [name for upstream in self._upstreams for name in (*upstream.match, upstream.model) if name]
        is_served = (name for name in names if any(upstream.serves(name) for upstream in self._upstreams))
        return list(dict.fromkeys(name for name in is_served if not set(name) & set("*?[")))

    def _exchange(self, route: Route, incoming: Incoming, body: bytes) -> Exchange:
        requested = route.model or text_at(load_request(body, self.limits), "model")
        if len(requested) > _LONGEST_MODEL_NAME or not requested.isprintable():
            raise RequestError("model", "is not the name of a model")
        upstream = next((upstream for upstream in self._upstreams if upstream.serves(requested)), None)
        if upstream is None:
            raise StreamsigError(f"model: no upstream serves {excerpt(requested)}", kind="not_found")
        if not (upstream.model or requested):
            raise RequestError("model", "is required")
        stream = route.operation == "stream" if route.model or route.operation == "count" else None
        if route.operation == "count":
            body = self._counted(route.client, upstream.protocol, body)
        turn = translate_request(
            body,
            client=route.client,
            upstream=upstream.protocol,
            model=upstream.model or (requested if route.client == upstream.protocol else None),
            requested_model=requested,
            stream=stream,
            traits=self._traits,
            limits=self.limits,
        )
        return Exchange(route, upstream, turn, incoming.headers, self._record)

    def _counted(self, client: str, upstream: str, body: bytes) -> bytes:
        """The generation request inside a request to count."""
        if protocols.get(upstream).endpoint.counting is None:
            raise StreamsigError(f"a {upstream} upstream cannot count tokens", kind="not_found")
        counting = protocols.get(client).endpoint.counting
        inner = load_request(body, self.limits).get(counting.request_field if counting else "")
        return dumps(inner) if isinstance(inner, dict) else body
