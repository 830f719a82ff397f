"""A client's request in, the upstream's out, with every signature back where its issuer expects it."""

from collections.abc import Mapping

from msgspec import Struct

from streamsig import protocols
from streamsig.errors import RequestError, UsageError, excerpt
from streamsig.formats.jsonio import JSONObject, dumps, present
from streamsig.limits import DEFAULT_LIMITS, Limits
from streamsig.models import Traits, traits_of
from streamsig.notes import Note
from streamsig.protocols import ProtocolName
from streamsig.provenance.carried import SIGNING_FAMILIES
from streamsig.provenance.gemini_shape import is_sentinel
from streamsig.provenance.policy import Decision, Target, decide
from streamsig.requests.arranging import arrange
from streamsig.requests.job import TranslationJob
from streamsig.requests.parsing import load_request
from streamsig.requests.review import LocatedSignature, Review, Sentinels, text_at
from streamsig.streams.context import RequestFacts
from streamsig.translate.pipelines import Edit, Watch
from streamsig.translate.transcoder import Transcoder
from streamsig.translate.whole import translate_whole


class Turn(Struct, frozen=True, kw_only=True):
    """One translated request, and the means to translate its answer."""

    body: bytes
    notes: list[Note]
    client: ProtocolName
    upstream: ProtocolName
    model: str | None
    """The upstream's. Gemini takes it, and `stream`, in the URL."""
    traits: Traits
    """What that model was taken to be."""
    stream: bool
    echoed_model: str | None
    request_facts: RequestFacts
    limits: Limits

    def transcoder(self, *, watch: Watch | None = None, edit: Edit | None = None) -> Transcoder:
        """For the answer: it gives tools their own names and kinds back, and echoes the requested model."""
        return Transcoder(
            self.upstream,
            self.client,
            model=self.echoed_model,
            limits=self.limits,
            watch=watch,
            edit=edit,
            request_facts=self.request_facts,
        )

    def translate_response(self, body: bytes) -> bytes:
        """The same for an answer that was not streamed. Its notes are added to `notes`."""
        transcoder = self.transcoder()
        out = translate_whole(body, transcoder)
        self.notes.extend(transcoder.notes)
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
    traits: Mapping[str, Traits] | None = None,
    antigravity: bool = False,
    project: str | None = None,
    limits: Limits | None = None,
) -> Turn:
    """Raises RequestError or LimitError, which `error_body` renders for the client.

    `model` is the upstream's; by default, the one requested. A Gemini client says `requested_model` and `stream` in its
    URL, so pass those on; without `stream`, it is taken to stream. `project` goes in Antigravity's envelope.
    """
    source, destination = protocols.get(client), protocols.get(upstream)
    if not isinstance(body, bytes):
        raise UsageError(f"the body must be bytes, not {type(body).__name__}")
    if antigravity and upstream != "gemini":
        raise UsageError("antigravity is an option of a gemini upstream")
    limits = limits or DEFAULT_LIMITS
    request = load_request(body, limits)
    requested_model = requested_model or text_at(request, "model") or None
    upstream_model = model or requested_model
    if stream is None:
        stream = source.has_model_in_url or request.get("stream") is True
    known, support = traits_of(upstream_model, traits), destination.signatures
    target = Target(upstream, support, known.family if upstream_model else support.vendor_family, antigravity)
    is_described = model or antigravity or known != traits_of(upstream_model)
    if (
        upstream != client
        and target.family in SIGNING_FAMILIES
        and support.vendor_family not in (None, target.family)
        and not is_described
    ):
        # Only the client's usual name, which says nothing of the model that will answer or of what it signs.
        target, known = Target(upstream, support), Traits()
    job = TranslationJob(
        target, destination.rules(target), model=upstream_model, traits=known, stream=stream, limits=limits
    )

    is_enveloped = upstream == client and "request" in request
    adds_envelope = antigravity and not is_enveloped
    if upstream == client and not (adds_envelope and target.is_antigravity_claude):
        is_changed = _review(request, job, is_model_given=model is not None)
        request_facts = RequestFacts(reencode=adds_envelope)
        echoed_model = requested_model if requested_model != upstream_model else None
    else:
        request, request_facts = _rewrite(request, client, job)
        is_changed, echoed_model = True, requested_model
    if adds_envelope:
        request = present(model=job.required_model(), project=project, request=request)
    return Turn(
        body=dumps(request) if is_changed or adds_envelope else body,
        notes=job.notes,
        client=client,
        upstream=upstream,
        model=upstream_model,
        traits=known,
        stream=stream,
        echoed_model=echoed_model,
        request_facts=request_facts,
        limits=limits,
    )


def _rewrite(request: JSONObject, client: ProtocolName, job: TranslationJob) -> tuple[JSONObject, RequestFacts]:
    try:
        conversation = protocols.get(client).read(request, job)
        conversation.tools = list({job.tool_name(tool): tool for tool in conversation.tools}.values())
        call_ids = arrange(conversation, job)
        written = protocols.get(job.target.protocol).write(conversation, job)
    except RecursionError:
        raise RequestError("tools", "a schema is nested too deeply to convert") from None
    for name, tool in job.names.by_upstream_name.items():
        if name != tool.name:
            job.note("renamed", "tools", f"{excerpt(tool.name)} is called {excerpt(name)} upstream")
    return written, RequestFacts(job.names.by_upstream_name, call_ids, reencode=True)


def _review(request: JSONObject, job: TranslationJob, is_model_given: bool) -> bool:
    """Change in place only what has to be, in a request that stays in its protocol. Returns whether anything was."""
    target = job.target

    def judge(found: LocatedSignature) -> Decision | None:
        if not found.is_carrier and not (is_model_given and target.family and found.carried.signature):
            return None
        if is_sentinel(found.carried.signature) and target.family == "gemini" and not found.is_carrier:
            return None  # wherever the client put it, Gemini takes it
        return decide(found.carried, target, first_call=found.first_call)

    sentinels: Sentinels = "current_turn" if is_model_given and job.traits.needs_call_signature else "none"
    review = Review(judge, job.traits, sentinels=sentinels)
    protocol = protocols.get(target.protocol)
    if is_model_given and request.get("model", job.model if protocol.has_model_in_url else None) != job.model:
        request["model"], review.is_changed = job.model, True
    protocol.review(request, review)
    job.notes += review.notes
    return review.is_changed
