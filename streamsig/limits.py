"""Bounds on what input can make streamsig hold."""

from msgspec import Struct

from streamsig.errors import LimitError, UsageError

_MIB = 1024 * 1024
_DEEPEST = 400  # the JSON libraries recurse, and Python's stack is 1,000 frames


class Limits(Struct, frozen=True, kw_only=True):
    max_event_bytes: int = 64 * _MIB
    """One event, a response that is not streamed, or a run of comments between two events."""
    max_held_bytes: int = 64 * _MIB
    """Everything kept back because the client's protocol cannot take it yet, or needs it repeated."""
    max_request_bytes: int = 64 * _MIB
    max_json_depth: int = 200
    max_json_values: int = 4_000_000
    """In one event or request. Parsed, a value of two bytes can take a hundred."""

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            if getattr(self, name) < 1:
                raise UsageError(f"Limits.{name} must be positive")
        if self.max_json_depth > _DEEPEST:
            raise UsageError(f"Limits.max_json_depth can be at most {_DEEPEST}")

    def exceeded(self, name: str, what: str) -> LimitError:
        return LimitError(f"{what} exceeds the limit {name}={getattr(self, name)}")

    def too_deep(self) -> LimitError:
        return self.exceeded("max_json_depth", "the nesting of the JSON")

    def too_many_values(self) -> LimitError:
        return self.exceeded("max_json_values", "the number of values in the JSON")


DEFAULT_LIMITS = Limits()
UNLIMITED = Limits(**dict.fromkeys(Limits.__struct_fields__, 2**62) | {"max_json_depth": _DEEPEST})
"""For reading our own output, which wraps and repeats input that has been checked."""

RECORD_BYTES = 320
"""What a small object and its place in a container cost, so that many empty ones reach the limit too."""


class Budget:
    """What one stream may still hold."""

    __slots__ = ("_limits", "left")

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self.left = limits.max_held_bytes

    def hold(self, size: int) -> None:
        self.left -= size
        if self.left < 0:
            raise self._limits.exceeded("max_held_bytes", "the data held back from the client")

    def release(self, size: int) -> None:
        self.left += size


class HeldText:
    """Text gathered from deltas. As bytes, because a list of short strings takes ten times the room.

    It may use what the budget has left. Whoever takes the text and keeps it must charge for it.
    """

    __slots__ = ("_budget", "_data")

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._data = bytearray()

    def add(self, text: str) -> None:
        self._data += text.encode("utf-8", "surrogatepass")
        if len(self._data) > self._budget.left:
            self._budget.hold(len(self._data))

    def take(self) -> str:
        """Return the text and forget it."""
        text = self._data.decode("utf-8", "surrogatepass")
        self._data.clear()
        return text
