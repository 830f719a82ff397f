"""The record of what a translation left out or changed."""

from typing import Literal, TypeAlias

from msgspec import Struct

NoteCode: TypeAlias = Literal[
    "content_dropped",
    "content_moved",
    "content_added",
    "signature_dropped",
    "signature_reencoded",
    "sentinel_added",
    "setting_dropped",
    "setting_changed",
    "tool_dropped",
    "renamed",
    "ending",
    "more_notes",
]


class Note(Struct, frozen=True, gc=False):
    code: NoteCode
    place: str
    """A path in the request, or the block or field of the stream."""
    message: str

    def __str__(self) -> str:
        return f"{self.code} at {self.place}: {self.message}"
