"""Take the suffixes off a history's call ids, and find the places of the reasoning blocks that they carry."""

import sys
from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import accumulate, groupby
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct

from streamsig.conversation import Call, Message, Part, Reasoning, Result, Text
from streamsig.errors import SignatureError
from streamsig.models import Traits
from streamsig.notes import Notes
from streamsig.provenance import call_ids
from streamsig.provenance.call_ids import MARK_START, IdBlock
from streamsig.provenance.carried import GEMINI_NEXT, Carried
from streamsig.provenance.gemini_shape import is_sentinel
from streamsig.requests.parsing import Allowance

OVERRULED = "the usual field overrules a block in a call's id"

_AFTER_ALL_TEXT = sys.maxsize


class IdUse(Struct):
    """One place where a history names a call: the call itself, or something that refers to it."""

    path: str
    id: str
    is_call: bool
    blocks: list[IdBlock] = []


def shorten_ids(uses: list[IdUse], notes: Notes, allowance: Allowance) -> None:
    """Take the suffix off each id, and give its blocks to the call. The uses must be in the history's order."""
    calls: dict[str, tuple[IdUse, str]] = {}  # the latest call of each id, with its suffix
    by_stem: dict[str, tuple[IdUse, str]] = {}  # the same, for an id that was cut one or two characters into the mark
    for use in uses:
        use.id, suffix = call_ids.split(use.id)
        stem = use.id.rstrip("_")
        if use.is_call:
            calls[use.id] = by_stem[stem] = use, suffix
        call, calls_suffix = calls.get(use.id) or by_stem.get(stem) or (use, "")
        if call.id != use.id and (suffix or calls_suffix):
            notes.add("renamed", use.path, "a call and its result differ in what is left of the id's suffix")
            call.id = use.id = call.id if calls_suffix else use.id
        # A result repeats its call's suffix, so it is read only if the call's own copy was cut.
        if suffix and (use is call or not (call.blocks or suffix == calls_suffix)):
            try:
                call.blocks = call_ids.blocks_in(suffix, allowance.admit)
            except SignatureError as error:
                notes.add("signature_dropped", use.path, error.message)
        elif suffix != calls_suffix and suffix and call.blocks:
            notes.add("signature_dropped", use.path, "the suffix of this id differs from its call's, which is used")


class Member(Struct, kw_only=True):
    """What placing needs to know of one part, block or item of a step."""

    text_length: int = 0
    is_call: bool = False
    blocks: list[IdBlock] | None = None
    """Those in the call's id."""
    signature: str = ""
    """If the member is reasoning, the signature that came back with it."""
    part_signature: str = ""
    """If the member is a call or text, the Gemini signature that came back for it."""


class Placement(NamedTuple):
    position: int
    """The index of the member that the block goes before, or inside."""
    offset: int
    """How many characters of that member's text come first."""
    block: IdBlock


def place_blocks(step: list[Member], traits: Traits) -> tuple[list[Placement], list[Carried]]:
    """Return the blocks in a step's ids that must be put back, with their places, and those that are overruled.

    A client may also return reasoning in its protocol's usual field, and that field wins. A block that came back there
    needs no place. A block is overruled if the field holds other reasoning in its stead.
    """
    on_parts = {member.part_signature for member in step} - {""}
    has_other_thoughts = _has_other_thoughts(step)
    placed, overruled = [], []
    for placement in _original_places(step, traits):
        carried, rival = placement.block.carried, step[placement.position].part_signature
        if carried.signs_next_part and carried.signature in on_parts:
            continue
        is_part_signed = bool(rival) and not placement.offset and not is_sentinel(rival)
        if not (is_part_signed if carried.signs_next_part else has_other_thoughts):
            placed.append(placement)
        elif carried.signature:
            overruled.append(carried)
    return placed, overruled


def _has_other_thoughts(step: list[Member]) -> bool:
    """True if a signed thought that no id holds stands before a call whose id holds blocks."""
    in_ids = {block.carried.signature for member in step for block in member.blocks or ()}
    last_long_id = max((index for index, member in enumerate(step) if member.blocks), default=0)
    return any(member.signature and member.signature not in in_ids for member in step[:last_long_id])


def _original_places(step: list[Member], traits: Traits) -> Iterator[Placement]:
    """Yield where each block stood in the answer, except for the thoughts that the client has returned itself.

    A block stood after the previous call and the previous block, and it records how much text came before it.
    """
    returned = {member.signature: index for index, member in enumerate(step) if member.signature}
    text_before = [0, *accumulate(member.text_length for member in step)]  # for each member
    calls = [index for index, member in enumerate(step) if member.is_call]
    position = 0
    for call in calls:
        blocks = step[call].blocks or []
        for block in blocks:
            signature, signs_part = block.carried.signature, block.carried.signs_next_part
            if signature in returned and not signs_part:
                position = max(position, min(returned[signature] + 1, call))
                continue
            wanted = min(block.text_before, text_before[call])
            if signs_part and block is blocks[-1] and call == calls[0] and traits.needs_call_signature:
                wanted = text_before[call]  # such a model always signs this call, and the client may have added text
            while position < call and text_before[position + 1] <= wanted:
                if text_before[position] == wanted and not signs_part:
                    break  # a thought stays before members without text, but a part's signature must touch its part
                position += 1
            yield Placement(position, max(wanted - text_before[position], 0), block)
        position = call + 1


