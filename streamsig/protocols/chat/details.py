"""`reasoning_details`: entries to signatures and back. An entry's `format` does the work of a prefix."""

from msgspec import Struct

from streamsig.formats.jsonio import JSONObject
from streamsig.provenance.carried import (
    CHAT,
    CLAUDE,
    CLAUDE_REDACTED,
    GEMINI,
    GEMINI_NEXT,
    RESPONSES,
    UNSIGNED,
    Carried,
)
from streamsig.provenance.packing import carry_entry, entry_of

TEXT, SUMMARY, ENCRYPTED = "reasoning.text", "reasoning.summary", "reasoning.encrypted"

_FORMATS = {"claude": "anthropic-claude-v1", "gemini": "google-gemini-v1", "responses": "openai-responses-v1"}
_PREFIX_OF_SIGNATURE = {_FORMATS["claude"]: CLAUDE, _FORMATS["gemini"]: GEMINI}
_PREFIX_OF_DATA = {
    _FORMATS["claude"]: CLAUDE_REDACTED,
    _FORMATS["gemini"]: GEMINI_NEXT,
    _FORMATS["responses"]: RESPONSES,
}
_NOT_CARRIED = ("text", "summary", "before")


class Before(Struct, frozen=True):
    """How much of the message came before an entry: Chat itself keeps no order between its fields."""

    text: int = 0
    calls: int = 0


class Entry(Struct):
    type: str | None = None
    format: str | None = None
    index: int | None = None
    id: str | None = None
    text: str | None = None
    summary: str | None = None
    signature: str | None = None
    data: str | None = None
    before: Before | None = None

    @property
    def words(self) -> str:
        return self.text or self.summary or ""

    @property
    def is_signed(self) -> bool:
        return bool(self.signature or self.data)

    @property
    def is_of_other_format(self) -> bool:
        """It must go back as it came, even unsigned."""
        return self.format not in (None, "unknown", *_PREFIX_OF_DATA)


def carried_of(entry: Entry, fields: JSONObject) -> Carried:
    """`fields` is the same entry as it came, with any fields that we do not know."""
    if entry.signature and (prefix := _PREFIX_OF_SIGNATURE.get(entry.format or "")):
        return Carried(prefix, entry.signature)
    if entry.data and (prefix := _PREFIX_OF_DATA.get(entry.format or "")):
        return Carried(prefix, entry.data, entry.id or "" if prefix == RESPONSES else "")
    if entry.is_signed or entry.is_of_other_format:
        return carry_entry({key: value for key, value in fields.items() if key not in _NOT_CARRIED})
    return UNSIGNED


def entries_of(carried: Carried, text: str, part_id: str = "") -> list[JSONObject]:
    """The entries for one block, or none if it is unsigned. `part_id` names the call or image that it signs."""
    if not carried.signature:
        return []
    if carried.prefix == CHAT:
        entry = entry_of(carried)
        if entry.get("type") != ENCRYPTED:
            entry["summary" if entry.get("type") == SUMMARY else "text"] = text
        return [entry]
    source = _FORMATS[carried.issuer]
    if carried.prefix in (CLAUDE, GEMINI):
        return [{"type": TEXT, "format": source, "text": text, "signature": carried.signature}]
    encrypted = {"type": ENCRYPTED, "format": source, "data": carried.signature}
    if entry_id := carried.item_id or part_id:
        encrypted["id"] = entry_id
    has_summary = text and carried.prefix == RESPONSES
    return [{"type": SUMMARY, "format": source, "summary": text}, encrypted] if has_summary else [encrypted]


def is_googles_own_name(model: str) -> bool:
    """Google's Chat endpoint reads signatures from `extra_content`; routers, which write google/ in front, do not."""
    return not model.startswith("google/")
