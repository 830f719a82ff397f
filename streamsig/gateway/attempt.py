"""One request as one upstream is sent it."""

from collections.abc import Mapping

from msgspec import Struct

from streamsig.errors import MalformedError
from streamsig.formats.jsonio import dumps, load_object
from streamsig.gateway import replies
from streamsig.gateway.incoming import ENDPOINTS, Incoming
from streamsig.gateway.recorder import seed_of
from streamsig.gateway.replies import Answer, replay_stamps
from streamsig.gateway.secrets import Secrets
from streamsig.gateway.upstreams import Upstream, key_headers, url_of
from streamsig.limits import UNLIMITED
from streamsig.protocols.endpoint import Operation
from streamsig.signature.stripping import without_reasoning
from streamsig.translate.turn import Turn


class Send(Struct, frozen=True):
    """POST this request to an upstream."""

    url: str
    headers: dict[str, str]
    body: bytes
    needs_new_connection: bool = False

    def __repr__(self) -> str:
        return f"<Send {len(self.body)} bytes>"  # the headers hold a key, and the body holds signatures


class Attempt:
    """Holds everything that depends on the upstream: the translated body, the URL, the key and the transcoder."""

    def __init__(self, incoming: Incoming, upstream: Upstream, turn: Turn, repeatable: bool) -> None:
        self.turn, self.transcoder = turn, turn.transcoder()
        self._endpoint = ENDPOINTS[upstream.protocol]
        self._counting = self._endpoint.counting if incoming.operation == "count" else None
        operation: Operation = "count" if self._counting else "stream" if turn.stream else "generate"
        self._url = url_of(upstream, turn.model or "", operation)
        self._headers = self._build_headers(incoming.headers) | key_headers(upstream)
        self.secrets = Secrets(upstream.base_url or "", self._headers)
        self._body, self._repeatable = turn.body, repeatable

    def request(self, needs_new_connection: bool) -> Send:
        body = self._body
        if self._counting:
            body = dumps(self._counting.request(load_object(body, UNLIMITED), self.turn.model or ""))
        return Send(self._url, self._headers, body, needs_new_connection)

    def begin_answer(self, status: int, headers: Mapping[str, str]) -> Answer:
        if stamps := replay_stamps(headers, seed_of(self._body) if self._repeatable else None):
            self.transcoder = self.turn.transcoder(stamps=stamps)
        return Answer(status, headers, self.transcoder, self.turn.stream, self.secrets)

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

    def _build_headers(self, client_headers: Mapping[str, str]) -> dict[str, str]:
        """The headers are built from nothing, so that the client's credentials and cookies cannot be among them."""
        endpoint = self._endpoint
        headers = {**replies.JSON, "user-agent": "streamsig", "accept-encoding": "gzip", **endpoint.headers}
        if self.turn.client == self.turn.upstream:
            headers |= replies.safe_headers(client_headers, endpoint.relayed_headers)
        return headers
