"""Decode the web sources of a Chat answer. They come as annotations, or as lists that each chunk repeats."""

from typing import Any

from streamsig.events import Citation
from streamsig.protocols.chat import wire
from streamsig.streams.blocks import Blocks


class Sources:
    def __init__(self, blocks: Blocks) -> None:
        self._blocks = blocks
        self._cited_urls: set[str] = set()
        self._citations: object = None
        self._search_results: object = None

    def cite(self, source: wire.UrlCitation) -> None:
        span = source.start_index or 0, source.end_index or 0
        self._blocks.cite(Citation(source.url, source.title or "", *span, source.content or ""))
        self._cited_urls.add(source.url)

    def update(self, citations: object, search_results: object) -> None:
        """Keep the latest of each list, because a list may grow until the last chunk."""
        self._citations = citations or self._citations
        self._search_results = search_results or self._search_results

    def end(self) -> None:
        """Cite the listed sources in their order, which the answer's marks such as [1] refer to."""
        by_url = {source.url: source for source in self._read(self._citations) + self._read(self._search_results)}
        for url, source in by_url.items():
            if url not in self._cited_urls:
                self.cite(source)

    def _read(self, listed: object) -> list[wire.UrlCitation]:
        sources = []
        for entry in listed if isinstance(listed, list) else filter(None, [listed]):
            match entry:
                case {"url": str(url), "title": str(title)} | {"link": str(url), "title": str(title)} if url:
                    sources.append(wire.UrlCitation(url, title, content=_quote_in(entry)))
                case {"url": str(url)} | {"link": str(url)} | str(url) if url.startswith(("http://", "https://")):
                    sources.append(wire.UrlCitation(url))
                case _:
                    self._blocks.context.note("content_dropped", "citations", "a source is not a web page")
        return sources


def _quote_in(entry: Any) -> str | None:
    quote = entry.get("snippet") or entry.get("content")
    return quote if isinstance(quote, str) else None
