"""Restore the order of an assistant message, whose text, calls and reasoning Chat keeps in separate fields."""

from msgspec import Struct

from streamsig.conversation import Call, Media, Part, Reasoning, Text
from streamsig.formats.jsonio import JSONObject
from streamsig.protocols.chat import details
from streamsig.protocols.chat.details import Before, Entry
from streamsig.provenance.carried import GEMINI_NEXT, RESPONSES, UNSIGNED, Carried
from streamsig.provenance.gemini_shape import is_sentinel
from streamsig.requests.parsing import typed

_START = Before()
_ENTRIES = list[Entry]


class Placed(Struct):
    part: Reasoning | Media
    before: Before
    id: str | None = None
    """An image's own, or that of the call or image which a signature signs."""


def reasoning_of(at: int, fragments: list[JSONObject], plain: str) -> list[Placed]:
    """`plain` is `reasoning_content`, which repeats the entries' text and adds whatever was unsigned."""
    blocks: list[Placed] = []
    summaries: list[Placed] = []  # waiting for their ciphertext
    for entry, fields in _whole_entries(at, fragments):
        if plain and entry.words:
            plain = plain.replace(entry.words, "", 1) if entry.words in plain else ""
        carried = details.carried_of(entry, fields)
        block = Placed(Reasoning(at, entry.words, carried), entry.before or _START, entry.id)
        if carried is UNSIGNED and entry.summary:
            summaries.append(block)
        elif carried.prefix == RESPONSES and summaries:
            text = "\n\n".join(summary.part.text for summary in summaries if isinstance(summary.part, Reasoning))
            blocks.append(Placed(Reasoning(at, text, carried), summaries[0].before))
            summaries.clear()
        elif not is_sentinel(carried.signature) and (entry.words or carried is not UNSIGNED):
            blocks.append(block)
    blocks = summaries + blocks
    if plain and (not blocks or not plain.isspace()):
        opening = sum(block.before == _START and not _signs_a_part(block) for block in blocks)
        blocks.insert(opening, Placed(Reasoning(at, plain, UNSIGNED), _START))
    return blocks


def in_order(text: str, calls: list[Call], placed: list[Placed]) -> list[Part]:
    """Where `before` does not say otherwise, reasoning comes first, then text, then calls."""
    signatures: dict[str | None, tuple[Part]] = {}
    free, part_ids = [], None
    for block in placed:
        if block.id and _signs_a_part(block):
            part_ids = part_ids or {part.id for part in calls} | {one.id for one in placed if type(one.part) is Media}
            if block.id in part_ids:
                signatures[block.id] = (block.part,)  # a client may hold it twice: here, and in extra_content
                continue
        free.append(block)
    if len(free) > 1:
        free.sort(key=lambda one: (one.before.text, one.before.calls))

    parts: list[Part] = []
    characters = count = 0
    for one in (*free, None):
        text_end, calls_end = (one.before.text, one.before.calls) if one else (len(text), len(calls))
        if text_end > characters and (piece := text[characters:text_end]):
            parts.append(Text(piece))
            characters = text_end
        for call in calls[count : max(calls_end, 0)]:
            parts += (*signatures.pop(call.id, ()), call)
            count += 1
        if one:
            parts += (*(signatures.pop(one.id, ()) if type(one.part) is Media else ()), one.part)
    return parts


def google_signature(at: int, signature: str | None, call_id: str | None, calls_before: Before) -> list[Placed]:
    """From `extra_content`, where Google's own Chat endpoint keeps it."""
    if not signature or is_sentinel(signature):
        return []
    return [
        Placed(Reasoning(at, "", Carried.parse(signature) or Carried(GEMINI_NEXT, signature)), calls_before, call_id)
    ]


def _signs_a_part(one: Placed) -> bool:
    return type(one.part) is Reasoning and one.part.carried.prefix == GEMINI_NEXT


def _whole_entries(at: int, fragments: list[JSONObject]) -> list[tuple[Entry, JSONObject]]:
    """Some clients store the stream's fragments as they came: one index, the signature last."""
    if not fragments:
        return []
    place = f"messages[{at}].reasoning_details"
    entries = typed(fragments, _ENTRIES, place)
    if len(entries) == 1:
        return [(entries[0], fragments[0])]
    runs: list[list[tuple[Entry, JSONObject]]] = []
    for entry, fields in zip(entries, fragments, strict=True):
        last = runs[-1][-1][0] if runs else None
        if last and not last.is_signed and last.index == entry.index and entry.type in (None, runs[-1][0][0].type):
            runs[-1].append((entry, fields))
        else:
            runs.append([(entry, fields)])
    return [_merged(run, place) if len(run) > 1 else run[0] for run in runs]


def _merged(run: list[tuple[Entry, JSONObject]], place: str) -> tuple[Entry, JSONObject]:
    fields = {key: value for _, fragment in run for key, value in fragment.items() if value not in (None, "")}
    fields["summary" if "summary" in fields else "text"] = "".join(entry.words for entry, _ in run)
    return typed(fields, Entry, place), fields
