"""Gemini's web searches, in both directions. It reports them as metadata of the whole answer, usually at its end."""

from streamsig import events as ev
from streamsig.formats.jsonio import JSONObject, present
from streamsig.protocols.gemini import wire
from streamsig.streams.blocks import Blocks
from streamsig.streams.carriers import Sealed
from streamsig.streams.context import RECORD_BYTES
from streamsig.streams.search import Offsets

_WEB_TOOLS = ("GOOGLE_SEARCH_WEB", "GOOGLE_SEARCH_IMAGE", "URL_CONTEXT")
_STATUS = "URL_RETRIEVAL_STATUS_"


class GroundingDecoder:
    """Chunks may repeat the metadata, so it is gathered and reported once, when the turn ends."""

    def __init__(self, blocks: Blocks) -> None:
        self.sealed = Sealed(blocks, "gemini")
        self.queries: dict[str, None] = {}
        self._blocks = blocks
        self._titles: dict[str, str] = {}  # of the sources, by URL
        self._fetch_errors: dict[str, str] = {}  # by URL; empty if the page was read

    def take_web_tool(self, part: wire.Part) -> bool:
        """Keep a part that calls or answers a web tool, for Gemini wants it back. Return False for any other."""
        tool = part.tool_call or part.tool_response or {}
        if tool.get("toolType", tool.get("tool_type")) not in _WEB_TOOLS:
            return False
        whole = present(toolCall=part.tool_call, toolResponse=part.tool_response)
        whole |= present(thought=part.thought, thoughtSignature=part.thought_signature)
        (self.sealed.add_result if part.tool_response else self.sealed.add_call)(str(tool.get("id")), whole)
        match part.tool_call:
            case {"args": {"queries": list(queries)}}:
                self._add_queries([query for query in queries if isinstance(query, str)])
        return True

    def add_grounding(self, grounding: wire.Grounding) -> None:
        self._add_queries((grounding.web_search_queries or []) + (grounding.image_search_queries or []))
        for chunk in grounding.grounding_chunks or ():
            if (page := chunk.web) and page.uri not in self._titles:
                self._hold(page.uri + page.title)
                self._titles[page.uri] = page.title

    def add_fetches(self, context: wire.UrlContext) -> None:
        for fetch in context.url_metadata or ():
            status = fetch.url_retrieval_status.removeprefix(_STATUS).lower()
            self._hold(fetch.retrieved_url + status)
            self._fetch_errors[fetch.retrieved_url] = "" if status in ("success", "unspecified") else status

    def end(self) -> None:
        self.sealed.flush()
        for url, error in self._fetch_errors.items():
            page = ev.Source(url, self._titles.get(url, ""))
            self._blocks.search(ev.Search((), (page,), error, is_fetch=True), is_late=True)
        if self.queries:
            sources = tuple(ev.Source(url, title) for url, title in self._titles.items())
            self._blocks.search(ev.Search(tuple(self.queries), sources), is_late=True)

    def _add_queries(self, queries: list[str]) -> None:
        for query in queries:
            if query and query not in self.queries:
                self._hold(query)
                self.queries[query] = None

    def _hold(self, text: str) -> None:
        self._blocks.context.budget.hold(RECORD_BYTES + len(text))


def metadata(searches: list[ev.Search], citations: list[ev.Citation], offsets: Offsets) -> JSONObject:
    """Return the fields of a candidate that show these searches and citations."""
    titles: dict[str, str] = {}  # by URL
    found = [source for search in searches if not search.error for source in search.sources]
    for url, title in [(one.url, one.title) for one in citations] + [(one.url, one.title) for one in found]:
        titles[url] = titles.get(url) or title
    indexes = {url: index for index, url in enumerate(titles)}
    spans: dict[tuple[int, int], dict[int, None]] = {}
    for citation in citations:
        if citation.end > citation.start:
            spans.setdefault((citation.start, citation.end), {})[indexes[citation.url]] = None

    grounding: JSONObject = {
        "groundingChunks": [{"web": {"uri": url, "title": title}} for url, title in titles.items()],
        "groundingSupports": [
            {
                "segment": {"startIndex": offsets.to_bytes(start), "endIndex": offsets.to_bytes(end)},
                "groundingChunkIndices": list(cited),
            }
            for (start, end), cited in spans.items()
        ],
    }
    queries = [query for search in searches for query in search.queries]
    grounding |= present(webSearchQueries=queries or None)
    fetches = [
        {"retrievedUrl": page.url, "urlRetrievalStatus": _STATUS + _status(search.error)}
        for search in searches
        if search.is_fetch
        for page in search.pages
    ]
    return present(
        groundingMetadata=grounding if titles or queries else None,
        urlContextMetadata={"urlMetadata": fetches} if fetches else None,
    )


def _status(error: str) -> str:
    if error in ("paywall", "unsafe"):
        return error.upper()
    return "ERROR" if error else "SUCCESS"
