"""Read a Gemini request into a `Conversation`."""

from msgspec import field

from streamsig import conversation as neutral
from streamsig.conversation import Change, Setting
from streamsig.errors import RequestError
from streamsig.formats.access import object_at
from streamsig.formats.jsonio import JSONObject
from streamsig.models import EFFORTS
from streamsig.protocols.gemini.contents import PlainPart, messages_of
from streamsig.protocols.gemini.spelling import camel_cased, unwrapped
from streamsig.protocols.web_tools import read_hosted_tool
from streamsig.requests.fields import ContentShape, Inert, Shape
from streamsig.requests.job import TranslationJob
from streamsig.requests.parsing import image_config_of, modalities_of, sampling_of
from streamsig.requests.schemas import from_openapi
from streamsig.requests.settings import gemini_format


class Camel(Shape, rename="camel"): ...


class Envelope(Shape):
    request: Inert = None
    model: Inert = None


class Instruction(ContentShape):
    parts: list[PlainPart] | None = None
    role: Inert = None


class Declaration(Camel):
    name: str
    description: str | None = None
    parameters: JSONObject | None = None
    parameters_json_schema: JSONObject | None = None


class CallingConfig(Camel):
    mode: str | None = None
    allowed_function_names: list[str] | None = None


class ToolConfig(Camel):
    function_calling_config: CallingConfig | None = None


class ThinkingConfig(Camel):
    include_thoughts: bool | None = None
    thinking_budget: int | None = None
    thinking_level: str | None = None


class TextFormat(Camel):
    mime_type: str | None = None
    schema: JSONObject | None = None


class ResponseFormat(Camel):
    text: TextFormat | None = None
    image: JSONObject | None = None
    audio: JSONObject | None = None
    video: JSONObject | None = None


class ImageConfig(Camel):
    aspect_ratio: str | None = None
    image_size: str | None = None


class GenerationConfig(Camel):
    max_output_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: float | None = None
    seed: int | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    stop_sequences: list[str] | None = None
    response_mime_type: str | None = None
    response_schema: JSONObject | None = None
    response_json_schema: JSONObject | None = None
    older_json_schema: JSONObject | None = field(default=None, name="_responseJsonSchema")
    response_format: list[ResponseFormat] | None = None
    response_modalities: list[str] | None = None
    image_config: ImageConfig | None = None
    thinking_config: ThinkingConfig | None = None


class Request(Camel):
    contents: list[JSONObject]
    model: str | None = None
    system_instruction: Instruction | str | None = None
    tools: list[JSONObject] | None = None
    tool_config: ToolConfig | None = None
    generation_config: GenerationConfig | None = None


def read(body: JSONObject, job: TranslationJob) -> neutral.Conversation:
    inner, is_wrapped = unwrapped(camel_cased(body))
    if is_wrapped:
        job.fields.read(body, Envelope, "")
    request = job.fields.read(inner, Request, "")
    config = request.generation_config or GenerationConfig()
    if config.top_k:
        config.top_k = int(config.top_k)
    calling = request.tool_config.function_calling_config if request.tool_config else None
    return neutral.Conversation(
        system=_system(request.system_instruction or Instruction()),
        messages=messages_of(request.contents, job),
        changes=[Change(added=[*_tools(request.tools or [], job)])],
        tool_choice=Setting(_tool_choice(calling, job) if calling else None),
        reasoning=Setting(_thinking(config.thinking_config or ThinkingConfig(), job)),
        max_tokens=Setting(config.max_output_tokens),
        sampling=Setting(sampling_of(config)),
        stop=config.stop_sequences or [],
        modalities=_modalities(config, job),
        image_config=image_config_of(config.image_config),
        response_format=Setting(_output(config, job)),
    )


def _system(instruction: Instruction | str) -> list[str]:
    if isinstance(instruction, str):
        return [instruction]
    if any(part.media(0) for part in instruction.parts or ()):
        raise RequestError("systemInstruction", "only text can be given to another upstream")
    return [part.text for part in instruction.parts or () if part.text]


