"""Read an Anthropic Messages request into a `Conversation`."""

from typing import Any, Literal

from msgspec import Struct

from streamsig import conversation as neutral
from streamsig.errors import RequestError, excerpt
from streamsig.formats.jsonio import JSONObject
from streamsig.models import Effort
from streamsig.provenance.carried import CLAUDE, CLAUDE_REDACTED, UNSIGNED, Carried
from streamsig.requests.job import TranslationJob
from streamsig.requests.parsing import BaseRequest, media_at, not_portable, sampling_of, typed, unread

_BILLING_HEADER = "x-anthropic-billing-header"  # it changes with every request, which defeats prompt caches


class Block(Struct):
    type: str
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    data: str | None = None
    id: str | None = None
    name: str | None = None
    input: Any = None
    tool_use_id: str | None = None
    content: Any = None
    is_error: bool | None = None
    source: Any = None
    title: str | None = None
    context: str | None = None
    tool_name: str | None = None


class Source(Struct):
    type: str
    media_type: str = ""
    data: str = ""
    url: str = ""
    content: Any = None


class Format(Struct):
    schema: JSONObject


class OutputConfig(Struct):
    effort: Effort | None = None
    format: Format | None = None


class Message(Struct):
    role: Literal["user", "assistant", "system"]
    content: str | list[Block]
    output_config: OutputConfig | None = None


class Tool(Struct):
    name: str = ""
    type: str | None = None
    description: str | None = None
    input_schema: JSONObject | None = None
    defer_loading: bool | None = None
    strict: bool | None = None


class ToolChoice(Struct):
    type: Literal["auto", "any", "tool", "none"]
    name: str | None = None
    disable_parallel_tool_use: bool | None = None


class Thinking(Struct):
    type: str
    budget_tokens: int | None = None
    display: str | None = None


class Request(BaseRequest):
    messages: list[Message]
    system: str | list[Block] | None = None
    tools: list[Tool] | None = None
    tool_choice: ToolChoice | None = None
    thinking: Thinking | None = None
    output_config: OutputConfig | None = None
    output_format: Format | None = None
    max_tokens: int | None = None
    top_k: int | None = None
    stop_sequences: list[str] | None = None


def read(body: JSONObject, job: TranslationJob) -> neutral.Conversation:
    request = typed(body, Request)
    job.drop_settings(unread(body, Request))
    history = _History(job)
    messages = [history.message(at, message) for at, message in enumerate(request.messages)]
    system = [Block("text", request.system)] if isinstance(request.system, str) else request.system or []
    texts = [block.text or "" for block in system]
    if any(text.startswith(_BILLING_HEADER) for text in texts):
        job.note("content_dropped", "system", "Claude Code's billing header is only for Anthropic")
        texts = [text.partition("\n")[2] if text.startswith(_BILLING_HEADER) else text for text in texts]

    output = (request.output_config and request.output_config.format) or request.output_format
    choice = request.tool_choice
    return neutral.Conversation(
        system=texts,
        messages=messages,
        tools=_tools(request.tools or [], history.loaded_tools, job),
        tool_choice=_tool_choice(choice) if choice else None,
        parallel_calls=False if choice and choice.disable_parallel_tool_use else None,
        thinking=_thinking(request),
        max_tokens=request.max_tokens,
        sampling=sampling_of(request),
        stop=request.stop_sequences or [],
        output=neutral.OutputFormat(output.schema) if output else None,
    )


def recognises_request(body: JSONObject) -> bool:
    """True if the body has a field or a block that a Chat request, which also has `messages`, would not."""
    messages = body.get("messages")
    if not isinstance(messages, list):
        return False
    contents = [message.get("content") for message in messages if isinstance(message, dict)]
    blocks = [block for content in contents if isinstance(content, list) for block in content]
    own_types = ("thinking", "redacted_thinking", "tool_use", "tool_result", "image", "document")
    return "system" in body or any(isinstance(block, dict) and block.get("type") in own_types for block in blocks)


