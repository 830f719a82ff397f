"""Convert between LiteLLM's fields for the reasoning in an assistant message and `reasoning_details` entries."""

from collections.abc import Iterator
from typing import NamedTuple, TypeVar

from streamsig.errors import MalformedError
from streamsig.formats.access import objects, text_at
from streamsig.formats.conform import convert
from streamsig.formats.jsonio import JSONObject
from streamsig.protocols.chat.details import TEXT, Entry, carried_of, entries_of
from streamsig.provenance.call_ids import split, split_foreign
from streamsig.provenance.carried import (
    CHAT,
    CLAUDE,
    CLAUDE_REDACTED,
    GEMINI,
    GEMINI_NEXT,
    RESPONSES,
    Carried,
    is_carried,
)
from streamsig.provenance.inspection import provider_other_than

T = TypeVar("T")

MARKS = (b'"thinking_blocks"', b'"reasoning_items"', b'"thought_signatures"')

_EXTRAS = "provider_specific_fields"
_SIGNATURE_KEYS = ("signature", "data", "encrypted_content")


class Block(NamedTuple):
    carried: Carried
    text: str = ""
    call_id: str = ""


class Field(NamedTuple):
    """One of LiteLLM's fields, with the blocks in it."""

    path: str
    holder: JSONObject
    key: str
    blocks: list[Block]

    @property
    def holds_a_carrier(self) -> bool:
        value = self.holder[self.key]
        for member in value if isinstance(value, list) else [value]:
            texts = [member] if isinstance(member, str) else [text_at(member, key) for key in _SIGNATURE_KEYS]
            if any(map(is_carried, texts)):
                return True
        return False


def has_fields(message: JSONObject) -> bool:
    """A quick test, which spares most messages the walk."""
    if not _MESSAGE_KEYS.isdisjoint(message):
        return True
    calls = message.get("tool_calls")
    for call in calls if isinstance(calls, list) else ():
        function = call.get("function") if isinstance(call, dict) else None
        if isinstance(function, dict) and (_EXTRAS in call or _EXTRAS in function):
            return True
    return False


def fields_of(message: JSONObject, path: str) -> Iterator[Field]:
    """Yield the fields of the calls, and then the message's own. LiteLLM repeats a signature in several."""
    for index, call in objects(message, "tool_calls"):
        for suffix, owner in ("", call), (".function", call.get("function")):
            if isinstance(owner, dict) and (signature := text_at(owner, _EXTRAS, "thought_signature")):
                here = f"{path}.tool_calls[{index}]{suffix}.{_EXTRAS}.thought_signature"
                block = Block(Carried(GEMINI_NEXT, signature), call_id=text_at(call, "id"))
                yield Field(here, owner[_EXTRAS], "thought_signature", [block])
    for here, holder in (path, message), (f"{path}.{_EXTRAS}", message.get(_EXTRAS)):
        for key, read in _READERS.items():
            if isinstance(holder, dict) and holder.get(key):
                yield Field(f"{here}.{key}", holder, key, list(read(holder, key)))


def entries_in(message: JSONObject) -> list[JSONObject]:
    """Return an entry for each distinct block. A Gemini signature that names no call is the first call's."""
    blocks: dict[str, Block] = {}
    for _, call in objects(message, "tool_calls"):
        if signature := split_foreign(split(text_at(call, "id"))[0])[1]:
            blocks[signature] = Block(Carried(GEMINI_NEXT, signature), call_id=call["id"])
    for field in fields_of(message, ""):
        for block in field.blocks:
            blocks.setdefault(block.carried.signature or block.text, block)
    first_id = next((text_at(call, "id") for _, call in objects(message, "tool_calls")), "")
    is_first_signed = any(block.call_id == first_id for block in blocks.values())
    entries: list[JSONObject] = []
    for carried, text, call_id in blocks.values():
        if carried.signs_next_part and not (call_id or is_first_signed):
            call_id, is_first_signed = first_id, True
        is_unsigned = carried.prefix == CHAT or not carried.signature
        entries += [{"type": TEXT, "text": text}] if is_unsigned else entries_of(carried, text, call_id)
    return [entry | {"index": index} for index, entry in enumerate(entries)]


