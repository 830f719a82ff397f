"""Read a Responses request's tools as plain functions. Codex also declares tools in items of the history."""

from streamsig import conversation as neutral
from streamsig.conversation import ToolName
from streamsig.errors import RequestError
from streamsig.formats.access import text_at
from streamsig.formats.jsonio import JSONObject
from streamsig.protocols.openai import CustomTool, FunctionTool
from streamsig.protocols.web_tools import read_hosted_tool
from streamsig.requests.fields import Inert, Shape
from streamsig.requests.job import TranslationJob
from streamsig.requests.settings import distinct_tools

TOOL_SEARCH = "tool_search"

_LONGEST_NAMESPACE = 256  # its name is part of the name of each of its tools


class Function(FunctionTool):
    defer_loading: bool | None = None


class Custom(CustomTool):
    defer_loading: bool | None = None


class Search(Shape):
    description: str | None = None
    parameters: JSONObject | None = None
    type: Inert = None
    execution: Inert = None


class Namespace(Shape):
    name: str = ""
    description: str | None = None
    tools: list[JSONObject] | None = None
    type: Inert = None


def plain_namespace(name: str | None) -> str:
    """Return the namespace as calls name it: `functions` is the default one, which they leave out."""
    return "" if name in (None, "functions") else name or ""


class Toolbox:
    def __init__(self, job: TranslationJob) -> None:
        self._job = job
        self._tools: list[tuple[neutral.Tool, bool]] = []  # each with whether it is deferred
        self._descriptions: dict[str, dict[str, None]] = {}  # by namespace, without repeats
        self._client_searches = False

    def declared(self) -> list[neutral.Tool]:
        """Return the tools to declare. Deferred tools are left out only if the client has a search that loads them."""
        ready = (tool for tool, is_deferred in self._tools if not (is_deferred and self._client_searches))
        tools = distinct_tools(ready, self._job)
        if len(tools) < len({tool.name for tool, _ in self._tools}):
            message = "a deferred tool is declared once the history has loaded it"
            self._job.fields.note_once("tool_dropped", "tools", message, is_routine=True)
        for tool in tools:  # only a namespace's first tool describes it, so that the text is not multiplied
            if about := " ".join(self._descriptions.pop(tool.name.namespace, ())):
                group = tool.name.namespace or "functions"
                tool.description = f"{tool.description}\n\nAbout all the {group} tools: {about}".lstrip()
        return tools

    def add(self, tools: list[JSONObject], place: str, namespace: str = "", is_loaded: bool = False) -> list[str]:
        """Add tools, and return the names that the upstream will know them by."""
        names, read = [], self._job.fields.read
        for index, fields in enumerate(tools):
            here, kind = f"{place}[{index}]", text_at(fields, "type") or "function"
            if kind == "namespace":
                names += self._add_namespace(read(fields, Namespace, here), here, is_loaded)
            elif kind in ("function", "custom"):
                tool = read(fields, Function, here) if kind == "function" else read(fields, Custom, here)
                is_deferred = bool(tool.defer_loading) and not is_loaded
                names.append(self._keep(tool.neutral(here, self._job, namespace), is_deferred))
            elif kind == TOOL_SEARCH and fields.get("execution") == "client":
                self._client_searches = True
                search, name = read(fields, Search, here), ToolName(TOOL_SEARCH, kind="tool_search")
                names.append(self._keep(neutral.Tool(name, search.description or "", search.parameters or {}), False))
            else:
                read_hosted_tool(kind, fields, here, self._job)
        return names

    def _add_namespace(self, group: Namespace, place: str, is_loaded: bool) -> list[str]:
        if len(group.name) > _LONGEST_NAMESPACE:
            raise RequestError(f"{place}.name", f"is longer than {_LONGEST_NAMESPACE} characters")
        name = plain_namespace(group.name)
        if group.description:
            self._descriptions.setdefault(name, {})[group.description] = None
        return self.add(group.tools or [], f"{place}.tools", name, is_loaded)

    def _keep(self, tool: neutral.Tool, is_deferred: bool) -> str:
        self._tools.append((tool, is_deferred))
        return self._job.tool_name(tool)