def _tools(groups: list[JSONObject], job: TranslationJob) -> list[neutral.AnyTool]:
    tools: list[neutral.AnyTool] = []
    for index, group in enumerate(groups):
        for kind, value in group.items():
            if kind == "functionDeclarations":
                place = f"tools[{index}].{kind}"
                declarations = job.fields.read(value or [], list[Declaration], place)
                tools += [_tool(declared, f"{place}[{number}]", job) for number, declared in enumerate(declarations)]
            elif value is not None:
                tools.append(_hosted_tool(kind, value, f"tools[{index}]", job))
    return tools


def _hosted_tool(kind: str, fields: object, place: str, job: TranslationJob) -> neutral.AnyTool:
    if (types := object_at(fields, "searchTypes")) and "webSearch" not in types:  # a web search would reach other pages
        return neutral.VendorTool(f"{kind} for {', '.join(types)}", place, kind)
    return read_hosted_tool(kind, fields, place, job)


def _tool(declared: Declaration, place: str, job: TranslationJob) -> neutral.Tool:
    schemas = {
        f"{place}.parametersJsonSchema": declared.parameters_json_schema or None,
        f"{place}.parameters": declared.parameters,
    }
    schema = from_openapi(job.fields.first_of(schemas) or {})
    return neutral.Tool(neutral.ToolName(declared.name), declared.description or "", schema)


def _tool_choice(config: CallingConfig, job: TranslationJob) -> neutral.ToolChoice:
    mode, among = (config.mode or "").upper(), list(map(neutral.ToolName, config.allowed_function_names or ()))
    if mode not in ("", "MODE_UNSPECIFIED", "AUTO", "ANY", "NONE"):
        job.fields.drop("toolConfig.functionCallingConfig.mode", is_routine=mode == "VALIDATED")
    return neutral.ToolChoice("required" if mode == "ANY" else "none" if mode == "NONE" else "auto", among)


def _thinking(config: ThinkingConfig, job: TranslationJob) -> neutral.Thinking | None:
    if config == ThinkingConfig():
        return None
    if config == ThinkingConfig(include_thoughts=False):  # hiding thoughts must not switch thinking on
        job.fields.drop("generationConfig.thinkingConfig.includeThoughts", is_routine=True)
        return None
    effort = next((effort for effort in EFFORTS if effort == (config.thinking_level or "").lower()), None)
    if config.thinking_level and not effort:
        job.fields.drop("generationConfig.thinkingConfig.thinkingLevel")
    budget = None if (config.thinking_budget or 0) < 0 else config.thinking_budget  # -1 lets the model decide
    return neutral.Thinking(effort, budget, Setting(config.include_thoughts is False or None))


def _output(config: GenerationConfig, job: TranslationJob) -> neutral.OutputFormat | None:
    text = next((each.text for each in config.response_format or () if each.text), TextFormat())
    media_types = {
        "generationConfig.responseFormat": text.mime_type,
        "generationConfig.responseMimeType": config.response_mime_type,
    }
    schemas = {
        "generationConfig.responseFormat": text.schema or None,
        "generationConfig.responseJsonSchema": config.response_json_schema or None,
        "generationConfig._responseJsonSchema": config.older_json_schema or None,
        "generationConfig.responseSchema": config.response_schema,
    }
    return gemini_format(job.fields.first_of(media_types), job.fields.first_of(schemas))


def _modalities(config: GenerationConfig, job: TranslationJob) -> Setting[neutral.Modalities]:
    formats = config.response_format or ()
    kinds = [
        kind for each in formats for kind in ("text", "image", "audio", "video") if getattr(each, kind) is not None
    ]
    if any(each.image for each in formats):
        job.fields.drop("generationConfig.responseFormat")
    implies_image = config.image_config not in (None, ImageConfig()) and not config.response_modalities
    return modalities_of(
        {
            "generationConfig.responseModalities": config.response_modalities,
            "generationConfig.responseFormat": kinds,
            "generationConfig.imageConfig": ["text", "image"] if implies_image else None,
        }
    )
