"""How much one stream may hold back."""

from streamsig.limits import Limits

RECORD_BYTES = 320
"""The memory that a small object costs. It is charged for each one, so that many empty ones reach the limit too."""


class Budget:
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
    """Text gathered from deltas. It is kept as bytes, because a list of short strings takes ten times the memory.

    The text must fit in what the budget has left, but is not charged to it. A caller that keeps it must charge it.
    """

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
