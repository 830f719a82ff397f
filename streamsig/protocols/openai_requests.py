"""The parts of a request that Responses and Chat Completions share."""

from msgspec import Struct

from streamsig.conversation import Conversation, Media, OutputFormat
from streamsig.errors import RequestError, excerpt
from streamsig.formats.jsonio import JSONObject, present
from streamsig.formats.media import guess_media_type
from streamsig.requests import schemas, settings
from streamsig.requests.job import TranslationJob
from streamsig.requests.parsing import media_at, not_portable


class File(Struct):
    file_data: str | None = None
    file_id: str | None = None
    filename: str | None = None

    def media(self, at: int, data: str) -> Media:
        """Read the file's `data`, which may be a data URL, a link or bare base64."""
        media_type = guess_media_type(self.filename or "", "application/pdf")
        if ":" in data[:8]:
            return media_at(at, data, media_type, self.filename)
        return Media(at, media_type, data, filename=self.filename or "")


class Schema(Struct, kw_only=True):
    name: str = "response"
    schema: JSONObject | None = None
    strict: bool | None = None

    def output(self) -> OutputFormat:
        return OutputFormat(self.schema, self.name, bool(self.strict))


def unreadable_part(place: str, kind: str, file: File | None, id_field: str) -> RequestError:
    if file and file.file_id:
        return not_portable(f"{place}.{id_field}", "an uploaded file")
    return RequestError(place, f"{excerpt(kind)} holds no text, image or file that another upstream can be given")


def tool_fields(conversation: Conversation, job: TranslationJob, is_chat: bool) -> JSONObject:
    """Return the fields that declare tools and choose among them."""
    tools = []
    for tool in conversation.tools:
        name, schema = job.tool_name(tool), schemas.object_root(tool.schema)
        # In Responses, `strict` is true by default, and the model then fills every optional argument.
        strict = None if is_chat and not tool.strict else tool.strict
        function = present(name=name, description=tool.description, parameters=schema, strict=strict)
        tools.append(_tagged("function", function, is_chat))
    mode, names = settings.tool_choice_for(conversation, job)
    functions = [_tagged("function", {"name": name}, is_chat) for name in names]
    choice: JSONObject | str | None = mode
    if mode == "required" and len(names) == 1:
        choice = functions[0]
    elif names and mode != "none":
        choice = _tagged("allowed_tools", {"mode": mode, "tools": functions}, is_chat)
    return present(tools=tools, tool_choice=choice, parallel_tool_calls=conversation.parallel_calls) if tools else {}


def output_format(output: OutputFormat, is_chat: bool) -> JSONObject:
    if output.schema is None:
        return {"type": "json_object"}
    return _tagged("json_schema", {"name": output.name, "schema": output.schema, "strict": output.strict}, is_chat)


def _tagged(kind: str, fields: JSONObject, is_chat: bool) -> JSONObject:
    return {"type": kind, kind: fields} if is_chat else {"type": kind, **fields}
