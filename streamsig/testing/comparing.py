"""Compare two requests to a model: exactly, or by what the model reads in them."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import zip_longest
from typing import Any, NamedTuple, Self, TypeAlias, assert_never
from urllib.parse import parse_qs, urlsplit

from streamsig import protocols
from streamsig.conversation import (
    MADE_UP_CALL,
    MADE_UP_MARK,
    AnyTool,
    Call,
    Conversation,
    Media,
    Message,
    Part,
    Reasoning,
    Result,
    Text,
    ToolName,
    VendorTool,
    WebTool,
)
from streamsig.errors import RequestError, StreamsigError, UsageError, redact
from streamsig.formats.access import object_at, text_at
from streamsig.formats.jsonio import JSONObject, complete_arguments, dump_text, load_object, loads
from streamsig.gateway.recorder import SavedClient
from streamsig.gateway.secrets import without_credential_fields
from streamsig.protocols import ProtocolName
from streamsig.requests.attachments import MOVED_MEDIA
from streamsig.requests.job import TranslationJob
from streamsig.signature import Target
from streamsig.testing.paths import model_path

Patterns: TypeAlias = str | re.Pattern[str] | Iterable[str | re.Pattern[str]]

_ABSENT = object()
_LABELS = (*MOVED_MEDIA, "(the result follows)")  # texts that a translation adds
_SHOWN = 24  # characters on each side of a difference; too few for a whole signature
_MADE_UP_ID = re.compile(rf"{MADE_UP_CALL}[A-Za-z0-9]+|{MADE_UP_MARK}[0-9a-f]{{24}}")


def compiled(ignore: Patterns) -> list[re.Pattern[str]]:
    try:
        return [re.compile(one) for one in ([ignore] if isinstance(ignore, str | re.Pattern) else ignore)]
    except (re.error, TypeError) as error:
        raise UsageError(f"ignore must list regular expressions: {error}") from None


class Addressee(NamedTuple):
    """Where a request goes, less the host. A stream and a whole response have the same addressee."""

    service: str
    model: str


class Request:
    """A request without what does not count: the order of keys, credentials, and the text that `ignore` matches."""

    def __init__(
        self,
        heading: str,
        body: bytes,
        ignore: list[re.Pattern[str]],
        protocol: ProtocolName | None = None,
        service: str = "",
        model: str = "",
    ) -> None:
        self._heading, self._body, self._ignore = heading, without_credential_fields(body), ignore
        self._protocol, self._service, self._model = protocol, service, model

    @classmethod
    def to_upstream(cls, method: str, url: str, body: bytes, ignore: list[re.Pattern[str]]) -> Self:
        parts, path = urlsplit(url), model_path(url)
        alt = parse_qs(parts.query).get("alt", [])
        if path is None:
            return cls(" ".join([method, parts.path, *alt]), body, ignore, service=f"{method} {parts.path}")
        heading = parts.path if path.provider else f"{path.protocol} {path.operation} {path.model}".strip()
        operation = "generate" if path.operation == "stream" else path.operation
        service = f"{path.protocol} {operation} {path.provider.name if path.provider else ''}"
        return cls(" ".join([heading, *alt]), body, ignore, path.protocol, service, path.model)

    @classmethod
    def of_client(cls, client: SavedClient, ignore: list[re.Pattern[str]]) -> Self:
        return cls(client.operation, client.body, ignore, model=client.model)

    @cached_property
    def addressee(self) -> Addressee:
        return Addressee(self._service, self._model or text_at(self._parsed, "model"))

    @cached_property
    def key(self) -> str:
        """It is the same for equal requests."""
        return json.dumps(self._fields, sort_keys=True)

    @cached_property
    def key_without_ids(self) -> str:
        """Like `key`, but the ids that streamsig made up do not count either. Live ones differ in each run."""
        return json.dumps(self._numbered_fields, sort_keys=True)

    @cached_property
    def gist(self) -> str | None:
        """The model, system text, tool names and history, however they are spelt. None if they cannot be read."""
        if self._protocol is None:
            return None
        history = _History(self._blank)
        try:
            conversation, unread = _read(self._protocol, self._body)
            for message in (Message("system", [*map(Text, conversation.system)]), *conversation.messages):
                history.add(message.role, message.parts)
        except StreamsigError:
            return None
        tools = {_name_of(tool) for change in conversation.changes for tool in change.added}
        facts = [self.addressee, sorted(tools), history.said, history.media, _edited(unread, self._blank)]
        return json.dumps(facts, sort_keys=True)

    def distance_to(self, other: "Request") -> tuple[int, int]:
        """Return how many places differ, and then how many characters. A missing place counts twice."""
        places = characters = 0
        for _, ours, theirs in _differences(self._numbered_fields, other._numbered_fields, ""):
            old, new = _spelt(ours), _spelt(theirs)
            places += 2 if ours is _ABSENT or theirs is _ABSENT else 1
            characters += max(len(old), len(new)) - _shared_length(old, new)
        return places, characters

    def describe_difference(self, sent: "Request") -> str:
        """Name the first place at which `sent` differs from this recorded request. They must differ."""
        first, *others = _differences(self._numbered_fields, sent._numbered_fields, "")
        return redact(_describe(*first) + (f" (and in {len(others)} more places)" if others else ""))

    @cached_property
    def _parsed(self) -> JSONObject:
        value: Any = self._body.decode(errors="replace")
        with suppress(StreamsigError):
            value = loads(self._body)
        return value if isinstance(value, dict) else {"(the body)": value}

    @cached_property
    def _fields(self) -> JSONObject:
        return self._edited_fields(self._blank)

    @cached_property
    def _numbered_fields(self) -> JSONObject:
        numbers: dict[str, int] = {}

        def number(found: re.Match[str]) -> str:
            return f"(made-up id {numbers.setdefault(found[0], len(numbers))})"

        # Ids are numbered first, because a pattern such as \d+ would blank a different part of each.
        return self._edited_fields(lambda text: self._blank(_MADE_UP_ID.sub(number, text)))

    def _edited_fields(self, edit: Callable[[str], str]) -> JSONObject:
        return {"(the URL)": self._heading, **_edited(self._parsed, edit), "model": self.addressee.model}

    def _blank(self, text: str) -> str:
        for pattern in self._ignore:
            text = pattern.sub("", text)
        return text


class _History:
    """What a model reads in a history, without the differences that come from how it was translated."""

    def __init__(self, blank: Callable[[str], str]) -> None:
        self._blank = blank
        self.said: list[list[Any]] = []
        """Each entry is a role or a kind of part, and then its content."""
        self.media: list[str] = []
        """They are listed apart, because a tool's image may stand in its result or follow it."""

    def add(self, role: str, parts: Iterable[Part]) -> None:
        for part in parts:
            if isinstance(part, Text):
                self._add_text(role, part.text)
            elif isinstance(part, Media):
                if part.missing_at:
                    raise RequestError(part.missing_at, "is a file that cannot be compared")
                self.media.append(part.data or self._blank(part.url))
            elif isinstance(part, Call):
                self.said.append(["call", part.name, _edited(_arguments_of(part), self._blank)])
            elif isinstance(part, Result):
                self.said.append(["result"])
                self.add("result", part.content)
            elif not isinstance(part, Reasoning):
                assert_never(part)

    def _add_text(self, role: str, text: str) -> None:
        """Texts in a row are compared word by word, because writers split and join them in different ways."""
        if not text.startswith(_LABELS) and (words := self._blank(text).split()):
            if not (self.said and self.said[-1][0] == role):
                self.said.append([role])
            self.said[-1] += words


