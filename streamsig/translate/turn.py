"""Translate a client's request for an upstream, and put every signature back where its issuer expects it."""

from collections.abc import Mapping
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from streamsig import protocols, providers
from streamsig.errors import UsageError
from streamsig.events import Usage
from streamsig.formats.jsonio import JSONObject, dumps
from streamsig.limits import DEFAULT_LIMITS, Limits
from streamsig.models import TraitOverrides, Traits, with_changes
from streamsig.notes import Note
from streamsig.protocols import ProtocolName
from streamsig.protocols.dialects import NO_RULES
from streamsig.protocols.endpoint import safe_headers
from streamsig.protocols.protocol import Protocol
from streamsig.protocols.web_tools import fit_web_tools_in_place
from streamsig.provenance.gemini_shape import is_bare_uuid, is_sentinel
from streamsig.provenance.policy import Decision, Target, decide
from streamsig.providers import Provider, Service
from streamsig.providers.api import Api, Envelope
from streamsig.providers.betas import filter_betas, needs_rejected_beta
from streamsig.requests.job import TranslationJob
from streamsig.requests.parsing import ParsedRequest
from streamsig.requests.review import LocatedSignature, Review, Sentinels
from streamsig.streams.context import RequestFacts, Stamps
from streamsig.translate.pipelines import Edit, HookGuard, Watch
from streamsig.translate.rewriting import rewrite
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
    """True if the request came to the protocol's path for compaction, and is to ask for a summary."""


class Destination(Struct, frozen=True):
    """The upstream that a request is translated for."""

    protocol: ProtocolName
    provider: Service | None = None
    model: str | None = None
    """The model that replaces the one that the client asked for."""
    project: str | None = None
    traits: TraitOverrides | None = None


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
) -> Turn:
    """Translate a request body. Raises RequestError or LimitError, which `error_body` renders for the client.

    `model` replaces the model that the client asked for. A Gemini client puts `requested_model` and `stream` in its
    URL, so pass those on; it streams by default. `provider` adds its dialect and envelope. `headers` are the client's,
    of which only the version and betas are used. `antigravity=True` is short for that provider, which takes `project`.
    `carry_in_ids=False` keeps call ids short, for clients that limit their length.
    """
    if not isinstance(body, bytes):
        raise UsageError(f"the body must be bytes, not {type(body).__name__}")
    if antigravity and provider is not None and providers.get(provider) is not providers.ANTIGRAVITY:
        raise UsageError("give antigravity or provider, not both")
    provider = providers.ANTIGRAVITY if antigravity else provider
    lowered = {name.lower(): value for name, value in (headers or {}).items()}
    return translate_parsed(
        ParsedRequest(body, limits or DEFAULT_LIMITS),
        Origin(client, requested_model, stream, lowered, carry_in_ids),
        Destination(upstream, None if provider is None else providers.get(provider), model, project, traits),
    )


