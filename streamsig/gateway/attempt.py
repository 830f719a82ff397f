"""One try of a client's request at one upstream."""

import logging
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from streamsig import protocols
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
from streamsig.gateway.lessons import Notebook
from streamsig.gateway.outgoing import counting_of
from streamsig.gateway.recorder import NO_GUESSES_HEADER, seed_of
from streamsig.gateway.replies import Reply, UpstreamResponse, error_reply, replay_stamps
from streamsig.gateway.routing import Route
from streamsig.gateway.settings import Setup
from streamsig.notes import Note
from streamsig.protocols.causes import is_final
from streamsig.protocols.endpoint import safe_headers
from streamsig.protocols.errors import raise_if_error, refuses_signature
from streamsig.requests.attachments import kind_of, refuse_fresh
from streamsig.requests.parsing import ParsedRequest
from streamsig.streams.context import Stamps
from streamsig.translate.ladder import is_refusal, may_be_cured
from streamsig.translate.mends import Mend
from streamsig.translate.steps import FILES, IMAGES, Complaint, is_vague_about_content
from streamsig.translate.transcoder import Transcoder
from streamsig.translate.turn import Destination, Origin, Turn, draft_of, is_too_large, next_turn, translate_parsed
from streamsig.translate.whole import WholeAnswer

log = logging.getLogger("streamsig")

_MOST_PAUSES = 5
_TRACE_HEADERS = """traceparent tracestate b3 x-b3-traceid x-b3-spanid x-b3-parentspanid x-b3-sampled x-amzn-trace-id
    x-cloud-trace-context x-client-request-id""".split()  # noqa: SIM905
NOTES_HEADER = "streamsig-notes"
_NOT_METERED = Note("ending", "usage", "an unknown host is not asked for token counts; give the upstream a provider")


class ClientRequest(Struct, frozen=True):
    """A client's request, once its body has been read."""

    incoming: Incoming
    parsed: ParsedRequest
    model: str
    notes: tuple[Note, ...] = ()
    """What it has lost before any translation."""


_Failure: TypeAlias = tuple["Attempt", StreamsigError, Reply]


class _Search(Struct):
    """What the attempts at one upstream share."""

    notebook: Notebook
    first_failure: _Failure | None = None


