"""Fold a conversation's changes, in order, into the tools and settings that hold for the next answer."""

from collections.abc import Iterator

from streamsig.conversation import AnyTool, Change, Conversation, Thinking, Tool, ToolName, VendorTool, WebTool
from streamsig.errors import UnsupportedContentError, excerpt
from streamsig.requests.job import TranslationJob

_Key = tuple[str, str, bool]
"""A tool's name and namespace, and whether it is a function. A function may share its name with a hosted tool."""


def apply_changes(conversation: Conversation, job: TranslationJob) -> None:
    """Set the conversation's tools, effort and format. Raises RequestError if it needs a tool that cannot cross."""
    for change in conversation.changes:
        if change.effort:
            thinking = conversation.reasoning.value = conversation.reasoning.value or Thinking()
            thinking.effort, thinking.budget = change.effort, None
        if change.response_format and not conversation.is_summary:
            conversation.response_format = change.response_format
    choice = conversation.tool_choice.value
    if conversation.defers_tools and choice and choice.mode == "required":  # to force a deferred tool is to load it
        conversation.changes[0].added += choice.among
    offered = list(_offered(conversation, job))
    conversation.tools = _distinct([tool for tool in offered if type(tool) is Tool], job)
    conversation.web_tools = [tool for tool in offered if type(tool) is WebTool]
    _leave_out([tool for tool in offered if type(tool) is VendorTool], conversation, job)
    for tool in conversation.tools if conversation.namespaces else ():
        if about := conversation.namespaces.pop(tool.name.namespace, ""):  # once, so that the text is not multiplied
            group = tool.name.namespace or "functions"
            tool.description = f"{tool.description}\n\nAbout all the {group} tools: {about}".lstrip()


def _offered(conversation: Conversation, job: TranslationJob) -> Iterator[AnyTool]:
    """Yield the latest definition of each tool that is not removed, in the order in which they became available."""
    definitions: dict[_Key, list[AnyTool]] = {}
    available: dict[_Key, None] = {}
    for change in conversation.changes:
        defined: dict[_Key, list[AnyTool]] = {}
        for entry in change.added:
            key = _key_of(entry)
            if type(entry) is not ToolName:
                defined.setdefault(key, []).append(entry)
            if not (type(entry) is Tool and entry.is_deferred and conversation.defers_tools):
                available[key] = None
        definitions |= defined
    if not definitions.keys() <= available.keys():
        job.note("tool_dropped", "tools", "a deferred tool is declared once the history has loaded it", is_routine=True)
    switches = _switches(conversation.changes) if any(change.removed for change in conversation.changes) else {}
    for key in available:
        name, namespace, _ = key
        if (
            not switches
            or max(switches.get(each, (0, True)) for each in ((name, namespace), ("", namespace), ("", "")))[1]
        ):
            yield from definitions.get(key, ())


def _switches(changes: list[Change]) -> dict[tuple[str, str], tuple[int, bool]]:
    """Return the last change that mentions each name, by its number, and whether it adds rather than removes it."""
    switches: dict[tuple[str, str], tuple[int, bool]] = {}
    for number, change in enumerate(changes):
        switches |= {_key_of(name)[:2]: (number, False) for name in change.removed}
        switches |= {_key_of(entry)[:2]: (number, True) for entry in change.added}
    return switches


def _key_of(entry: AnyTool | ToolName) -> _Key:
    name = entry if type(entry) is ToolName else entry.name
    return (name, "", False) if isinstance(name, str) else (name.name, name.namespace, True)


def _distinct(tools: list[Tool], job: TranslationJob) -> list[Tool]:
    """Return one tool for each name. The last declaration wins, in the place of the first."""
    by_name: dict[str, Tool] = {}
    for tool in tools:
        name = job.tool_name(tool)
        if by_name.get(name, tool) != tool:
            job.note("tool_dropped", "tools", f"{excerpt(tool.name.name)} is declared again, and the later one is used")
        by_name[name] = tool
    return list(by_name.values())


def _leave_out(tools: list[VendorTool], conversation: Conversation, job: TranslationJob) -> None:
    """Refuse the client's own tool, and the only or the forced one, whose result the model would make up."""
    choice = conversation.tool_choice.value
    for tool in tools:
        is_routine = tool.kind.startswith("tool_search")  # without it, every deferred tool is declared at once
        problem = f"only its own vendor provides {excerpt(tool.kind)}"
        job.fields.note_once("tool_dropped", tool.place, problem, is_routine)
        if choice and choice.mode == "none":
            continue
        if tool.is_clients:
            raise UnsupportedContentError(tool.place, f"{problem}. Declare it as a function instead")
        if not (conversation.tools or conversation.web_tools):
            raise UnsupportedContentError(tool.place, f"{problem}, and the request has no other tool")
    if tools and choice and choice.mode == "required" and choice.among:
        declared = {ToolName(tool.name.name, tool.name.namespace) for tool in conversation.tools}
        declared |= {ToolName(tool.name) for tool in conversation.web_tools}
        if declared.isdisjoint(choice.among):
            raise UnsupportedContentError(
                "tool_choice", f"only its own vendor provides {excerpt(choice.among[0].name)}"
            )
