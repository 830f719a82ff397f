"""Translate a client's request for an upstream, and put every signature back where its issuer expects it."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from hashlib import blake2b

from msgspec import Struct
from msgspec.structs import replace

from streamsig import protocols, providers
from streamsig.errors import NoSearchError, RequestError, StreamsigError, UpstreamError, UsageError
from streamsig.events import Usage
from streamsig.formats.jsonio import dump_body, dumps, load_object
from streamsig.limits import DEFAULT_LIMITS, UNLIMITED, Limits
from streamsig.models import Effort, TraitOverrides, Traits, with_changes
from streamsig.notes import Note
from streamsig.protocols import ProtocolName
from streamsig.protocols.causes import is_far_too_large, is_final
from streamsig.protocols.dialects import NO_RULES
from streamsig.protocols.draft import Draft
from streamsig.protocols.errors import error_in, http_error
from streamsig.provenance.policy import Target
from streamsig.providers import Provider, Service
from streamsig.providers.api import Api, Envelope
from streamsig.providers.betas import filter_betas, needs_rejected_beta
from streamsig.requests.job import TranslationJob
from streamsig.requests.parsing import ParsedRequest
from streamsig.streams.context import RequestFacts, Stamps
from streamsig.translate.editing import (
    apply_mends,
    edit_in_place,
    protocol_headers,
    refuse_losses,
    rewrite_conversation,
)
from streamsig.translate.ladder import MOST_SENDS, UNCHANGED, Advice, Climb, may_be_cured
from streamsig.translate.mends import NO_COMPACTION, PLAIN_CONVERSATION, Mend, with_mends
from streamsig.translate.pipelines import Edit, HookGuard, Watch
from streamsig.translate.rewriting import rewrite
from streamsig.translate.steps import Complaint, Refused
from streamsig.translate.transcoder import Transcoder
from streamsig.translate.whole import translate_whole


class Origin(Struct, frozen=True):
    """What a client said beside its request's body."""

    protocol: ProtocolName
    model: str | None = None
    """The model that it asked for in its URL."""
    stream: bool | None = None
    """None if the body decides."""
    headers: Mapping[str, str] = {}
    carry_in_ids: bool = True
    compact: bool = False
    """True if the request came to the protocol's path for compaction."""
    strict: bool = False
    needs_usage: bool = False
    """True if the token counts are wanted, even if the client did not ask for them."""


class Destination(Struct, frozen=True):
    """The upstream that a request is translated for."""

    protocol: ProtocolName
    provider: Service | None = None
    model: str | None = None
    """The model that replaces the one that the client asked for."""
    project: str | None = None
    traits: TraitOverrides | None = None
    effort: Effort | None = None
    shown_traits: Mapping[str, object] = {}
    """The changes of traits that this upstream's answers have shown."""


class Source(Struct, frozen=True):
    """All that a turn was made from."""

    parsed: ParsedRequest
    origin: Origin
    destination: Destination
    mends: tuple[Mend, ...]


