"""Read a Chat Completions request into a `Conversation`."""

from collections.abc import Iterator
from typing import Literal

from streamsig import conversation as neutral
from streamsig.conversation import Change, Setting, ToolName
from streamsig.errors import RequestError
from streamsig.formats.access import text_at
from streamsig.formats.jsonio import JSONObject
from streamsig.models import Effort
from streamsig.protocols.chat.messages import MessageReader
from streamsig.protocols.openai import CustomTool, FunctionTool, Schema, read_format
from streamsig.protocols.web_tools import choice_name, read_hosted_tool
from streamsig.requests.fields import Inert, Shape
from streamsig.requests.job import TranslationJob
from streamsig.requests.parsing import image_config_of, modalities_of, sampling_of, typed

_MODES: dict[str, Literal["auto", "none", "required"]] = {"auto": "auto", "none": "none", "any": "required"}


class NestedFunction(Shape):
    function: FunctionTool
    type: Inert = None


class NestedCustom(Shape):
    custom: CustomTool
    type: Inert = None


class Named(Shape):
    name: str


class Allowed(Shape):
    mode: Literal["auto", "required"]
    tools: list[JSONObject]


class Choice(Shape):
    type: str = "function"
    name: str | None = None
    function: Named | None = None
    custom: Named | None = None

    @property
    def tool(self) -> ToolName:
        nested = self.function or self.custom
        return ToolName(nested.name if nested else self.name or choice_name(self.type))


class ToolChoice(Choice):
    allowed_tools: Allowed | None = None


class OpenRouterReasoning(Shape):
    effort: Effort | None = None
    max_tokens: int | None = None
    enabled: bool | None = None
    exclude: bool | None = None


class ThinkingSwitch(Shape):
    """Anthropic's setting, which LiteLLM, DeepSeek and others also take in a Chat request."""

    type: Literal["enabled", "adaptive", "auto", "disabled"] = "enabled"
    budget_tokens: int | None = None


class Format(Shape):
    type: str
    json_schema: Schema | None = None


class ImageConfig(Shape):
    """OpenRouter's options for Gemini's images."""

    aspect_ratio: str | None = None
    image_size: str | None = None


class StreamOptions(Shape):
    include_usage: Inert = None  # the answer always reports usage


class Request(Shape):
    messages: list[JSONObject]
    model: str | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    system: str | None = None
    tools: list[JSONObject] | None = None
    functions: list[JSONObject] | None = None
    web_search_options: JSONObject | None = None
    tool_choice: Literal["auto", "none", "required"] | ToolChoice | None = None
    function_call: Literal["auto", "none"] | ToolChoice | None = None
    parallel_tool_calls: bool | None = None
    reasoning_effort: Effort | None = None
    reasoning: OpenRouterReasoning | None = None
    thinking: ThinkingSwitch | None = None
    response_format: Format | None = None
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    seed: int | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    stop: str | list[str] | None = None
    modalities: list[str] | None = None
    image_config: ImageConfig | None = None


def read(body: JSONObject, job: TranslationJob) -> neutral.Conversation:
    request = job.fields.read(body, Request, "")
    reader, first_of, output = MessageReader(job), job.fields.first_of, request.response_format
    choice = first_of({"tool_choice": request.tool_choice, "function_call": request.function_call})
    limits = {"max_completion_tokens": request.max_completion_tokens or None, "max_tokens": request.max_tokens}
    changes = [Change(added=[*_tools(request, job)]), *_later_tools(request.messages, job)]
    return neutral.Conversation(
        system=[request.system] if request.system else [],
        messages=[reader.message(at, fields) for at, fields in enumerate(request.messages)],
        changes=changes,
        tool_choice=Setting(_tool_choice(choice, job)),
        parallel_tool_calls=Setting(request.parallel_tool_calls),
        reasoning=Setting(_thinking(request, job)),
        max_tokens=Setting(first_of(limits)),
        sampling=Setting(sampling_of(request)),
        stop=[request.stop] if isinstance(request.stop, str) else request.stop or [],
        modalities=modalities_of({"modalities": request.modalities}),
        image_config=image_config_of(request.image_config),
        response_format=Setting(
            read_format(output.type, output.json_schema, "response_format", job) if output else None
        ),
        may_lose_reasoning=not any(fields.get("reasoning_details") for fields in request.messages),
    )


