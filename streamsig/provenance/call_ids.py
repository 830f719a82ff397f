"""Carriers in a call's id, for clients that keep nothing else of a message but its text and calls.

The stored format is `<id>__ss_<unpadded base64url of JSON [[carrier, text, characters of answer before it], ...]>`.
"""

import base64
from collections.abc import Sequence
from typing import NamedTuple

from streamsig.formats.jsonio import dumps
from streamsig.provenance.carried import Carried

MARK = "__ss_"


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
