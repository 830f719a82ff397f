"""Remove reasoning from a request that keeps its protocol. Each function returns the new body, or None if unchanged."""

from streamsig import protocols
from streamsig.formats.jsonio import JSONObject, dumps
from streamsig.limits import DEFAULT_LIMITS, Limits
from streamsig.models import TraitOverrides, traits_of
from streamsig.protocols import ProtocolName
from streamsig.provenance.gemini_shape import is_sentinel
from streamsig.provenance.policy import Decision
from streamsig.requests.allowance import Allowance
from streamsig.requests.parsing import load_request
from streamsig.requests.review import LocatedSignature, Review, text_at
from streamsig.signature.deciding import Target, decide

_ESCAPED_LETTERS = (b"\\u006", b"\\u007", b"\\u003a", b"\\u003A")  # could spell a prefix that the scan would miss


def without_carried_reasoning(
    body: bytes, protocol: ProtocolName = "responses", *, limits: Limits = DEFAULT_LIMITS
) -> bytes | None:
    """Remove the reasoning that other upstreams issued. A body with no sign of any is only scanned, not parsed."""
    marks = protocols.get(protocol).carrier_marks
    if not any(mark in body for mark in marks + _ESCAPED_LETTERS):
        return None
    request = load_request(body, limits)
    target = Target.of(protocol, text_at(request, "model"))

    def judge(found: LocatedSignature) -> Decision | None:
        if target.support.vendor_family is None:  # no signature has a prefix here, so the model's family decides
            return decide(found.carried, target, first_call=found.first_call) if target.family else None
        return Decision("drop_block", "another upstream issued it") if found.is_carrier else None

    return _reviewed(request, protocol, Allowance(limits, body), Review(judge, traits_of(text_at(request, "model"))))


def without_reasoning(
    body: bytes,
    protocol: ProtocolName,
    *,
    model: str | None = None,
    traits: TraitOverrides | None = None,
    limits: Limits = DEFAULT_LIMITS,
) -> bytes | None:
    """Remove all reasoning and keep the request valid, for a retry after an upstream has rejected a signature."""
    request = load_request(body, limits)

    def judge(found: LocatedSignature) -> Decision | None:
        is_needed = found.first_call and is_sentinel(found.carried.signature)
        return None if is_needed else Decision("drop_block", "all reasoning is stripped")

    known = traits_of(model or text_at(request, "model"), traits)
    return _reviewed(
        request, protocol, Allowance(limits, body), Review(judge, known, sentinels="every_step", strips_unsigned=True)
    )


def sanitise(
    body: bytes,
    protocol: ProtocolName,
    *,
    model: str | None = None,
    traits: TraitOverrides | None = None,
    limits: Limits = DEFAULT_LIMITS,
) -> bytes | None:
    """Keep only the signatures that look like the model's own. Genuine ones of a new shape are dropped too."""
    request = load_request(body, limits)
    model = model or text_at(request, "model")
    target = Target.of(protocol, model, traits=traits)
    if target.family is None:
        target = Target.of(protocol)

    def judge(found: LocatedSignature) -> Decision:
        decision = decide(found.carried, target, first_call=found.first_call, by_shape=True)
        keeps_parts = target.support.signs_parts and decision.action == "drop_block"
        return Decision("drop_signature", decision.reason) if keeps_parts else decision

    return _reviewed(
        request, protocol, Allowance(limits, body), Review(judge, traits_of(model, traits), sentinels="every_step")
    )


def _reviewed(request: JSONObject, protocol: ProtocolName, allowance: Allowance, review: Review) -> bytes | None:
    review.allowance = allowance
    protocols.get(protocol).review(request, review)
    return dumps(request) if review.is_changed else None
