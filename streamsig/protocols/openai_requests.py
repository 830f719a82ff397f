"""The parts of a request that Responses and Chat Completions share."""

from streamsig.conversation import Content, Conversation, Media, OutputFormat, Setting, Text, Tool, ToolName
from streamsig.errors import RequestError, excerpt
from streamsig.formats.jsonio import JSONObject, present
from streamsig.formats.media import guess_media_type
from streamsig.requests import schemas, settings
from streamsig.requests.fields import ContentShape, Inert, Shape
from streamsig.requests.job import TranslationJob
from streamsig.requests.parsing import media_at, not_portable
from streamsig.requests.review import text_at


class File(ContentShape):
    file_data: str | None = None
    file_url: str | None = None
    file_id: str | None = None
    filename: str | None = None

    def media(self, at: int, place: str) -> list[Media]:
        """Read the file, whose data may be a data URL, a link or bare base64."""
        if self.file_data or self.file_url:
            return [self._media(at, data) for data in (self.file_data, self.file_url) if data]
        if self.file_id:
            raise not_portable(f"{place}.file_id", "an uploaded file")
        return []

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
    type: Inert = None

    def neutral(self, place: str, job: TranslationJob, namespace: str = "") -> Tool:
        schema = self.parameters
        if self.input_schema is not None:
            schema = job.fields.first_of({f"{place}.parameters": schema, f"{place}.input_schema": self.input_schema})
        name = ToolName(_required_name(self.name, place), namespace)
        return Tool(name, self.description or "", schema or {}, Setting(self.strict or None))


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
    type: Inert = None

    def neutral(self, place: str, job: TranslationJob, namespace: str = "") -> Tool:
        """Return a function whose one argument is the tool's input."""
        about = "The whole input of the tool, as plain text."
        for grammar in (self.format, self.format.grammar) if self.format else ():
            if grammar and grammar.definition:
                about += f" It must match this {grammar.syntax} grammar:\n{grammar.definition}"
        properties = {"input": {"type": "string", "description": about}}
        schema = {"type": "object", "properties": properties, "required": ["input"]}
        return Tool(ToolName(_required_name(self.name, place), namespace, "custom"), self.description or "", schema)


def _required_name(name: str, place: str) -> str:
    if not name:
        raise RequestError(f"{place}.name", "is required")
    return name


def contents_or_error(place: str, kind: str, texts: tuple[str | None, ...], media: list[Media]) -> list[Content]:
    """Return every payload of one part. It is an error to have none, unless the part is an empty text."""
    contents: list[Content] = [*map(Text, filter(None, texts)), *media]
    if contents:
        return contents
    if "" in texts:
        return [Text("")]
    raise RequestError(place, f"{excerpt(kind)} holds no text, image or file that another upstream can be given")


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


def relax_tool_choice(request: JSONObject) -> bool:
    """Let the model choose whether to call a tool. Return True if it was forced to."""
    choice = request.get("tool_choice")
    if is_forced := choice == "required" or text_at(choice, "type") in ("function", "custom", "any", "tool"):
        request["tool_choice"] = "auto"
    return is_forced


def output_format(output: OutputFormat, job: TranslationJob, is_chat: bool) -> JSONObject:
    if output.schema is None:
        return {"type": "json_object"}
    schema = job.schemas.for_openai_output(output.schema, "response_format")
    name, strict = output.name.take() or "response", bool(schemas.can_be_strict(schema) and output.strict.take())
    fields = present(name=name, description=output.description.take(), schema=schema, strict=strict)
    return _tagged("json_schema", fields, is_chat)


def _tagged(kind: str, fields: JSONObject, is_chat: bool) -> JSONObject:
    return {"type": kind, kind: fields} if is_chat else {"type": kind, **fields}
