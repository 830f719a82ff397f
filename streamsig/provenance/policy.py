"""The one decision on whether a signature may go to an upstream, and in what form.

Provenance decides: the prefix, or the protocol whose field held the value. Shape counts only where it proves another
issuer, because many real signatures have no shape that anyone outside their issuer knows.
"""

from collections.abc import Mapping
from typing import Literal, TypeAlias

from msgspec import Struct

from streamsig.errors import SignatureError, UsageError, shorten
from streamsig.models import ANY_FAMILY, Traits, traits_of
from streamsig.provenance import claude_shape
from streamsig.provenance.carried import CHAT, CLAUDE, GEMINI, GEMINI_NEXT, RESPONSES, Carried, is_carried
from streamsig.provenance.gemini_shape import SENTINEL, is_sentinel
from streamsig.provenance.inspection import inspect_carried, inspect_signature, provider_other_than
from streamsig.provenance.packing import entry_of, has_only_base64, is_pack, standard_alphabet, unpack

Action: TypeAlias = Literal["keep", "reencode", "drop_block", "drop_signature", "sentinel"]

_FAMILIES = {"claude": "claude", "gemini": "gemini", "responses": "gpt"}  # of each protocol's own vendor
_NATIVE_PREFIXES = {"claude": CLAUDE, "gemini": GEMINI_NEXT, "responses": RESPONSES, "gpt": RESPONSES}


class Target(Struct, frozen=True):
    protocol: str
    family: str | None = None
    """Of the model. None if its name does not say."""
    antigravity: bool = False

    @classmethod
    def of(
        cls,
        protocol: str,
        model: str | None = None,
        *,
        antigravity: bool = False,
        traits: Mapping[str, Traits] | None = None,
    ) -> "Target":
        """Without a model, the protocol's own vendor is meant."""
        if protocol not in (*_FAMILIES, "chat"):
            raise UsageError(f"unknown protocol {protocol!r}")
        return cls(protocol, traits_of(model, traits).family if model else _FAMILIES.get(protocol), antigravity)

    @property
    def is_of_another_vendor(self) -> bool:
        """The protocol is one signing vendor's, and the model another's."""
        return self.family in _FAMILIES.values() and self.family != _FAMILIES.get(self.protocol, self.family)

    @property
    def is_claude_in_gemini(self) -> bool:
        """Only Antigravity serves that, so its rules hold whether or not its envelope is used."""
        return self.protocol == "gemini" and self.family == "claude"


class Decision(Struct, frozen=True):
    action: Action
    reason: str
    signature: str = ""
    """What to send, without any prefix."""

    @property
    def is_kept(self) -> bool:
        return self.action in ("keep", "reencode")

    def __repr__(self) -> str:
        return f"<Decision {self.action} {shorten(self.signature) if self.signature else ''}: {self.reason}>"


def decide(
    signature: str | Carried,
    target: Target,
    *,
    provenance: str | None = None,
    first_call: bool = False,
    by_shape: bool = False,
) -> Decision:
    """What becomes of one signature on its way to `target`.

    `provenance` is the protocol whose field held a value that has no prefix. `first_call` says that it signs the first
    call of a step. `by_shape` is the stricter rule, which also drops what does not look like the target's own.
    """
    carried = signature if isinstance(signature, Carried) else _carried(signature, provenance)
    outcome = _judge(carried, target, first_call, by_shape) if carried else "nothing says who issued it"
    if isinstance(outcome, Decision):
        return outcome
    if target.protocol == "gemini" and not target.is_claude_in_gemini and first_call:
        return Decision("sentinel", outcome, SENTINEL)
    is_on_a_part = target.protocol == "gemini" and carried is not None and carried.prefix == GEMINI_NEXT
    keeps_text = target.family == "kimi" and target.protocol in ("claude", "chat") and carried and carried.signature
    return Decision("drop_signature" if is_on_a_part or keeps_text else "drop_block", outcome)


def _carried(value: str, provenance: str | None) -> Carried | None:
    if is_pack(value):
        try:
            return next((carried for carried, _ in reversed(unpack(value)) if carried.signature), None)
        except SignatureError:
            return None
    if carried := Carried.parse(value):
        return carried
    if is_sentinel(value):
        return Carried(GEMINI_NEXT, value)
    found = inspect_signature(value).provider
    prefix = _NATIVE_PREFIXES.get(provenance or "") or _NATIVE_PREFIXES.get(found)
    if prefix == GEMINI_NEXT and found == "claude":
        prefix = GEMINI  # Claude signs only thoughts
    return Carried(prefix, value) if prefix else None


