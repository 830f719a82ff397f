"""What one websocket holds: the whole history of each lane's last answer, even if no store may keep it."""

from msgspec import Struct

from streamsig.formats.jsonio import dumps, loads
from streamsig.gateway.stored.turns import History
from streamsig.limits import UNLIMITED, Limits
from streamsig.streams.context import RECORD_BYTES


class _Held(Struct, frozen=True):
    answer_id: str
    items: bytes
    base: str
    size: int


class Lanes:
    """Past `max_held_bytes`, the lanes that answered longest ago are forgotten."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._held: dict[str, _Held] = {}
        self._lanes: dict[str, str] = {}  # by the id of the answer that each holds
        self.size = 0

    def history(self, answer_id: str) -> History | None:
        held = self._held[self._lanes[answer_id]] if answer_id in self._lanes else None
        return History(loads(held.items, UNLIMITED), held.base) if held else None

    def hold(self, lane: str, answer_id: str, history: History) -> None:
        self.evict(answer_id)
        self._forget(lane)
        items = dumps(history.items)
        held = _Held(answer_id, items, history.base, RECORD_BYTES + len(lane) + len(answer_id) + len(items))
        if held.size <= self._limits.max_held_bytes:
            self._held[lane], self._lanes[answer_id] = held, lane
            self.size += held.size
        while self.size > self._limits.max_held_bytes:
            self._forget(next(iter(self._held)))

    def evict(self, answer_id: str) -> None:
        if answer_id in self._lanes:
            self._forget(self._lanes[answer_id])

    def _forget(self, lane: str) -> None:
        if held := self._held.pop(lane, None):
            del self._lanes[held.answer_id]
            self.size -= held.size


class SocketTurn(Struct, frozen=True):
    """What a request that came over a websocket has beyond its body."""

    lanes: Lanes
    lane: str
    is_warm_up: bool
    """True if the client wants no output, and only an id for its input."""
