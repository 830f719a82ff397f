"""Restore the order of an assistant message, whose text, calls and reasoning Chat keeps in separate fields."""

from operator import attrgetter

from msgspec import Struct

from streamsig.conversation import Call, Part, Reasoning, Text
from streamsig.formats.jsonio import JSONObject
from streamsig.protocols.chat import details
from streamsig.protocols.chat.details import Before, Entry
from streamsig.provenance import call_ids
from streamsig.provenance.carried import CHAT, GEMINI_NEXT, RESPONSES, UNSIGNED, Carried
from streamsig.provenance.gemini_shape import is_sentinel
from streamsig.requests.fields import Fields
from streamsig.requests.parsing import typed

_START = Before()
_POSITION = attrgetter("before.text", "before.calls")
_ENTRIES = list[Entry]
_ENTRY_KEYS = set(Entry.__struct_fields__)


class Placed(Struct):
    """A part other than text, with its position among the message's text and calls."""

    part: Part
    before: Before
    image_id: str | None = None
    is_part_signature: bool = False  # a Gemini signature that belongs to a call, an image or text
    signed_id: str | None = None  # the id of that call or image


def reasoning_of(at: int, fragments: list[JSONObject], reasoning_content: str, request: Fields) -> list[Placed]:
    """Return the reasoning blocks in a message's `reasoning_details` and `reasoning_content`."""
    entries = _join_fragments(at, fragments) if fragments else []
    blocks: list[Placed] = []
    summaries: list[Entry] = []  # of a Responses item, whose ciphertext follows in an entry of its own
    for entry, fields in entries:
        carried = details.carried_of(entry, fields)
        is_carried_whole = carried.prefix == CHAT and carried.signature
        if not (is_carried_whole or fields.keys() <= _ENTRY_KEYS):
            request.known_part(fields, Entry, f"messages[{at}].reasoning_details")
        if carried is UNSIGNED and entry.summary:
            summaries.append(entry)
        elif carried.prefix == RESPONSES and summaries:
            text = "\n\n".join(summary.words for summary in summaries)
            blocks.append(_place(at, text, carried, summaries[0].before))
            summaries.clear()
        elif not is_sentinel(carried.signature) and (entry.words or carried is not UNSIGNED):
            blocks.append(_place(at, entry.words, carried, entry.before, entry.id))
    if summaries:
        blocks[:0] = [_place(at, summary.words, UNSIGNED, summary.before) for summary in summaries]

    unsigned = _text_outside_entries(reasoning_content, entries)
    if unsigned is None:
        request.note_once("content_dropped", f"messages[{at}].reasoning_content", "it rewords reasoning_details")
    elif unsigned and not (blocks and unsigned.isspace()):
        opening_blocks = sum(block.before == _START and not block.is_part_signature for block in blocks)
        blocks.insert(opening_blocks, _place(at, unsigned, UNSIGNED, _START))
    return blocks


def _place(at: int, text: str, carried: Carried, before: Before | None, part_id: str | None = None) -> Placed:
    return Placed(Reasoning(at, text, carried), before or _START, None, carried.signs_next_part, part_id)


def google_signature(at: int, signature: str | None, call_id: str | None, before: Before) -> list[Placed]:
    """Return the block, if any, for a signature in `extra_content`, which is where Google's Chat endpoint keeps it."""
    if not signature or is_sentinel(signature):
        return []
    return [_place(at, "", Carried.parse(signature) or Carried(GEMINI_NEXT, signature), before, call_id)]


def in_order(text: str, calls: list[Call], placed: list[Placed], request: Fields) -> list[Part]:
    """Return the message's parts in order. A signature that names a call or an image goes just before it."""
    signatures, others = _signatures_by_id(calls, placed, request)
    parts: list[Part] = []
    text_used = calls_used = 0
    for block in sorted(others, key=_POSITION):  # between one block and the next, text comes before calls
        if text_used < block.before.text and text_used < len(text):
            parts.append(Text(text[text_used : block.before.text]))
            text_used = block.before.text
        if calls_used < block.before.calls:
            parts += calls[calls_used : block.before.calls]
            calls_used = block.before.calls
        parts.append(block.part)
    if text_used < len(text):
        parts.append(Text(text[text_used:]))
    parts += calls[calls_used:]
    if not signatures:
        return parts

    image_ids = {id(block.part): block.image_id for block in others}
    signed: list[Part] = []
    for part in parts:
        if (part_id := _short(part.id) if type(part) is Call else image_ids.get(id(part))) in signatures:
            signed.append(signatures.pop(part_id))
        signed.append(part)
    return signed


def _signatures_by_id(
    calls: list[Call], placed: list[Placed], request: Fields
) -> tuple[dict[str | None, Reasoning], list[Placed]]:
    """Return the signature of each call or image that has one, and the other blocks."""
    signatures: dict[str | None, Reasoning] = {}  # one for each id, though `extra_content` may repeat an entry
    others, part_ids = [], None
    for block in placed:
        if type(signature := block.part) is Reasoning and block.is_part_signature and block.signed_id:
            part_ids = part_ids or {_short(call.id) for call in calls} | {each.image_id for each in placed}
            if (signed_id := _short(block.signed_id)) and signed_id in part_ids:
                if signatures.setdefault(signed_id, signature).carried != signature.carried:
                    problem = "a call has two different signatures"
                    request.note_once("signature_dropped", f"messages[{signature.at}]", problem)
                continue
        others.append(block)
    return signatures, others


def _short(call_id: str) -> str:
    """An entry may name its call with or without the id's suffix."""
    return call_ids.split(call_id)[0] if call_ids.MARK_START in call_id else call_id


def _text_outside_entries(reasoning_content: str, entries: list[tuple[Entry, JSONObject]]) -> str | None:
    """Return the reasoning that only `reasoning_content` holds: "B" if it is "ABC" and the entries are "A" and "C".

    Return None if it does not hold the entries' words in their order.
    """
    if not reasoning_content:
        return ""
    pieces, start = [], 0
    for entry, _ in entries:
        found = reasoning_content.find(entry.words, start)
        if found < 0:
            return None
        pieces.append(reasoning_content[start:found])
        start = found + len(entry.words)
    return "".join(pieces) + reasoning_content[start:]


def _join_fragments(at: int, fragments: list[JSONObject]) -> list[tuple[Entry, JSONObject]]:
    """Return each entry with its JSON. Some clients store an entry as it streamed: in pieces, the signature last."""
    place = f"messages[{at}].reasoning_details"
    runs: list[list[tuple[Entry, JSONObject]]] = []
    for entry, fields in zip(typed(fragments, _ENTRIES, place), fragments, strict=True):
        if runs and _continues(entry, first=runs[-1][0][0], last=runs[-1][-1][0]):
            runs[-1].append((entry, fields))
        else:
            runs.append([(entry, fields)])
    return [_merged(run, place) if len(run) > 1 else run[0] for run in runs]


def _continues(entry: Entry, first: Entry, last: Entry) -> bool:
    return not last.is_signed and entry.index == last.index and entry.type in (None, first.type)


def _merged(run: list[tuple[Entry, JSONObject]], place: str) -> tuple[Entry, JSONObject]:
    fields = {key: value for _, fragment in run for key, value in fragment.items() if value not in (None, "")}
    fields["summary" if "summary" in fields else "text"] = "".join(entry.words for entry, _ in run)
    return typed(fields, Entry, place), fields
