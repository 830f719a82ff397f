"""Read an Anthropic Messages request into a `Conversation`."""

from typing import Any, Literal, final

import msgspec

from streamsig import conversation as neutral
from streamsig.conversation import Change, Setting
from streamsig.errors import RequestError
from streamsig.formats.access import object_at, objects, objects_at, text_at
from streamsig.formats.jsonio import JSONObject
from streamsig.models import Effort
from streamsig.protocols.claude.compaction import ask_for_summary, holds_summary, open_summaries, summary_fields
from streamsig.protocols.claude.tools import CHANGE_TYPES, read_change, read_tool
from streamsig.protocols.content_blocks import OWN_TYPES, BlockReader, UsualBlock, text_parts
from streamsig.protocols.web_tools import is_run_by_client
from streamsig.requests.fields import ContentShape, Inert, Shape
from streamsig.requests.job import TranslationJob
from streamsig.requests.parsing import sampling_of
from streamsig.requests.requirements import has_requirement
from streamsig.requests.summaries import note_automatic_compaction

_BILLING_HEADER = "x-anthropic-billing-header"  # it changes with every request, which defeats prompt caches


class Format(Shape):
    schema: JSONObject
    type: Inert = None


class OutputConfig(Shape):
    effort: Effort | None = None
    format: Format | None = None


class MessageConfig(Shape):
    effort: Effort | None = None


@final
class UsualMessage(ContentShape):
    """A message with no rare block and no other field. It converts in one call, blocks and all."""

    role: Literal["user", "assistant", "system"]
    content: str | list[UsualBlock]


@final
class Message(ContentShape):
    role: Literal["user", "assistant", "system"]
    content: str | list[JSONObject] | None = None
    output_config: MessageConfig | None = None
    clear_at: Literal["next_user_message", "never"] | None = None


class ToolChoice(Shape):
    type: Literal["auto", "any", "tool", "none"]
    name: str | None = None
    disable_parallel_tool_use: bool | None = None


class Thinking(Shape):
    type: str
    budget_tokens: int | None = None
    display: str | None = None


class Request(Shape):
    messages: list[Any]
    model: str | None = None
    stream: bool | None = None
    system: str | list[JSONObject] | None = None
    tools: list[JSONObject] | None = None
    mcp_servers: list[JSONObject] | None = None
    tool_choice: ToolChoice | None = None
    thinking: Thinking | None = None
    output_config: OutputConfig | None = None
    output_format: Format | None = None
    max_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    stop_sequences: list[str] | None = None


def read(body: JSONObject, job: TranslationJob) -> neutral.Conversation:
    is_summary = ask_for_summary(body, job.notes)
    echo = summary_fields(body) if is_summary else {}
    if "context_management" in body:
        note_automatic_compaction(objects_at(body, ("context_management", "edits")), job.notes)
    request = job.fields.read(body, Request, "")
    blocks = BlockReader(job)
    system = _system(blocks.contents(0, "system", request.system), job)
    changes: list[Change] = []
    messages = _messages(_history(request.messages, job), blocks, changes, job)
    tools = [read_tool(fields, f"tools[{index}]", job) for index, fields in enumerate(request.tools or ())]
    for index, server in enumerate(request.mcp_servers or ()):
        tools.append(neutral.VendorTool("mcp_servers", f"mcp_servers[{index}]", text_at(server, "name")))
    # Other upstreams cannot run Anthropic's own tool search, so with that one nothing is deferred.
    has_search = any(type(tool) is neutral.VendorTool and tool.kind.startswith("tool_search") for tool in tools)
    config, choice = request.output_config or OutputConfig(), request.tool_choice
    output = job.fields.first_of({"output_config.format": config.format, "output_format": request.output_format})
    is_serial = choice and choice.disable_parallel_tool_use
    is_disabled = request.thinking is not None and request.thinking.type == "disabled"
    if is_disabled:  # an effort does not switch Claude's thinking on
        changes = [change for change in changes if not change.effort]
    return neutral.Conversation(
        system=system,
        messages=messages,
        changes=[Change(added=[*tools, *map(neutral.ToolName, blocks.loaded_tools)]), *changes],
        defers_tools=not has_search,
        tool_choice=Setting(_tool_choice(choice) if choice else None),
        parallel_tool_calls=Setting(False if is_serial else None),
        reasoning=Setting(_thinking(request.thinking, config.effort, job)),
        max_tokens=Setting(request.max_tokens),
        sampling=Setting(sampling_of(request)),
        stop=request.stop_sequences or [],
        response_format=Setting(neutral.OutputFormat(output.schema, strict=Setting(True)) if output else None),
        is_summary=is_summary,
        echo=echo,
        expects_text_first=is_disabled or request.thinking is None,
        hides_reasoning=is_disabled,
    )


