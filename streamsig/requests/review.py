"""A pass over the signatures of a request that stays in its own protocol. Each protocol's `history` walks it."""

from collections.abc import Callable, Iterator
from typing import Literal, TypeAlias

from msgspec import Struct

from streamsig.formats.jsonio import JSONObject
from streamsig.models import Traits
from streamsig.notes import NoteCode, Notes
from streamsig.provenance.carried import CHAT, GEMINI, Carried
from streamsig.provenance.policy import Decision


class LocatedSignature(Struct, frozen=True):
    path: str
    carried: Carried
    is_carrier: bool
    """streamsig put it there; otherwise it is the protocol's own."""
    first_call: bool = False


Judge: TypeAlias = Callable[[LocatedSignature], Decision | None]
"""None leaves the value exactly as it is."""

Sentinels: TypeAlias = Literal["none", "current_turn", "every_step"]


class Finding(Struct, frozen=True):
    """A reason why an upstream would refuse a history, or, if it is not `is_fatal`, might."""

    path: str
    tier: Literal["sentinel", "shape", "replay", "pairing", "compatibility"]
    message: str
    is_fatal: bool = True


class Review:
    def __init__(
        self, judge: Judge, traits: Traits, *, sentinels: Sentinels = "none", strips_unsigned: bool = False
    ) -> None:
        self.traits = traits
        self.sentinels = sentinels
        """Which unsigned first calls get the sentinel even though no carrier is in the history."""
        self.strips_unsigned = strips_unsigned
        self.notes = Notes()
        self.is_changed = False
        self.has_carriers = False
        self._judge = judge

    def judge(self, found: LocatedSignature) -> Decision | None:
        """What to do with it, or None if nothing."""
        self.has_carriers |= found.is_carrier
        decision = self._judge(found)
        if decision is None or (decision.action == "keep" and not found.is_carrier):
            return None
        self.is_changed = True
        if decision.action != "keep":
            code: NoteCode = "signature_reencoded" if decision.is_kept else dropped_code(found.carried)
            self.notes.add(code, found.path, decision.reason)
        return decision

    def change(self, code: NoteCode, path: str, message: str) -> None:
        self.is_changed = True
        self.notes.add(code, path, message)


def dropped_code(carried: Carried) -> NoteCode:
    """Reasoning that was never signed loses no signature."""
    return "content_dropped" if carried.prefix in (GEMINI, CHAT) and not carried.signature else "signature_dropped"


def locate(path: str, value: str, native_prefix: str, item_id: str = "", first_call: bool = False) -> LocatedSignature:
    carried = Carried.parse(value)
    return LocatedSignature(path, carried or Carried(native_prefix, value, item_id), carried is not None, first_call)


def objects(holder: JSONObject, key: str) -> Iterator[tuple[int, JSONObject]]:
    """The objects in a list, by index. A request that stays in its protocol is the upstream's to validate."""
    members = holder.get(key)
    if isinstance(members, list):
        yield from ((index, member) for index, member in enumerate(members) if isinstance(member, dict))


def text_at(holder: object, *keys: str) -> str:
    """The string at a path of keys, or an empty one."""
    for key in keys:
        holder = holder.get(key) if isinstance(holder, dict) else None
    return holder if isinstance(holder, str) else ""


def remove(holder: JSONObject, key: str, indexes: set[int]) -> None:
    if indexes:
        holder[key] = [member for index, member in enumerate(holder[key]) if index not in indexes]
