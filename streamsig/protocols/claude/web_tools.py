"""Declare Claude's hosted search and fetch, and keep their blocks in pairs."""

from streamsig.conversation import Conversation, Reasoning, WebKind, WebTool
from streamsig.formats.jsonio import JSONObject, present
from streamsig.protocols.web_tools import BASIC_SEARCH, approximate_location
from streamsig.provenance.hosted import hosted_blocks
from streamsig.requests import web
from streamsig.requests.job import TranslationJob
from streamsig.requests.review import text_at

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


def drop_unpaired_searches(conversation: Conversation, job: TranslationJob) -> None:
    """Drop each search that lacks its call or its result, as after a paused turn. Claude would reject the history.

    A call in the last step stays, because Claude runs it next.
    """
    parts = (part for message in conversation.messages for part in message.parts)
    searches = [part for part in parts if isinstance(part, Reasoning) and part.is_search]
    if not searches:
        return
    in_last_step = set(map(id, conversation.messages[-1].parts))
    calls, results = {}, {}  # by their id, the parts that hold them
    for part in searches:
        for block in hosted_blocks(part.carried):
            if block["type"] == "server_tool_use":
                calls[text_at(block, "id")] = part
            else:
                results[text_at(block, "tool_use_id")] = part
    unpaired = [part for key, part in calls.items() if key not in results and id(part) not in in_last_step]
    unpaired += [part for key, part in results.items() if key not in calls]
    for part in unpaired:
        job.note("content_dropped", job.place(part.at), "a web search or fetch lacks its call or its result")
    dropped = set(map(id, unpaired))
    for message in conversation.messages:
        message.parts = [part for part in message.parts if id(part) not in dropped]
