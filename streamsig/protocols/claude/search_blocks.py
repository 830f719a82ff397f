"""Claude's blocks for a web search or fetch, in both directions: a `server_tool_use`, and later its result."""

from streamsig import events as ev
from streamsig.formats.jsonio import JSONObject, complete_arguments, dump_text
from streamsig.protocols.claude import wire
from streamsig.streams.blocks import Blocks
from streamsig.streams.budget import RECORD_BYTES
from streamsig.streams.sealed import Sealed

TOOLS = ("web_search", "web_fetch")
RESULT_TYPES = ("web_search_tool_result", "web_fetch_tool_result")
_ERRORS = ("invalid_tool_input", "max_uses_exceeded", "too_many_requests")
_SEARCH_ERRORS = (*_ERRORS, "unavailable", "query_too_long", "request_too_large")
_FETCH_ERRORS = (*_ERRORS, "unavailable", "url_too_long", "url_not_allowed", "unsupported_content_type")


class SearchDecoder:
    def __init__(self, blocks: Blocks) -> None:
        self.sealed = Sealed(blocks, "claude")
        self._blocks = blocks
        self._unanswered: dict[str, ev.Search] = {}

    def add_call(self, start: wire.Block, typed_input: str) -> None:
        """Read a `server_tool_use`. `typed_input` is the JSON that its deltas brought, if any."""
        context, call_id = self._blocks.context, start.id or ""
        given = complete_arguments(typed_input, context.limits) if typed_input.strip() else start.input or {}
        if not isinstance(given, dict):
            context.note("content_dropped", "server_tool_use", "its input is not a complete JSON object")
            return
        query, url = _text(given.get("query")), _text(given.get("url"))
        context.budget.hold(RECORD_BYTES + len(call_id) + len(query) + len(url))
        self._unanswered[call_id] = ev.Search(
            (query,) if query else (), (ev.Source(url),) if url else (), is_fetch=start.name == "web_fetch"
        )
        if block := _to_send_back(start, id=call_id, name=start.name, input=given):
            self.sealed.add_call(call_id, block)

    def add_result(self, start: wire.Block) -> None:
        """Read a result. Its call may have come in the turn before."""
        call_id, content = _text(start.tool_use_id), start.content
        asked = self._unanswered.pop(call_id, ev.Search())
        if block := _to_send_back(start, tool_use_id=call_id, content=content):
            self.sealed.add_result(call_id, block)
        entries = [entry for entry in (content if isinstance(content, list) else [content]) if isinstance(entry, dict)]
        sources = tuple(_source(entry) for entry in entries if _text(entry.get("url")))
        error = "".join(_text(entry.get("error_code")) for entry in entries)
        is_fetch = start.type == "web_fetch_tool_result"
        self._blocks.search(ev.Search(asked.queries, sources or asked.sources, error, is_fetch))

    def end(self) -> None:
        """Report the calls without a result. The next turn brings one only if a client's tool has deferred it."""
        if not self._blocks.has_calls:
            self.sealed.drop_unanswered()
        self.sealed.flush()
        for search in self._unanswered.values():
            self._blocks.search(search, is_late=True)


def _to_send_back(start: wire.Block, **fields: object) -> JSONObject | None:
    """Return the block as Claude wants it back, or None if code called the tool: that code's block is left out."""
    if not isinstance(start.caller, dict):
        return {"type": start.type, **fields}
    return None if start.caller.get("tool_id") else {"type": start.type, **fields, "caller": start.caller}


def _source(result: JSONObject) -> ev.Source:
    page = result["content"] if isinstance(result.get("content"), dict) else result
    source = page.get("source")
    text = source.get("data") if isinstance(source, dict) and source.get("type") == "text" else ""
    return ev.Source(result["url"], _text(page.get("title")), _text(text))


def _text(value: object) -> str:
    return value if isinstance(value, str) else ""


def shown_calls(search: ev.Search) -> list[tuple[str, str, object]]:
    """Return the tool, the input's JSON and the result's content for each call: Claude has one query or page a call."""
    if search.is_fetch:
        return [("web_fetch", dump_text({"url": page.url}), _fetched(page, search.error)) for page in search.pages]
    *earlier, last = [dump_text({"query": query}) for query in search.queries or ("",)]
    return [*(("web_search", query, []) for query in earlier), ("web_search", last, _found(search))]


def _found(search: ev.Search) -> object:
    if search.error and not search.sources:
        code = search.error if search.error in _SEARCH_ERRORS else "unavailable"
        return {"type": "web_search_tool_result_error", "error_code": code}
    hit = {"type": "web_search_result", "encrypted_content": "", "page_age": None}
    return [hit | {"url": source.url, "title": source.title or source.url} for source in search.sources]


def _fetched(page: ev.Source, error: str) -> JSONObject:
    if error:
        code = error if error in _FETCH_ERRORS else "url_not_accessible"
        return {"type": "web_fetch_tool_result_error", "error_code": code}
    source = {"type": "text", "media_type": "text/plain", "data": page.text}
    document = {"type": "document", "title": page.title or None, "source": source}
    return {"type": "web_fetch_result", "url": page.url, "content": document}
