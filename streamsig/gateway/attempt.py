"""A client's request as one upstream takes it."""

from collections.abc import Mapping

from streamsig.errors import MalformedError
from streamsig.formats.jsonio import dumps, load_object
from streamsig.gateway import replies
from streamsig.gateway.incoming import ENDPOINTS, Route
from streamsig.gateway.steps import Send
from streamsig.gateway.upstreams import Upstream, url_of
from streamsig.limits import UNLIMITED
from streamsig.protocols.endpoint import Operation
from streamsig.signature.stripping import without_reasoning
from streamsig.translate.turn import Turn

_SHORTEST_KEY = 8  # a shorter key is a placeholder, and hiding it would garble ordinary words


class Attempt:
    """Holds everything that depends on the upstream: the translated body, the URL, the key and the transcoder."""

    def __init__(self, route: Route, client_headers: Mapping[str, str], upstream: Upstream, turn: Turn) -> None:
        self.turn, self.transcoder = turn, turn.transcoder()
        self._key = upstream.api_key or ""
        self._endpoint = ENDPOINTS[upstream.protocol]
        self._counting = self._endpoint.counting if route.operation == "count" else None
        operation: Operation = "count" if self._counting else "stream" if turn.stream else "generate"
        self._url = url_of(upstream, turn.model or "", operation)
        self._headers = self._build_headers(client_headers)
        self._body = turn.body

    def request(self) -> Send:
        body = self._body
        if self._counting:
            body = dumps(self._counting.request(load_object(body, UNLIMITED), self.turn.model or ""))
        return Send(self._url, self._headers, body)

    def drop_reasoning(self) -> bool:
        """Take the reasoning out of the request, and start a new transcoder. Return False if there was none."""
        turn = self.turn
        stripped = without_reasoning(self._body, turn.upstream, traits={"*": turn.traits}, limits=UNLIMITED)
        if stripped is None:
            return False
        self._body, self.transcoder = stripped, turn.transcoder()
        return True

    def translate_count(self, body: bytes) -> bytes:
        """Return the client's body for the upstream's token count."""
        theirs, ours = self._counting, ENDPOINTS[self.turn.client].counting
        assert theirs and ours
        count = load_object(body, self.turn.limits).get(theirs.count_field)
        if not isinstance(count, int):
            raise MalformedError(f"the upstream's count has no {theirs.count_field}")
        return body if ours is theirs else dumps({**ours.extra_fields, ours.count_field: count})

    def hide_key(self, data: bytes) -> bytes:
        """Some upstreams quote the key in their errors."""
        return data.replace(self._key.encode(), b"(the key)") if len(self._key) >= _SHORTEST_KEY else data

    def _build_headers(self, client_headers: Mapping[str, str]) -> dict[str, str]:
        """The headers are built from nothing, so that the client's credentials and cookies cannot be among them."""
        endpoint = self._endpoint
        headers = {**replies.JSON, "user-agent": "streamsig", "accept-encoding": "gzip", **endpoint.headers}
        if self.turn.client == self.turn.upstream:
            headers |= replies.safe_headers(client_headers, endpoint.relayed_headers)
        if self._key:
            headers[endpoint.key_header] = endpoint.key_prefix + self._key
        return headers
