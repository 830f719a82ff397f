"""One try of a client's request at one upstream."""

import logging
from collections.abc import Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from streamsig.errors import (
    MalformedError,
    NoSearchError,
    RequestError,
    StreamsigError,
    UpstreamError,
    excerpt,
)
from streamsig.events import Usage
from streamsig.formats.jsonio import dumps, load_object
from streamsig.gateway.hooks import AttemptHooks
from streamsig.gateway.incoming import ENDPOINTS, Incoming
from streamsig.gateway.outgoing import counting_of
from streamsig.gateway.recorder import seed_of
from streamsig.gateway.replies import UpstreamResponse, replay_stamps
from streamsig.gateway.routing import Route
from streamsig.gateway.settings import Setup
from streamsig.limits import UNLIMITED
from streamsig.notes import Note
from streamsig.protocols.endpoint import safe_headers
from streamsig.protocols.errors import raise_if_error
from streamsig.requests.parsing import ParsedRequest
from streamsig.signature.stripping import without_reasoning
from streamsig.streams.context import Stamps
from streamsig.translate.mends import Mend, mends_for, mends_shown_by
from streamsig.translate.transcoder import Transcoder
from streamsig.translate.turn import Destination, Origin, Turn, translate_parsed
from streamsig.translate.whole import WholeAnswer

log = logging.getLogger("streamsig")

_MOST_PAUSES = 5
_MOST_MENDS = 6  # many hosts name one fault at a time
_TRACE_HEADERS = """traceparent tracestate b3 x-b3-traceid x-b3-spanid x-b3-parentspanid x-b3-sampled x-amzn-trace-id
    x-cloud-trace-context x-client-request-id""".split()  # noqa: SIM905
# Hosts have no common wording for a path or an item that they do not know, so the status decides. A 400 or 422 may be
# about this one history, and is not remembered.
_NO_COMPACTION = {
    status: Mend("to compact", {"compacts": False}, is_lasting=status not in (400, 422))
    for status in (400, 404, 405, 422, 501)
}
_NO_REASONING = Note("signature_dropped", "history", "the upstream rejected a signature, so all reasoning was removed")


class ClientRequest(Struct, frozen=True):
    """A client's request, once its body has been read."""

    incoming: Incoming
    parsed: ParsedRequest
    model: str


