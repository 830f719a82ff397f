"""Translate a client's request for an upstream, and put every signature back where its issuer expects it."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from streamsig import protocols, providers
from streamsig.errors import RequestError, UsageError, excerpt
from streamsig.events import Usage
from streamsig.formats.jsonio import JSONObject, dumps
from streamsig.limits import DEFAULT_LIMITS, Limits
from streamsig.models import TraitOverrides, Traits, traits_of, with_changes
from streamsig.notes import Note
from streamsig.protocols import ProtocolName
from streamsig.protocols.endpoint import Endpoint, safe_headers
from streamsig.protocols.web_tools import fit_web_tools_in_place
from streamsig.provenance.gemini_shape import is_bare_uuid, is_sentinel
from streamsig.provenance.policy import Decision, Target, decide
from streamsig.providers import Provider, Service
from streamsig.providers.api import Api, Envelope
from streamsig.providers.provider import filter_betas
from streamsig.requests.history import arrange
from streamsig.requests.job import TranslationJob
from streamsig.requests.parsing import ParsedRequest
from streamsig.requests.review import LocatedSignature, Review, Sentinels
from streamsig.requests.settings import distinct_tools, reject_if_vendors_tool_is_needed
from streamsig.streams.context import RequestFacts, Stamps
from streamsig.translate.pipelines import Edit, HookGuard, Watch
from streamsig.translate.transcoder import Transcoder
from streamsig.translate.whole import translate_whole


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
    return translate_parsed(
        ParsedRequest(body, limits or DEFAULT_LIMITS),
        client=client,
        upstream=upstream,
        model=model,
        requested_model=requested_model,
        stream=stream,
        traits=traits,
        provider=None if provider is None else providers.get(provider),
        headers=headers and {name.lower(): value for name, value in headers.items()},
        project=project,
        carry_in_ids=carry_in_ids,
    )


def translate_parsed(
    parsed: ParsedRequest,
    *,
    client: ProtocolName,
    upstream: ProtocolName,
    model: str | None = None,
    requested_model: str | None = None,
    stream: bool | None = None,
    traits: TraitOverrides | None = None,
    provider: Service | None = None,
    headers: Mapping[str, str] | None = None,
    project: str | None = None,
    carry_in_ids: bool = True,
    learned: Mapping[str, object] | None = None,
    compact: bool = False,
) -> Turn:
    """Do the work of `translate_request`. One parsed request can be translated for several upstreams in turn.

    `learned` holds the changes of traits that the upstream's refusals have taught. They outrank all others.
    `compact` says that the request came to the protocol's path for compaction, and is to ask for a summary.
    """
    source, destination = protocols.get(client), protocols.get(upstream)
    api = provider.api(upstream) if provider else Api()
    request, limits = parsed.take_fields(), parsed.limits
    retained = None
    if compact:
        if not source.add_compaction_trigger:
            raise UsageError(f"{client} has no path for compaction")
        retained, learned = source.add_compaction_trigger(request), {**(learned or {}), "compacts": False}
    if stream is None:
        stream = source.has_model_in_url or request.get("stream") is True

    requested_model = requested_model or parsed.model or None
    upstream_model, is_native = model or requested_model, upstream == client
    target, model_traits = _describe_model(upstream, upstream_model, bool(model or is_native), provider, traits)
    model_traits = with_changes(model_traits, learned or {})
    if model_traits.searches is False:
        target = replace(target, may_search=False)
    rules = destination.rules(target)
    job = TranslationJob(target, source.history_field, rules, upstream_model, model_traits, stream, limits, parsed.body)

    # Antigravity's own clients send the envelope and follow its rules for Claude. For others, we do both.
    needs_envelope = not api.is_wrapped(request if is_native else {})
    if is_native and not (needs_envelope and target.is_antigravity_claude):
        review = _edit_in_place(request, job, is_model_given=model is not None)
        is_changed = review.is_changed | fit_web_tools_in_place(request, model_traits, job.notes)
        dialect = provider.dialect_for(upstream_model, model_traits) if provider and provider.dialect else Traits()
        is_changed |= destination.fit_in_place(request, with_changes(dialect, learned or {}), job.notes)
        facts = RequestFacts(
            reencode=review.is_summary or (needs_envelope and api.wraps_events), is_summary=review.is_summary
        )
        echoed = None if upstream_model == requested_model else requested_model
    else:
        request, facts = _rewrite(request, client, job)
        facts = facts if carry_in_ids else replace(facts, carries_in_ids=False)
        is_changed, echoed = True, requested_model
    endpoint = destination.endpoint
    sent_headers = _protocol_headers(
        endpoint, headers if headers and is_native else {}, destination.betas_needed(request)
    )
    if provider and provider.betas is not None and endpoint.betas:
        is_changed |= filter_betas(request, sent_headers, endpoint.betas, provider, job.notes)
    if needs_envelope:
        request, is_changed = api.wrap(request, Envelope(upstream_model, project, sent_headers)), True

    return Turn(
        body=dumps(request) if is_changed else parsed.body,
        headers=sent_headers,
        notes=job.notes,
        client=client,
        upstream=upstream,
        model=upstream_model,
        traits=model_traits,
        stream=stream,
        limits=limits,
        provider=provider,
        _echoed=echoed,
        _facts=facts if retained is None else replace(facts, retained=retained),
    )


def _describe_model(
    upstream: ProtocolName,
    model: str | None,
    is_trusted: bool,
    provider: Service | None,
    traits: TraitOverrides | None,
) -> tuple[Target, Traits]:
    """Return whose signatures the model reads, and its traits. `is_trusted` says that it is the model that answers."""
    look_up = provider.traits_of if provider else traits_of
    support, model_traits = protocols.get(upstream).signatures, look_up(model, traits)
    is_antigravity = provider is not None and provider.api(upstream).is_antigravity
    target = Target(upstream, support, model_traits.family if model else support.vendor_family, is_antigravity)
    if target.has_other_vendors_model and not (is_trusted or is_antigravity or model_traits != look_up(model)):
        # A client that asks a Gemini upstream for Claude is only sending its usual name. The real model is unknown.
        return Target(upstream, support), look_up(None)
    return target, model_traits


def _protocol_headers(endpoint: Endpoint, client_headers: Mapping[str, str], betas: tuple[str, ...]) -> dict[str, str]:
    """Return the protocol's version and betas: the client's, and those that the request's fields need."""
    headers = {**endpoint.headers, **safe_headers(client_headers, endpoint.relayed_headers)}
    if endpoint.betas:
        endpoint.betas.add(headers, betas)
    return headers


def _rewrite(request: JSONObject, client: ProtocolName, job: TranslationJob) -> tuple[JSONObject, RequestFacts]:
    """Read the request into a conversation, and write that in the upstream's protocol."""
    try:
        conversation = protocols.get(client).read_conversation(request, job)
        conversation.web_tools += job.web_tools
        conversation.tools = distinct_tools(conversation.tools, job)
        reject_if_vendors_tool_is_needed(conversation, job)
        call_ids = arrange(conversation, job)
        written = protocols.get(job.target.protocol).write_request(conversation, job)
    except RecursionError:
        raise RequestError("tools", "a schema is nested too deeply to convert") from None
    for place in conversation.untaken_settings():
        job.fields.drop(place)
    for name, tool in job.names.by_upstream_name.items():
        if name != tool.name:
            job.note("renamed", "tools", f"{excerpt(tool.name)} is called {excerpt(name)} upstream")
    return written, RequestFacts(
        job.names.by_upstream_name,
        call_ids,
        reencode=True,
        carries_in_ids=conversation.may_lose_reasoning,
        echo=conversation.echo,
        is_summary=conversation.is_summary,
        asks_for_search=bool(conversation.web_tools),
    )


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
    return review
