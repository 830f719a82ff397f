"""Read an Interactions request into a `Conversation`."""

from collections.abc import Iterator

from streamsig import conversation as neutral
from streamsig.conversation import Change, Setting, ToolName
from streamsig.formats.access import objects_at, text_at
from streamsig.formats.jsonio import JSONObject
from streamsig.models import EFFORTS
from streamsig.protocols.interactions.steps import CONTENT_TYPES, StepReader
from streamsig.protocols.web_tools import hosted_name, read_hosted_tool
from streamsig.requests.fields import Inert, Shape
from streamsig.requests.job import TranslationJob
from streamsig.requests.parsing import image_config_of, modalities_of, sampling_of, typed
from streamsig.requests.schemas import from_openapi
from streamsig.requests.settings import gemini_format

_MEDIA_KINDS = ("image", "audio", "video")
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


class ImageConfig(Shape):
    aspect_ratio: str | None = None
    image_size: str | None = None
    type: Inert = None


class GenerationConfig(Shape):
    max_output_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    seed: int | None = None
    stop_sequences: list[str] | None = None
    thinking_level: str | None = None
    thinking_summaries: str | None = None
    image_config: ImageConfig | None = None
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
    response_modalities: list[str] | None = None
    model: str | None = None
    stream: bool | None = None


def recognises_request(body: JSONObject) -> bool:
    """True if the body has a field or a step that a Responses request, which also has `input`, would not."""
    has_own_step = any(text_at(step, "type") in _OWN_TYPES for step in objects_at(body, ("input",)))
    return has_own_step or ("input" in body and any(field in body for field in _OWN_FIELDS))


def read(body: JSONObject, job: TranslationJob) -> neutral.Conversation:
    request = job.fields.read(body, Request, "")
    given = {"type": "text", "text": request.input} if isinstance(request.input, str) else request.input
    steps = StepReader(job)
    for at, fields in enumerate(given if isinstance(given, list) else [given]):
        steps.add(at, fields)

    config = request.generation_config or GenerationConfig()
    return neutral.Conversation(
        system=[request.system_instruction] if request.system_instruction else [],
        messages=steps.messages,
        changes=list(_changes(request, steps, job)),
        tool_choice=Setting(_tool_choice(config.tool_choice, job) if config.tool_choice else None),
        reasoning=Setting(_thinking(config, job)),
        max_tokens=Setting(config.max_output_tokens),
        sampling=Setting(sampling_of(config)),
        stop=config.stop_sequences or [],
        modalities=_modalities(request, config),
        image_config=image_config_of(_image_config(request, config, job)),
        response_format=Setting(_output(request, job)),
    )


def _changes(request: Request, steps: StepReader, job: TranslationJob) -> Iterator[Change]:
    def read_all(tools: list[JSONObject] | None, place: str) -> list[neutral.AnyTool | ToolName]:
        return [_tool(fields, f"{place}[{index}]", job) for index, fields in enumerate(tools or ())]

    yield Change(added=read_all(request.tools, "tools"))
    for place, step in steps.tool_changes:
        removed = [
            ToolName(hosted_name(text_at(tool, "type") or "function", tool)) for tool in step.removed_tools or ()
        ]
        yield Change(removed=removed, added=read_all(step.added_tools, f"{place}.added_tools"))


def _tool(fields: JSONObject, place: str, job: TranslationJob) -> neutral.AnyTool:
    kind = text_at(fields, "type") or "function"
    if kind == "function":
        tool = job.fields.read(fields, Function, place)
        return neutral.Tool(ToolName(tool.name), tool.description or "", from_openapi(tool.parameters or {}))
    search_types = typed(fields.pop("search_types", None) or ["web_search"], list[str], f"{place}.search_types")
    if "web_search" not in search_types:  # an ordinary web search would reach more, or other, pages
        return neutral.VendorTool(f"{kind} for {', '.join(search_types)}", place, hosted_name(kind, fields))
    if set(search_types) != {"web_search"}:
        job.fields.drop(f"{place}.search_types")
    return read_hosted_tool(kind, fields, place, job)


def _tool_choice(choice: ToolChoice | str, job: TranslationJob) -> neutral.ToolChoice:
    allowed = AllowedTools(choice) if isinstance(choice, str) else choice.allowed_tools or AllowedTools()
    mode, among = (allowed.mode or "auto").lower(), list(map(neutral.ToolName, allowed.tools or ()))
    if mode not in ("auto", "any", "none"):
        job.fields.drop("generation_config.tool_choice", is_routine=mode == "validated")
    return neutral.ToolChoice("required" if mode == "any" else "none" if mode == "none" else "auto", among)


def _thinking(config: GenerationConfig, job: TranslationJob) -> neutral.Thinking | None:
    effort = next((effort for effort in EFFORTS if effort == (config.thinking_level or "").lower()), None)
    if config.thinking_level and not effort:
        job.fields.drop("generation_config.thinking_level")
    summaries = (config.thinking_summaries or "").lower()
    if summaries not in ("", "auto") and not (effort and summaries == "none"):  # `none` must not switch thinking on
        job.fields.drop("generation_config.thinking_summaries", is_routine=True)
    if not (effort or summaries == "auto"):
        return None
    return neutral.Thinking(effort, hidden=Setting(summaries == "none" or None))


def _output(request: Request, job: TranslationJob) -> neutral.OutputFormat | None:
    output = gemini_format(request.response_mime_type, None)
    for fields in objects_at(request.response_format, ()):
        if (kind := text_at(fields, "type")) == "text":
            text = job.fields.read(fields, TextFormat, "response_format")
            output = gemini_format(text.mime_type, text.schema) or output
        elif kind not in _MEDIA_KINDS:  # the SDK still accepts a bare schema
            output = gemini_format(request.response_mime_type, fields) or output
    return output


def _image_config(request: Request, config: GenerationConfig, job: TranslationJob) -> ImageConfig | None:
    given = next((fields for fields in objects_at(request.response_format, ()) if fields.get("type") == "image"), {})
    newer = job.fields.read(given, ImageConfig, "response_format") if len(given) > 1 else None
    return job.fields.first_of({"response_format": newer, "generation_config.image_config": config.image_config})


def _modalities(request: Request, config: GenerationConfig) -> Setting[neutral.Modalities]:
    formats = objects_at(request.response_format, ())
    kinds = [kind for fields in formats if (kind := text_at(fields, "type")) in ("text", *_MEDIA_KINDS)]
    implies_image = config.image_config not in (None, ImageConfig()) and not request.response_modalities
    return modalities_of(
        {
            "response_modalities": request.response_modalities,
            "response_format": kinds,
            "generation_config.image_config": ["text", "image"] if implies_image else None,
        }
    )
