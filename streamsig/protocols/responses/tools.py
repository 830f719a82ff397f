"""Read a Responses request's tools as plain functions, and the changes of tools and settings in its history."""

from collections.abc import Iterator

from streamsig.conversation import EVERY_TOOL, AnyTool, Change, Setting, Tool, ToolName
from streamsig.errors import RequestError
from streamsig.formats.access import text_at
from streamsig.formats.jsonio import JSONObject
from streamsig.models import Effort
from streamsig.protocols.openai import CustomTool, FunctionTool, Schema, read_format
from streamsig.protocols.web_tools import choice_name, read_hosted_tool
from streamsig.requests.fields import Inert, Shape
from streamsig.requests.job import TranslationJob

TOOL_SEARCH = "tool_search"

_LONGEST_NAMESPACE = 256  # its name is part of the name of each of its tools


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


class Reference(Shape):
    type: str
    name: str | None = None
    namespace: str | None = None
    server_label: str | None = None

    @property
    def tool(self) -> ToolName:
        if self.type == "namespace":
            return ToolName("", self.name or self.type)
        return ToolName(self.name or self.server_label or choice_name(self.type), plain_namespace(self.namespace))


class Entry(Shape):
    definition: JSONObject | None = None
    reference: Reference | None = None


class ToolUpdate(Shape):
    add: list[Entry] | None = None
    remove: list[Reference] | None = None
    replace: list[Entry] | None = None


class EffortUpdate(Shape):
    effort: Effort | None = None


class Format(Schema):
    type: str


class TextConfig(Shape):
    format: Format | None = None


class Update(Shape):
    reasoning: EffortUpdate | None = None
    text: TextConfig | None = None
    tools: ToolUpdate | None = None
    type: Inert = None
    id: Inert = None


def plain_namespace(name: str | None) -> str:
    """Return the namespace as calls name it: `functions` is the default one, which they leave out."""
    return "" if name in (None, "functions") else name or ""


class ChangeReader:
    def __init__(self, job: TranslationJob) -> None:
        self._job, self._read = job, job.fields.read
        self._descriptions: dict[str, dict[str, None]] = {}  # by namespace, without repeats
        self.changes: list[Change] = []
        self.client_searches = False  # without a search that loads them, deferred tools are declared at once

    def namespaces(self) -> dict[str, str]:
        return {name: " ".join(descriptions) for name, descriptions in self._descriptions.items()}

    def add_tools(self, tools: list[JSONObject], place: str, is_loaded: bool = False) -> list[str]:
        """Add tools, and return the names that the upstream will know the functions by."""
        added = [tool for index, fields in enumerate(tools) for tool in self._tools(fields, f"{place}[{index}]")]
        functions = [tool for tool in added if type(tool) is Tool]
        self.changes.append(Change(added=[*added, *(tool.name for tool in functions if is_loaded)]))
        return [self._job.tool_name(tool) for tool in functions]

    def add_update(self, fields: JSONObject, place: str) -> None:
        update = self._read(fields, Update, place)
        change, tools = (
            Change(effort=update.reasoning.effort if update.reasoning else None),
            update.tools or ToolUpdate(),
        )
        if output := update.text and update.text.format:
            change.response_format = Setting(read_format(output.type, output, f"{place}.text.format", self._job))
        change.removed = [each.tool for each in tools.remove or ()] if tools.replace is None else [EVERY_TOOL]
        for key, entries in ("replace", tools.replace), ("add", tools.add):
            for index, entry in enumerate(entries or ()):
                if entry.definition:
                    change.added += self._tools(entry.definition, f"{place}.tools.{key}[{index}].definition")
                if entry.reference:
                    change.added.append(entry.reference.tool)
        self.changes.append(change)

    def _tools(self, fields: JSONObject, place: str, namespace: str = "") -> Iterator[AnyTool]:
        kind = text_at(fields, "type") or "function"
        if kind == "function":
            yield self._read(fields, FunctionTool, place).neutral(place, self._job, namespace)
        elif kind == "custom":
            yield self._read(fields, CustomTool, place).neutral(place, self._job, namespace)
        elif kind == "namespace":
            yield from self._members(self._read(fields, Namespace, place), place)
        elif kind == TOOL_SEARCH and fields.get("execution") == "client":
            self.client_searches = True
            search = self._read(fields, Search, place)
            yield Tool(ToolName(TOOL_SEARCH, kind="tool_search"), search.description or "", search.parameters or {})
        else:
            yield read_hosted_tool(kind, fields, place, self._job)

    def _members(self, group: Namespace, place: str) -> Iterator[AnyTool]:
        if len(group.name) > _LONGEST_NAMESPACE:
            raise RequestError(f"{place}.name", f"is longer than {_LONGEST_NAMESPACE} characters")
        name = plain_namespace(group.name)
        if group.description:
            self._descriptions.setdefault(name, {})[group.description] = None
        for index, fields in enumerate(group.tools or ()):
            yield from self._tools(fields, f"{place}.tools[{index}]", name)