def add_fields(message: JSONObject) -> bool:
    """Repeat the signed entries in the fields that LiteLLM reads. Return True if any was not there yet.

    The entries stay, because LiteLLM passes them on to a router behind it.
    """
    present = {block.carried.signature for field in fields_of(message, "") for block in field.blocks} | {""}
    missing = [block for block in _blocks_in_entries(message) if block.carried.signature not in present]
    calls = {text_at(call, "id"): call for _, call in objects(message, "tool_calls")}
    for carried, text, call_id in missing:
        value = carried.signature
        if carried.signs_next_part and call_id and call_id in calls:
            _member(calls[call_id], _EXTRAS, dict)["thought_signature"] = value
        elif carried.signs_next_part:
            _member(_member(message, _EXTRAS, dict), "thought_signatures", list).append(value)
        elif carried.prefix == RESPONSES:
            summary = [{"type": "summary_text", "text": text}] if text else []
            item = {"type": "reasoning", "id": carried.item_id, "summary": summary, "encrypted_content": value}
            _member(message, "reasoning_items", list).append(item)
        elif carried.prefix == CLAUDE_REDACTED:
            _member(message, "thinking_blocks", list).append({"type": "redacted_thinking", "data": value})
        else:
            _member(message, "thinking_blocks", list).append({"type": "thinking", "thinking": text, "signature": value})
    return bool(missing)


def _blocks_in_entries(message: JSONObject) -> Iterator[Block]:
    """Yield the signed blocks of known issuers. A block's text may be in the unsigned entries before its signature."""
    earlier: list[Entry] = []
    for _, fields in objects(message, "reasoning_details"):
        try:
            entry = convert(fields, Entry)
        except MalformedError:
            continue
        if not entry.is_signed:
            earlier.append(entry)
            continue
        if (carried := carried_of(entry, fields)).family:
            pieces = [each.words for each in earlier if each.summary or each.index == entry.index]
            yield Block(carried, "".join(pieces) + entry.words, entry.id or "")
        earlier.clear()


def _member(holder: JSONObject, key: str, kind: type[T]) -> T:
    """Return the list or object under a key, after making one if the key holds anything else."""
    if not isinstance(member := holder.get(key), kind):
        member = holder[key] = kind()
    return member


def _thinking_blocks(holder: JSONObject, key: str) -> Iterator[Block]:
    """A client may have stored a block as it streamed: in pieces, the signature last."""
    pieces: list[str] = []
    for _, block in objects(holder, key):
        text = text_at(block, "thinking")
        if data := text_at(block, "data"):
            yield Block(Carried.parse(data) or Carried(CLAUDE_REDACTED, data))
        elif signature := text_at(block, "signature"):
            earlier = "".join(pieces)
            yield Block(_issued(signature), text if text == earlier else earlier + text)  # the last may repeat all
            pieces.clear()
        else:
            pieces.append(text)
    if any(pieces):
        yield Block(Carried(CHAT), "".join(pieces))


def _issued(signature: str) -> Carried:
    """LiteLLM also keeps Gemini's thoughts as thinking blocks, so only the shape can tell them from Claude's."""
    proof = provider_other_than("claude", signature)
    return Carried.parse(signature) or Carried(GEMINI if proof and proof.provider == "gemini" else CLAUDE, signature)


def _reasoning_items(holder: JSONObject, key: str) -> Iterator[Block]:
    for _, item in objects(holder, key):
        if value := text_at(item, "encrypted_content"):
            text = "\n\n".join(text_at(part, "text") for _, part in objects(item, "summary"))
            yield Block(Carried.parse(value) or Carried(RESPONSES, value, text_at(item, "id")), text)


def _thought_signatures(holder: JSONObject, key: str) -> Iterator[Block]:
    values = holder[key] if isinstance(holder[key], list) else []
    return (Block(Carried(GEMINI_NEXT, value)) for value in values if value and isinstance(value, str))


_READERS = {
    "thinking_blocks": _thinking_blocks,
    "reasoning_items": _reasoning_items,
    "thought_signatures": _thought_signatures,
}
_MESSAGE_KEYS = {*_READERS, _EXTRAS}
