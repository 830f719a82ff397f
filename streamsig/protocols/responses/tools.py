"""Read a Responses request's tools as plain functions. Codex also declares tools in items of the history."""

from msgspec import Struct

from streamsig import conversation as neutral
from streamsig.conversation import ToolName
from streamsig.errors import RequestError
from streamsig.formats.jsonio import JSONObject
from streamsig.requests.job import TranslationJob

TOOL_SEARCH = "tool_search"


class Grammar(Struct):
    syntax: str = ""
    definition: str = ""


class Tool(Struct):
    type: str = "function"
    name: str = ""
    description: str | None = None
    parameters: JSONObject | None = None
    strict: bool | None = None
    defer_loading: bool | None = None
    execution: str | None = None
    format: Grammar | None = None
    tools: "list[Tool] | None" = None


def plain_namespace(name: str | None) -> str:
    """Return the namespace as calls name it: `functions` is the default one, which they leave out."""
    return "" if name in (None, "functions") else name or ""


class Toolbox:
    def __init__(self, job: TranslationJob) -> None:
        self._job = job
        self._tools: list[tuple[neutral.Tool, bool]] = []  # each with whether it is deferred
        self._client_searches = False

    @property
    def declared(self) -> list[neutral.Tool]:
        """The tools to declare now. Deferred tools are left out only if the client has a search that can load them."""
        return [tool for tool, is_deferred in self._tools if not (is_deferred and self._client_searches)]

    def add(self, tools: list[Tool], place: str, namespace: str = "", is_loaded: bool = False) -> list[str]:
        """Add tools, and return the names that the upstream will know them by."""
        names = []
        for index, tool in enumerate(tools):
            here = f"{place}[{index}]"
            if tool.type == "namespace":
                names += self.add(tool.tools or [], f"{here}.tools", plain_namespace(tool.name), is_loaded)
            elif converted := self._convert(tool, here, namespace):
                self._tools.append((converted, bool(tool.defer_loading) and not is_loaded))
                names.append(self._job.tool_name(converted))
            else:
                self._job.drop_tool(here, tool.type)
        return names

    def _convert(self, tool: Tool, place: str, namespace: str) -> neutral.Tool | None:
        description = tool.description or ""
        if tool.type == TOOL_SEARCH and tool.execution == "client":
            self._client_searches = True
            return neutral.Tool(ToolName(TOOL_SEARCH, kind="tool_search"), description, tool.parameters or {})
        if tool.type not in ("function", "custom"):
            return None
        if not tool.name:
            raise RequestError(f"{place}.name", "is required")
        if tool.type == "function":
            return neutral.Tool(ToolName(tool.name, namespace), description, tool.parameters or {}, bool(tool.strict))
        about = "The whole input of the tool, as plain text."
        if tool.format and tool.format.definition:
            about += f" It must match this {tool.format.syntax} grammar:\n{tool.format.definition}"
        properties = {"input": {"type": "string", "description": about}}
        schema = {"type": "object", "properties": properties, "required": ["input"]}
        return neutral.Tool(ToolName(tool.name, namespace, "custom"), description, schema)
