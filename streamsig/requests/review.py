"""Helpers for editing, in place, a request that keeps its protocol. Each protocol's `native.py` walks it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from msgspec import Struct

from streamsig.conversation import MADE_UP_MARK
from streamsig.formats.access import text_at
from streamsig.formats.jsonio import JSONObject
from streamsig.limits import DEFAULT_LIMITS
from streamsig.models import Traits
from streamsig.notes import NoteCode, Notes
from streamsig.provenance.call_ids import MARK_START, IdBlock, split_foreign
from streamsig.provenance.carried import GEMINI_NEXT, HOSTED, Carried
from streamsig.provenance.gemini_shape import SENTINEL
from streamsig.provenance.policy import Decision
from streamsig.requests.long_ids import OVERRULED, IdUse, Member, Placement, place_blocks, shorten_ids
from streamsig.requests.parsing import Allowance

_MISSING = "the client did not return the reasoning, so "
MADE_UP_SEARCH = "streamsig made this record of a search for the client alone"

SEARCH_TYPES = ("server_tool_use", "web_search_tool_result", "web_fetch_tool_result", "web_search_call")


class LocatedSignature(Struct, frozen=True):
    path: str
    carried: Carried
    is_carrier: bool
    """True if streamsig put it there, False if it is the protocol's own."""
    first_call: bool = False


Judge: TypeAlias = Callable[[LocatedSignature], Decision | None]
"""Returning None leaves the value exactly as it is."""

Sentinels: TypeAlias = Literal["none", "current_turn", "every_step"]
"""Which unsigned first calls get the sentinel, even if the history holds no carrier."""


class Finding(Struct, frozen=True):
    """A reason why an upstream would reject a history. If `is_fatal` is False, it only might."""

    path: str
    tier: Literal["sentinel", "shape", "replay", "pairing", "compatibility"]
    message: str
    is_fatal: bool = True


class IdSlot(Struct, gc=False):
    """Where a request's JSON names a call."""

    path: str
    """The path of `holder`."""
    holder: JSONObject
    key: str
    is_call: bool


