"""A turn's web searches, their sources, and the citations that point to them."""

import re
import zlib
from bisect import bisect_left, bisect_right
from typing import NamedTuple

from msgspec.structs import replace

from streamsig.events import Search, Source
from streamsig.streams.context import RECORD_BYTES, Budget, Context

_PAGE = 4096
_LATER_BYTES = bytes(range(0x80, 0xC0))
_FIRST_BYTES = bytes(byte not in _LATER_BYTES for byte in range(256))  # maps a character's first byte to 1
_HIGH_SURROGATE, _LOW_SURROGATE = re.compile("[\ud800-\udbff]"), re.compile("[\udc00-\udfff]")


class Searches:
    """Keeps track of searches and citations, so that every cited page is also the source of a search."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._has_searched = False
        self._found: set[str] = set()
        self._fetched: set[str] = set()
        self._cited: dict[str, Source] = {}
        self._late: list[Search] = []

    def add(self, search: Search, is_late: bool) -> None:
        sizes = [*map(len, search.queries), *(len(one.url) + len(one.title) + len(one.text) for one in search.sources)]
        self._context.budget.hold(RECORD_BYTES * (1 + len(sizes)) + sum(sizes) + len(search.error))
        self._has_searched |= not search.is_fetch
        (self._fetched if search.is_fetch else self._found).update(source.url for source in search.sources)
        if is_late:
            self._late.append(search)

    def cite(self, url: str, title: str) -> None:
        self._cited.setdefault(url, Source(url, title))

    def after_answer(self) -> list[Search]:
        """Return the searches that end the turn. The last also lists the cited pages that no search has listed."""
        late, facts = self._late, self._context.request_facts
        if not self._cited:
            return late
        # A model may cite pages unasked. A search after its answer would hide that answer from Claude Code's hooks.
        if facts and not (facts.asks_for_search or self._has_searched):
            return late
        listed = self._found if self._has_searched else self._fetched
        if unlisted := tuple(source for url, source in self._cited.items() if url not in listed):
            last = late.pop() if late and not (late[-1].is_fetch or late[-1].error) else Search()
            late.append(replace(last, sources=last.sources + unlisted))
        return late


class _Page(NamedTuple):
    first_byte: int
    first_character: int
    packed: bytes  # its bytes as `_FIRST_BYTES` maps them, compressed


class Offsets:
    """Converts offsets: Gemini counts bytes of UTF-8, and the other protocols count characters.

    It keeps where characters start, in pages. A page of ASCII needs no conversion and is not kept.
    """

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
        if offset >= self._bytes:  # most answers fit in `_rest`, and decoding is five times faster than counting marks
            before = self._rest[: offset - self._bytes]
            characters = len(before.lstrip(_LATER_BYTES).decode("utf-8", "replace"))
            return self._characters + characters + offset - self._bytes - len(before)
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
