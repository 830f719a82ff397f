"""Claude's hosted search and fetch: the tools in a request, and their blocks in an answer."""

from streamsig import events as ev
from streamsig.conversation import Conversation, WebKind, WebTool
from streamsig.formats.access import objects, remove, text_at
from streamsig.formats.jsonio import JSONObject, complete_arguments, dump_text, present
from streamsig.notes import Notes
from streamsig.protocols.claude import wire
from streamsig.protocols.web_tools import BASIC_SEARCH, approximate_location
from streamsig.provenance.hosted import is_claude_search
from streamsig.requests import web
from streamsig.requests.job import TranslationJob
from streamsig.requests.review import SEARCH_TYPES
from streamsig.streams.blocks import Blocks
from streamsig.streams.carriers import Sealed
from streamsig.streams.context import RECORD_BYTES

TOOLS = ("web_search", "web_fetch")
RESULT_TYPES = ("web_search_tool_result", "web_fetch_tool_result")
_ERRORS = ("invalid_tool_input", "max_uses_exceeded", "too_many_requests")
_SEARCH_ERRORS = (*_ERRORS, "unavailable", "query_too_long", "request_too_large")
_FETCH_ERRORS = (*_ERRORS, "unavailable", "url_too_long", "url_not_allowed", "unsupported_content_type")
_TYPES = {"search": BASIC_SEARCH, "fetch": "web_fetch_20250910"}


class SearchDecoder:
    """Pairs each search or fetch with its result, and reports the two as one event."""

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
        query, url = text_at(given, "query"), text_at(given, "url")
        context.budget.hold(RECORD_BYTES + len(call_id) + len(query) + len(url))
        self._unanswered[call_id] = ev.Search(
            (query,) if query else (), (ev.Source(url),) if url else (), is_fetch=start.name == "web_fetch"
        )
        if block := _to_send_back(start, id=call_id, name=start.name, input=given):
            self.sealed.add_call(call_id, block)

    def add_result(self, start: wire.Block) -> None:
        """Read a result. Its call may have come in the turn before."""
        call_id, content = text_at(start.tool_use_id), start.content
        asked = self._unanswered.pop(call_id, ev.Search())
        if block := _to_send_back(start, tool_use_id=call_id, content=content):
            self.sealed.add_result(call_id, block)
        entries = [entry for entry in (content if isinstance(content, list) else [content]) if isinstance(entry, dict)]
        sources = tuple(_source(entry) for entry in entries if text_at(entry, "url"))
        error = "".join(text_at(entry, "error_code") for entry in entries)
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
    text = text_at(page, "source", "data") if text_at(page, "source", "type") == "text" else ""
    return ev.Source(result["url"], text_at(page, "title"), text)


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


def declare(conversation: Conversation, job: TranslationJob) -> list[JSONObject]:
    return list(map(_declaration, web.fit_web_tools(conversation, job, _support(conversation, job))))


def _support(conversation: Conversation, job: TranslationJob) -> web.WebSupport:
    if not web.can_search(job):
        return {}
    limits = ["max_uses", "allowed_domains"]
    if not any(tool.allowed_domains and tool.blocked_domains for tool in conversation.web_tools):
        limits.append("blocked_domains")  # Claude rejects both lists together
    support: dict[WebKind, list[str]] = {"search": limits, "fetch": [*limits, "url_sources"]}
    if job.traits.search_dialect == "vertex":
        del support["fetch"]
    # These tools have fixed names, and Claude rejects a name that is declared twice.
    return {kind: support[kind] for kind in support if f"web_{kind}" not in job.names.by_upstream_name}


def _declaration(tool: WebTool) -> JSONObject:
    return present(
        type=_TYPES[tool.kind],
        name=f"web_{tool.kind}",
        allowed_domains=tool.allowed_domains,
        blocked_domains=tool.blocked_domains,
        max_uses=tool.max_uses,
        url_sources=tool.url_sources,
        user_location=approximate_location(tool) if tool.kind == "search" else None,
    )


def drop_unpaired_searches(messages: list[JSONObject], place: str, notes: Notes) -> list[JSONObject]:
    """Drop each search block that lacks its call or its result, as after a paused turn. Claude would reject it.

    Return the messages that still have content. A call in the last step stays, because Claude runs it next.
    """
    blocks = [
        block
        for message in messages
        for _, block in objects(message, "content")
        if block.get("type") in SEARCH_TYPES and is_claude_search(block)
    ]
    if not blocks:
        return messages
    last_step = next((message for message in reversed(messages) if not _holds_only_results(message)), {})
    calls = {text_at(block, "id") for block in blocks}
    answered = {text_at(block, "tool_use_id") for block in blocks}
    paired = (calls & (answered | {text_at(block, "id") for _, block in objects(last_step, "content")})) - {""}
    unpaired = {id(block) for block in blocks if (text_at(block, "tool_use_id") or text_at(block, "id")) not in paired}
    kept = []
    for message in messages:
        if dropped := {index for index, block in objects(message, "content") if id(block) in unpaired}:
            notes.add("content_dropped", place, "a web search or fetch lacks its call or its result")
            remove(message, "content", dropped)
            while message["content"] and text_at(message["content"][-1], "type").endswith("thinking"):
                notes.add("signature_dropped", place, "reasoning with nothing after it")
                message["content"].pop()
        if not dropped or message["content"]:
            kept.append(message)
    return kept


def _holds_only_results(message: JSONObject) -> bool:
    return {text_at(block, "type") for _, block in objects(message, "content")} == {"tool_result"}
