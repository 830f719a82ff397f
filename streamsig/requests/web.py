"""Decide which hosted searches and fetches an upstream is given. Their access is never widened."""

from collections.abc import Collection, Mapping

from streamsig.conversation import Conversation, WebKind, WebTool
from streamsig.errors import NoSearchError
from streamsig.requests.job import TranslationJob

WebSupport = Mapping[WebKind, Collection[str]]
"""The tools that an upstream runs, each with the limits that it can enforce, by their names in `WebTool`."""

_ACCESS_LIMITS = {
    "allowed_domains": "keep to the allowed domains",
    "blocked_domains": "keep off the blocked domains",
    "is_cache_only": "keep to cached pages",
    "url_sources": "keep to the allowed sources of URLs",
}
_AGENTS_USES = 8  # Claude Code sends this limit with every search, as a guard against a loop


def cannot(kind: str) -> str:
    return f"this upstream has no web {kind} for this model"


def no_search(place: str, reason: str) -> NoSearchError:
    return NoSearchError(place, f"{reason}, and an answer from memory would pass for its result")


def fit_web_tools(conversation: Conversation, job: TranslationJob, support: WebSupport) -> list[WebTool]:
    """Return the web tools to declare, and note the others. Raises NoSearchError if the request needs one of those.

    Call this before anything else reads the conversation's tools or its tool choice.
    """
    if not conversation.web_tools:
        return []
    _apply_choice(conversation, job)
    kept: dict[WebKind, WebTool] = {}
    lost: list[tuple[WebTool, str]] = []
    for tool in conversation.web_tools:
        if reason := _obstacle(tool, conversation, job, support):
            lost.append((tool, reason))
        elif kept.setdefault(tool.kind, tool) is not tool:
            job.fields.note_once("tool_dropped", tool.place, f"a second web {tool.kind} is left out")
    for tool, reason in lost:
        if not (conversation.tools or "search" in kept or tool.kind in kept):
            raise no_search(tool.place, reason)
        is_routine = bool(tool.is_cache_only)  # Codex adds such a search to every request, unasked
        job.fields.note_once("tool_dropped", tool.place, f"the web {tool.kind} is left out: {reason}", is_routine)
    for tool in kept.values():
        if tool.max_uses is not None and "max_uses" not in support[tool.kind]:
            message = "the upstream takes no limit on uses, so the model is told of it in words"
            job.note("setting_changed", f"{tool.place}.max_uses", message, is_routine=tool.max_uses >= _AGENTS_USES)
            conversation.system.append(f"Use the web {tool.kind} at most {tool.max_uses} times.")
    conversation.web_tools = list(kept.values())
    return conversation.web_tools


def _apply_choice(conversation: Conversation, job: TranslationJob) -> None:
    """Declare only what the choice allows, because in most protocols a choice cannot name or forbid a web tool."""
    choice = conversation.tool_choice.value
    if not choice or not (choice.among or choice.mode == "none"):
        return
    chosen = {tool.name for tool in choice.among} if choice.mode != "none" else set()
    allowed = [tool for tool in conversation.web_tools if not tool.name or tool.name in chosen]
    if len(allowed) < len(conversation.web_tools):
        job.note("tool_dropped", "tools", "the tool choice rules out a web tool", is_routine=True)
    conversation.web_tools = allowed
    forces_function = choice.mode == "required" and not any(tool.name for tool in allowed)
    if allowed and not forces_function:
        conversation.tools = [tool for tool in conversation.tools if tool.name.name in chosen]
        choice.mode, choice.among = "required" if choice.mode == "required" else "auto", []


def _obstacle(tool: WebTool, conversation: Conversation, job: TranslationJob, support: WebSupport) -> str | None:
    """Return why the upstream cannot be given the tool, or None if it can."""
    if tool.kind not in support:
        return cannot(tool.kind)
    if conversation.tools and not job.traits.takes_search_with_tools:
        return "this model cannot use the web in a request that also has functions"
    if tool.other_limit:
        return f"this upstream's web {tool.kind} cannot enforce {tool.other_limit}"
    for name, duty in _ACCESS_LIMITS.items():
        if getattr(tool, name) is not None and name not in support[tool.kind]:
            return f"this upstream's web {tool.kind} cannot be made to {duty}"
    return None


def can_search(job: TranslationJob) -> bool:
    """Unless a trait says otherwise, only the models of a protocol's own vendor are taken to have its search."""
    if job.traits.searches is not None:
        return job.traits.searches
    return job.target.family is not None and job.target.family == job.target.support.vendor_family
