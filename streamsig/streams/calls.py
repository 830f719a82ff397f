"""A tool call on its way through a stream."""

from streamsig.events import CallStart
from streamsig.formats.object_check import SURELY_SHORT, ObjectCheck
from streamsig.limits import Limits
from streamsig.streams.repairs import Repair

_UNNAMED = CallStart("", "")


class StreamedCall:
    """A decoder's handle on a call. It knows whether the arguments are a JSON object, without keeping them."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self.start = _UNNAMED
        self.signature = ""  # Gemini's
        self.size = 0
        self.has_lone_braces = False
        """True if `{}` came first. It is not sent or counted yet, because it may be a placeholder."""
        self.first_hash = 0  # of the first fragment, to see whether the second repeats it
        self.repair: Repair | None = None
        self.ended = False
        self.was_cut = False  # nothing showed that it was finished, so it must not get `{}`
        self.waiting: list[str] | None = []
        """The arguments that arrived before the call could open, or None once it has."""
        self._check: ObjectCheck | None = ObjectCheck(limits)
        self._checksum: int | None = None

    def add(self, text: str) -> None:
        self.size += len(text)
        if self._check:
            self._check.add(text)

    def opening_in(self, text: str) -> str:
        """Return what begins the arguments: `text` less a leading `{}`, which may be a placeholder, unless blank."""
        if text.lstrip().startswith("{}"):
            self.has_lone_braces, text = True, text.lstrip().removeprefix("{}")
        self.first_hash = hash(text)
        return "" if text.isspace() else text

    def end_repair(self, is_cut: bool) -> str:
        """Return the arguments that a repair still holds."""
        repair, self.repair = self.repair, None
        return repair.end(is_cut) if repair else ""

    def trust(self, text: str) -> None:
        """Skip the check, because `text` is all the arguments and we wrote it from a parsed object."""
        self._check, self._checksum = None, hash(text)

    def is_balanced(self) -> bool:
        """Return True if no more arguments can follow."""
        return self._check is None or self._check.is_balanced()

    def checksum(self) -> int | None:
        """Return a number that identifies the arguments, or None if they are not a JSON object."""
        if not self.size:
            return 0
        return self._check.checksum() if self._check else self._checksum

    def has_object(self) -> bool:
        """Return True if the arguments so far are a JSON object, even an empty one."""
        return self.checksum() is not None if self.size else self.has_lone_braces

    def settle(self) -> bool:
        """Free the check, and return True if the arguments are empty or a JSON object."""
        self._checksum, self._check = self.checksum(), None
        return self._checksum is not None

    def settle_if_complete(self) -> bool:
        """Free the check and return True if the arguments are a JSON object. Otherwise more of them may follow."""
        if (checksum := self.checksum()) is not None:
            self._checksum, self._check = checksum, None
        return checksum is not None

    def has_same_arguments(self, other: "StreamedCall") -> bool:
        is_complete = not self.size or self.is_balanced()
        return is_complete and (checksum := self.checksum()) is not None and checksum == other.checksum()

    def is_repeated_by(self, text: str) -> bool:
        """Return True if `text` is the same JSON object as the arguments."""
        return (checksum := self.checksum()) is not None and checksum == self._checksum_of(text)

    def contradicts(self, text: str) -> bool:
        """Return True if the arguments and `text` are both objects with members, and are known to differ."""
        # A long object's checksum depends on its spacing and escapes, so another length proves nothing.
        is_comparable = len(text) == self.size or max(len(text), self.size) <= SURELY_SHORT
        if not (self.size and is_comparable) or text.strip() == "{}":
            return False
        checksums = {self.checksum(), self._checksum_of(text)}
        return None not in checksums and len(checksums) == 2

    def _checksum_of(self, text: str) -> int | None:
        check = ObjectCheck(self._limits)
        check.add(text)
        return check.checksum()