class _History:
    def __init__(self, job: TranslationJob) -> None:
        self._job = job
        self.loaded_tools: dict[str, None] = {}  # the tools that the history references or calls, in order

    def message(self, at: int, message: Message) -> neutral.Message:
        if isinstance(message.content, str):
            return neutral.Message(message.role, [neutral.Text(message.content)])
        parts: list[neutral.Part] = []
        for index, block in enumerate(message.content):
            if block.type == "text" and block.text is not None:
                parts.append(neutral.Text(block.text))
            elif message.role == "assistant":
                parts += self._assistant_parts(at, index, block)
            elif block.type == "tool_result":
                parts.append(self._result(at, index, block))
            else:
                parts += self._content(at, f"messages[{at}].content[{index}]", block)
        return neutral.Message(message.role, parts)

    def _assistant_parts(self, at: int, index: int, block: Block) -> list[neutral.Part]:
        if block.type == "tool_use" and block.name and isinstance(block.input, dict | None):
            self.loaded_tools[block.name] = None
            return [neutral.Call(at, block.id or "", block.name, block.input or {})]
        if block.type == "thinking":
            value = block.signature
            carried = Carried.parse(value) or Carried(CLAUDE, value) if value else UNSIGNED
            return [neutral.Reasoning(at, block.thinking or "", carried)]
        if block.type == "redacted_thinking":
            value = block.data or ""
            return [neutral.Reasoning(at, "", Carried.parse(value) or Carried(CLAUDE_REDACTED, value))]
        if block.type == "compaction" and isinstance(block.content, str):  # a summary of the earlier history
            return [neutral.Text(block.content)]
        place = f"messages[{at}].content[{index}]"
        if block.type == "tool_use":
            raise RequestError(place, "a tool_use block needs a name, and an object as its input")
        if block.type in ("text", "image", "document", "tool_result"):
            return [*self._content(at, place, block)]
        self._job.drop_content(place, block.type)
        return []

    def _result(self, at: int, index: int, block: Block) -> neutral.Result:
        if block.tool_use_id is None:
            raise RequestError(f"messages[{at}].content[{index}].tool_use_id", "is required")
        content = self._nested(at, f"messages[{at}].content[{index}].content", block.content)
        return neutral.Result(at, block.tool_use_id, content, bool(block.is_error))

    def _nested(self, at: int, place: str, blocks: object) -> list[neutral.Content]:
        if isinstance(blocks, str):
            return [neutral.Text(blocks)]
        checked = enumerate(typed([] if blocks is None else blocks, list[Block], place))
        return [part for index, block in checked for part in self._content(at, f"{place}[{index}]", block)]

    def _content(self, at: int, place: str, block: Block) -> list[neutral.Content]:
        match block.type:
            case "text" if block.text is None:
                raise RequestError(f"{place}.text", "is required")
            case "text":
                return [neutral.Text(block.text or "")]
            case "image" | "document":
                labels = [neutral.Text(label) for label in (block.title, block.context) if label]
                return [*labels, *self._source(at, f"{place}.source", block)]
            case "search_result":
                heading = neutral.Text(f"{block.title} ({block.source})")
                return [heading, *self._nested(at, f"{place}.content", block.content)]
            case "tool_reference" if block.tool_name:
                self.loaded_tools[block.tool_name] = None
                return [neutral.Text(f"The tool {block.tool_name} is now available.")]
            case "container_upload":
                raise not_portable(f"{place}.file_id", "an uploaded file")
        raise RequestError(f"{place}.type", f"{excerpt(block.type)} cannot be given to another upstream in this place")

    def _source(self, at: int, place: str, block: Block) -> list[neutral.Content]:
        source = typed(block.source, Source, place)
        usual_type = "image/jpeg" if block.type == "image" else "application/pdf"
        match source.type:
            case "base64" if source.data:
                return [neutral.Media(at, source.media_type or usual_type, source.data)]
            case "url" if source.url:
                return [media_at(at, source.url, usual_type)]
            case "text":
                return [neutral.Text(source.data)]
            case "content":
                return self._nested(at, f"{place}.content", source.content)
            case "file":
                raise not_portable(f"{place}.file_id", "an uploaded file")
        raise RequestError(place, "has no data or URL")


def _tools(tools: list[Tool], loaded: dict[str, None], job: TranslationJob) -> list[neutral.Tool]:
    """Return the tools to declare. A deferred tool is declared only once the client's search has loaded it."""
    # Other upstreams cannot run Anthropic's own tool search, so with that one nothing is deferred.
    defers = not any((tool.type or "").startswith("tool_search_tool") for tool in tools)
    declared, deferred = [], {}
    for index, tool in enumerate(tools):
        if tool.type not in (None, "custom"):
            job.drop_tool(f"tools[{index}]", tool.type or "")
            continue
        if not tool.name:
            raise RequestError(f"tools[{index}].name", "is required")
        if tool.strict:
            job.drop_settings(["strict"], f"tools[{index}].")
        converted = neutral.Tool(neutral.ToolName(tool.name), tool.description or "", tool.input_schema or {})
        if tool.defer_loading and defers:
            deferred[tool.name] = converted
        else:
            declared.append(converted)
    return declared + [deferred[name] for name in loaded if name in deferred]


def _tool_choice(choice: ToolChoice) -> neutral.ToolChoice:
    if choice.type == "auto" or choice.type == "none":
        return neutral.ToolChoice(choice.type)
    return neutral.ToolChoice("required", [neutral.ToolName(choice.name)] if choice.name else [])


def _thinking(request: Request) -> neutral.Thinking | None:
    configs = [*(message.output_config for message in request.messages), request.output_config]
    effort = next((config.effort for config in reversed(configs) if config and config.effort), None)
    thinking = request.thinking
    if thinking is None:
        return neutral.Thinking(effort) if effort else None
    if thinking.type == "disabled":
        return neutral.Thinking("none")
    return neutral.Thinking(effort, thinking.budget_tokens, is_shown=thinking.display != "omitted")
