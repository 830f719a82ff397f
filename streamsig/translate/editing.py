"""The edits of a request's JSON that `turn.py` puts in order: for its own protocol, for mends, and for its headers."""

from collections.abc import Mapping

from msgspec.structs import replace

from streamsig import protocols
from streamsig.errors import RequestError, excerpt
from streamsig.formats.access import objects, text_at
from streamsig.formats.jsonio import JSONObject
from streamsig.notes import Note
from streamsig.protocols import ProtocolName
from streamsig.protocols.dialects import NO_RULES, Fitter
from streamsig.protocols.endpoint import safe_headers
from streamsig.protocols.openings import may_be_stored
from streamsig.protocols.protocol import Protocol
from streamsig.protocols.web_tools import fit_web_tools_in_place, web_kind
from streamsig.provenance.gemini_shape import is_bare_uuid, is_sentinel
from streamsig.provenance.policy import Decision, decide
from streamsig.requests.job import TranslationJob
from streamsig.requests.review import LocatedSignature, Review, Sentinels
from streamsig.streams.context import RequestFacts
from streamsig.translate.mends import Mend, with_mends
from streamsig.translate.rewriting import rewrite

_ROLE_TRAITS = ("takes_later_system", "takes_developer_role", "takes_user_after_tool")
# These notes tell of an addition, or of what the client itself has lost.
_NO_LOSS = ("content_added", "sentinel_added", "signature_missing", "signature_reencoded")
_CONVERSATION_FIELDS = ("system", "instructions", "tools", "tool_choice")


def edit_in_place(request: JSONObject, job: TranslationJob, is_model_given: bool) -> Review:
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


def rewrite_conversation(
    request: JSONObject, name: ProtocolName, job: TranslationJob, facts: RequestFacts
) -> RequestFacts:
    """Write the history and the tools of a request as another protocol's client would get them written.

    Each call then has its result, and each tool is a plain function. The settings and a hosted search stay as they are.
    """
    protocol, notes_before = protocols.get(name), len(job.notes)
    if protocol.fitter.may_store and may_be_stored(job.body):
        raise RequestError("store", "the client needs the upstream's own answer, whose id it may name later")
    searches = [tool for _, tool in objects(request, "tools") if web_kind(text_at(tool, "type"))]
    fields = (protocol.history_field, *_CONVERSATION_FIELDS)
    conversation = {key: request.pop(key) for key in fields if key in request}
    if searches:
        conversation["tools"] = [tool for tool in conversation["tools"] if tool not in searches]
    job.traits = replace(job.traits, takes_cache_breakpoints=b'"cache_control"' in job.body)
    written, made = rewrite(conversation, name, job)
    if any(note.code == "tool_dropped" or note.place == "tool_choice" for note in job.notes[notes_before:]):
        raise RequestError("tools", "they have no plainer form")
    request |= {key: written[key] for key in fields if key in written}
    if searches:
        request["tools"] = [*request.get("tools", ()), *searches]
    return replace(facts, tools=made.tools, call_ids=made.call_ids, reencode=True, asks_for_search=bool(searches))


def apply_mends(fitter: Fitter, mends: tuple[Mend, ...]) -> bool:
    """Fit the finished request again. A mend may add a message, so the rules for the order of roles hold here too."""
    roles = {name: getattr(fitter.dialect, name) for name in _ROLE_TRAITS}
    fitter.model = with_mends(fitter.model, mends)
    for mend in mends:
        if mend.needs_rewriting:
            fitter.job.note("mended", "request", f"the upstream refused {mend.refused}")
    reach = {mend.subject: mend.reach for mend in mends if mend.subject}
    return fitter.fit(with_mends(replace(NO_RULES, **roles), mends), fitter.job, fitter.facts, reach)


def protocol_headers(
    protocol: Protocol, fitter: Fitter, client_headers: Mapping[str, str], mends: tuple[Mend, ...]
) -> dict[str, str]:
    """Return the protocol's version and betas: the client's, and those that the request's fields need."""
    endpoint, betas = protocol.endpoint, protocol.endpoint.betas
    headers = {**endpoint.headers, **safe_headers(client_headers, endpoint.relayed_headers)}
    if betas and (refused := {name for mend in mends for name in mend.betas}):
        asked, needed = betas.take(headers), {beta for path, beta in betas.fields.items() if fitter.slots(path)}
        dropped = [beta for beta in asked if beta in refused or ("*" in refused and beta not in needed)]
        betas.add(headers, (beta for beta in asked if beta not in dropped))
        if dropped:
            fitter.job.note("mended", betas.header, f"the upstream refused {', '.join(map(excerpt, dropped))}")
    if betas:
        betas.add(headers, protocol.betas_needed(fitter.request))
    return headers


def refuse_losses(notes: list[Note]) -> None:
    for note in notes:
        if not note.is_routine and note.code not in _NO_LOSS:
            raise RequestError(note.place, f"{note.message}, and a strict request may lose nothing")
