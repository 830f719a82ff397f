"""One request as one upstream is sent it, and the mended requests that may follow a refusal."""

import logging
from collections.abc import Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from streamsig.errors import MalformedError, NoSearchError, RequestError, StreamsigError, excerpt
from streamsig.formats.jsonio import dumps, load_object
from streamsig.gateway.hooks import AttemptHooks
from streamsig.gateway.incoming import ENDPOINTS, Incoming
from streamsig.gateway.recorder import seed_of
from streamsig.gateway.replies import Answer, replay_stamps, safe_headers
from streamsig.gateway.routing import Route
from streamsig.gateway.settings import Setup
from streamsig.gateway.upstreams import counting_of
from streamsig.limits import UNLIMITED
from streamsig.notes import Note
from streamsig.protocols.refusals import Mend, mends_for
from streamsig.requests.parsing import ParsedRequest
from streamsig.signature.stripping import without_reasoning
from streamsig.translate.turn import Turn, translate_parsed

log = logging.getLogger("streamsig")

_MOST_MENDS = 6  # many hosts name one fault at a time
_TRACE_HEADERS = """traceparent tracestate b3 x-b3-traceid x-b3-spanid x-b3-parentspanid x-b3-sampled x-amzn-trace-id
    x-cloud-trace-context x-client-request-id""".split()  # noqa: SIM905
_NO_REASONING = Note("signature_dropped", "history", "the upstream rejected a signature, so all reasoning was removed")


class Asked(Struct, frozen=True):
    """A client's request, once its body has been read."""

    incoming: Incoming
    parsed: ParsedRequest
    model: str


class Attempt:
    """Holds everything that depends on the upstream. Making one raises if the upstream cannot take the request."""

    def __init__(self, setup: Setup, asked: Asked, route: Route, mends: tuple[Mend, ...] = ()) -> None:
        self._setup, self._asked, self.route, self._mends = setup, asked, route, mends
        upstream, incoming = route.upstream, asked.incoming
        self._model = route.model_for(asked.model)
        if not (self._model or asked.model):
            raise RequestError("model", "is required")
        self._counting = counting_of(upstream) if incoming.operation == "count" else None
        if incoming.operation == "count" and not self._counting:
            raise StreamsigError(f"a {upstream.protocol} upstream cannot count tokens", kind="not_found")
        self._memory_key = route.host, self._model or asked.model

        self.turn = self._translate()
        request = route.requests.build(self.turn, "count" if self._counting else None)
        self.url, self.body = request.url, request.body
        self.headers = safe_headers(incoming.headers, _TRACE_HEADERS) | request.headers
        self.answer: Answer | None = None
        self.secrets = route.secrets
        self.hooks = AttemptHooks(setup.watch, setup.edit)

    def add_credentials(self, headers: Mapping[str, str]) -> None:
        self.headers |= headers
        self.secrets = self.route.secrets_with(headers)

    def begin_answer(self, status: int, headers: Mapping[str, str]) -> Answer:
        setup = self._setup
        stamps = replay_stamps(headers, seed_of(self.body) if setup.repeatable else None)
        transcoder = self.turn.transcoder(watch=self.hooks.watch, edit=self.hooks.edit, stamps=stamps)
        translate = self._translate_count if self._counting else None
        self.answer = Answer(status, headers, transcoder, self.turn.stream, self.secrets, translate)
        return self.answer

    def mended(self, error: StreamsigError) -> "Attempt | None":
        """Return the attempt to make after this one's error, or None if no mend changes the request."""
        if not self.answer or len(self._mends) == _MOST_MENDS:
            return None
        for mend in mends_for(error, b"" if self.answer.is_success else bytes(self.answer.body), self.turn.traits):
            try:
                attempt = Attempt(self._setup, self._asked, self.route, (*self._mends, mend))
            except NoSearchError:  # another upstream may be able to search
                raise
            except StreamsigError:  # the mend would lose content, such as a user's image
                continue
            if attempt.body != self.body:
                remedy = "once without reasoning" if mend.drops_reasoning else f"with {dict(mend.changes)}"
                log.warning("%s: the upstream refused %s; retrying %s", self.name, mend.refused, remedy)
                return attempt
        return None

    def remember_mends(self) -> None:
        """Call this once the upstream has accepted the request."""
        if lasting := [mend for mend in self._mends if mend.is_lasting]:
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
        setup, asked, upstream = self._setup, self._asked, self.route.upstream
        incoming = asked.incoming
        body_decides_streaming = incoming.operation == "generate" and not incoming.model
        turn = translate_parsed(
            asked.parsed,
            client=incoming.client,
            upstream=upstream.protocol,
            model=self._model or (asked.model if incoming.client == upstream.protocol else None),
            requested_model=asked.model,
            stream=None if body_decides_streaming else incoming.operation == "stream",
            traits=setup.traits,
            provider=self.route.provider,
            headers=incoming.headers,
            project=upstream.project,
            learned=self._learnt_with(self._mends),
            carry_in_ids=setup.carry_in_ids,
        )
        if not any(mend.drops_reasoning for mend in self._mends):
            return turn
        stripped = without_reasoning(turn.body, turn.upstream, traits={"*": turn.traits}, limits=UNLIMITED)
        return replace(turn, body=stripped, notes=[*turn.notes, _NO_REASONING]) if stripped else turn

    def _translate_count(self, body: bytes) -> bytes:
        """Return the client's body for the upstream's token count."""
        theirs, ours = self._counting, ENDPOINTS[self.turn.client].counting
        assert theirs and ours
        count = load_object(body, self.turn.limits).get(theirs.count_field)
        if not isinstance(count, int):
            raise MalformedError(f"the upstream's count has no {theirs.count_field}")
        return body if ours is theirs else dumps({**ours.extra_fields, ours.count_field: count})
