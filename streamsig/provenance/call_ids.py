"""Carriers in a call's id, for clients that keep nothing else of a message but its text and calls.

The stored format is `<id>__ss_<unpadded base64url of JSON [[carrier, text, characters of answer before it], ...]>`.
"""

import base64
import re
from collections.abc import Callable, Sequence
from typing import Annotated, NamedTuple

from msgspec import Meta

from streamsig.errors import SignatureError, StreamsigError
from streamsig.formats.conform import convert
from streamsig.formats.jsonio import dumps, loads
from streamsig.provenance.carried import Carried
from streamsig.provenance.packing import decode_base64

MARK = "__ss_"
FOREIGN_MARK = "__thought__"
"""LiteLLM puts this in a call's id, followed by the call's Gemini signature."""
MARK_START = "__"
"""An id without these characters has no suffix of either kind."""

_CUT_MARK = re.compile(r"__ss?\Z")  # a shorter piece of the mark is also how some real ids end
_NAMED_AFTER_TOOL = re.compile(r"functions\.[\w.-]+:\d+")  # Kimi's ids hold a tool's name, which may hold a mark
_IN_TEXT = re.compile(MARK + r"(W1si[A-Za-z0-9_-]+)")  # the JSON starts with [["
_ROWS = list[tuple[str, str, Annotated[int, Meta(ge=0)]]]


class IdBlock(NamedTuple):
    """One reasoning block in an id."""

    carried: Carried
    text: str
    text_before: int
    """How many characters of the answer's text came before the block."""


def with_blocks(call_id: str, blocks: Sequence[IdBlock]) -> str:
    """Return the id with the blocks as its suffix, or unchanged if there are none."""
    if not blocks:
        return call_id
    rows = [(block.carried.value, block.text, block.text_before) for block in blocks]
    return call_id + MARK + base64.urlsafe_b64encode(dumps(rows)).decode().rstrip("=")


def split(call_id: str) -> tuple[str, str]:
    """Return the id that the upstream knows, and the suffix with its mark. The suffix may be damaged, or empty."""
    start = call_id.find(MARK)
    if start < 0 and (cut := _CUT_MARK.search(call_id)):
        start = cut.start()
    if start < 0 or _NAMED_AFTER_TOOL.fullmatch(call_id):
        return call_id, ""
    return call_id[:start], call_id[start:]


def split_foreign(call_id: str) -> tuple[str, str]:
    """Return the id without LiteLLM's suffix, and the signature in that suffix, if any."""
    if _NAMED_AFTER_TOOL.fullmatch(call_id):
        return call_id, ""
    short, _, signature = call_id.partition(FOREIGN_MARK)
    return short, signature


def without_suffixes(text: str) -> str:
    """Return a text that quotes long ids with their suffixes removed. Anything that only resembles one stays."""

    def shortened(match: re.Match[str]) -> str:
        try:
            is_suffix = decode_base64(match[1]).endswith(b"]]")
        except SignatureError:
            is_suffix = False
        return "" if is_suffix else match[0]

    return _IN_TEXT.sub(shortened, text)


def blocks_in(suffix: str, admit: Callable[[bytes], None] | None = None) -> list[IdBlock]:
    """Return a suffix's blocks. `admit` is given its JSON before that is parsed, and may raise LimitError."""
    damaged = SignatureError("the suffix of a call's id is damaged, or was cut short")
    try:
        document = decode_base64(suffix.rpartition(MARK)[2])  # with two gateways in a row, the outer one's is last
    except SignatureError:
        raise damaged from None
    if admit:
        admit(document)
    try:
        rows = convert(loads(document), _ROWS)
    except StreamsigError:
        raise damaged from None
    blocks = [IdBlock(carried, text, before) for value, text, before in rows if (carried := Carried.parse(value))]
    if not blocks or len(blocks) < len(rows):
        raise damaged
    return blocks