def restore(messages: list[Message], history_field: str, traits: Traits, notes: Notes, allowance: Allowance) -> None:
    """Shorten the ids of a conversation in place, and put their blocks among the parts of each step."""
    ids = []
    for message in messages:
        for part in message.parts:
            if type(part) is Call:
                ids.append(part.id)
            elif type(part) is Result:
                ids.append(part.call_id)
    if not ids:
        _shorten_quoted_ids(messages, history_field, notes)
    if MARK_START not in " ".join(ids):
        return
    named = [part for message in messages for part in message.parts if type(part) is Call or type(part) is Result]
    pairs = zip(named, ids, strict=True)
    uses = [IdUse(f"{history_field}[{part.at}]", given, type(part) is Call) for part, given in pairs]
    shorten_ids(uses, notes, allowance)
    blocks: dict[int, list[IdBlock]] = {}  # by the identity of the call
    for part, use in zip(named, uses, strict=True):
        short, signature = call_ids.split_foreign(use.id)
        if type(part) is Result:
            part.call_id = short
        else:
            part.id = short
            blocks[id(part)] = use.blocks
            if signature and all(block.carried.signature != signature for block in use.blocks):
                use.blocks.append(IdBlock(Carried(GEMINI_NEXT, signature), "", _AFTER_ALL_TEXT))
    for _, run in groupby(messages, attrgetter("role")):
        step = list(run)
        if any(blocks.get(id(part)) for message in step for part in message.parts):
            _restore_step(step, blocks, traits, history_field, notes)


def _shorten_quoted_ids(messages: list[Message], history_field: str, notes: Notes) -> None:
    """Some clients replay calls as text, ids and all. The model would pay for each suffix, and could not read it."""
    has_quoted = False  # until the assistant's text quotes an id, one in the user's text is the user's own
    for message in messages:
        if not (has_quoted or message.role == "assistant"):
            continue
        for part in message.parts:
            if type(part) is Text and call_ids.MARK in part.text:
                given, part.text = part.text, call_ids.without_suffixes(part.text)
                has_quoted |= part.text != given
    if has_quoted:
        notes.add("signature_dropped", history_field, "calls came back as text, so their ids lost their suffixes")


def _restore_step(
    step: list[Message], blocks: dict[int, list[IdBlock]], traits: Traits, history_field: str, notes: Notes
) -> None:
    parts = [part for message in step for part in message.parts]
    found, overruled = place_blocks(list(_members(parts, blocks)), traits)
    at = next(part.at for part in parts if type(part) is Call and blocks[id(part)])
    if overruled:
        notes.add("signature_dropped", f"{history_field}[{at}]", OVERRULED)
    by_part: dict[int, list[Placement]] = defaultdict(list)
    for placement in found:
        by_part[id(parts[placement.position])].append(placement)
    repeated = deque(text for placement in found if (text := placement.block.text.strip()))
    for message in step:
        restored: list[Part] = []
        for part in message.parts:
            restored += _blocks_before(part, by_part[id(part)], at)
            if not (found and _only_repeats(part, repeated)):
                restored.append(part)
        message.parts = restored


def _members(parts: list[Part], blocks: dict[int, list[IdBlock]]) -> Iterator[Member]:
    waiting = ""  # the signature of the next part
    for part in parts:
        if type(part) is not Reasoning:
            length, is_call = len(part.text) if type(part) is Text else 0, type(part) is Call
            yield Member(text_length=length, is_call=is_call, blocks=blocks.get(id(part)), part_signature=waiting)
            waiting = ""
        elif part.carried.signs_next_part:
            waiting = part.carried.signature
            yield Member()
        else:
            yield Member(signature=part.carried.signature)


def _blocks_before(part: Part, placed: list[Placement], at: int) -> list[Part]:
    """Return the blocks, with the pieces of the part's text that come before them. The part keeps the rest."""
    parts: list[Part] = []
    used = 0
    for _, offset, block in placed:
        if type(part) is Text and offset > used:
            parts.append(Text(part.text[used:offset]))
            used = offset
        parts.append(Reasoning(at, block.text, block.carried))
    if type(part) is Text:
        part.text = part.text[used:]
    return parts


def _only_repeats(part: Part, texts: deque[str]) -> bool:
    """Remove the restored texts from reasoning that came back unsigned. Return True if nothing else is left of it."""
    if not (type(part) is Reasoning and part.carried.is_unsigned):
        return False
    pieces, start = [], 0
    while texts and (found := part.text.find(texts[0], start)) >= 0:
        pieces.append(part.text[start:found])
        start = found + len(texts.popleft())
    part.text = "".join(pieces) + part.text[start:]
    return not part.text.strip()
