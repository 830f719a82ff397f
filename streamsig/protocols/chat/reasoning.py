"""Decode the reasoning in a Chat stream, whose text may come twice: in a plain field and in `reasoning_details`.

Either copy may be ahead, so both are counted, and only the characters beyond the other's count are sent. For example,
after the plain text "Let me", the entry "Let me think" adds only " think".
"""

import zlib
from functools import partial

from streamsig.formats.jsonio import JSONObject, dumps
from streamsig.protocols.chat import details, litellm, wire
from streamsig.protocols.chat.details import carry_fields
from streamsig.provenance.carried import CLAUDE_REDACTED, GEMINI_NEXT, HOSTED, UNSIGNED
from streamsig.streams.blocks import Blocks
from streamsig.streams.context import RECORD_BYTES


class ReasoningDecoder:
    def __init__(self, blocks: Blocks) -> None:
        self._blocks = blocks
        self._plain_characters = self._entry_characters = 0
        self._previous = details.Entry()  # the latest fragment of the entry that still awaits its signature
        self._fields: JSONObject = {}  # the fields of all that entry's fragments, merged
        self._signature_fields: JSONObject = {}
        self._thinking_checksum = 0  # of the open thinking block's text
        self.signatures: dict[str, str] = {}  # Gemini's, by the id of a call or image that has not begun

    @property
    def has_text(self) -> bool:
        return bool(self._plain_characters or self._entry_characters)

    def add_plain(self, text: str) -> None:
        already_sent = self._entry_characters - self._plain_characters
        self._plain_characters += len(text)
        self._blocks.reasoning(text[already_sent:] if already_sent > 0 else text)

    def add_entries(self, fragments: list[JSONObject], plain: str | None, first_call_id: str | None) -> None:
        """Read a delta that has entries. If `plain` only repeats them it is skipped, since they mark the blocks."""
        entries = self._blocks.context.convert(fragments, list[details.Entry])
        is_level = self._plain_characters == self._entry_characters
        is_repeat = plain and is_level and any(entry.words for entry in entries)
        if plain and not is_repeat:
            self.add_plain(plain)
        for entry, fields in zip(entries, fragments, strict=True):
            self._add_fragment(entry, fields, first_call_id)
        if is_repeat:
            self._plain_characters = self._entry_characters

    def add_thinking(self, delta: wire.Delta, plain: str | None) -> None:
        """Read `thinking`, or LiteLLM's fields, as entries. A block's signed fragment may repeat all of its text."""
        thinking = delta.thinking if isinstance(delta.thinking, dict) else {"thinking": delta.thinking}
        thinking_blocks = delta.thinking_blocks or [{"thinking": thinking.get("content")} | thinking]
        entries = litellm.entries_in({"thinking_blocks": thinking_blocks, "reasoning_items": delta.reasoning_items})
        if not entries and any(block[key] for block in thinking_blocks for key in block.keys() - {"type", "index"}):
            self._blocks.context.note("content_dropped", "reasoning", "a thinking block has an unknown form")
        for entry in entries:
            text = entry.get("text", "").encode("utf-8", "surrogatepass")
            if "signature" in entry and zlib.crc32(text) == self._thinking_checksum:
                plain, entry["text"] = None if plain == entry["text"] else plain, ""
            self._thinking_checksum = 0 if "format" in entry else zlib.crc32(text, self._thinking_checksum)
        self.add_entries(entries, plain, None)

    def add_signature_fields(self, fields: JSONObject) -> None:
        """Close the reasoning with a signature in a host's own field. A host may repeat it in later deltas."""
        if fields != self._signature_fields:
            self._signature_fields = fields
            self._blocks.sign(carry_fields(fields))

    def end(self) -> None:
        """Send the signatures that no part took: they came after their call, or name an id that never came."""
        for signature in self.signatures.values():
            self._blocks.sign_next(signature)
        self.signatures.clear()

    def _add_fragment(self, entry: details.Entry, fields: JSONObject, first_call_id: str | None) -> None:
        """Read one member of `reasoning_details`: the start of an entry, or more of the previous one."""
        blocks, previous = self._blocks, self._previous
        already_sent = max(self._plain_characters - self._entry_characters, 0)
        continues = bool(self._fields) and entry.index == previous.index and entry.type in (None, previous.type)
        if continues:
            entry.type, entry.format = previous.type, entry.format or previous.format
        else:
            self._fields = {}
            if previous.is_of_other_format:  # it goes back as an entry of its own, so it is a block of its own
                blocks.end_reasoning()
            elif previous.summary and entry.summary and not already_sent:
                blocks.reasoning("\n\n")
        self._previous = entry
        new_fields = self._merge(fields)
        self._entry_characters += len(entry.words)
        blocks.reasoning(entry.words[already_sent:])

        if entry.is_signed:
            self._send_signature(entry, first_call_id)
        elif not continues:
            self._carry_if_unsigned(entry)
        elif new_fields:
            blocks.context.budget.hold(RECORD_BYTES * len(new_fields) + len(dumps(new_fields)))
            self._carry_if_unsigned(entry)

    def _merge(self, fields: JSONObject) -> JSONObject:
        """Add a fragment's fields to its entry's. Return those, other than text, that the entry did not have."""
        given = {key: value for key, value in fields.items() if value not in (None, "")}
        changed = {key: value for key, value in given.items() if self._fields.get(key) != value}
        self._fields.update(given)
        return {key: value for key, value in changed.items() if key not in ("text", "summary")}

    def _carry_if_unsigned(self, entry: details.Entry) -> None:
        """Say how to make the carrier if no signature comes. Making it at each fragment would take quadratic time."""
        self._blocks.unsigned = partial(details.carried_of, entry, self._fields)

    def _send_signature(self, entry: details.Entry, first_call_id: str | None) -> None:
        """End a signed entry. Gemini's signature of a call or an image waits for that part, if it names one."""
        blocks, carried = self._blocks, details.carried_of(entry, self._fields)
        part_id = entry.id or first_call_id
        if carried.prefix == GEMINI_NEXT and part_id and part_id not in self.signatures:
            blocks.context.budget.hold(RECORD_BYTES + len(part_id) + len(carried.signature))
            self.signatures[part_id] = carried.signature
        elif carried.prefix == GEMINI_NEXT:
            blocks.sign_next(carried.signature)
        else:
            if carried.prefix in (CLAUDE_REDACTED, HOSTED):  # these have no text, so any open text is another block
                blocks.end_reasoning()
            blocks.sign(carried)
        self._previous, self._fields, blocks.unsigned = details.Entry(), {}, UNSIGNED
