from typing import TypeAlias

Frame: TypeAlias = tuple[bytes | None, bytes | None]
"""An event's JSON and the SSE bytes that it came in. A plain tuple, because there is one for every token.

The JSON is None for comments and blank lines. The bytes are None for JSON that came outside SSE.
"""


def without_line_ends(data: bytes) -> bytes:
    """Printed JSON on one line, so that it can go into a frame."""
    return data.translate(None, b"\r\n")
