"""Helpers for editing, in place, a request that keeps its protocol. Each protocol's `review` does the walking."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from msgspec import Struct

from streamsig.formats.jsonio import JSONObject
from streamsig.limits import DEFAULT_LIMITS
from streamsig.models import Traits
from streamsig.notes import NoteCode, Notes
from streamsig.provenance.carried import Carried
from streamsig.provenance.gemini_shape import SENTINEL
from streamsig.provenance.policy import Decision
from streamsig.requests.allowance import Allowance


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


@dataclass
class Review:
    """The state of one walk over a request."""

    policy: Judge
    traits: Traits
    sentinels: Sentinels = "none"
    strips_unsigned: bool = False
    notes: Notes = field(default_factory=Notes)
    is_changed: bool = False
    has_carriers: bool = False
    allowance: Allowance = field(default_factory=lambda: Allowance(DEFAULT_LIMITS))

    def judge(self, found: LocatedSignature) -> Decision | None:
        """Return the change to make, which is then noted, or None to leave the signature alone."""
        self.has_carriers |= found.is_carrier
        if found.is_carrier:
            self.allowance.admit_carrier(found.carried)
        decision = self.policy(found)
        if decision is None or (decision.action == "keep" and not found.is_carrier):
            return None
        self.is_changed = True
        note_decision(decision, found.carried, found.path, self.notes)
        return decision

    def change(self, code: NoteCode, path: str, message: str) -> None:
        self.is_changed = True
        self.notes.add(code, path, message)

    def wants_sentinel(self, is_current_turn: bool) -> bool:
        return self.sentinels == "every_step" or (self.sentinels == "current_turn" and is_current_turn)


def note_decision(decision: Decision, carried: Carried, place: str, notes: Notes) -> None:
    if decision.action == "reencode":
        notes.add("signature_reencoded", place, decision.reason)
    elif decision.action != "keep":
        notes.add("content_dropped" if carried.is_unsigned else "signature_dropped", place, decision.reason)


def first_call_signature(late_signature: str, place: str, notes: Notes) -> str:
    """Return the signature for a step's unsigned first call, which Gemini would reject.

    A signature that arrived after the step's last part belongs to that call. Without one, the sentinel stands in.
    """
    if not late_signature:
        notes.add("sentinel_added", place, "the first call has no signature")
    return late_signature or SENTINEL


def locate(path: str, value: str, native_prefix: str, item_id: str = "", first_call: bool = False) -> LocatedSignature:
    carried = Carried.parse(value)
    return LocatedSignature(path, carried or Carried(native_prefix, value, item_id), carried is not None, first_call)


def objects(holder: JSONObject, key: str) -> Iterator[tuple[int, JSONObject]]:
    """Yield each object in a list with its index. Anything else is skipped, and left for the upstream to reject."""
    members = holder.get(key)
    if isinstance(members, list):
        yield from ((index, member) for index, member in enumerate(members) if isinstance(member, dict))


def text_at(holder: object, *keys: str) -> str:
    """Return the string at a path of keys, or "" if there is none."""
    for key in keys:
        holder = holder.get(key) if isinstance(holder, dict) else None
    return holder if isinstance(holder, str) else ""


def remove(holder: JSONObject, key: str, indexes: set[int]) -> None:
    if indexes:
        holder[key] = [member for index, member in enumerate(holder[key]) if index not in indexes]
