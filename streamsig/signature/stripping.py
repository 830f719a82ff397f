"""Take reasoning out of a request that goes upstream in its own protocol. Each returns None if nothing changes."""

from collections.abc import Mapping

from streamsig import protocols
from streamsig.formats.jsonio import JSONObject, dumps
from streamsig.limits import DEFAULT_LIMITS, Limits
from streamsig.models import Traits, traits_of
from streamsig.provenance.gemini_shape import is_sentinel
from streamsig.provenance.policy import Decision, Target, decide
from streamsig.requests.parsing import load_request
from streamsig.requests.review import LocatedSignature, Review, text_at

_ESCAPED_LETTERS = (b"\\u006", b"\\u007", b"\\u003a", b"\\u003A")  # could spell a prefix that the scan would miss


def without_carried_reasoning(
    body: bytes, protocol: str = "responses", *, limits: Limits = DEFAULT_LIMITS
) -> bytes | None:
    """Without what other upstreams issued. A body that cannot hold any is only scanned, not parsed."""
    marks = protocols.get(protocol).carrier_marks
    if not any(mark in body for mark in marks + _ESCAPED_LETTERS):
        return None
    request = load_request(body, limits)
    target = Target.of(protocol, text_at(request, "model"))

    def judge(found: LocatedSignature) -> Decision | None:
        if protocol == "chat":  # its entries have no prefix: the model's family says which are foreign
            return decide(found.carried, target, first_call=found.first_call) if target.family else None
        return Decision("drop_block", "another upstream issued it") if found.is_carrier else None

    return _reviewed(request, protocol, Review(judge, traits_of(text_at(request, "model"))))


def without_reasoning(
    body: bytes,
    protocol: str,
    *,
    model: str | None = None,
    traits: Mapping[str, Traits] | None = None,
    limits: Limits = DEFAULT_LIMITS,
) -> bytes | None:
    """Without any reasoning, yet acceptable: the retry after an upstream has refused a signature."""
    request = load_request(body, limits)

    def judge(found: LocatedSignature) -> Decision | None:
        is_needed = found.first_call and is_sentinel(found.carried.signature)
        return None if is_needed else Decision("drop_block", "all reasoning is stripped")

    known = traits_of(model or text_at(request, "model"), traits)
    return _reviewed(request, protocol, Review(judge, known, sentinels="every_step", strips_unsigned=True))


def sanitise(
    body: bytes,
    protocol: str,
    *,
    model: str | None = None,
    traits: Mapping[str, Traits] | None = None,
    limits: Limits = DEFAULT_LIMITS,
) -> bytes | None:
    """With only the signatures that look like the model's own. This drops genuine ones of a shape that is new."""
    request = load_request(body, limits)
    model = model or text_at(request, "model")
    target = Target.of(protocol, model, traits=traits)
    if target.family is None:
        target = Target.of(protocol)

    def judge(found: LocatedSignature) -> Decision:
        decision = decide(found.carried, target, first_call=found.first_call, by_shape=True)
        keeps_parts = protocol == "gemini" and decision.action == "drop_block"
        return Decision("drop_signature", decision.reason) if keeps_parts else decision

    return _reviewed(request, protocol, Review(judge, traits_of(model, traits), sentinels="every_step"))


def _reviewed(request: JSONObject, protocol: str, review: Review) -> bytes | None:
    protocols.get(protocol).review(request, review)
    return dumps(request) if review.is_changed else None
