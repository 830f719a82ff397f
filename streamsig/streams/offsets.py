"""Convert the offsets of citations. Gemini counts bytes of UTF-8, and the other protocols count characters."""

import re
import zlib
from bisect import bisect_left, bisect_right
from typing import NamedTuple

from streamsig.streams.budget import RECORD_BYTES, Budget

_PAGE = 4096
_FIRST_BYTES = bytes(not 0x80 <= byte < 0xC0 for byte in range(256))  # maps a character's first byte to 1
_HIGH_SURROGATE, _LOW_SURROGATE = re.compile("[\ud800-\udbff]"), re.compile("[\udc00-\udfff]")


class _Page(NamedTuple):
    first_byte: int
    first_character: int
    packed: bytes  # its bytes as `_FIRST_BYTES` maps them, compressed


class Offsets:
    """Keeps where characters start, in pages. A page of ASCII needs no conversion and is not kept."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._pages: list[_Page] = []
        self._rest = bytearray()  # the text after the last full page
        self._bytes = self._characters = 0  # before `_rest`

    def add(self, text: str) -> None:
        try:
            self._rest += text.encode()
        except UnicodeEncodeError:  # a character that is split over two deltas counts with its first half
            self._rest += _HIGH_SURROGATE.sub("\U00010000", _LOW_SURROGATE.sub("", text)).encode()
        while len(self._rest) >= _PAGE:
            marks = self._rest[:_PAGE].translate(_FIRST_BYTES)
            del self._rest[:_PAGE]
            if 0 in marks:
                self._pages.append(_Page(self._bytes, self._characters, zlib.compress(marks, 1)))
                self._budget.hold(RECORD_BYTES + len(self._pages[-1].packed))
            self._bytes, self._characters = self._bytes + _PAGE, self._characters + marks.count(1)

    @property
    def characters(self) -> int:
        """How many have been added."""
        return self._characters + self._rest.translate(_FIRST_BYTES).count(1)

    def to_characters(self, offset: int) -> int:
        if not self._pages and self._rest.isascii():
            return offset
        first_byte, first_character, marks = self._page_at(offset, "first_byte", self._bytes)
        return first_character + offset - first_byte - marks.count(0, 0, max(offset - first_byte, 0))

    def to_bytes(self, offset: int) -> int:
        first_byte, first_character, marks = self._page_at(offset, "first_character", self._characters)
        wanted = offset - first_character
        at = bisect_left(range(len(marks)), wanted + 1, key=lambda at: marks.count(1, 0, at + 1))
        return first_byte + wanted + marks.count(0, 0, at)

    def _page_at(self, offset: int, unit: str, start_of_rest: int) -> tuple[int, int, bytes]:
        """Return the start and the marks of the last page that begins at or before `offset`."""
        if offset >= start_of_rest:
            return self._bytes, self._characters, bytes(self._rest).translate(_FIRST_BYTES)
        if not (index := bisect_right(self._pages, offset, key=lambda page: getattr(page, unit))):
            return 0, 0, b""
        page = self._pages[index - 1]
        return page.first_byte, page.first_character, zlib.decompress(page.packed)
