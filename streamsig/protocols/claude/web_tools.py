"""Declare Claude's hosted search and fetch, and keep their blocks in pairs."""

from streamsig.conversation import Conversation, WebKind, WebTool
from streamsig.formats.jsonio import JSONObject, present
from streamsig.notes import Notes
from streamsig.protocols.web_tools import BASIC_SEARCH, approximate_location
from streamsig.provenance.hosted import is_claude_search
from streamsig.requests import web
from streamsig.requests.job import TranslationJob
from streamsig.requests.review import SEARCH_TYPES, objects, remove, text_at

_TYPES = {"search": BASIC_SEARCH, "fetch": "web_fetch_20250910"}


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
