"""Convert `reasoning_details` entries to signatures and back. An entry's `format` stands in for a prefix."""

from msgspec import Struct

from streamsig.formats.jsonio import JSONObject
from streamsig.provenance.carried import (
    CLAUDE,
    CLAUDE_REDACTED,
    GEMINI,
    GEMINI_NEXT,
    HOSTED,
    INTERACTIONS,
    INTERACTIONS_NEXT,
    RESPONSES,
    UNSIGNED,
    Carried,
)
from streamsig.provenance.packing import carry_entry, entry_of

TEXT, SUMMARY, ENCRYPTED = "reasoning.text", "reasoning.summary", "reasoning.encrypted"
SIGNATURE_FIELDS = ("reasoning_opaque", "encrypted_content")
"""Message fields in which some hosts send a signature. They travel as an entry in a `chat:` carrier."""
_ENTRY_TYPE = "streamsig.fields"

_FORMATS = {
    CLAUDE: "anthropic-claude-v1",
    CLAUDE_REDACTED: "anthropic-claude-v1",
    GEMINI: "google-gemini-v1",
    GEMINI_NEXT: "google-gemini-v1",
    RESPONSES: "openai-responses-v1",
    INTERACTIONS: "streamsig-interactions-v1",
    INTERACTIONS_NEXT: "streamsig-interactions-v1",
    HOSTED: "streamsig-hosted-v1",
}
_PREFIX_OF_SIGNATURE = {_FORMATS[prefix]: prefix for prefix in (CLAUDE, GEMINI, INTERACTIONS)}
_PREFIX_OF_DATA = {_FORMATS[prefix]: prefix for prefix in _FORMATS if prefix not in _PREFIX_OF_SIGNATURE.values()}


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
    def is_ours(self) -> bool:
        """True for a format that only streamsig writes, and that no upstream reads."""
        return self.format in (_FORMATS[HOSTED], _FORMATS[INTERACTIONS])

    @property
    def is_of_other_format(self) -> bool:
        """True for a format that has no prefix. Such an entry goes back unchanged, even if unsigned."""
        return self.format not in (None, "unknown", *_PREFIX_OF_DATA)


def carried_of(entry: Entry, fields: JSONObject) -> Carried:
    """Return an entry's signature. `fields` is the same entry as raw JSON, which keeps unknown fields."""
    if entry.signature and (prefix := _PREFIX_OF_SIGNATURE.get(entry.format or "")):
        return Carried(prefix, entry.signature)
    if entry.data and (prefix := _PREFIX_OF_DATA.get(entry.format or "")):
        if prefix == HOSTED:
            return Carried(HOSTED, entry.data.removeprefix(HOSTED))
        return Carried(prefix, entry.data, (entry.id or "") if prefix == RESPONSES else "")
    if entry.is_signed or entry.is_of_other_format:
        return carry_entry(fields)
    return UNSIGNED


def entries_of(carried: Carried, text: str, part_id: str = "") -> list[JSONObject]:
    """Return the entries for one block, or none if it is unsigned. `part_id` is the call or image that it signs."""
    if not carried.signature:
        return []
    if carried.prefix not in _FORMATS:  # it holds a whole entry
        entry = entry_of(carried)
        if entry.get("type") != ENCRYPTED:
            entry["summary" if entry.get("type") == SUMMARY else "text"] = text
        return [entry]
    source = _FORMATS[carried.prefix]
    if carried.prefix in _PREFIX_OF_SIGNATURE.values():
        return [{"type": TEXT, "format": source, "text": text, "signature": carried.signature}]
    data = carried.value if carried.prefix == HOSTED else carried.signature
    encrypted = {"type": ENCRYPTED, "format": source, "data": data}
    if entry_id := carried.item_id or part_id:
        encrypted["id"] = entry_id
    has_summary = text and carried.prefix == RESPONSES
    return [{"type": SUMMARY, "format": source, "summary": text}, encrypted] if has_summary else [encrypted]


def is_googles_own_name(model: str) -> bool:
    """False for a router's `google/` names. Only Google's own endpoint reads signatures from `extra_content`."""
    return not model.startswith("google/")


def carry_fields(fields: JSONObject) -> Carried:
    return carry_entry({"type": _ENTRY_TYPE, "fields": fields})


def fields_of(entry: JSONObject) -> JSONObject | None:
    """Return the message fields that an entry holds, or None if it is an ordinary `reasoning_details` entry.

    A carrier is the client's input, so any field that is not a known signature is ignored.
    """
    if entry.get("type") != _ENTRY_TYPE:
        return None
    fields = entry.get("fields")
    if not isinstance(fields, dict):
        return {}
    return {name: fields[name] for name in SIGNATURE_FIELDS if isinstance(fields.get(name), str)}
