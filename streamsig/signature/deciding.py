"""The signature policy for callers who have a protocol's name and a raw value."""

from typing import Self

from streamsig import protocols
from streamsig.errors import SignatureError
from streamsig.models import TraitOverrides, traits_of
from streamsig.protocols import ProtocolName
from streamsig.provenance import policy
from streamsig.provenance.carried import CLAUDE, GEMINI, GEMINI_NEXT, RESPONSES, Carried
from streamsig.provenance.gemini_shape import is_sentinel
from streamsig.provenance.inspection import carriers_in, inspect_signature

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
