"""The record of what a translation left out or changed."""

from typing import Literal, TypeAlias

from msgspec import Struct

NoteCode: TypeAlias = Literal[
    "content_dropped",
    "content_moved",
    "content_added",
    "signature_dropped",
    "signature_missing",
    "signature_reencoded",
    "sentinel_added",
    "setting_dropped",
    "setting_changed",
    "tool_dropped",
    "renamed",
    "mended",
    "ending",
    "more_notes",
]


class Note(Struct, frozen=True):
    code: NoteCode
    place: str
    """A path in the request, or the block or field of the stream."""
    message: str
    is_routine: bool = False
    """True if agents send this with every request, and leaving it out does not change the answer."""

    def __str__(self) -> str:
        return f"{self.code} at {self.place}: {self.message}"


class Notes(list[Note]):
    """Collects notes. After `most` of them it adds a last `more_notes` note, which bounds a stream's memory."""

    def __init__(self, most: int | None = None) -> None:
        self._most = most

    def add(self, code: NoteCode, place: str, message: str, is_routine: bool = False) -> None:
        if self._most is None or len(self) < self._most:
            self.append(Note(code, place, message, is_routine))
        elif len(self) == self._most:
            self.append(Note("more_notes", "stream", "further notes are not kept, so that memory stays flat"))
