"""What Responses and Chat Completions share: errors, usage, files, the model list and parts of a request."""

from collections.abc import Mapping
from urllib.parse import urlsplit

from streamsig.conversation import Content, Conversation, Media, OutputFormat, Setting, Text, Tool, ToolName
from streamsig.errors import ErrorKind, RequestError, StreamsigError, UnsupportedContentError, excerpt
from streamsig.events import Usage
from streamsig.formats.jsonio import JSONObject, Record, complete_arguments, present
from streamsig.formats.media import guess_media_type
from streamsig.limits import Limits
from streamsig.models import Traits
from streamsig.protocols.web_tools import check_callers
from streamsig.requests import schemas, settings
from streamsig.requests.fields import ContentShape, Inert, Shape
from streamsig.requests.job import TranslationJob
from streamsig.requests.parsing import media_at

_TYPES_AND_CODES: dict[ErrorKind, tuple[str, str]] = {
    "invalid_request": ("invalid_request_error", "invalid_prompt"),
    "context_overflow": ("invalid_request_error", "context_length_exceeded"),
    "authentication": ("authentication_error", "invalid_api_key"),
    "permission": ("permission_error", "permission_denied"),
    "not_found": ("invalid_request_error", "not_found"),
    "too_large": ("invalid_request_error", "request_too_large"),
    "rate_limit": ("rate_limit_error", "rate_limit_exceeded"),
    "quota": ("insufficient_quota", "insufficient_quota"),
    "timeout": ("timeout_error", "server_error"),
    "overloaded": ("service_unavailable_error", "server_error"),
    "server": ("server_error", "server_error"),
}
_MEDIA_PARTS = {"image_url": "image/jpeg", "input_image": "image/jpeg", "file": "", "input_file": ""}


class TokenDetails(Record):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


def usage_body(usage: Usage, input_key: str, output_key: str) -> JSONObject:
    cache = {"cached_tokens": usage.cache_read_tokens, "cache_write_tokens": usage.cache_write_tokens}
    return {
        input_key: usage.input_tokens,
        output_key: usage.output_tokens,
        "total_tokens": usage.total_tokens,
        f"{input_key}_details": cache,
        f"{output_key}_details": {"reasoning_tokens": usage.reasoning_tokens},
    }


def error_body(error: StreamsigError) -> JSONObject:
    error_type, code = _TYPES_AND_CODES[error.kind]
    field = error.field if isinstance(error, RequestError) else None
    if field == "previous_response_id":  # some clients send their whole history when they see this code
        code = "previous_response_not_found"
    return {"error": {"message": error.message, "type": error_type, "param": field, "code": code}}


def custom_input(arguments: str, limits: Limits) -> str:
    """Return a custom tool's free text from the arguments {"input": text}. Any other arguments are that text."""
    text = (complete_arguments(arguments, limits) or {}).get("input")
    return text if isinstance(text, str) else arguments


def list_models(served: Mapping[str, Traits]) -> JSONObject:
    """OpenAI's list has no field for the limits, so they have the names of their traits."""
    models = [
        {"id": name, "object": "model", "created": 0, "owned_by": "streamsig"}
        | present(context_window=traits.context_window, max_output_tokens=traits.max_output_tokens)
        for name, traits in served.items()
    ]
    return {"object": "list", "data": models}


def api_root(base_url: str) -> str:
    """Return the URL that API paths are added to. A base URL includes the version, but a bare host gets /v1."""
    return base_url if urlsplit(base_url).path else f"{base_url}/v1"


def filename_of(media: Media) -> str:
    """Return the file's name, or make one up: OpenAI requires a name, and reads the file's type from its extension."""
    subtype = media.media_type.partition("/")[2]
    return media.filename or f"file.{'txt' if subtype == 'plain' else subtype}"


class File(ContentShape):
    file_data: str | None = None
    file_url: str | None = None
    file_id: str | None = None
    filename: str | None = None

    def media(self, at: int, place: str, stored_type: str = "") -> list[Media]:
        """Read the file, whose data may be a data URL, a link or bare base64."""
        if self.file_data or self.file_url:
            return [self._media(at, data) for data in (self.file_data, self.file_url) if data]
        return [Media(at, stored_type, missing_at=f"{place}.file_id")] if self.file_id else []

    def _media(self, at: int, data: str) -> Media:
        media_type = guess_media_type(self.filename or "", "application/pdf")
        if ":" in data[:8]:
            return media_at(at, data, media_type, self.filename)
        return Media(at, media_type, data, filename=self.filename or "")


class Schema(Shape, kw_only=True):
    name: str | None = None
    description: str | None = None
    schema: JSONObject | None = None
    strict: bool | None = None


