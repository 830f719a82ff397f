"""List the signatures in a request, and find why an upstream would reject its history."""

from streamsig import protocols
from streamsig.errors import RequestError, SignatureError
from streamsig.limits import DEFAULT_LIMITS, Limits
from streamsig.models import Traits
from streamsig.protocols import ProtocolName
from streamsig.provenance import claude_shape
from streamsig.provenance.carried import CLAUDE
from streamsig.provenance.inspection import inspect_carried
from streamsig.requests.allowance import Allowance
from streamsig.requests.job import TranslationJob
from streamsig.requests.pairing import Pairing
from streamsig.requests.parsing import load_request
from streamsig.requests.review import Finding, LocatedSignature, Review, text_at
from streamsig.signature.deciding import Target, decide


def signatures_in(body: bytes, protocol: ProtocolName, *, limits: Limits = DEFAULT_LIMITS) -> list[LocatedSignature]:
    """Return every signature and carrier in a request, with its path."""
    found: list[LocatedSignature] = []
    review = Review(found.append, Traits(), allowance=Allowance(limits, body))
    protocols.get(protocol).review(load_request(body, limits), review)
    return found


def check_history(
    body: bytes,
    protocol: ProtocolName,
    *,
    model: str | None = None,
    depth: claude_shape.Depth = "basic",
    limits: Limits = DEFAULT_LIMITS,
) -> list[Finding]:
    """Return the faults that an upstream of the request's own protocol would find in it.

    `depth` says how far to validate Claude's signatures. Raises RequestError if the body is not a JSON object.
    """
    request = load_request(body, limits)
    target = Target.of(protocol, model or text_at(request, "model"))
    signatures = signatures_in(body, protocol, limits=limits)
    faults = [fault for found in signatures if (fault := _signature_fault(found, target, depth))]
    source = protocols.get(protocol)
    if source.check_history:
        return [*faults, *source.check_history(request)]
    job = TranslationJob(target, source.history_field, limits=limits, body=body)
    try:
        pairing = Pairing(source.read_conversation(request, job).messages)
    except RequestError as error:
        return [*faults, Finding(error.field, "pairing", f"calls and results were not checked: {error.message}", False)]
    return faults + [Finding(job.place(at), "pairing", problem) for at, problem in sorted(pairing.faults())]


def _signature_fault(found: LocatedSignature, target: Target, depth: claude_shape.Depth) -> Finding | None:
    carried, shape = found.carried, inspect_carried(found.carried)
    if found.is_carrier:
        return Finding(found.path, "compatibility", f"a {carried.prefix} carrier, which no upstream reads as it is")
    if shape.provider == "gemini_bypass":
        return None if found.first_call else Finding(found.path, "sentinel", "a sentinel, but not on a first call")
    if not carried.signature:
        return Finding(found.path, "shape", "the signature is missing or empty")
    if carried.prefix == target.support.bare_prefix == CLAUDE and target.family in ("claude", None):
        try:
            if shape.envelope != "CAIS":
                claude_shape.validate(carried.signature, depth)
        except SignatureError as error:
            return Finding(found.path, "shape", f"not a Claude signature: {error.message}", target.family is not None)
    if carried.family == "gemini" and shape.envelope == "bare_uuid":
        return Finding(found.path, "shape", "a bare UUID, which is not to be replayed", is_fatal=False)
    decision = decide(carried, target, first_call=found.first_call)
    if decision.action != "keep":
        return Finding(found.path, "shape", decision.reason, target.family is not None)
    if carried.family == "gemini" and shape.provider == "unknown":
        return Finding(found.path, "shape", shape.reason, is_fatal=False)
    return None