def needs_vendor(body: JSONObject) -> bool:
    """True if the request has a requirement, a tool that only Claude knows, or a change inside its history."""
    if has_requirement(body) or body.get("mcp_servers") or "task_budget" in object_at(body, "output_config"):
        return True
    if any(is_run_by_client(text_at(tool, "type"), tool) for _, tool in objects(body, "tools") if "type" in tool):
        return True
    system = [message for _, message in objects(body, "messages") if message.get("role") == "system"]
    efforts = [text_at(holder, "output_config", "effort") for holder in (body, *system)]
    has_other_effort = next(filter(None, reversed(efforts)), "") != efforts[0]  # Claude Code repeats the request's own
    return has_other_effort or any(block.get("type") in CHANGE_TYPES for block in objects_at(system, ("content",)))


def recognises_request(body: JSONObject) -> bool:
    """True if the body has a field or a block that a Chat request, which also has `messages`, would not."""
    messages = body.get("messages")
    if not isinstance(messages, list):
        return False
    contents = [message.get("content") for message in messages if isinstance(message, dict)]
    blocks = [block for content in contents if isinstance(content, list) for block in content]
    return "system" in body or any(isinstance(block, dict) and block.get("type") in OWN_TYPES for block in blocks)


def _system(contents: list[neutral.Content], job: TranslationJob) -> list[str]:
    texts = []
    for part in contents:
        if type(part) is not neutral.Text:
            raise RequestError("system", "only text can be given to another upstream")
        is_header = part.text.startswith(_BILLING_HEADER)
        if is_header:
            message = "Claude Code's billing header is only for Anthropic"
            job.fields.note_once("content_dropped", "system", message, is_routine=True)
        texts.append(part.text.partition("\n")[2] if is_header else part.text)
    return texts


def _history(messages: list[Any], job: TranslationJob) -> list[UsualMessage | Message]:
    """Convert the messages. Only those that are not usual are walked, and only they can hold a summary."""
    history: list[UsualMessage | Message] = []
    for fields in messages:
        try:
            history.append(msgspec.convert(fields, UsualMessage))
        except (msgspec.ValidationError, UnicodeError):
            if holds_summary(fields):
                open_summaries(opened := {"messages": messages}, job.notes)
                return _history(opened["messages"], job)
            history.append(job.fields.read(fields, Message, f"messages[{len(history)}]"))
    return history


def _messages(
    history: list[UsualMessage | Message], blocks: BlockReader, changes: list[Change], job: TranslationJob
) -> list[neutral.Message]:
    """Return the messages, and add the changes that they hold to `changes`."""
    messages = []
    last_users = next((at for at in reversed(range(len(history))) if history[at].role == "user"), 0)
    for at, message in enumerate(history):
        is_assistant = message.role == "assistant"
        if isinstance(message.content, str):
            parts = text_parts(at, message.content, is_assistant)
        elif type(message) is UsualMessage:
            parts = blocks.usual_parts(at, message.content, is_assistant)
        else:
            parts = _rare_parts(at, message, blocks, changes, job)
        if type(message) is Message:
            if message.output_config:
                changes.append(Change(effort=message.output_config.effort))
            if message.clear_at == "next_user_message" and message.role == "system" and at < last_users:
                remark = "a later user message cleared it"
                job.fields.note_once("content_dropped", job.place(at), remark, is_routine=True)
                continue
        messages.append(neutral.Message(message.role, parts))
    return messages


def _rare_parts(
    at: int, message: Message, blocks: BlockReader, changes: list[Change], job: TranslationJob
) -> list[neutral.Part]:
    if message.content is None and not (message.role == "system" and message.output_config):
        raise RequestError(f"messages[{at}].content", "is required")
    parts = []
    for index, fields in enumerate(message.content if isinstance(message.content, list) else ()):
        place = f"messages[{at}].content[{index}]"
        if fields.get("type") in CHANGE_TYPES:
            changes.append(read_change(fields, place, job))
            continue
        if fields.get("type") == "compaction":  # it repeats the changes of the messages that it replaced
            changes += (
                read_change(block, f"{place}.tool_changes[{n}]", job) for n, block in objects(fields, "tool_changes")
            )
            fields.pop("tool_changes", None)
        parts += blocks.parts(at, index, fields, message.role == "assistant")
    return parts


def _tool_choice(choice: ToolChoice) -> neutral.ToolChoice:
    among = [neutral.ToolName(choice.name)] if choice.name else []
    return neutral.ToolChoice(choice.type if choice.type == "auto" or choice.type == "none" else "required", among)


def _thinking(thinking: Thinking | None, effort: Effort | None, job: TranslationJob) -> neutral.Thinking | None:
    if thinking is None:
        return neutral.Thinking(effort) if effort else None
    if thinking.type == "disabled":
        if effort:
            job.fields.drop("output_config.effort", is_routine=True)
        return neutral.Thinking("none")
    if thinking.type not in ("enabled", "adaptive"):
        job.fields.drop("thinking.type")
    if thinking.display not in (None, "summarized", "omitted"):
        job.fields.drop("thinking.display", is_routine=True)
    return neutral.Thinking(effort, thinking.budget_tokens, Setting(thinking.display == "omitted" or None))