class Turn(Struct, frozen=True, kw_only=True):
    """One translated request, and the means to translate its answer."""

    body: bytes
    headers: dict[str, str]
    """The headers that the upstream needs to read the body, such as its version and betas. They hold no key."""
    notes: list[Note]
    client: ProtocolName
    upstream: ProtocolName
    model: str | None
    """The upstream's model. Gemini takes it, and `stream`, in the URL."""
    traits: Traits
    """The traits that the translation assumed for that model."""
    stream: bool
    limits: Limits
    provider: Provider | None
    _echoed: str | None  # the model name to put in the answer
    _facts: RequestFacts
    _source: Source
    _history_length: int  # of the upstream's request, before any mend
    _climb: Climb | None = None
    _usage: list[Usage | None] = []  # a list, because the turn is frozen

    @property
    def usage(self) -> Usage | None:
        """The token counts of the answer that `translate_response` last translated."""
        return self._usage[0] if self._usage else None

    @property
    def compacts(self) -> bool:
        """True if the client asked for a compaction, and the upstream is asked for a summary in its place."""
        return self._facts.is_summary

    def transcoder(
        self,
        *,
        watch: Watch | None = None,
        edit: Edit | None = None,
        stamps: Stamps | None = None,
        _guard: HookGuard | None = None,
    ) -> Transcoder:
        """Return a transcoder for the answer. It restores tool names and kinds, and echoes the requested model."""
        return Transcoder(
            self.upstream,
            self.client,
            model=self._echoed,
            limits=self.limits,
            watch=watch,
            edit=edit,
            stamps=stamps,
            _facts=self._facts,
            _guard=_guard,
        )

    def translate_response(self, body: bytes, *, stamps: Stamps | None = None) -> bytes:
        """Translate an answer that was not streamed. Its notes are added to `notes`."""
        transcoder = self.transcoder(stamps=stamps)
        out = translate_whole(body, transcoder)
        self.notes.extend(transcoder.notes)
        self._usage[:] = [transcoder.usage]
        return out

    def mended(self, status: int, body: bytes) -> "Turn | None":
        """Return the turn to send after the upstream has refused this one, or None if no other is worth sending.

        For a refusal that came as an event, pass the status 200 and the event's JSON. After None, give the client the
        first error, unless the last one is of another kind, such as a rate limit.
        """
        if not isinstance(body, bytes):
            raise UsageError(f"the body must be bytes, not {type(body).__name__}")
        try:
            return next_turn(self, http_error(status, body) if status >= 300 else error_in(body, self.limits), Advice())
        except NoSearchError:
            return None

    def __repr__(self) -> str:
        return f"<Turn {self.client}>{self.upstream} {self.model}: {len(self.body)} bytes, {len(self.notes)} notes>"


def translate_request(
    body: bytes,
    *,
    client: ProtocolName,
    upstream: ProtocolName,
    model: str | None = None,
    requested_model: str | None = None,
    stream: bool | None = None,
    traits: TraitOverrides | None = None,
    provider: str | Provider | None = None,
    headers: Mapping[str, str] | None = None,
    carry_in_ids: bool = True,
    antigravity: bool = False,
    project: str | None = None,
    limits: Limits | None = None,
    strict: bool = False,
) -> Turn:
    """Translate a request body. Raises RequestError or LimitError, which `error_body` renders for the client.

    `model` replaces the model that the client asked for. A Gemini client puts `requested_model` and `stream` in its
    URL, so pass those on; it streams by default. `provider` adds its dialect and envelope. `headers` are the client's,
    of which only the version and betas are used. `antigravity=True` is short for that provider, which takes `project`.
    `carry_in_ids=False` keeps call ids short, for clients that limit their length. `strict=True` refuses a
    request that would lose something, and allows only mends that lose nothing.
    """
    if not isinstance(body, bytes):
        raise UsageError(f"the body must be bytes, not {type(body).__name__}")
    if antigravity and provider is not None and providers.get(provider) is not providers.ANTIGRAVITY:
        raise UsageError("give antigravity or provider, not both")
    provider = providers.ANTIGRAVITY if antigravity else provider
    lowered = {name.lower(): value for name, value in (headers or {}).items()}
    return translate_parsed(
        ParsedRequest(body, limits or DEFAULT_LIMITS),
        Origin(client, requested_model, stream, lowered, carry_in_ids, strict=strict),
        Destination(upstream, None if provider is None else providers.get(provider), model, project, traits),
    )


