"""Decide which tools an upstream is given."""

from collections.abc import Iterable

from streamsig.conversation import Conversation, Tool, ToolName
from streamsig.errors import RequestError, excerpt
from streamsig.requests.job import TranslationJob


def distinct_tools(tools: Iterable[Tool], job: TranslationJob) -> list[Tool]:
    """Return one tool for each name. The last declaration wins, in the place of the first."""
    by_name: dict[str, Tool] = {}
    for tool in tools:
        name = job.tool_name(tool)
        if by_name.get(name, tool) != tool:
            job.note("tool_dropped", "tools", f"{excerpt(tool.name.name)} is declared again, and the later one is used")
        by_name[name] = tool
    return list(by_name.values())


def reject_if_vendors_tool_is_needed(conversation: Conversation, job: TranslationJob) -> None:
    """Raise RequestError if the only or the forced tool was left out, because the model would make its result up."""
    choice = conversation.tool_choice.value
    if not job.dropped_tools or (choice and choice.mode == "none"):
        return
    if not (conversation.tools or conversation.web_tools):
        place, kind = job.dropped_tools[0]
        raise RequestError(place, f"only its own vendor provides {excerpt(kind)}, and the request has no other tool")
    if choice and choice.mode == "required" and choice.among:
        declared = {ToolName(tool.name.name, tool.name.namespace) for tool in conversation.tools}
        declared |= {ToolName(tool.name) for tool in conversation.web_tools}
        if declared.isdisjoint(choice.among):
            raise RequestError("tool_choice", f"only its own vendor provides {excerpt(choice.among[0].name)}")
