"""Repair a stream that was copied from a terminal or a web page.

SSE skips a line that it does not know, so colours and indentation would otherwise lose events silently.
"""

import re
from collections.abc import Iterable, Iterator

_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_INDENT = re.compile(r'\A[ \t]++(?=data:|event:|\{")')
_NEW_DATA = re.compile(r"data: ?(\{|\[DONE])")


def repaired(lines: Iterable[str]) -> Iterator[str]:
    """Remove colours and indentation, and restore the blank lines that a printing loop left out between events."""
    has_name = has_object = False  # what the current event holds so far
    for pasted in lines:
        line = _INDENT.sub("", _COLOUR.sub("", pasted))
        is_name = line.startswith("event:")
        is_new_event = has_object and ((is_name and has_name) or _NEW_DATA.match(line))
        if is_new_event:
            yield "\n"
        if is_new_event or line == "\n":
            has_name = has_object = False
        has_name |= is_name
        if line.startswith("data:"):
            has_object = line.rstrip().endswith("}")
        yield line