def translate_parsed(
    parsed: ParsedRequest, origin: Origin, destination: Destination, mends: tuple[Mend, ...] = ()
) -> Turn:
    """Do the work of `translate_request`. One parsed request can be translated for several upstreams in turn."""
    source, protocol = protocols.get(origin.protocol), protocols.get(destination.protocol)
    api = destination.provider.api(destination.protocol) if destination.provider else Api()
    request, requested_model = parsed.take_fields(), origin.model or parsed.model or None
    stream = (source.has_model_in_url or request.get("stream") is True) if origin.stream is None else origin.stream
    is_same_protocol, model = origin.protocol == destination.protocol, destination.model or requested_model
    target, traits = _describe_upstream(destination, model, is_same_protocol, mends)
    retained = None
    if origin.compact and not (is_same_protocol and traits.compacts):
        if not source.add_compaction_trigger:
            raise UsageError(f"{origin.protocol} has no path for compaction")
        retained, traits = source.add_compaction_trigger(request), replace(traits, compacts=False)
    rules, limits = protocol.rules(target), parsed.limits
    job = TranslationJob(
        target, source.history_field, rules, model, traits, stream, limits, parsed.body, destination.effort
    )

    # Antigravity's own clients send its envelope and follow its rules for Claude. For other clients, we do both.
    needs_envelope = not api.is_wrapped(request if is_same_protocol else {})
    is_native = is_same_protocol and not (needs_envelope and target.is_antigravity_claude)
    if is_native and (provider := destination.provider):
        is_ignored = provider.is_imitator and protocol.needs_vendor(request)
        is_native = not (is_ignored or needs_rejected_beta(request, origin.headers, protocol.endpoint.betas, provider))
    if is_native:
        review = edit_in_place(request, job, is_model_given=destination.model is not None)
        is_changed, dialect = review.is_changed, _dialect_of(destination, job)
        must_reencode = review.is_summary or (needs_envelope and api.wraps_events)
        facts = RequestFacts(reencode=must_reencode, is_summary=review.is_summary, echo=review.echo)
        if PLAIN_CONVERSATION in mends:
            is_changed, facts = True, rewrite_conversation(request, origin.protocol, job, facts)
    else:
        (request, facts), is_changed, dialect = rewrite(request, origin.protocol, job), True, traits
        facts = facts if origin.carry_in_ids else replace(facts, carries_in_ids=False)

    fitter = protocol.fitter(request, traits)
    if is_native and stream and _wants_usage(origin, with_mends(traits, mends)) and fitter.ask_for_usage():
        is_changed, facts = True, replace(facts, hides_usage=True)
    is_changed |= fitter.fit(dialect, job, facts)
    history_length = len(fitter.history)
    if mends:
        is_changed |= apply_mends(fitter, mends)
    facts = fitter.facts if retained is None else replace(fitter.facts, retained=retained)
    headers = protocol_headers(protocol, fitter, origin.headers if is_same_protocol else {}, mends)
    if destination.provider and destination.provider.betas is not None and protocol.endpoint.betas:
        is_changed |= filter_betas(request, headers, protocol.endpoint.betas, destination.provider, job.notes)
    if origin.strict:
        refuse_losses(job.notes)
    if needs_envelope:
        request, is_changed = api.wrap(request, Envelope(model, destination.project, headers)), True

    body = dump_body(request) if is_changed else parsed.body
    return Turn(
        body=body,
        headers=headers,
        notes=job.notes,
        client=origin.protocol,
        upstream=destination.protocol,
        model=model,
        traits=fitter.model,
        stream=stream,
        limits=limits,
        provider=destination.provider,
        _echoed=None if is_native and model == requested_model else requested_model,
        _facts=replace(facts, sent_body=body) if traits.cuts_prompts else facts,
        _source=Source(parsed, origin, destination, mends),
        _history_length=history_length,
    )


