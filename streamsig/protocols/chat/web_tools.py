"""Declare hosted search in Chat: as OpenRouter's tools, or in the options of OpenAI's search models."""

from msgspec.structs import asdict

from streamsig.conversation import Conversation, WebTool
from streamsig.formats.jsonio import JSONObject, present
from streamsig.protocols.web_tools import approximate_location
from streamsig.requests import web
from streamsig.requests.job import TranslationJob

_ROUTER_LIMITS = ("allowed_domains", "blocked_domains", "max_uses")


def declare(conversation: Conversation, job: TranslationJob) -> tuple[list[JSONObject], JSONObject | None]:
    """Return the members of `tools` and the `web_search_options`. An upstream takes only one of the two."""
    if web.can_search(job) and job.traits.search_dialect == "openrouter":
        tools = web.fit_web_tools(conversation, job, {"search": _ROUTER_LIMITS, "fetch": _ROUTER_LIMITS})
        return list(map(_router_tool, tools)), None
    searches = web.fit_web_tools(conversation, job, {"search": ()} if web.can_search(job) else {})
    return [], _search_options(searches[0]) if searches else None


def _router_tool(tool: WebTool) -> JSONObject:
    parameters = present(allowed_domains=tool.allowed_domains, max_uses=tool.max_uses)
    if tool.kind == "fetch":
        parameters |= present(blocked_domains=tool.blocked_domains)
    else:
        parameters |= present(
            excluded_domains=tool.blocked_domains,
            user_location=approximate_location(tool),
            search_context_size=tool.context_size.take(),
        )
    return present(type=f"openrouter:web_{tool.kind}", parameters=parameters or None)


def _search_options(tool: WebTool) -> JSONObject:
    location = tool.location.take()
    return present(
        user_location={"type": "approximate", "approximate": present(**asdict(location))} if location else None,
        search_context_size=tool.context_size.take(),
    )
