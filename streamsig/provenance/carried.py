"""A carrier is a signature behind a prefix that names its issuer. Clients store carriers, so the format is fixed."""

from urllib.parse import quote, unquote

from msgspec import Struct

from streamsig.errors import shorten

GEMINI = "gemini:"
"""The signature that closed a run of Gemini thought parts."""
GEMINI_NEXT = "gemini-next:"
"""The signature of the Gemini part that follows the carrier."""
CLAUDE = "claude:"
"""The signature of a Claude thinking block."""
CLAUDE_REDACTED = "claude-redacted:"
"""The data of a Claude redacted thinking block."""
RESPONSES = "responses:"
"""The id and ciphertext of a Responses reasoning item."""
CHAT = "chat:"
"""Unsigned reasoning, or a `reasoning_details` entry of a format that has no prefix of its own."""
INTERACTIONS = "interactions:"
"""The signature of a thought step, which Gemini issued over Interactions."""
INTERACTIONS_NEXT = "interactions-next:"
"""The signature of the Interactions step that follows the carrier."""
HOSTED = "hosted:"
"""The name of a protocol, a colon, and that protocol's own blocks for one hosted search or fetch."""
SUMMARY = "summary:"
"""The text of a compaction that streamsig made. It is no signature, so it is never a `Carried`."""

_FAMILIES = {
    **dict.fromkeys((GEMINI, GEMINI_NEXT, INTERACTIONS, INTERACTIONS_NEXT), "gemini"),
    **dict.fromkeys((CLAUDE, CLAUDE_REDACTED), "claude"),
    RESPONSES: "gpt",
}
NEXT_PREFIXES = (GEMINI_NEXT, INTERACTIONS_NEXT)
SIGNING_FAMILIES = set(_FAMILIES.values())
PREFIXES = (*_FAMILIES, CHAT, HOSTED)
QUOTED_PREFIXES = tuple(f'"{prefix}'.encode() for prefix in (*PREFIXES, SUMMARY))


class Carried(Struct, frozen=True):
    """A signature and its provenance."""

    prefix: str
    signature: str = ""
    item_id: str = ""
    """The id of a Responses reasoning item, whose ciphertext is not valid under another id."""

    @classmethod
    def parse(cls, value: str) -> "Carried | None":
        """Take a carrier apart. Return None if the value has no prefix."""
        if not value.startswith(PREFIXES):
            return None
        name, colon, rest = value.partition(":")
        if name + colon != RESPONSES:
            return cls(name + colon, rest)
        item_id, _, ciphertext = rest.partition(":")
        return cls(RESPONSES, ciphertext, unquote(item_id))

    @property
    def issuer(self) -> str:
        """The protocol of the upstream that issued the signature. The carrier starts with that name."""
        if self.prefix == HOSTED:
            return self.signature.partition(":")[0]
        return self.prefix.removesuffix(":").partition("-")[0]

    @property
    def family(self) -> str | None:
        """The family of models that the prefix stands for."""
        return _FAMILIES.get(self.prefix)

    @property
    def signs_next_part(self) -> bool:
        return self.prefix in NEXT_PREFIXES

    @property
    def is_unsigned(self) -> bool:
        """True for reasoning that its upstream never signed. Any other empty carrier is damaged."""
        return not self.signature and self.prefix in (GEMINI, INTERACTIONS, CHAT)

    @property
    def value(self) -> str:
        """The carrier, as a client holds it."""
        if self.prefix == RESPONSES:
            return f"{RESPONSES}{quote(self.item_id, safe='', errors='replace')}:{self.signature}"
        return self.prefix + self.signature

    def __repr__(self) -> str:
        return f"<Carried {self.prefix}{shorten(self.signature) if self.signature else ''}>"


UNSIGNED = Carried(CHAT)


def claude(signature: str) -> str:
    """Return the carrier of a Claude thinking signature."""
    return CLAUDE + signature


def gemini_thought(signature: str | None) -> str:
    """Return the carrier of a Gemini thought's signature; None stands for a thought that had none."""
    return GEMINI + (signature or "")


def gemini_next(signature: str) -> str:
    """Return the carrier of the signature of the Gemini part that will follow it."""
    return GEMINI_NEXT + signature


def is_carried(value: str) -> bool:
    return value.startswith(PREFIXES)


def is_gemini(value: str) -> bool:
    return value.startswith((GEMINI, GEMINI_NEXT))
