"""Read the tools of a Messages request, and the changes that its history makes to them.

Claude knows some tools by their type alone, and the client runs them. Other models get them as functions that take the
same arguments, so that the client can run their calls unchanged.
"""

from streamsig import conversation as neutral
from streamsig.conversation import Change, Setting, ToolName
from streamsig.errors import RequestError
from streamsig.formats.access import text_at
from streamsig.formats.jsonio import JSONObject
from streamsig.protocols.web_tools import check_callers, read_hosted_tool
from streamsig.requests.fields import Inert, Shape
from streamsig.requests.job import TranslationJob

CHANGE_TYPES = ("tool_addition", "tool_removal")

_ARGUMENTS = {
    "path": ("string", "The file or folder. Every command but rename needs it."),
    "view_range": ("array", "For view: the first and the last line, counted from 1. A last line of -1 means the end."),
    "file_text": ("string", "For create: the whole text of the file."),
    "old_str": ("string", "For str_replace: the exact text to replace. It must occur once in the file."),
    "new_str": ("string", "For str_replace: the text to put in its place."),
    "insert_line": ("integer", "For insert: the line after which the text goes, or 0 for the top."),
    "insert_text": ("string", "For insert: the text to add."),
    "old_path": ("string", "For rename: the present path."),
    "new_path": ("string", "For rename: the new path."),
}
_FILE_COMMANDS = ("view", "create", "str_replace", "insert")
_BASH = "Runs a command in a bash shell that keeps its state between calls, and returns the output."
_EDITOR = "Shows, creates and edits text files. The command view also lists a folder."
_MEMORY = (
    "Keeps your notes between conversations, as text files under /memories. View that folder before you begin a task, "
    "and write down what you will need later, because this conversation may end at any time."
)


class Tool(Shape):
    name: str = ""
    type: Inert = None
    description: str | None = None
    input_schema: JSONObject | None = None
    defer_loading: bool | None = None
    strict: bool | None = None
    allowed_callers: list[str] | None = None
    max_characters: Inert = None  # the client applies it when it runs the editor


class Subject(Shape):
    """The tool that a change is about."""

    type: Inert = None
    name: str | None = None
    server_name: str | None = None
    definition: JSONObject | None = None


class ToolChange(Shape):
    type: str
    tool: Subject


def read_tool(fields: JSONObject, place: str, job: TranslationJob) -> neutral.AnyTool:
    kind = text_at(fields, "type") if "type" in fields else ""
    known = _known_tool(kind) if kind else None
    if not known and kind not in ("", "custom"):
        return read_hosted_tool(kind, fields, place, job)
    tool = job.fields.read(fields, Tool, place)
    if not tool.name:
        raise RequestError(f"{place}.name", "is required")
    check_callers(tool.allowed_callers, place, job)
    description, schema = known or ("", {})
    description, schema = tool.description or description, tool.input_schema or schema
    return neutral.Tool(
        ToolName(tool.name), description, schema, Setting(tool.strict or None), bool(tool.defer_loading)
    )


def read_change(fields: JSONObject, place: str, job: TranslationJob) -> Change:
    block = job.fields.read(fields, ToolChange, place)
    if block.type == "tool_addition" and block.tool.definition:
        return Change(added=[read_tool(block.tool.definition, f"{place}.tool.definition", job)])
    if not (name := block.tool.server_name or block.tool.name):
        raise RequestError(f"{place}.tool.name", "is required")
    return Change(added=[ToolName(name)]) if block.type == "tool_addition" else Change(removed=[ToolName(name)])


def _known_tool(kind: str) -> tuple[str, JSONObject] | None:
    """Return the description and the schema that a type such as `bash_20250124` stands for."""
    family, _, version = kind.rpartition("_")
    if family == "bash":
        command = {"type": "string", "description": "The command to run. It is required unless restart is true."}
        restart = {"type": "boolean", "description": "True to start a new shell instead."}
        return _BASH, {"type": "object", "properties": {"command": command, "restart": restart}}
    if family == "memory":
        return _MEMORY, _file_schema((*_FILE_COMMANDS, "delete", "rename"), ["command"], without=())
    if family != "text_editor":
        return None
    commands = (*_FILE_COMMANDS, "undo_edit") if version < "20250429" else _FILE_COMMANDS
    schema = _file_schema(commands, ["command", "path"], without=("old_path", "new_path"))
    schema["properties"]["path"]["description"] = "The file or folder."
    if version < "20250728":  # these versions have no `insert_text`
        del schema["properties"]["insert_text"]
        schema["properties"]["new_str"]["description"] += " For insert: the text to add."
    return _EDITOR, schema


def _file_schema(commands: tuple[str, ...], required: list[str], without: tuple[str, ...]) -> JSONObject:
    properties: JSONObject = {"command": {"type": "string", "enum": list(commands)}}
    properties |= {
        name: {"type": kind, "description": about} for name, (kind, about) in _ARGUMENTS.items() if name not in without
    }
    properties["view_range"]["items"] = {"type": "integer"}
    return {"type": "object", "properties": properties, "required": required}