def next_turn(turn: Turn, error: UpstreamError, advice: Advice) -> Turn | None:
    """Do the work of `Turn.mended`. Raises NoSearchError if the request needs a search that the upstream refused."""
    if not may_be_cured(error, turn.traits) or is_too_large(turn, error):
        return None
    source, complaint, request = turn._source, Complaint(error), _refused(turn)
    if turn._climb:
        climb = turn._climb.after(complaint, request)
    else:
        climb = Climb(complaints=(complaint,), request=request, kept=source.mends, sent=(_fingerprint(turn),))
    for step in climb.next_steps(error, advice) if len(climb.sent) < MOST_SENDS else ():
        try:
            plainer = translate_parsed(source.parsed, source.origin, source.destination, climb.with_mend(step.mend))
        except NoSearchError:
            raise
        except StreamsigError:  # it would lose what a strict request must keep, or pass a limit
            plainer = None
        if plainer and (plainer.compacts or step.mend is not NO_COMPACTION):
            fingerprint = _fingerprint(plainer)
            if step.mend is UNCHANGED or fingerprint not in climb.sent:
                return replace(plainer, _climb=replace(climb, trial=step, sent=(*climb.sent, fingerprint)))
        climb = replace(climb, tried=(*climb.tried, step.mend))
    return None


def _refused(turn: Turn) -> Refused:
    source, client = turn._source, protocols.get(turn.client)
    is_same_protocol = turn.client == turn.upstream
    betas = (
        client.endpoint.betas.take(dict(source.origin.headers)) if client.endpoint.betas and is_same_protocol else []
    )
    has_strict_format = client.fitter(source.parsed.fields, turn.traits).has_strict_format()
    return Refused(draft_of(turn), turn._history_length, betas, is_same_protocol, has_strict_format)


def draft_of(turn: Turn) -> Draft:
    """Return a copy of the turn's request, to ask questions of."""
    draft = protocols.get(turn.upstream).fitter(load_object(turn.body, UNLIMITED), turn.traits)
    with suppress(RequestError):  # a key in two spellings is for the upstream to judge
        draft.prepare(is_thorough=True)
    return draft


def is_too_large(turn: Turn, error: UpstreamError) -> bool:
    """True if the error is an overflow that does not say so: the request cannot fit the model's known window."""
    window = turn.traits.context_window
    is_unexplained = error.kind in ("invalid_request", "too_large") or error.status == 500
    if not (is_unexplained and window and len(turn.body) > window) or is_final(error.codes, error.message):
        return False
    return is_far_too_large(load_object(turn.body, UNLIMITED), turn.traits)


def _fingerprint(turn: Turn) -> bytes:
    return blake2b(turn.body + dumps(turn.headers), digest_size=16).digest()


def _describe_upstream(
    destination: Destination, model: str | None, is_same_protocol: bool, mends: tuple[Mend, ...]
) -> tuple[Target, Traits]:
    """Return whose signatures the model reads, and its traits."""
    name, provider = destination.protocol, destination.provider
    look_up = partial(providers.traits_of, provider=provider, upstream=name)
    support, traits = protocols.get(name).signatures, look_up(model, destination.traits)
    is_antigravity = provider is not None and provider.api(name).is_antigravity
    target = Target(name, support, traits.family if model else support.vendor_family, is_antigravity)
    is_chosen = bool(destination.model) or is_same_protocol or is_antigravity
    if target.has_other_vendors_model and not is_chosen and traits == look_up(model):
        # A client that asks a Gemini upstream for Claude is only sending its usual name. The real model is unknown.
        target, traits = Target(name, support), look_up(None)
    traits = with_changes(traits, destination.shown_traits)
    if mends:
        traits = with_mends(traits, (mend for mend in mends if mend.needs_rewriting))
    return replace(target, may_search=False) if traits.searches is False else target, traits


def _dialect_of(destination: Destination, job: TranslationJob) -> Traits:
    """Return the only rules that apply to a request that keeps its protocol: its provider's, and not its model's."""
    provider = destination.provider
    return provider.dialect_for(job.model, job.traits, destination.protocol) if provider else NO_RULES


def _wants_usage(origin: Origin, traits: Traits) -> bool:
    return (traits.cuts_prompts or origin.needs_usage) and "stream_options" not in traits.refused_fields
