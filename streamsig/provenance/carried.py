"""Carriers: a signature behind a prefix that names its issuer. Clients store them: they never change."""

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

ISSUERS = {
    GEMINI: "gemini",
    GEMINI_NEXT: "gemini",
    CLAUDE: "claude",
    CLAUDE_REDACTED: "claude",
    RESPONSES: "responses",
    CHAT: "chat",
}
PREFIXES = tuple(ISSUERS)
QUOTED_PREFIXES = tuple(f'"{prefix}'.encode() for prefix in PREFIXES)


class Carried(Struct, frozen=True):
    """A signature and its provenance."""

    prefix: str
    signature: str = ""
    item_id: str = ""
    """For Responses, whose ciphertext is valid only under the id of its item."""

    @classmethod
    def parse(cls, value: str) -> "Carried | None":
        """Take a carrier apart. None if the value has no prefix."""
        if not value.startswith(PREFIXES):
            return None
        name, colon, rest = value.partition(":")
        if name + colon != RESPONSES:
            return cls(name + colon, rest)
        item_id, _, ciphertext = rest.partition(":")
        return cls(RESPONSES, ciphertext, unquote(item_id))

    @property
    def issuer(self) -> str:
        """The protocol of the upstream that it came from."""
        return ISSUERS[self.prefix]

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
    """The carrier of a Claude thinking signature."""
    return CLAUDE + signature


def gemini_thought(signature: str | None) -> str:
    """The carrier of a Gemini thought's signature; None stands for a thought that had none."""
    return GEMINI + (signature or "")


def gemini_next(signature: str) -> str:
    """The carrier of the signature of the Gemini part that will follow it."""
    return GEMINI_NEXT + signature


def is_carried(value: str) -> bool:
    return value.startswith(PREFIXES)


def is_gemini(value: str) -> bool:
    return value.startswith((GEMINI, GEMINI_NEXT))