class FunctionTool(Shape):
    name: str = ""
    description: str | None = None
    parameters: JSONObject | None = None
    input_schema: JSONObject | None = None
    strict: bool | None = None
    defer_loading: bool | None = None
    allowed_callers: list[str] | None = None
    type: Inert = None

    def neutral(self, place: str, job: TranslationJob, namespace: str = "") -> Tool:
        check_callers(self.allowed_callers, place, job)
        schema = self.parameters
        if self.input_schema is not None:
            schema = job.fields.first_of({f"{place}.parameters": schema, f"{place}.input_schema": self.input_schema})
        name = ToolName(_required_name(self.name, place), namespace)
        return Tool(name, self.description or "", schema or {}, Setting(self.strict or None), bool(self.defer_loading))


class Grammar(Shape):
    syntax: str = ""
    definition: str = ""


class InputFormat(Grammar):
    grammar: Grammar | None = None  # Chat nests it
    type: Inert = None


class CustomTool(Shape):
    name: str = ""
    description: str | None = None
    format: InputFormat | None = None
    defer_loading: bool | None = None
    allowed_callers: list[str] | None = None
    type: Inert = None

    def neutral(self, place: str, job: TranslationJob, namespace: str = "") -> Tool:
        """Return a function whose one argument is the tool's input."""
        check_callers(self.allowed_callers, place, job)
        about = "The whole input of the tool, as plain text."
        for grammar in (self.format, self.format.grammar) if self.format else ():
            if grammar and grammar.definition:
                about += f" It must match this {grammar.syntax} grammar:\n{grammar.definition}"
        properties = {"input": {"type": "string", "description": about}}
        schema = {"type": "object", "properties": properties, "required": ["input"]}
        name = ToolName(_required_name(self.name, place), namespace, "custom")
        return Tool(name, self.description or "", schema, is_deferred=bool(self.defer_loading))


def _required_name(name: str, place: str) -> str:
    if not name:
        raise RequestError(f"{place}.name", "is required")
    return name


def contents_or_error(
    at: int, place: str, kind: str, texts: tuple[str | None, ...], media: list[Media]
) -> list[Content]:
    """Return every payload of one part. It is an error to have none, unless it is an empty text or empty media."""
    contents: list[Content] = [
        *map(Text, filter(None, texts)),
        *(part for part in media if part.data or part.url or part.missing_at),
    ]
    if contents:
        return contents
    if "" in texts:
        return [Text("")]
    if media or kind in _MEDIA_PARTS:
        return [Media(at, media[0].media_type if media else _MEDIA_PARTS[kind], missing_at=place)]
    raise UnsupportedContentError(
        place, f"{excerpt(kind)} holds no text, image or file that another upstream can be given"
    )


def read_format(kind: str, given: Schema | None, place: str, job: TranslationJob) -> OutputFormat | None:
    given = given or Schema()
    if kind in ("json_schema", "json_object"):
        return OutputFormat(
            given.schema, Setting(given.name), Setting(given.description), Setting(given.strict or None)
        )
    if kind != "text" or given.schema:
        job.fields.drop(place)
    return None


def tool_fields(
    conversation: Conversation, job: TranslationJob, is_chat: bool, web_tools: list[JSONObject]
) -> JSONObject:
    """Return the fields that declare tools and choose among them. `web_tools` are declared after the functions."""
    tools = []
    for index, tool in enumerate(conversation.tools):
        name, schema = job.tool_name(tool), job.schemas.for_openai_tool(tool.schema, f"tools[{index}]")
        is_strict = bool(tool.strict.value and schemas.can_be_strict(schema) and tool.strict.take())
        function: JSONObject = {"name": name, "description": tool.description, "parameters": schema}
        if is_strict or not is_chat:  # in Responses it is true by default, and the model then fills every argument
            function["strict"] = is_strict
        tools.append(_tagged("function", function, is_chat))
    tools += web_tools
    mode, names = settings.tool_choice_for(conversation, job, covers_web_tools=bool(web_tools))
    functions = [_tagged("function", {"name": name}, is_chat) for name in names]
    choice: JSONObject | str | None = mode
    if mode == "required" and len(names) == 1:
        choice = functions[0]
    elif names and mode != "none":
        choice = _tagged("allowed_tools", {"mode": mode, "tools": functions}, is_chat)
    parallel = conversation.parallel_tool_calls.take()
    return present(tools=tools, tool_choice=choice, parallel_tool_calls=parallel) if tools else {}


def output_format(output: OutputFormat, job: TranslationJob, is_chat: bool) -> JSONObject:
    if output.schema is None:
        return {"type": "json_object"}
    schema = job.schemas.for_openai_output(output.schema, "response_format")
    name, strict = output.name.take() or "response", bool(schemas.can_be_strict(schema) and output.strict.take())
    fields = present(name=name, description=output.description.take(), schema=schema, strict=strict)
    return _tagged("json_schema", fields, is_chat)


def _tagged(kind: str, fields: JSONObject, is_chat: bool) -> JSONObject:
    return {"type": kind, kind: fields} if is_chat else {"type": kind, **fields}
