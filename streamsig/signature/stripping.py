"""Remove reasoning from a request that keeps its protocol. Each function returns the new body, or None if unchanged."""

from streamsig import protocols
from streamsig.formats.access import text_at
from streamsig.formats.jsonio import JSONObject, dumps
from streamsig.limits import DEFAULT_LIMITS, Limits
from streamsig.models import TraitOverrides, traits_of
from streamsig.protocols import ProtocolName
from streamsig.provenance.call_ids import FOREIGN_MARK
from streamsig.provenance.gemini_shape import is_sentinel
from streamsig.provenance.policy import Decision
from streamsig.requests.parsing import Allowance, load_request
from streamsig.requests.review import LocatedSignature, Review
from streamsig.signature.checking import Target, decide

_ID_MARKS = (b"__ss", b'__s"', FOREIGN_MARK.encode())  # a suffix may have been cut inside its mark
_ESCAPED_LETTERS = (b"\\u005f", b"\\u005F", b"\\u006", b"\\u007", b"\\u003a", b"\\u003A")  # could spell a mark


def without_carried_reasoning(
    body: bytes, protocol: ProtocolName | None = None, *, limits: Limits = DEFAULT_LIMITS
) -> bytes | None:
    """Remove the reasoning that other upstreams issued. A body with no sign of any is only scanned, not parsed.

    Without `protocol`, the body's own fields say which one it is in.
    """
    names = (protocol,) if protocol else protocols.NAMES
    marks = {mark for name in names for mark in protocols.get(name).carrier_marks}
    if not any(mark in body for mark in (*marks, *_ID_MARKS, *_ESCAPED_LETTERS)):
        return None
    request = load_request(body, limits)
    protocol = protocol or next((name for name in names if protocols.get(name).recognises_request(request)), None)
    if not protocol:
        return None
    target = Target.of(protocol, text_at(request, "model"))

    def judge(found: LocatedSignature) -> Decision | None:
        if found.is_carrier or found.carried.prefix not in target.support.prefixes:
            return Decision("drop_block", "another upstream issued it")
        if target.support.vendor_family is None and target.family:  # its own field has no prefixes: the family decides
            return decide(found.carried, target, first_call=found.first_call)
        return None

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
    review.allowance, review.may_use_betas = allowance, False
    protocols.get(protocol).review(request, review)
    return dumps(request) if review.is_changed else None