def translate_parsed(
    parsed: ParsedRequest, origin: Origin, destination: Destination, mended: Mapping[str, object] | None = None
) -> Turn:
    """Do the work of `translate_request`. One parsed request can be translated for several upstreams in turn.

    `mended` holds the changes of traits that the upstream's refusals call for. They outrank all others.
    """
    source, protocol = protocols.get(origin.protocol), protocols.get(destination.protocol)
    api = destination.provider.api(destination.protocol) if destination.provider else Api()
    request, mended, retained = parsed.take_fields(), mended or {}, None
    if origin.compact:
        if not source.add_compaction_trigger:
            raise UsageError(f"{origin.protocol} has no path for compaction")
        retained, mended = source.add_compaction_trigger(request), {**mended, "compacts": False}
    requested_model = origin.model or parsed.model or None
    stream = (source.has_model_in_url or request.get("stream") is True) if origin.stream is None else origin.stream

    is_same_protocol = origin.protocol == destination.protocol
    model = destination.model or requested_model
    target, traits = _describe_upstream(destination, model, is_same_protocol, mended)
    rules = protocol.rules(target)
    job = TranslationJob(target, source.history_field, rules, model, traits, stream, parsed.limits, parsed.body)

    # Antigravity's own clients send its envelope and follow its rules for Claude. For other clients, we do both.
    needs_envelope = not api.is_wrapped(request if is_same_protocol else {})
    is_native = is_same_protocol and not (needs_envelope and target.is_antigravity_claude)
    is_native = is_native and not needs_rejected_beta(
        request, origin.headers, protocol.endpoint.betas, destination.provider
    )
    if is_native:
        review = _edit_in_place(request, job, is_model_given=destination.model is not None)
        is_changed, dialect = review.is_changed, with_changes(_dialect_of(destination, job), mended)
        must_reencode = review.is_summary or (needs_envelope and api.wraps_events)
        facts = RequestFacts(reencode=must_reencode, is_summary=review.is_summary)
    else:
        (request, facts), is_changed, dialect = rewrite(request, origin.protocol, job), True, traits
        facts = facts if origin.carry_in_ids else replace(facts, carries_in_ids=False)
    is_changed |= protocol.fitter(request, protocol.history_field, dialect, traits, job.notes).fit()

    headers = _protocol_headers(protocol, request, origin.headers if is_same_protocol else {})
    if destination.provider and destination.provider.betas is not None and protocol.endpoint.betas:
        is_changed |= filter_betas(request, headers, protocol.endpoint.betas, destination.provider, job.notes)
    if needs_envelope:
        request, is_changed = api.wrap(request, Envelope(model, destination.project, headers)), True
    return Turn(
        body=dumps(request) if is_changed else parsed.body,
        headers=headers,
        notes=job.notes,
        client=origin.protocol,
        upstream=destination.protocol,
        model=model,
        traits=traits,
        stream=stream,
        limits=parsed.limits,
        provider=destination.provider,
        _echoed=None if is_native and model == requested_model else requested_model,
        _facts=facts if retained is None else replace(facts, retained=retained),
    )


def _describe_upstream(
    destination: Destination, model: str | None, is_same_protocol: bool, mended: Mapping[str, object]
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
    traits = with_changes(traits, mended)
    return replace(target, may_search=False) if traits.searches is False else target, traits


def _dialect_of(destination: Destination, job: TranslationJob) -> Traits:
    """Return the only rules that apply to a request that keeps its protocol: its provider's, and not its model's."""
    provider = destination.provider
    return provider.dialect_for(job.model, job.traits, destination.protocol) if provider else NO_RULES


def _protocol_headers(protocol: Protocol, request: JSONObject, client_headers: Mapping[str, str]) -> dict[str, str]:
    """Return the protocol's version and betas: the client's, and those that the request's fields need."""
    endpoint = protocol.endpoint
    headers = {**endpoint.headers, **safe_headers(client_headers, endpoint.relayed_headers)}
    if endpoint.betas:
        endpoint.betas.add(headers, protocol.betas_needed(request))
    return headers


def _edit_in_place(request: JSONObject, job: TranslationJob, is_model_given: bool) -> Review:
    """Edit a request that keeps its protocol as little as possible. Return the record of the edit."""
    target = job.target

    def judge(found: LocatedSignature) -> Decision | None:
        if not found.is_carrier and not (is_model_given and target.family and found.carried.signature):
            return None
        value = found.carried.signature
        if target.family == "gemini" and not found.is_carrier and (is_sentinel(value) or is_bare_uuid(value)):
            return None  # the client chose this stand-in itself
        return decide(found.carried, target, first_call=found.first_call)

    sentinels: Sentinels = "current_turn" if is_model_given and job.traits.needs_call_signature else "none"
    review = Review(judge, job.traits, sentinels=sentinels, notes=job.notes, allowance=job.allowance)
    review.replaces_compaction = not job.traits.compacts or target.has_other_vendors_model
    protocol = protocols.get(target.protocol)
    if is_model_given and request.get("model", job.model if protocol.has_model_in_url else None) != job.model:
        request["model"], review.is_changed = job.model, True
    protocol.review(request, review)
    review.is_changed |= fit_web_tools_in_place(request, job.traits, job.notes)
    return review
