"""Chooses the upstream for a client's request, or answers the request without one."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

from streamsig.errors import RequestError, StreamsigError, UsageError, excerpt
from streamsig.formats.jsonio import dumps
from streamsig.gateway.attempt import Attempt
from streamsig.gateway.exchange import Exchange
from streamsig.gateway.incoming import ENDPOINTS, Incoming
from streamsig.gateway.replies import JSON, Reply, error_reply
from streamsig.gateway.upstreams import Upstream, serves, url_of, with_key
from streamsig.limits import DEFAULT_LIMITS, Limits
from streamsig.models import TraitOverrides, check_overrides
from streamsig.requests.parsing import ParsedRequest
from streamsig.translate.turn import translate_parsed

log = logging.getLogger("streamsig")

_LONGEST_MODEL_NAME = 256


class Settings(TypedDict, total=False):
    """The keyword arguments that the proxy, the transports and the SDK clients share."""

    traits: TraitOverrides | None
    limits: Limits | None
    record: str | os.PathLike[str] | None
    """A folder in which to save each exchange with an upstream."""
    repeatable: bool
    """Derive made-up ids from the request, and use a fixed time, as replays do. It is meant for tests."""


def reject(incoming: Incoming, error: StreamsigError) -> Reply:
    """Log a request that reaches no upstream, and return the error in the client's protocol."""
    log.info("%s %s status=%d error=%r", incoming.client, excerpt(incoming.path[-48:]), error.status, error.message)
    return error_reply(error, incoming.client)


class Gateway:
    def __init__(
        self,
        upstreams: Upstream | Sequence[Upstream],
        needs_keys: bool,
        traits: TraitOverrides | None = None,
        limits: Limits | None = None,
        record: str | os.PathLike[str] | None = None,
        repeatable: bool = False,
    ) -> None:
        listed = [upstreams] if isinstance(upstreams, Upstream) else upstreams
        if not listed or not all(isinstance(upstream, Upstream) for upstream in listed):
            raise UsageError("give an Upstream, or a list of them")
        self.limits = limits or DEFAULT_LIMITS
        self._upstreams = [with_key(upstream, needs_keys) for upstream in listed]
        self.urls = [url_of(upstream, "model", "generate") for upstream in listed]
        """One URL of each upstream's."""
        self._traits, self._repeatable = check_overrides(traits or {}), repeatable
        self._record = Path(record) if record else None
        if self._record:
            self._record.mkdir(mode=0o700, parents=True, exist_ok=True)

    def plan(self, incoming: Incoming, body: bytes) -> Exchange | Reply:
        """Return the exchange to carry out, or the reply if no upstream is needed."""
        method, operation, endpoint = incoming.method, incoming.operation, ENDPOINTS[incoming.client]
        try:
            if incoming.is_query_too_long:
                raise StreamsigError("the URL's query is too long", kind="invalid_request", status=414)
            if operation and method == "POST":
                return self._exchange(incoming, body)
            if method == "GET" and incoming.path.endswith("/models"):
                return Reply(200, dumps(endpoint.list_models(self._models())), JSON)
            if operation and method == "GET" and operation == endpoint.websocket_operation:
                # After a 404, Codex waits seven seconds before it tries HTTP.
                raise StreamsigError("websockets are not served; use POST", kind="invalid_request", status=426)
            if operation:
                raise StreamsigError("this path takes only POST", kind="invalid_request", status=405)
            raise StreamsigError("streamsig does not serve this path", kind="not_found")
        except StreamsigError as error:
            return reject(incoming, error)

    def _models(self) -> list[str]:
        """Return the model names in the configuration. The upstreams are not asked."""
        names = [name for upstream in self._upstreams for name in (*upstream.match, upstream.model) if name]
        plain_names = dict.fromkeys(name for name in names if not set(name) & set("*?["))
        return [name for name in plain_names if self._upstream_for(name)]

    def _upstream_for(self, model: str) -> Upstream | None:
        return next((upstream for upstream in self._upstreams if serves(upstream, model)), None)

    def _exchange(self, incoming: Incoming, body: bytes) -> Exchange:
        parsed = ParsedRequest(body, self.limits)
        requested = incoming.model or parsed.model
        if len(requested) > _LONGEST_MODEL_NAME or not requested.isprintable():
            raise RequestError("model", "is not the name of a model")
        upstream = self._upstream_for(requested)
        if upstream is None:
            raise StreamsigError(f"model: no upstream serves {excerpt(requested)}", kind="not_found")
        if not (upstream.model or requested):
            raise RequestError("model", "is required")
        body_decides_streaming = incoming.operation == "generate" and not incoming.model
        if incoming.operation == "count":
            parsed = self._request_to_count(incoming, upstream, parsed)
        turn = translate_parsed(
            parsed,
            client=incoming.client,
            upstream=upstream.protocol,
            model=upstream.model or (requested if incoming.client == upstream.protocol else None),
            requested_model=requested,
            stream=None if body_decides_streaming else incoming.operation == "stream",
            traits=self._traits,
        )
        return Exchange(incoming, Attempt(incoming, upstream, turn, self._repeatable), self._record)

    def _request_to_count(self, incoming: Incoming, upstream: Upstream, parsed: ParsedRequest) -> ParsedRequest:
        """Return the generation request whose tokens the client wants counted."""
        if ENDPOINTS[upstream.protocol].counting is None:
            raise StreamsigError(f"a {upstream.protocol} upstream cannot count tokens", kind="not_found")
        counting = ENDPOINTS[incoming.client].counting
        inner = parsed.take_fields().get(counting.wrapper_field if counting else "")
        return ParsedRequest(dumps(inner), self.limits) if isinstance(inner, dict) else parsed
