"""Reasoning in a Chat stream, where the same text may come twice: as a plain field and in `reasoning_details`."""

from streamsig.formats.jsonio import JSONObject, convert
from streamsig.protocols.chat import details
from streamsig.provenance.carried import CLAUDE_REDACTED, GEMINI_NEXT, UNSIGNED
from streamsig.streams.blocks import Blocks
from streamsig.streams.budget import RECORD_BYTES


class ReasoningReader:
    def __init__(self, blocks: Blocks) -> None:
        self._blocks = blocks
        self._lead = 0  # how far the plain field is ahead of the entries, in characters; they may lead instead
        self._open = details.Entry()  # the last fragment of an entry that has no signature yet
        self._fields: JSONObject = {}  # all its fragments, merged
        self._by_id: dict[str, str] = {}  # Gemini signatures for calls that have not begun

    def plain(self, text: str) -> None:
        lead, self._lead = self._lead, self._lead + len(text)
        self._blocks.reasoning(text if lead >= 0 else text[-lead:])

    def read(self, plain: str | None, fragments: list[JSONObject], first_call_id: str | None) -> None:
        entries = convert(fragments, list[details.Entry])
        size = sum(len(entry.words) for entry in entries)
        is_repeat = bool(plain and size and not self._lead)  # then the entries serve: they show where blocks end
        if plain and not is_repeat:
            self.plain(plain)
        for entry, fields in zip(entries, fragments, strict=True):
            self._fragment(entry, fields, first_call_id)
        if is_repeat:
            self._lead = 0

    def signature_for(self, part_id: str | None) -> str | None:
        return self._by_id.pop(part_id or "", None)

    def end(self) -> None:
        """Signatures that came after their call, or name none."""
        for signature in self._by_id.values():
            self._blocks.sign_next(signature)
        self._by_id.clear()

    def _fragment(self, entry: details.Entry, fields: JSONObject, first_call_id: str | None) -> None:
        blocks, earlier = self._blocks, self._open
        continues = bool(self._fields) and entry.index == earlier.index and entry.type in (None, earlier.type)
        if continues:
            entry.type, entry.format = earlier.type, entry.format or earlier.format
        elif earlier.is_of_other_format:
            blocks.end_reasoning()
        elif earlier.summary and entry.summary and self._lead <= 0:
            blocks.reasoning("\n\n")
        given = {key: value for key, value in fields.items() if value not in (None, "")}
        self._open, self._fields = entry, (self._fields | given) if continues else given

        lead, self._lead = self._lead, self._lead - len(entry.words)
        blocks.reasoning(entry.words[max(lead, 0) :])
        carried = details.carried_of(entry, self._fields)
        if not entry.is_signed:
            blocks.unsigned = carried
            return

        if carried.prefix == GEMINI_NEXT:
            self._sign_part(carried.signature, entry.id or first_call_id)
        else:
            if carried.prefix == CLAUDE_REDACTED:
                blocks.end_reasoning()
            blocks.sign(carried)
        self._open, self._fields, blocks.unsigned = details.Entry(), {}, UNSIGNED

    def _sign_part(self, signature: str, part_id: str | None) -> None:
        if part_id and part_id not in self._by_id:
            self._blocks.context.budget.hold(RECORD_BYTES + len(part_id) + len(signature))
            self._by_id[part_id] = signature
        else:
            self._blocks.sign_next(signature)
