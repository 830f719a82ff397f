from typing import TypeAlias

Frame: TypeAlias = tuple[bytes | None, bytes | None]
"""An event's JSON and the SSE bytes that it came in. A plain tuple, because there is one for every token.

The JSON is None for comments and blank lines. The bytes are None for JSON that came outside SSE.
"""