@dataclass
class Review:
    """The state of one walk over a request."""

    policy: Judge
    traits: Traits
    sentinels: Sentinels = "none"
    strips_unsigned: bool = False
    may_use_betas: bool = True
    """False if the request may be sent without the header that a beta field needs."""
    replaces_compaction: bool = False
    """True if the upstream has no compaction of its own, so that a request for one must ask for a summary."""
    is_summary: bool = False
    """True once such a request was found and changed."""
    echo: JSONObject = field(default_factory=dict)
    """The members of that request which the summary repeats."""
    notes: Notes = field(default_factory=Notes)
    is_changed: bool = False
    has_carriers: bool = False
    has_search: bool = False
    """True once a search that streamsig carried or made was found."""
    allowance: Allowance = field(default_factory=lambda: Allowance(DEFAULT_LIMITS))
    _id_paths: dict[Carried, str] = field(default_factory=dict)  # the id that held each block which may go upstream

    def judge(self, found: LocatedSignature) -> Decision | None:
        """Return the change to make, which is then noted, or None to leave the signature alone."""
        if found.is_carrier:
            self.has_carriers = True
            self.has_search |= found.carried.prefix == HOSTED
            self.allowance.admit_carrier(found.carried)
        decision = self.policy(found)
        if decision is None or (decision.action == "keep" and not found.is_carrier):
            return None
        self.is_changed = True
        note_decision(decision, found.carried, found.path, self.notes)
        return decision

    def shorten_ids(self, slots: Iterable[IdSlot]) -> dict[int, list[IdBlock]]:
        """Take the suffixes off the ids. Return the blocks that may go upstream, by the identity of their call.

        A call whose blocks were all dropped is there too, with none.
        """
        named = [slot for slot in slots if isinstance(slot.holder.get(slot.key), str)]
        if MARK_START not in " ".join([slot.holder[slot.key] for slot in named]):
            return {}
        uses = [IdUse(f"{slot.path}.{slot.key}", slot.holder[slot.key], slot.is_call) for slot in named]
        shorten_ids(uses, self.notes, self.allowance)
        carried: dict[int, list[IdBlock]] = {}
        foreign: set[str] = set()  # LiteLLM's ids, which stay unless their signature must go
        for slot, use in zip(named, uses, strict=True):
            holder, key, is_call = slot.holder, slot.key, slot.is_call
            short, signature = split_foreign(use.id)
            if is_call and signature and self.judge(LocatedSignature(use.path, Carried(GEMINI_NEXT, signature), False)):
                foreign.add(use.id)
            shortened = short if use.id in foreign else use.id
            if shortened != holder[key] or use.blocks:
                holder[key], self.is_changed, self.has_carriers = shortened, True, True
                kept = [kept for block in use.blocks if (kept := self._judge_block(block, use.path))]
                if is_call:
                    carried[id(holder)] = kept
        return carried

    def _judge_block(self, block: IdBlock, path: str) -> IdBlock | None:
        decision = self.judge(LocatedSignature(path, block.carried, is_carrier=True))
        if not (decision and decision.is_kept):
            return None
        carried = Carried(block.carried.prefix, decision.signature, block.carried.item_id)
        self._id_paths[carried] = path
        return block._replace(carried=carried)

    def place_blocks(self, step: list[Member]) -> list[Placement]:
        """Return the places of the blocks in a step's ids, and note those that the usual field overrules."""
        found, overruled = place_blocks(step, self.traits)
        self.note_overruled(overruled)
        return found

    def note_overruled(self, lost: Iterable[Carried]) -> None:
        """Add one note for each id that held any of these blocks."""
        for path in dict.fromkeys(self._id_paths[carried] for carried in lost):
            self.notes.add("signature_dropped", path, OVERRULED)

    def change(self, code: NoteCode, path: str, message: str, is_routine: bool = False) -> None:
        self.is_changed = True
        self.notes.add(code, path, message, is_routine)

    def wants_sentinel(self, is_current_turn: bool) -> bool:
        return self.sentinels == "every_step" or (self.sentinels == "current_turn" and is_current_turn)


def note_decision(decision: Decision, carried: Carried, place: str, notes: Notes) -> None:
    if decision.action == "reencode":
        notes.add("signature_reencoded", place, decision.reason, is_routine=True)
    elif decision.action != "keep" and carried.is_unsigned:  # no client could have sent it in a better form
        notes.add("content_dropped", place, decision.reason, is_routine=True)
    elif decision.action != "keep":
        notes.add("signature_dropped", place, decision.reason)


def note_missing(place: str, consequence: str, notes: Notes, is_routine: bool = False) -> None:
    notes.add("signature_missing", place, _MISSING + consequence, is_routine)


def first_call_signature(late_signature: str, place: str, notes: Notes, is_routine: bool = False) -> str:
    """Return the signature for a step's unsigned first call, which Gemini would reject.

    A signature that arrived after the step's last part belongs to that call. Without one, the sentinel stands in.
    Its note is routine if the caller has another for any signature that was lost.
    """
    if not late_signature:
        notes.add("sentinel_added", place, "the first call has no signature", is_routine)
    return late_signature or SENTINEL


def locate(path: str, value: str, native_prefix: str, item_id: str = "", first_call: bool = False) -> LocatedSignature:
    carried = Carried.parse(value)
    return LocatedSignature(path, carried or Carried(native_prefix, value, item_id), carried is not None, first_call)


def is_made_up_search(fields: JSONObject) -> bool:
    """True for a block or an item that streamsig made, to show a client the search that another upstream ran."""
    is_search = fields.get("type") in SEARCH_TYPES
    return is_search and MADE_UP_MARK in (text_at(fields, "tool_use_id") or text_at(fields, "id"))