def _tools(request: Request, job: TranslationJob) -> Iterator[neutral.AnyTool]:
    if request.web_search_options is not None:
        yield read_hosted_tool("web_search", request.web_search_options, "web_search_options", job)
    for key, tools in ("functions", request.functions), ("tools", request.tools):
        yield from (_tool(fields, f"{key}[{index}]", job) for index, fields in enumerate(tools or ()))


def _later_tools(messages: list[JSONObject], job: TranslationJob) -> Iterator[Change]:
    """Take the tools out of the system messages that add some, as Kimi's clients send them."""
    for at, message in enumerate(messages):
        if "tools" in message and message.get("role") == "system":
            place = f"messages[{at}].tools"
            tools = typed(message.pop("tools") or [], list[JSONObject], place)
            message["content"] = message.get("content") or []
            yield Change(added=[_tool(fields, f"{place}[{index}]", job) for index, fields in enumerate(tools)])


def _tool(fields: JSONObject, place: str, job: TranslationJob) -> neutral.AnyTool:
    """Read a tool in OpenAI's nested form, or in a flat one: Cursor sends those of Responses and of Messages."""
    kind, read = text_at(fields, "type"), job.fields.read
    if fields.get("function"):
        return read(fields, NestedFunction, place).function.neutral(f"{place}.function", job)
    if fields.get("custom"):
        return read(fields, NestedCustom, place).custom.neutral(f"{place}.custom", job)
    if kind not in ("", "function", "custom"):
        return read_hosted_tool(kind, fields, place, job)
    if "name" not in fields:
        raise RequestError(f"{place}.{kind or 'function'}", "is required")
    if kind == "custom" and "input_schema" not in fields:
        return read(fields, CustomTool, place).neutral(place, job)
    return read(fields, FunctionTool, place).neutral(place, job)


def _tool_choice(choice: object, job: TranslationJob) -> neutral.ToolChoice | None:
    if not isinstance(choice, ToolChoice):
        return neutral.ToolChoice(_MODES.get(choice, "required")) if isinstance(choice, str) else None
    if allowed := choice.allowed_tools:
        tools = job.fields.read(allowed.tools, list[Choice], "tool_choice.allowed_tools.tools")
        return neutral.ToolChoice(allowed.mode, [tool.tool for tool in tools])
    if choice.type in _MODES:  # Cursor sends Anthropic's form
        return neutral.ToolChoice(_MODES[choice.type])
    return neutral.ToolChoice("required", [choice.tool])


def _thinking(request: Request, job: TranslationJob) -> neutral.Thinking | None:
    only_hides = request.reasoning == OpenRouterReasoning(exclude=True)  # that must not switch thinking on
    if only_hides and not (request.thinking or request.reasoning_effort):
        job.fields.drop("reasoning.exclude", is_routine=True)
        return None
    if request.reasoning is None and request.thinking is None:
        return neutral.Thinking(request.reasoning_effort) if request.reasoning_effort else None
    reasoning, switch = request.reasoning or OpenRouterReasoning(), request.thinking or ThinkingSwitch()
    efforts: dict[str, Effort | None] = {
        "reasoning.enabled": "none" if reasoning.enabled is False else None,
        "thinking.type": "none" if switch.type == "disabled" else None,
        "reasoning.effort": reasoning.effort,
        "reasoning_effort": request.reasoning_effort,
    }
    budgets = {"reasoning.max_tokens": reasoning.max_tokens, "thinking.budget_tokens": switch.budget_tokens}
    budget = None if reasoning.enabled is False or switch.type == "disabled" else job.fields.first_of(budgets)
    return neutral.Thinking(job.fields.first_of(efforts), budget, Setting(reasoning.exclude or None))
