"""Decide whether a signature may go to an upstream, and in what form.

A signature's prefix names the *family* of models that can read it. The upstream's *protocol* declares which prefixes
it accepts. The shape of a signature counts only where it proves that another family issued it, because many real
signatures have no publicly known shape. Antigravity, the one *provider* with rules of its own, is at the end.
"""

from typing import Literal, TypeAlias

from msgspec import Struct

from streamsig.errors import SignatureError, shorten
from streamsig.models import ANY_FAMILY, traits_of
from streamsig.provenance import claude_shape
from streamsig.provenance.carried import CHAT, CLAUDE, HOSTED, SIGNING_FAMILIES, Carried, is_carried
from streamsig.provenance.gemini_shape import SENTINEL, is_bare_uuid, is_sentinel
from streamsig.provenance.hosted import check_hosted
from streamsig.provenance.inspection import inspect_carried, inspect_signature, is_prose, provider_other_than
from streamsig.provenance.packing import entry_of, has_only_base64, holds_a_carrier, is_pack, standard_alphabet

Action: TypeAlias = Literal["keep", "reencode", "drop_block", "drop_signature", "sentinel"]


class SignatureSupport(Struct, frozen=True, kw_only=True):
    """What a protocol declares about signatures."""

    prefixes: tuple[str, ...]
    """The carriers whose signatures it accepts."""
    bare_prefix: str | None = None
    """The prefix that a value without one stands for, when it is found in this protocol's own field."""
    vendor_family: str | None = None
    """The models of the vendor that defined it. None if it serves every family alike."""
    signs_parts: bool = False
    """Signatures sit on calls and text too, and the first call of a step must have one."""
    accepts_unsigned_reasoning: bool = False
    served_by_antigravity: bool = False


class Target(Struct, frozen=True):
    """The upstream that a signature is going to."""

    protocol: str
    """Its name, for messages."""
    support: SignatureSupport
    family: str | None = None
    """The model's family, or None if its name does not show one."""
    antigravity: bool = False
    may_search: bool = True
    """False if it is known to have no hosted search, and so would reject the blocks of one."""

    @property
    def is_antigravity_claude(self) -> bool:
        """Only Antigravity serves Claude in this protocol, so its rules apply even without its envelope."""
        return self.support.served_by_antigravity and self.family == "claude"

    @property
    def has_other_vendors_model(self) -> bool:
        return self.family in SIGNING_FAMILIES and self.support.vendor_family not in (None, self.family)

    @property
    def needs_signed_first_call(self) -> bool:
        return self.support.signs_parts and not self.is_antigravity_claude


class Decision(Struct, frozen=True):
    action: Action
    reason: str
    signature: str = ""
    """The value to send, without any prefix."""

    @property
    def is_kept(self) -> bool:
        return self.action in ("keep", "reencode")

    def __repr__(self) -> str:
        return f"<Decision {self.action} {shorten(self.signature) if self.signature else ''}: {self.reason}>"


def decide(carried: Carried | None, target: Target, *, first_call: bool = False, by_shape: bool = False) -> Decision:
    """Return what becomes of a signature. None stands for one whose issuer is unknown."""
    decision = _judge(carried, target, first_call, by_shape) if carried else _drop("nothing says who issued it")
    if decision.is_kept:
        return decision
    if first_call and target.needs_signed_first_call:
        return Decision("sentinel", decision.reason, SENTINEL)
    if carried:
        keeps_part = carried.signs_next_part and target.support.signs_parts
        keeps_text = (  # Kimi needs a step's reasoning text, and reads it without a signature
            carried.signature
            and carried.prefix != HOSTED
            and target.family == "kimi"
            and target.support.accepts_unsigned_reasoning
        )
        if keeps_part or keeps_text:
            return Decision("drop_signature", decision.reason)
    return decision


def _drop(reason: str) -> Decision:
    return Decision("drop_block", reason)


def _judge(carried: Carried, target: Target, first_call: bool, by_shape: bool) -> Decision:
    """Settle the special cases, and pass every ordinary signature to `_judge_by_prefix`."""
    value = carried.signature
    if carried.prefix == CHAT:
        return _judge_chat_entry(carried, target)
    if carried.prefix == HOSTED:
        return _judge_hosted(carried, target)
    if not value:
        return _drop(
            "this reasoning has no signature, so it cannot be sent back"
            if carried.is_unsigned
            else "a damaged carrier: it is empty"
        )
    if carried.prefix == CLAUDE and target.is_antigravity_claude:
        return _judge_anthropic_for_antigravity(value)
    if carried.family != "gemini":
        return _judge_by_prefix(carried, target, by_shape)

    if is_sentinel(value):
        if first_call and (target.support.signs_parts or target.family == "gemini"):
            return Decision("keep", "a sentinel", value)
        return _drop("a sentinel belongs on a first Gemini call")
    if is_bare_uuid(value):
        return _drop("a bare UUID stands in for a signature, and Gemini does not take it back")
    # Antigravity puts the signatures of other families in Gemini's fields.
    if proof := provider_other_than("gemini", value):
        if proof.provider == "claude":
            return _judge_claude_from_antigravity(carried, target)
        if target.family != proof.provider or not target.support.served_by_antigravity:
            return _drop(f"its shape shows that {proof.provider} issued it")
    elif target.is_antigravity_claude and (by_shape or provider_other_than("claude", value)):
        return _drop("a Claude model cannot read Gemini's signature")
    return _judge_by_prefix(carried, target, by_shape)