class Attempt:
    """Holds everything that depends on the upstream. Making one raises if the upstream cannot take the request."""

    def __init__(self, setup: Setup, request: ClientRequest, route: Route, mends: tuple[Mend, ...] = ()) -> None:
        self._setup, self._request, self.route, self._mends = setup, request, route, mends
        upstream, incoming = route.upstream, request.incoming
        self._model = route.model_for(request.model)
        if not (self._model or request.model):
            raise RequestError("model", "is required")
        self._counting = counting_of(upstream) if incoming.operation == "count" else None
        if incoming.operation == "count" and not self._counting:
            raise StreamsigError(f"a {upstream.protocol} upstream cannot count tokens", kind="not_found")
        # What is refused depends on the account too, and counting and compacting take fewer fields than generating.
        operation = "generate" if incoming.operation == "stream" else incoming.operation
        self._memory_key = upstream, self._model or request.model, operation

        self._is_relayed_compaction = incoming.operation == "compact" and incoming.client == upstream.protocol
        self.turn = self._translate()
        if self._is_relayed_compaction and not self.turn.traits.compacts:
            self._is_relayed_compaction = False
            self.turn = self._translate()
        has_own_path = self._counting or self._is_relayed_compaction
        outgoing = route.requests.build(self.turn, incoming.operation if has_own_path else None)
        self.url, self.body, self._first_body = outgoing.url, outgoing.body, outgoing.body
        self.headers = safe_headers(incoming.headers, _TRACE_HEADERS) | outgoing.headers
        self.secrets = route.secrets
        self.hooks = AttemptHooks(setup.watch, setup.edit, self.secrets)
        self.answer: UpstreamResponse | None = None
        self.stamps: Stamps | None = None
        self._reading: tuple[Transcoder, WholeAnswer] | None = None
        self._compaction_usage: Usage | None = None
        self._shown_mends: list[Mend] = []

    def add_credentials(self, headers: Mapping[str, str]) -> None:
        self.headers |= headers
        self.secrets = self.hooks.secrets = self.route.secrets_with(headers)

    def begin_answer(self, status: int, headers: Mapping[str, str]) -> UpstreamResponse:
        if not self._reading:  # the answers of a paused turn share one transcoder
            self.stamps = replay_stamps(headers, seed_of(self.body) if self._setup.repeatable else None)
            transcoder = self.turn.transcoder(stamps=self.stamps, _guard=self.hooks)
            transcoder.allow_pauses(_MOST_PAUSES)
            self._reading = transcoder, WholeAnswer(transcoder)
        self._shown_mends = mends_shown_by(headers)
        transcoder, whole = self._reading
        translate = self._translate_count if self._counting else whole.translate
        if self._is_relayed_compaction:
            translate = self._relay_compaction
        self.answer = UpstreamResponse(
            status, headers, transcoder, self.turn.stream, self.secrets, translate, self.route.upstream
        )
        return self.answer

    def resume(self) -> None:
        """Become the request that continues the turn, which the upstream has paused."""
        assert self.answer
        self.body, self.answer = self.answer.transcoder.resume(self.body), None

    @property
    def usage(self) -> Usage | None:
        return self._compaction_usage or (self._reading[0].usage if self._reading else None)

    def mended(self, error: StreamsigError) -> "Attempt | None":
        """Return the attempt to make after this one's error, or None if no mend changes the request."""
        if not (self.answer and isinstance(error, UpstreamError)) or len(self._mends) == _MOST_MENDS:
            return None
        mends = list(mends_for(error, b"" if self.answer.is_success else bytes(self.answer.body), self.turn.traits))
        if self.turn.traits.compacts and error.kind != "context_overflow" and error.status in _NO_COMPACTION:
            mends.append(_NO_COMPACTION[error.status])
        for mend in mends:
            try:
                attempt = Attempt(self._setup, self._request, self.route, (*self._mends, mend))
            except NoSearchError:  # another upstream may be able to search
                log.warning("%s: the upstream refused %s: %r", self.name, mend.refused, error.message)
                raise
            except StreamsigError:  # the mend would lose content, such as a user's image
                continue
            if attempt.body != self._first_body and (attempt.turn.compacts or "compacts" not in mend.changes):
                remedy = "once without reasoning" if mend.drops_reasoning else f"with {dict(mend.changes)}"
                log.warning("%s: the upstream refused %s; retrying %s", self.name, mend.refused, remedy)
                return attempt
        return None

    def remember_mends(self) -> None:
        """Call this once the upstream has accepted the request."""
        if lasting := [mend for mend in (*self._mends, *self._shown_mends) if mend.is_lasting]:
            self._setup.learnt.put(self._memory_key, self._learnt_with(lasting))

    @property
    def name(self) -> str:
        return f"{self.turn.client}>{self.turn.upstream} model={excerpt(self.turn.model or '')}"

    def _learnt_with(self, mends: Iterable[Mend]) -> dict[str, object]:
        changes = self._setup.learnt.get(self._memory_key) or {}
        for mend in mends:
            changes = mend.laid_over(changes)
        return changes

    def _translate(self) -> Turn:
        setup, request, upstream = self._setup, self._request, self.route.upstream
        incoming = request.incoming
        body_decides_streaming = incoming.operation == "generate" and not incoming.model
        stream = None if body_decides_streaming else incoming.operation == "stream"
        compact = incoming.operation == "compact" and not self._is_relayed_compaction
        origin = Origin(incoming.client, request.model, stream, incoming.headers, setup.carry_in_ids, compact)
        model = self._model or (request.model if incoming.client == upstream.protocol else None)
        destination = Destination(upstream.protocol, self.route.provider, model, upstream.project, setup.traits)
        turn = translate_parsed(request.parsed, origin, destination, self._learnt_with(self._mends))
        if not any(mend.drops_reasoning for mend in self._mends):
            return turn
        stripped = without_reasoning(turn.body, turn.upstream, traits={"*": turn.traits}, limits=UNLIMITED)
        return replace(turn, body=stripped, notes=[*turn.notes, _NO_REASONING]) if stripped else turn

    def _relay_compaction(self, body: bytes) -> bytes:
        read = ENDPOINTS[self.turn.upstream].read_compaction
        assert read
        self._compaction_usage = read(load_object(body, self.turn.limits))
        return body

    def _translate_count(self, body: bytes) -> bytes:
        """Return the client's body for the upstream's token count."""
        theirs, ours = self._counting, ENDPOINTS[self.turn.client].counting
        assert theirs and ours
        answer = load_object(body, self.turn.limits)
        if not isinstance(count := answer.get(theirs.count_field), int):
            raise_if_error(answer)
            raise MalformedError(f"the upstream's count has no {theirs.count_field}")
        return body if ours is theirs else dumps({**ours.extra_fields, ours.count_field: count})