class Attempt:
    """Holds everything that depends on the upstream. Making one raises if the upstream cannot take the request."""

    def __init__(
        self, setup: Setup, request: ClientRequest, route: Route, retry: "tuple[_Search, Turn] | None" = None
    ) -> None:
        self._setup, self._request, self.route = setup, request, route
        upstream, incoming = route.upstream, request.incoming
        self._counting = counting_of(upstream) if incoming.operation == "count" else None
        if incoming.operation == "count" and not self._counting:
            raise StreamsigError(f"a {upstream.protocol} upstream cannot count tokens", kind="not_found")
        self._search, self.turn = retry or self._translate()
        self._is_relayed_compaction = incoming.operation == "compact" and not self.turn.compacts
        has_own_path = self._counting or self._is_relayed_compaction
        outgoing = route.requests.build(self.turn, incoming.operation if has_own_path else None)
        self.url, self.body = outgoing.url, outgoing.body
        self.headers = safe_headers(incoming.headers, _TRACE_HEADERS) | outgoing.headers
        self.secrets = route.secrets
        self.hooks = AttemptHooks(setup.watch, setup.edit, self.secrets)
        self.answer: UpstreamResponse | None = None
        self.stamps: Stamps | None = None
        self._reading: tuple[Transcoder, WholeAnswer] | None = None
        self._compaction_usage: Usage | None = None
        self._is_accepted, self._may_guess = False, True

    def add_credentials(self, headers: Mapping[str, str]) -> None:
        self.headers |= headers
        self.secrets = self.hooks.secrets = self.route.secrets_with(headers)

    def begin_answer(self, status: int, headers: Mapping[str, str]) -> UpstreamResponse:
        if not self._reading:  # the answers of a paused turn share one transcoder
            self.stamps = replay_stamps(headers, seed_of(self.body) if self._setup.repeatable else None)
            transcoder = self.turn.transcoder(stamps=self.stamps, _guard=self.hooks)
            transcoder.allow_pauses(_MOST_PAUSES)
            self._reading = transcoder, WholeAnswer(transcoder)
        self._search.notebook.note_headers(headers)
        self._may_guess = NO_GUESSES_HEADER not in headers
        transcoder, whole = self._reading
        translate = self._translate_count if self._counting else whole.translate
        if self._is_relayed_compaction:
            translate = self._relay_compaction
        self.answer = UpstreamResponse(
            status, headers, transcoder, self.turn.stream, self.secrets, translate, self.route.upstream
        )
        if self.answer.is_success and (codes := [note.code for note in self.notes if not note.is_routine]):
            self.answer.headers[NOTES_HEADER] = ", ".join(dict.fromkeys(codes))
        return self.answer

    def resume(self) -> None:
        """Become the request that continues the turn, which the upstream has paused."""
        assert self.answer
        self.body, self.answer = self.answer.transcoder.resume(self.body), None

    @property
    def notes(self) -> list[Note]:
        return [*self._request.notes, *self.turn.notes]

    @property
    def usage(self) -> Usage | None:
        return self._compaction_usage or (self._reading[0].usage if self._reading else None)

    def usage_notes(self) -> list[Note]:
        """Explain a relayed stream that ended well without the token counts that a hook may need."""
        setup, answer = self._setup, self.answer
        if not (setup.needs_usage and answer and answer.is_relayed and answer.transcoder.stop_reason) or self.usage:
            return []
        return [] if setup.asks_for_usage(self.route, self.turn.model or "") else [_NOT_METERED]

    def mended(self, error: StreamsigError, reply: Reply) -> "Attempt | None":
        """Return the attempt to make after this one's error, or None if no mend is left to try."""
        search = self._search
        if not (self._setup.mend and self.answer and may_be_cured(error, self.turn.traits)):
            return None
        if not search.first_failure:
            search.first_failure = self, error, reply
            if search.notebook.is_hopeless():
                return None
        advice = replace(search.notebook.advice(), may_guess=search.first_failure[0]._may_guess)
        try:
            turn = next_turn(self.turn, error, advice)
        except NoSearchError:  # another upstream may be able to search
            log.warning("%s: the upstream refused a hosted search: %r", self.name, error.message)
            raise
        if turn is None:
            return None
        log.debug("%s: the upstream said %r; trying without %s", self.name, error.message, _words(turn._source.mends))
        return Attempt(self._setup, self._request, self.route, (search, turn))

    def last_word(self, error: StreamsigError, reply: Reply) -> _Failure:
        """Return the failure to report once `mended` has returned None.

        That is the first refusal, since the later ones are of requests that the client never made. An error of another
        kind, such as a rate limit or an overflow, ended the search early, and is passed on.
        """
        attempt, search, climb = self, self._search, self.turn._climb
        first_failure, search.first_failure = search.first_failure, None  # it would keep this attempt in a cycle
        if first_failure and climb and is_refusal(error):
            search.notebook.give_up(climb.tried)
            attempt, error, reply = first_failure
        better = attempt._explained(error) if isinstance(error, UpstreamError) and attempt.answer else None
        return (attempt, better, error_reply(better, self.turn.client)) if better else (attempt, error, reply)

    def refused_signature(self, error: StreamsigError) -> bool:
        return may_be_cured(error, self.turn.traits) and refuses_signature(error)

    def may_refuse_media(self, error: StreamsigError) -> bool:
        """True if the media that the user has just sent may be what the upstream refused."""
        if not isinstance(error, UpstreamError) or is_final(error.codes, error.message):
            return False
        if error.kind in ("invalid_request", "too_large"):
            return bool(draft_of(self.turn).fresh_media())
        return is_refusal(error) and bool(self._blamed_media(error))

    def remember_mends(self) -> None:
        """Call this once the upstream has accepted the request."""
        if self._is_accepted:  # each answer of a paused turn comes here
            return
        search, mends = self._search, self.turn._source.mends
        self._is_accepted, first_failure, search.first_failure = True, search.first_failure, None
        search.notebook.learn(mends)
        if first_failure and mends != first_failure[0].turn._source.mends:
            log.warning("%s: the upstream refused %s: %r", self.name, _words(mends), first_failure[1].message)

    @property
    def name(self) -> str:
        return f"{self.turn.client}>{self.turn.upstream} model={excerpt(self.turn.model or '')}"

    def _translate(self) -> "tuple[_Search, Turn]":
        setup, request, route = self._setup, self._request, self.route
        incoming, upstream, own_model = request.incoming, route.upstream, route.model_for(request.model)
        if not (own_model or request.model):
            raise RequestError("model", "is required")
        notebook = Notebook(setup.lessons, incoming, request.parsed, upstream, own_model or request.model)
        body_decides_streaming = incoming.operation == "generate" and not incoming.model
        origin = Origin(
            incoming.client,
            request.model,
            None if body_decides_streaming else incoming.operation == "stream",
            incoming.headers,
            setup.carry_in_ids,
            incoming.operation == "compact",
            setup.strict,
            setup.asks_for_usage(route, own_model or request.model),
        )
        model = own_model or (request.model if incoming.client == upstream.protocol else None)
        destination = Destination(
            upstream.protocol,
            route.provider,
            model,
            upstream.project,
            setup.traits,
            upstream.effort,
            notebook.shown_traits(),
        )
        return _Search(notebook), translate_parsed(request.parsed, origin, destination, notebook.recall())

    def _explained(self, error: UpstreamError) -> UpstreamError | None:
        """Return the error in the words on which a client recovers, if it would otherwise fail every later turn too."""
        if is_too_large(self.turn, error):
            message = f"the request is far larger than the model's context window: {error.message}"
            return UpstreamError(message, kind="context_overflow")
        if self._setup.mend and is_refusal(error) and (kind := self._blamed_media(error)):
            advice = refuse_fresh(protocols.get(self.turn.client).history_field, "perhaps this upstream", kind).message
            return UpstreamError(f"{advice} The upstream said: {error.message}", kind="invalid_request")
        return None

    def _blamed_media(self, error: UpstreamError) -> str:
        """Return words for the media that the user has just sent, if the error blames it, or nothing else."""
        complaint, draft = Complaint(error), draft_of(self.turn)
        is_vague = error.kind == "invalid_request" and is_vague_about_content(complaint)
        for media in draft.fresh_media():
            if is_vague or media.at in complaint.indexes or (IMAGES if media.is_image else FILES).is_named(complaint):
                return kind_of(media.media_type)
        return ""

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


def _words(mends: Iterable[Mend]) -> str:
    return ", ".join(mend.refused for mend in mends) or "a change"
