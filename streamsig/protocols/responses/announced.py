"""Keep the text that an `added` event holds. Hosts put there all of a part, its beginning, or a copy of its deltas."""

from collections import deque

from streamsig.streams.budget import RECORD_BYTES, Budget


class Announced:
    """The texts of one list of parts, which wait until other events show whether they are needed."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self.parts: deque[tuple[int, str]] = deque()

    def add(self, index: int, text: str) -> None:
        if text and not (self.parts and index <= self.parts[-1][0]):
            self._budget.hold(RECORD_BYTES + len(text))
            self.parts.append((index, text))

    def take(self, up_to: float = float("inf"), following: str | None = "") -> list[tuple[int, str]]:
        """Return the texts to send before `following`, the first delta of part `up_to`, or None for its final text."""
        taken = []
        while self.parts and self.parts[0][0] <= up_to:
            index, text = self.parts.popleft()
            self._budget.release(RECORD_BYTES + len(text))
            if index < up_to or not (following is None or text.startswith(following) or following.startswith(text)):
                taken.append((index, text))
        return taken
