"""Read an Interactions request into a `Conversation`."""

from collections.abc import Iterator

from streamsig import conversation as neutral
from streamsig.conversation import Setting
from streamsig.errors import RequestError
from streamsig.formats.access import objects_at, text_at
from streamsig.formats.jsonio import JSONObject
from streamsig.models import EFFORTS
from streamsig.protocols.interactions.steps import CONTENT_TYPES, StepReader
from streamsig.protocols.web_tools import read_hosted_tool
from streamsig.requests.fields import Inert, Shape
from streamsig.requests.job import TranslationJob
from streamsig.requests.parsing import not_portable, sampling_of, typed
from streamsig.requests.schemas import from_openapi

_STORED = {
    "previous_interaction_id": "an earlier interaction",
    "background": "an interaction that runs in the background",
    "continuation_token": "the state of an unfinished interaction",
    "cached_content": "a cached context",
    "agent": "an agent",
    "environment": "an environment",
}
_OWN_FIELDS = ("system_instruction", "generation_config", "previous_interaction_id", "agent")
_OWN_TYPES = ("user_input", "system_input", "model_output", "thought", "function_result", *CONTENT_TYPES)


class Function(Shape):
    name: str
    description: str | None = None
    parameters: JSONObject | None = None
    type: Inert = None


class AllowedTools(Shape):
    mode: str | None = None
    tools: list[str] | None = None


class ToolChoice(Shape):
    allowed_tools: AllowedTools | None = None


class GenerationConfig(Shape):
    max_output_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    seed: int | None = None
    stop_sequences: list[str] | None = None
    thinking_level: str | None = None
    thinking_summaries: str | None = None
    tool_choice: ToolChoice | str | None = None
    stream_function_call_arguments: Inert = None  # they always stream


class TextFormat(Shape):
    mime_type: str | None = None
    schema: JSONObject | None = None
    type: Inert = None


class Request(Shape):
    input: list[JSONObject] | JSONObject | str
    system_instruction: str | None = None
    tools: list[JSONObject] | None = None
    generation_config: GenerationConfig | None = None
    response_format: list[JSONObject] | JSONObject | None = None
    response_mime_type: str | None = None
    model: str | None = None
    stream: bool | None = None


def recognises_request(body: JSONObject) -> bool:
    """True if the body has a field or a step that a Responses request, which also has `input`, would not."""
    has_own_step = any(text_at(step, "type") in _OWN_TYPES for step in objects_at(body, ("input",)))
    return has_own_step or ("input" in body and any(field in body for field in _OWN_FIELDS))


def read(body: JSONObject, job: TranslationJob) -> neutral.Conversation:
    for field, what in _STORED.items():
        if body.get(field):
            raise not_portable(field, what)
    request = job.fields.read(body, Request, "")
    given = {"type": "text", "text": request.input} if isinstance(request.input, str) else request.input
    steps = StepReader(job)
    for at, fields in enumerate(given if isinstance(given, list) else [given]):
        steps.add(at, fields)

    config = request.generation_config or GenerationConfig()
    return neutral.Conversation(
        system=[request.system_instruction] if request.system_instruction else [],
        messages=steps.messages,
        tools=list(_functions(_current_tools(request, steps), job)),
        tool_choice=Setting(_tool_choice(config.tool_choice, job) if config.tool_choice else None),
        reasoning=Setting(_thinking(config, job)),
        max_tokens=Setting(config.max_output_tokens),
        sampling=Setting(sampling_of(config)),
        stop=Setting(config.stop_sequences or None),
        response_format=Setting(_output(request, job)),
    )


def _current_tools(request: Request, steps: StepReader) -> list[tuple[str, JSONObject]]:
    """Return the place and fields of each tool that is declared or added, and that no later step removes."""
    tools = [(f"tools[{index}]", tool) for index, tool in enumerate(request.tools or ())]
    removed_after: dict[tuple[str, str], int] = {}  # how many tools had been declared when each was last removed
    for place, step in steps.tool_changes:
        removed_after |= dict.fromkeys(map(_identity, step.removed_tools or ()), len(tools))
        tools += [(f"{place}.added_tools[{index}]", tool) for index, tool in enumerate(step.added_tools or ())]
    return [tool for index, tool in enumerate(tools) if index >= removed_after.get(_identity(tool[1]), 0)]


def _identity(tool: JSONObject) -> tuple[str, str]:
    return text_at(tool, "type") or "function", text_at(tool, "name")


def _functions(tools: list[tuple[str, JSONObject]], job: TranslationJob) -> Iterator[neutral.Tool]:
    for place, fields in tools:
        kind = text_at(fields, "type") or "function"
        if kind == "function":
            tool = job.fields.read(fields, Function, place)
            yield neutral.Tool(neutral.ToolName(tool.name), tool.description or "", from_openapi(tool.parameters or {}))
        else:
            _read_hosted_tool(kind, fields, place, job)


def _read_hosted_tool(kind: str, fields: JSONObject, place: str, job: TranslationJob) -> None:
    search_types = typed(fields.pop("search_types", None) or ["web_search"], list[str], f"{place}.search_types")
    if "web_search" not in search_types:  # an ordinary web search would reach more, or other, pages
        job.drop_tool(place, f"{kind} for {', '.join(search_types)}")
        return
    if set(search_types) != {"web_search"}:
        job.fields.drop(f"{place}.search_types")
    read_hosted_tool(kind, fields, place, job)


def _tool_choice(choice: ToolChoice | str, job: TranslationJob) -> neutral.ToolChoice:
    allowed = AllowedTools(choice) if isinstance(choice, str) else choice.allowed_tools or AllowedTools()
    mode, among = (allowed.mode or "auto").lower(), list(map(neutral.ToolName, allowed.tools or ()))
    if mode not in ("auto", "any", "none"):
        job.fields.drop("generation_config.tool_choice")
    return neutral.ToolChoice("required" if mode == "any" else "none" if mode == "none" else "auto", among)


def _thinking(config: GenerationConfig, job: TranslationJob) -> neutral.Thinking | None:
    effort = next((effort for effort in EFFORTS if effort == (config.thinking_level or "").lower()), None)
    if config.thinking_level and not effort:
        job.fields.drop("generation_config.thinking_level")
    summaries = (config.thinking_summaries or "").lower()
    if summaries not in ("", "auto") and not (effort and summaries == "none"):  # `none` must not switch thinking on
        job.fields.drop("generation_config.thinking_summaries")
    if not (effort or summaries == "auto"):
        return None
    return neutral.Thinking(effort, hidden=Setting(summaries == "none" or None))


def _output(request: Request, job: TranslationJob) -> neutral.OutputFormat | None:
    formats = list(objects_at(request.response_format, ()))
    if request.response_mime_type:
        formats.append({"type": "text", "mime_type": request.response_mime_type})
    output = None
    for fields in formats:
        if text_at(fields, "type") in ("image", "audio", "video"):
            raise RequestError("response_format", f"another upstream cannot be asked for {fields['type']}")
        is_bare_schema = text_at(fields, "type") != "text"  # the SDK still accepts this older form
        text = TextFormat(schema=fields) if is_bare_schema else job.fields.read(fields, TextFormat, "response_format")
        if text.mime_type not in (None, "text/plain", "application/json"):
            job.fields.drop("response_format.mime_type")
        if text.schema:
            output = neutral.OutputFormat(from_openapi(text.schema), strict=Setting(True))
        elif text.mime_type == "application/json":
            output = output or neutral.OutputFormat()
    return output