def _judge_by_prefix(carried: Carried, target: Target, by_shape: bool) -> Decision:
    value, family = carried.signature, carried.family
    if target.support.vendor_family is None and target.family not in (family, ANY_FAMILY):
        return _drop(f"{family} issued it, and the model's family is {target.family or 'not known from its name'}")
    if carried.prefix not in target.support.prefixes:
        return _drop(f"{family} issued it, and only its issuer can read it")
    if is_carried(value) or is_pack(value) or (family == "gemini" and not has_only_base64(standard_alphabet(value))):
        return _drop("a damaged carrier: what it holds is no signature")
    return _judge_by_shape(carried, target, by_shape)


def _judge_by_shape(carried: Carried, target: Target, must_match: bool) -> Decision:
    value, family = carried.signature, target.family
    is_checked = family == carried.family == "gemini"  # by `_judge`
    if family and family != ANY_FAMILY and not is_checked and (proof := provider_other_than(family, value)):
        return _drop(f"its shape shows that {proof.provider} issued it, and the model's family is {family}")
    if family in SIGNING_FAMILIES and is_prose(value):
        return _drop(f"it is plain text, so {family} did not issue it")
    if must_match and family in SIGNING_FAMILIES:
        shape = inspect_carried(carried)
        if shape.provider != family:
            return _drop(f"it does not have a shape that {family} takes back")
    is_wrapped = carried.prefix == CLAUDE and (value.startswith("R") or "#" in value)
    if is_wrapped and provider_other_than("gemini", value):
        return _in_anthropic_form(value)
    return Decision("keep", "it is going back to its issuer", value)


def _judge_chat_entry(carried: Carried, target: Target) -> Decision:
    if CHAT not in target.support.prefixes:
        return _drop(
            "this reasoning has no signature of this upstream's, and only a Chat upstream accepts such reasoning"
        )
    if carried.signature:
        try:
            entry = entry_of(carried)
        except SignatureError as error:
            return _drop(f"a damaged carrier: {error.message}")
        source = entry.get("format") or ""
        if not isinstance(source, str) or holds_a_carrier(entry):
            return _drop("a damaged carrier: what it holds is no reasoning_details entry")
        family = traits_of(source).family
        if family and target.family not in (None, ANY_FAMILY, family):
            return _drop(f"its format shows that {family} issued it, and the model's family is {target.family}")
    return Decision("keep", "it is going back to a Chat upstream", carried.signature)


def _judge_hosted(carried: Carried, target: Target) -> Decision:
    if carried.issuer != target.protocol or target.has_other_vendors_model or not target.may_search:
        return _drop("only the upstream that ran this search takes its blocks back")
    try:
        check_hosted(carried)
    except SignatureError as error:
        return _drop(f"a damaged carrier: {error.message}")
    return Decision("keep", "it is going back to its issuer", carried.signature)


def _judge_claude_from_antigravity(carried: Carried, target: Target) -> Decision:
    if target.support.served_by_antigravity and target.family is None:
        return Decision("keep", "the model may be the one that issued it", carried.signature)
    if target.is_antigravity_claude:
        return _in_antigravity_form(carried.signature)
    if target.support.vendor_family == target.family == "claude" and not carried.signs_next_part:
        return _in_anthropic_form(carried.signature)
    return _drop("its shape shows that claude issued it")


def _judge_anthropic_for_antigravity(value: str) -> Decision:
    shape = inspect_signature(value)
    if shape.envelope == "R" or shape.details.get("infrastructure_class") == "infra_google":
        return _in_antigravity_form(value)
    return _drop("Antigravity takes only Claude signatures that were issued on Google's infrastructure")


def _in_antigravity_form(value: str) -> Decision:
    r_form = claude_shape.antigravity_form(value)
    if r_form is None:
        return _drop("Antigravity does not take the CAIS envelope")
    return Decision("keep" if r_form == value else "reencode", "Antigravity takes the R form", r_form)


def _in_anthropic_form(value: str) -> Decision:
    bare = claude_shape.strip_group(value)
    e_form = claude_shape.to_e_form(bare) if bare.startswith("R") else bare
    return Decision("keep" if e_form == value else "reencode", "Anthropic takes a single layer of base64", e_form)