def _judge(carried: Carried, target: Target, first_call: bool, by_shape: bool) -> Decision | str:
    """A decision to send it, or the reason not to."""
    value, issuer = carried.signature, carried.issuer
    if carried.prefix == CHAT:
        return _judge_chat(carried, target)
    if not value:
        return "its upstream did not sign it" if carried.prefix == GEMINI else "a damaged carrier: it is empty"
    if issuer == "gemini":
        if is_sentinel(value):
            is_in_place = first_call and (target.protocol == "gemini" or target.family == "gemini")
            return Decision("keep", "a sentinel", value) if is_in_place else "a sentinel belongs on a first Gemini call"
        if proof := provider_other_than("gemini", value):
            if proof.provider == "claude":
                return _judge_antigravity_claude(carried, target)
            if target.family != proof.provider or target.protocol != "gemini":
                return f"its shape shows that {proof.provider} issued it"
        elif target.is_claude_in_gemini and (by_shape or provider_other_than("claude", value)):
            return "a Claude model cannot read Gemini's signature"
    elif carried.prefix == CLAUDE and target.is_claude_in_gemini:
        return _judge_for_antigravity(value)

    family = _FAMILIES[issuer]
    if target.protocol == "chat" and target.family not in (family, ANY_FAMILY):
        return f"{family} issued it, and the model's family is {target.family or 'not known from its name'}"
    if target.protocol not in ("chat", issuer):
        return f"{family} issued it, and only its issuer can read it"
    if is_carried(value) or is_pack(value) or (issuer == "gemini" and not has_only_base64(standard_alphabet(value))):
        return "a damaged carrier: what it holds is no signature"
    return _judge_shape(carried, target, by_shape)


def _judge_shape(carried: Carried, target: Target, by_shape: bool) -> Decision | str:
    value, family = carried.signature, target.family
    is_settled = family in (None, ANY_FAMILY) or family == carried.issuer == "gemini"  # its shape was seen above
    if family and not is_settled and (proof := provider_other_than(family, value)):
        return f"its shape shows that {proof.provider} issued it, and the model's family is {family}"
    if by_shape and family in _FAMILIES.values():
        found = inspect_carried(carried)
        if found.provider != family or found.envelope == "bare_uuid":
            return f"it does not have a shape that {family} takes back"
    is_wrapped = carried.prefix == CLAUDE and (value.startswith("R") or "#" in value)
    if is_wrapped and provider_other_than("gemini", value):
        return _to_anthropic(value)
    return Decision("keep", "it is going back to its issuer", value)


def _judge_chat(carried: Carried, target: Target) -> Decision | str:
    if target.protocol != "chat":
        return "only a Chat upstream takes it back"
    if carried.signature:
        try:
            source = traits_of(str(entry_of(carried).get("format"))).family
        except SignatureError as error:
            return f"a damaged carrier: {error.message}"
        if source and target.family not in (None, ANY_FAMILY, source):
            return f"its format shows that {source} issued it, and the model's family is {target.family}"
    return Decision("keep", "it is going back to a Chat upstream", carried.signature)


def _judge_antigravity_claude(carried: Carried, target: Target) -> Decision | str:
    """A Claude signature that came in Gemini's protocol."""
    if target.protocol == "gemini" and target.family is None:
        return Decision("keep", "the model may be the one that issued it", carried.signature)
    if target.is_claude_in_gemini:
        return _in_r_form(carried.signature)
    if target.protocol == "claude" and target.family == "claude" and carried.prefix == GEMINI:
        return _to_anthropic(carried.signature)
    return "its shape shows that claude issued it"


def _judge_for_antigravity(value: str) -> Decision | str:
    """A Claude signature that came in Claude's protocol."""
    found = inspect_signature(value)
    if found.envelope == "R" or found.details.get("infrastructure_class") == "infra_google":
        return _in_r_form(value)
    return "Antigravity takes only Claude signatures that were issued on Google's infrastructure"


def _in_r_form(value: str) -> Decision | str:
    r_form = claude_shape.antigravity_form(value)
    if r_form is None:
        return "Antigravity does not take the CAIS envelope"
    return Decision("keep" if r_form == value else "reencode", "Antigravity takes the R form", r_form)


def _to_anthropic(value: str) -> Decision:
    bare = claude_shape.strip_group(value)
    sent = claude_shape.to_e_form(bare) if bare.startswith("R") else bare
    return Decision("keep" if sent == value else "reencode", "Anthropic takes a single layer of base64", sent)
