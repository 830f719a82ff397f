"""Read an Anthropic Messages request into a `Conversation`."""

from typing import Any, Literal, final

import msgspec

from streamsig import conversation as neutral
from streamsig.conversation import Setting
from streamsig.errors import RequestError
from streamsig.formats.access import objects_at, text_at
from streamsig.formats.jsonio import JSONObject
from streamsig.models import Effort
from streamsig.protocols.claude.compaction import ask_for_summary, open_summaries
from streamsig.protocols.content_blocks import OWN_TYPES, BlockReader, UsualBlock, text_parts
from streamsig.protocols.web_tools import read_hosted_tool
from streamsig.requests.fields import ContentShape, Inert, Shape
from streamsig.requests.job import TranslationJob
from streamsig.requests.parsing import sampling_of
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
    content: str | list[Any]
    output_config: MessageConfig | None = None


class Tool(Shape):
    name: str
    type: Inert = None
    description: str | None = None
    input_schema: JSONObject | None = None
    defer_loading: bool | None = None
    strict: bool | None = None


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
    if "context_management" in body:
        note_automatic_compaction(objects_at(body, ("context_management", "edits")), job.notes)
    request = job.fields.read(body, Request, "")
    blocks = BlockReader(job)
    system = _system(blocks.contents(0, "system", request.system), job)
    history = _history(request.messages, job)
    messages = _messages(history, blocks)
    config, choice = request.output_config or OutputConfig(), request.tool_choice
    configs = [message.output_config for message in history if type(message) is Message]
    efforts = [each.effort for each in (*configs, config) if each]
    output = job.fields.first_of({"output_config.format": config.format, "output_format": request.output_format})
    is_serial = choice and choice.disable_parallel_tool_use
    return neutral.Conversation(
        system=system,
        messages=messages,
        tools=_tools(request.tools or [], blocks.loaded_tools, job),
        tool_choice=Setting(_tool_choice(choice) if choice else None),
        parallel_tool_calls=Setting(False if is_serial else None),
        reasoning=Setting(_thinking(request.thinking, next(filter(None, reversed(efforts)), None), job)),
        max_tokens=Setting(request.max_tokens),
        sampling=Setting(sampling_of(request)),
        stop=Setting(request.stop_sequences or None),
        response_format=Setting(neutral.OutputFormat(output.schema, strict=Setting(True)) if output else None),
        is_summary=is_summary,
    )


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
    usual: list[UsualMessage | None] = []
    for fields in messages:
        try:
            usual.append(msgspec.convert(fields, UsualMessage))
        except (msgspec.ValidationError, UnicodeError):
            usual.append(None)
    if not all(usual) and open_summaries(opened := {"messages": messages}, job.notes):
        return _history(opened["messages"], job)
    return [message or job.fields.read(messages[at], Message, f"messages[{at}]") for at, message in enumerate(usual)]


def _messages(history: list[UsualMessage | Message], blocks: BlockReader) -> list[neutral.Message]:
    messages = []
    for at, message in enumerate(history):
        content, is_assistant = message.content, message.role == "assistant"
        if isinstance(content, str):
            parts = text_parts(at, content, is_assistant)
        elif type(message) is UsualMessage:
            parts = blocks.usual_parts(at, content, is_assistant)
        else:
            parts = blocks.message_parts(at, content, is_assistant)
        messages.append(neutral.Message(message.role, parts))
    return messages


def _tools(tools: list[JSONObject], loaded: dict[str, None], job: TranslationJob) -> list[neutral.Tool]:
    """Return the tools to declare. A deferred tool is declared only once the client's search has loaded it."""
    # Other upstreams cannot run Anthropic's own tool search, so with that one nothing is deferred.
    defers = not any(text_at(fields, "type").startswith("tool_search_tool") for fields in tools)
    declared, deferred = [], {}
    for index, fields in enumerate(tools):
        if (kind := text_at(fields, "type")) not in ("", "custom"):
            read_hosted_tool(kind, fields, f"tools[{index}]", job)
            continue
        tool = job.fields.read(fields, Tool, f"tools[{index}]")
        if not tool.name:
            raise RequestError(f"tools[{index}].name", "is required")
        name, schema = neutral.ToolName(tool.name), tool.input_schema or {}
        converted = neutral.Tool(name, tool.description or "", schema, Setting(tool.strict or None))
        if tool.defer_loading and defers:
            deferred[tool.name] = converted
        else:
            declared.append(converted)
    if not deferred.keys() <= loaded.keys():
        message = "a deferred tool is declared once the history has loaded it"
        job.fields.note_once("tool_dropped", "tools", message, is_routine=True)
    return declared + [deferred[name] for name in loaded if name in deferred]


def _tool_choice(choice: ToolChoice) -> neutral.ToolChoice:
    among = [neutral.ToolName(choice.name)] if choice.name else []
    return neutral.ToolChoice(choice.type if choice.type == "auto" or choice.type == "none" else "required", among)


def _thinking(thinking: Thinking | None, effort: Effort | None, job: TranslationJob) -> neutral.Thinking | None:
    if thinking is None:
        return neutral.Thinking(effort) if effort else None
    if thinking.type == "disabled":
        job.fields.first_of({"thinking": "none", "output_config.effort": effort})
        return neutral.Thinking("none")
    if thinking.type not in ("enabled", "adaptive"):
        job.fields.drop("thinking.type")
    if thinking.display not in (None, "summarized", "omitted"):
        job.fields.drop("thinking.display")
    return neutral.Thinking(effort, thinking.budget_tokens, Setting(thinking.display == "omitted" or None))