def _name_of(tool: AnyTool | ToolName) -> str:
    if isinstance(tool, WebTool | VendorTool):
        return tool.kind
    name = tool if isinstance(tool, ToolName) else tool.name
    return f"{name.namespace} {name.name}"


def _arguments_of(call: Call) -> JSONObject:
    if not isinstance(call.arguments, str):
        return call.arguments
    parsed = complete_arguments(call.arguments or "{}")
    return {"unparsed_arguments": call.arguments} if parsed is None else parsed


def _read(name: ProtocolName, body: bytes) -> tuple[Conversation, JSONObject]:
    """Return the conversation, and the fields that no reader takes, such as the id of a stored answer."""
    protocol, request = protocols.get(name), load_object(body)
    unread: JSONObject = {}
    request = object_at(request, "request") or request  # Antigravity's envelope
    while True:
        try:
            return protocol.read_conversation(request, TranslationJob(Target.of(name), protocol.history_field)), unread
        except RequestError as error:
            field = re.split(r"[.\[]", error.field)[0]
            if field not in request or field == protocol.history_field:
                raise
            unread[field] = request.pop(field)


def _edited(value: Any, edit: Callable[[str], str]) -> Any:
    """Return a copy with each string edited, in an order that does not depend on the order of keys."""
    if isinstance(value, dict):
        return {key: _edited(value[key], edit) for key in sorted(value)}
    if isinstance(value, list):
        return [_edited(member, edit) for member in value]
    return edit(value) if isinstance(value, str) else value


def _differences(recorded: Any, sent: Any, path: str) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(recorded, dict) and isinstance(sent, dict):
        for key in recorded | sent:
            yield from _differences(recorded.get(key, _ABSENT), sent.get(key, _ABSENT), f"{path}.{key}")
    elif isinstance(recorded, list) and isinstance(sent, list):
        for index, (old, new) in enumerate(zip_longest(recorded, sent, fillvalue=_ABSENT)):
            yield from _differences(old, new, f"{path}[{index}]")
    elif type(recorded) is not type(sent) or recorded != sent:
        yield path.removeprefix("."), recorded, sent


def _describe(path: str, recorded: Any, sent: Any) -> str:
    old, new = _spelt(recorded), _spelt(sent)
    start = max(_shared_length(old, new) - _SHOWN, 0)

    def around(text: str) -> str:
        end = start + 2 * _SHOWN
        return ("..." if start else "") + text[start:end] + ("..." if len(text) > end else "")

    return f"{path}: recorded {around(old)}, sent {around(new)}"


def _shared_length(old: str, new: str) -> int:
    pairs = enumerate(zip(old, new, strict=False))
    return next((at for at, (one, other) in pairs if one != other), min(len(old), len(new)))


def _spelt(value: Any) -> str:
    return "nothing" if value is _ABSENT else dump_text(value)
