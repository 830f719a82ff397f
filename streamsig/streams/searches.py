"""Keep track of a turn's web searches and citations, so that every cited page is also the source of a search."""

from msgspec.structs import replace

from streamsig.events import Search, Source
from streamsig.streams.budget import RECORD_BYTES
from streamsig.streams.context import Context

MADE_UP_SEARCH = "_ss_"
"""The id of every search that we show a client holds this, so that it is never taken for the vendor's own."""


class Searches:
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
