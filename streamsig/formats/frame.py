"""What a framer cuts a stream into."""

from typing import TypeAlias

Frame: TypeAlias = tuple[bytes | None, bytes | None]
"""An event's JSON and the SSE bytes that it came in. It is a plain tuple because one is made for every token.

The JSON is None for comments and blank lines. The bytes are None for JSON that came outside SSE.
"""


class ErrorData(bytes):
    """The data of a frame that calls itself an error, in an `error:` line or as `event: error`. It may be any text."""


def without_line_ends(data: bytes) -> bytes:
    """Return indented JSON as one line, so that it fits in a frame."""
    return data.translate(None, b"\r\n")
