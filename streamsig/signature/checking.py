"""Say whether an upstream accepts one signature, and why it would reject a request's history."""

from typing import Self

from streamsig import protocols
from streamsig.errors import RequestError, SignatureError
from streamsig.formats.access import text_at
from streamsig.limits import DEFAULT_LIMITS, Limits
from streamsig.models import TraitOverrides, Traits, traits_of
from streamsig.protocols import ProtocolName
from streamsig.provenance import claude_shape, policy
from streamsig.provenance.carried import CLAUDE, GEMINI, GEMINI_NEXT, RESPONSES, Carried
from streamsig.provenance.gemini_shape import is_sentinel
from streamsig.provenance.inspection import carriers_in, inspect_carried, inspect_signature
from streamsig.requests.job import TranslationJob
from streamsig.requests.pairing import Pairing
from streamsig.requests.parsing import Allowance, load_request
from streamsig.requests.review import Finding, LocatedSignature, Review

_PREFIX_BY_SHAPE = {"claude": CLAUDE, "gemini": GEMINI_NEXT, "gpt": RESPONSES}


class Target(policy.Target, frozen=True):
    @classmethod
    def of(
        cls,
        protocol: ProtocolName,
        model: str | None = None,
        *,
        antigravity: bool = False,
        traits: TraitOverrides | None = None,
    ) -> Self:
        """Describe an upstream. Without `model`, it is taken to be the protocol's own vendor."""
        support = protocols.get(protocol).signatures
        return cls(protocol, support, traits_of(model, traits).family if model else support.vendor_family, antigravity)


def decide(
    signature: str | Carried,
    target: Target,
    *,
    provenance: ProtocolName | None = None,
    first_call: bool = False,
    by_shape: bool = False,
) -> policy.Decision:
    """Return what becomes of one signature on its way to `target`.

    `provenance` is the protocol whose field held a value that has no prefix. `first_call` says that the value signs the
    first call of a step. `by_shape` is stricter: it also drops a value that does not look like the target's own.
    """
    carried = signature if isinstance(signature, Carried) else _identify(signature, provenance)
    return policy.decide(carried, target, first_call=first_call, by_shape=by_shape)


def _identify(value: str, provenance: ProtocolName | None) -> Carried | None:
    try:
        container, inside = carriers_in(value)
    except SignatureError:
        return None
    if container:
        return next((carried for carried in reversed(inside) if carried.signature), None)
    if carried := Carried.parse(value):
        return carried
    if is_sentinel(value):
        return Carried(GEMINI_NEXT, value)
    shape = inspect_signature(value).provider
    prefix = (provenance and protocols.get(provenance).signatures.bare_prefix) or _PREFIX_BY_SHAPE.get(shape)
    if prefix == GEMINI_NEXT and shape == "claude":
        prefix = GEMINI  # Claude signs only thoughts
    return Carried(prefix, value) if prefix else None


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
