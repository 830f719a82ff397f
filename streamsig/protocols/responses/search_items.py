"""The `web_search_call` item, in both directions. Its action is a search, or the opening of a page."""

from streamsig.events import Search, Source
from streamsig.formats.jsonio import JSONObject, complete_arguments, present
from streamsig.limits import Limits
from streamsig.protocols.responses import wire


def search_in(item: wire.Item, limits: Limits) -> Search:
    action = item.action if isinstance(item.action, dict) else {}
    if not action and isinstance(item.arguments, str):  # xAI writes it as a call
        action = complete_arguments(item.arguments, limits) or {}
    queries = [query for query in (*_members(action.get("queries")), action.get("query")) if isinstance(query, str)]
    is_fetch = action.get("type") in ("open_page", "find_in_page") or bool(action.get("url"))
    sources: dict[str, Source] = {}  # by URL
    for entry in (action, *_members(action.get("sources")), *_members(item.results)):
        if url := _first_text(entry, "url", "source_website_url"):
            earlier = sources.get(url, Source(url))
            text = _first_text(entry, "text", "content", "snippet") if is_fetch else ""
            sources[url] = Source(url, _first_text(entry, "title") or earlier.title, text or earlier.text)
    error = item.status if item.status in ("failed", "incomplete") else ""
    return Search(tuple(dict.fromkeys(filter(None, queries))), tuple(sources.values()), error, is_fetch)


def actions_of(search: Search) -> list[JSONObject]:
    """Return the action of each item that shows a search. One item opens only one page."""
    if search.is_fetch:
        return [{"type": "open_page", "url": page.url} for page in search.pages]
    sources = [{"type": "url", "url": source.url} for source in search.sources]
    first_query = search.queries[0] if search.queries else ""
    return [present(type="search", query=first_query, queries=list(search.queries) or None, sources=sources or None)]


def _first_text(entry: object, *keys: str) -> str:
    values = map(entry.get, keys) if isinstance(entry, dict) else ()
    return next((value for value in values if value and isinstance(value, str)), "")


def _members(value: object) -> list[object]:
    return value if isinstance(value, list) else []
