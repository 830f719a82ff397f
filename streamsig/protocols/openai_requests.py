"""The parts of a request that Responses and Chat Completions share."""

from collections.abc import Callable
from typing import TypeAlias

from msgspec import Struct

from streamsig.conversation import Conversation, Media, OutputFormat
from streamsig.errors import RequestError, excerpt
from streamsig.formats.jsonio import JSONObject, present
from streamsig.formats.media import guess_media_type
from streamsig.requests import schemas, settings
from streamsig.requests.job import TranslationJob
from streamsig.requests.parsing import media_at, not_portable

Tagged: TypeAlias = Callable[[str, JSONObject], JSONObject]
"""Builds an object from its type and fields. Chat nests the fields under the type's name, and Responses does not."""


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


def tool_fields(conversation: Conversation, job: TranslationJob, tagged: Tagged, lax: bool | None) -> JSONObject:
    """Return the fields that declare tools and choose among them. `lax` is the `strict` of a tool that is not."""
    tools = []
    for tool in conversation.tools:
        name, schema = job.tool_name(tool), schemas.object_root(tool.schema)
        function = present(name=name, description=tool.description, parameters=schema, strict=tool.strict or lax)
        tools.append(tagged("function", function))
    mode, names = settings.tool_choice_for(conversation, job)
    functions = [tagged("function", {"name": name}) for name in names]
    choice: JSONObject | str | None = mode
    if mode == "required" and len(names) == 1:
        choice = functions[0]
    elif names and mode != "none":
        choice = tagged("allowed_tools", {"mode": mode, "tools": functions})
    return present(tools=tools, tool_choice=choice, parallel_tool_calls=conversation.parallel_calls) if tools else {}


def output_format(output: OutputFormat, tagged: Tagged) -> JSONObject:
    if output.schema is None:
        return {"type": "json_object"}
    return tagged("json_schema", {"name": output.name, "schema": output.schema, "strict": output.strict})
