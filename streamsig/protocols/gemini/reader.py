"""Read a Gemini request into a `Conversation`."""

from streamsig import conversation as neutral
from streamsig.errors import RequestError
from streamsig.formats.jsonio import JSONObject
from streamsig.models import EFFORTS
from streamsig.protocols.gemini import wire
from streamsig.protocols.gemini.contents import Content, Part, messages_of
from streamsig.protocols.gemini.spelling import camel_cased, unwrapped
from streamsig.requests.job import TranslationJob
from streamsig.requests.parsing import not_portable, sampling_of, typed, unread
from streamsig.requests.schemas import from_openapi


class Declaration(wire.Camel):
    name: str
    description: str | None = None
    parameters: JSONObject | None = None
    parameters_json_schema: JSONObject | None = None


class Tool(wire.Camel):
    function_declarations: list[Declaration] | None = None


class CallingConfig(wire.Camel):
    mode: str | None = None
    allowed_function_names: list[str] | None = None


class ToolConfig(wire.Camel):
    function_calling_config: CallingConfig | None = None


class ThinkingConfig(wire.Camel):
    include_thoughts: bool | None = None
    thinking_budget: int | None = None
    thinking_level: str | None = None


class GenerationConfig(wire.Camel):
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
    thinking_config: ThinkingConfig | None = None


class Request(wire.Camel):
    contents: list[Content]
    model: str | None = None
    system_instruction: Content | str | None = None
    tools: list[Tool] | None = None
    tool_config: ToolConfig | None = None
    generation_config: GenerationConfig | None = None
    cached_content: str | None = None


def read(body: JSONObject, job: TranslationJob) -> neutral.Conversation:
    body = camel_cased(unwrapped(body)[0])
    request = typed(body, Request)
    if request.cached_content:
        raise not_portable("cachedContent", "a cached context")
    config = request.generation_config or GenerationConfig()
    job.drop_settings(unread(body, Request))
    job.drop_settings(unread(body.get("generationConfig") or {}, GenerationConfig), "generationConfig.")
    for index, tool in enumerate(body.get("tools") or ()):
        for kind in sorted(tool.keys() - {"functionDeclarations"}):
            if tool[kind] is not None:
                job.drop_tool(f"tools[{index}]", kind)

    instruction = request.system_instruction
    system = [Part(text=instruction)] if isinstance(instruction, str) else (instruction and instruction.parts) or []
    if any(part.inline_data or part.file_data for part in system):
        raise RequestError("systemInstruction", "only text can be given to another upstream")
    calling = request.tool_config and request.tool_config.function_calling_config
    sampling = sampling_of(config)
    return neutral.Conversation(
        system=[part.text for part in system if part.text],
        messages=messages_of(request.contents, body["contents"], job),
        tools=[_tool(declared) for tool in request.tools or () for declared in tool.function_declarations or ()],
        tool_choice=_tool_choice(calling) if calling else None,
        thinking=_thinking(config.thinking_config or ThinkingConfig()),
        max_tokens=config.max_output_tokens,
        sampling=sampling | {"top_k": int(config.top_k)} if config.top_k else sampling,
        stop=config.stop_sequences or [],
        output=_output(config),
    )


def _tool(declared: Declaration) -> neutral.Tool:
    schema = from_openapi(declared.parameters_json_schema or declared.parameters or {})
    return neutral.Tool(neutral.ToolName(declared.name), declared.description or "", schema)


def _tool_choice(config: CallingConfig) -> neutral.ToolChoice:
    mode, among = (config.mode or "").upper(), list(map(neutral.ToolName, config.allowed_function_names or ()))
    return neutral.ToolChoice("required" if mode == "ANY" else "none" if mode == "NONE" else "auto", among)


def _thinking(config: ThinkingConfig) -> neutral.Thinking | None:
    if config == ThinkingConfig():
        return None
    effort = next((effort for effort in EFFORTS if effort == (config.thinking_level or "").lower()), None)
    budget = None if (config.thinking_budget or 0) < 0 else config.thinking_budget  # -1 lets the model decide
    return neutral.Thinking(effort, budget, is_shown=config.include_thoughts is not False)


def _output(config: GenerationConfig) -> neutral.OutputFormat | None:
    if schema := config.response_json_schema or config.response_schema:
        return neutral.OutputFormat(from_openapi(schema))
    return neutral.OutputFormat() if config.response_mime_type == "application/json" else None
