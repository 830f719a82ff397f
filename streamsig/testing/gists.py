"""What a model reads in a request, without the differences that come from how a version of streamsig translated it."""

import json
import re
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, assert_never

from streamsig import protocols
from streamsig.conversation import (
    AnyTool,
    Call,
    Conversation,
    Media,
    Part,
    Reasoning,
    Result,
    Text,
    ToolName,
    VendorTool,
    WebTool,
)
from streamsig.errors import RequestError
from streamsig.formats.access import object_at, objects, text_at
from streamsig.formats.jsonio import JSONObject, complete_arguments, load_object
from streamsig.protocols import ProtocolName
from streamsig.requests.job import TranslationJob, wrapped_arguments
from streamsig.requests.names import ToolNames
from streamsig.signature import Target

Edit: TypeAlias = Callable[[str], str]

# These match the words that any release has added to a request. Recordings hold them, so never remove one.
_IN_PLACE_OF_MEDIA = re.compile(r"\((?:The tool returned|This message held) .{1,200}?, which you cannot be shown\.\)")
_ADDED_WORDS = re.compile(
    r"^(?:Use no code fence, and answer with nothing but|Answer with nothing but one of these|Answer by calling) .*"
    r"|^For now, call no tool but these: .*|^Use the web \w+ at most \d+ times\.$"
    r"|^From the result of tool call \S+:|^The image that you made:|Answer in JSON\.$"
    r"|^\((?:start|empty|continue|noted|image|error|no result|the result follows)\)$",
    re.M,
)


class Gist:
    """A request's system text, history and tool names. Making one raises StreamsigError if they cannot be read."""

    def __init__(self, protocol: ProtocolName, body: bytes, blank: Edit) -> None:
        self._protocol, self._blank = protocol, blank
        self._said: list[list[Any]] = []  # each entry is a role or a kind of part, and then its content
        # Media are listed apart, because a tool's image may stand in its result or follow it. None was left out.
        self._media: list[str | None] = []
        request = load_object(body)
        request = object_at(request, "request") or request  # Antigravity's envelope
        conversation, unread = _read(protocol, request)
        self._add("system", map(Text, conversation.system))
        for message in conversation.messages:
            self._add(message.role, message.parts)
        self._tools = [tool for change in conversation.changes for tool in change.added]
        # These are the tools that a vendor defines, such as Claude's bash. A client gives only their type.
        self._typed_tools = {
            text_at(tool, "name")
            for _, tool in objects(request, "tools")
            if text_at(tool, "type") not in ("", "custom", "function")
        } | {tool.kind for tool in self._tools if isinstance(tool, WebTool)}
        self.words = json.dumps([self._said, edited(unread, blank)])
        """Gists that match have the same."""

    def matches(self, sent: "Gist", client: "Gist | None") -> bool:
        """True if this recorded request and `sent` may be two translations of the client's request."""
        if self.words != sent.words or len(self._media) != len(sent._media):
            return False
        if any(old and new and old != new for old, new in zip(self._media, sent._media, strict=True)):
            return False
        old_tools, new_tools = self._tool_names(self._protocol), sent._tool_names(self._protocol)
        if client is None or client._protocol == self._protocol:
            return old_tools == new_tools
        # A translation may hold back a tool that must not be called, and may learn to send one that a vendor defines.
        was_declared = old_tools - new_tools <= client._tool_names(self._protocol)
        return was_declared and new_tools - old_tools <= client._typed_tools

    def _tool_names(self, upstream: ProtocolName) -> set[str]:
        names = ToolNames(protocols.get(upstream).rules(Target.of(upstream)))
        return {_name_of(tool, names) for tool in self._tools}

    def _add(self, role: str, parts: Iterable[Part]) -> None:
        for part in parts:
            if isinstance(part, Text):
                self._add_text(role, part.text)
            elif isinstance(part, Media):
                if part.missing_at:
                    raise RequestError(part.missing_at, "is a file that cannot be compared")
                self._media.append(part.data or self._blank(part.url))
            elif isinstance(part, Call):
                self._said.append(["call", part.name, edited(_arguments_of(part), self._blank)])
            elif isinstance(part, Result):
                self._said.append(["result"])
                self._add("result", part.content)
            elif not isinstance(part, Reasoning):
                assert_never(part)

    def _add_text(self, role: str, text: str) -> None:
        """Texts in a row are compared word by word, because writers split and join them in different ways."""
        text, left_out = _IN_PLACE_OF_MEDIA.subn("", _ADDED_WORDS.sub("", text))
        self._media += [None] * left_out
        if words := self._blank(text).split():
            if not (self._said and self._said[-1][0] == role):
                self._said.append([role])
            self._said[-1] += words


def edited(value: Any, edit: Edit) -> Any:
    """Return a copy with each string edited, in an order that does not depend on the order of keys."""
    if isinstance(value, dict):
        return {key: edited(value[key], edit) for key in sorted(value)}
    if isinstance(value, list):
        return [edited(member, edit) for member in value]
    return edit(value) if isinstance(value, str) else value


def _name_of(tool: AnyTool | ToolName, names: ToolNames) -> str:
    if isinstance(tool, WebTool | VendorTool):
        return tool.kind
    return names.declare(tool if isinstance(tool, ToolName) else tool.name)


def _arguments_of(call: Call) -> JSONObject:
    if not isinstance(call.arguments, str):
        return call.arguments
    parsed = complete_arguments(call.arguments or "{}")
    return wrapped_arguments(call.arguments) if parsed is None else parsed


def _read(name: ProtocolName, request: JSONObject) -> tuple[Conversation, JSONObject]:
    """Return the conversation, and the fields that no reader takes, such as the id of a stored answer."""
    protocol = protocols.get(name)
    unread: JSONObject = {}
    while True:
        try:
            return protocol.read_conversation(request, TranslationJob(Target.of(name), protocol.history_field)), unread
        except RequestError as error:
            field = re.split(r"[.\[]", error.field)[0]
            if field not in request or field == protocol.history_field:
                raise
            unread[field] = request.pop(field)
