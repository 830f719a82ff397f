"""What a framer cuts a stream into."""

from collections.abc import Iterable
from typing import Protocol, TypeAlias

Frame: TypeAlias = tuple[bytes | None, bytes | None]
"""An event's JSON and the SSE bytes that it came in. It is a plain tuple because one is made for every token.

The JSON is None for comments and blank lines. The bytes are None for JSON that came outside SSE.
"""


class ErrorData(bytes):
    """The data of a frame that calls itself an error, in an `error:` line or as `event: error`. It may be any text."""


class Framing(Protocol):
    """Cuts one stream into frames. It raises a StreamsigError at a fault."""

    def sole_frame(self, chunk: bytes) -> bytes | None:
        """Return the data if `chunk` is exactly one SSE frame. Otherwise return None, and `feed` is called."""

    def feed(self, chunk: bytes) -> Iterable[Frame]:
        """Return the frames that `chunk` completes."""

    def close(self) -> Frame:
        """Return the last frame, if the end of input completes one."""

    @property
    def has_begun_event(self) -> bool:
        """True if the input so far ends inside an event."""


def without_line_ends(data: bytes) -> bytes:
    """Return indented JSON as one line, so that it fits in a frame."""
    return data.translate(None, b"\r\n")
