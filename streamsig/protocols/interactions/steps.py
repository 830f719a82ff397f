"""Read the `input` of an Interactions request, which is its history, into neutral messages."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any, Literal

from streamsig import conversation as neutral
from streamsig.conversation import MADE_UP_MARK
from streamsig.errors import RequestError, excerpt
from streamsig.formats.access import text_at
from streamsig.formats.jsonio import JSONObject, dump_text
from streamsig.protocols.interactions import wire
from streamsig.provenance.carried import INTERACTIONS, INTERACTIONS_NEXT, UNSIGNED, Carried
from streamsig.provenance.packing import standard_alphabet
from streamsig.requests.fields import ContentShape, MediaShape
from streamsig.requests.job import TranslationJob
from streamsig.requests.parsing import media_at

_USUAL_TYPES = {"image": "image/jpeg", "audio": "audio/wav", "video": "video/mp4", "document": "application/pdf"}
CONTENT_TYPES = ("text", *_USUAL_TYPES)
_CONTENT_FIELDS = ("type", "text", "data", "uri", "mime_type", "resolution", "annotations")


class Content(MediaShape):
    type: str
    text: str | None = None
    data: str | None = None
    uri: str | None = None
    mime_type: str | None = None


class Step(ContentShape, kw_only=True):
    type: str


class UserInput(Step):
    content: list[Content] | str | None = None


class SystemInput(UserInput):
    added_tools: list[JSONObject] | None = None
    removed_tools: list[JSONObject] | None = None


class ModelOutput(UserInput):
    signature: str | None = None


class Thought(Step):
    summary: list[Content] | None = None
    signature: str | None = None


class FunctionCall(Step):
    name: str | None = None
    id: str | None = None
    arguments: JSONObject | str | None = None
    signature: str | None = None


class FunctionResult(Step):
    call_id: str | None = None
    name: str | None = None
    result: Any = None
    is_error: bool | None = None


def is_made_up(step: JSONObject) -> bool:
    """True for a step with which we showed the client another upstream's search."""
    return text_at(step, "type") in wire.WEB_STEPS and MADE_UP_MARK in text_at(step, "id") + text_at(step, "call_id")


class StepReader:
    def __init__(self, job: TranslationJob) -> None:
        self._job, self._read = job, job.fields.read
        self.messages: list[neutral.Message] = []
        self.tool_changes: list[tuple[str, SystemInput]] = []  # each with its place

    def add(self, at: int, fields: JSONObject) -> None:
        place = self._job.place(at)
        match kind := text_at(fields, "type"):
            case "user_input":
                content = self._read(fields, UserInput, place).content
                self.messages.append(neutral.Message("user", [*_contents(at, f"{place}.content", content)]))
            case "system_input":
                system = self._read(fields, SystemInput, place)
                self.tool_changes.append((place, system))
                if system.content:
                    self.messages.append(
                        neutral.Message("system", [*_contents(at, f"{place}.content", system.content)])
                    )
            case "model_output":
                output = self._read(fields, ModelOutput, place)
                self._add_output(at, output.signature, *_joined(_contents(at, f"{place}.content", output.content)))
            case "thought":
                self._add_output(at, None, self._thought(at, self._read(fields, Thought, place)))
            case "function_call":
                call = self._read(fields, FunctionCall, place)
                self._add_output(
                    at, call.signature, neutral.Call(at, call.id or "", call.name or "", call.arguments or {})
                )
            case "function_result":
                self._extend("user", [self._result(at, self._read(fields, FunctionResult, place))])
            case _ if kind in CONTENT_TYPES:  # content without a step around it is the user's
                self._extend("user", [*_content(at, place, self._read(fields, Content, place))])
            case _ if kind.endswith(("_call", "_result")):  # a tool that Google ran
                if not is_made_up(fields):
                    self._job.drop_content(place, kind)
            case _:
                problem = f"{excerpt(kind)} cannot be given to another upstream" if kind else "is required"
                raise RequestError(f"{place}.type", problem)

    def _extend(self, role: Literal["user", "assistant"], parts: list[neutral.Part]) -> None:
        if self.messages and self.messages[-1].role == role:
            self.messages[-1].parts += parts
        elif parts:
            self.messages.append(neutral.Message(role, parts))

    def _add_output(self, at: int, signature: str | None, *parts: neutral.Part) -> None:
        signed = [neutral.Reasoning(at, "", _carried(signature, INTERACTIONS_NEXT))] if signature else []
        self._extend("assistant", [*signed, *parts])

    def _thought(self, at: int, thought: Thought) -> neutral.Reasoning:
        if any(content.data or content.uri for content in thought.summary or ()):
            self._job.drop_content(f"{self._job.place(at)}.summary", "a thought's image")
        text = "".join(content.text or "" for content in thought.summary or ())
        return neutral.Reasoning(at, text, _carried(thought.signature, INTERACTIONS) if thought.signature else UNSIGNED)

    def _result(self, at: int, step: FunctionResult) -> neutral.Result:
        value, place = step.result, f"{self._job.place(at)}.result"
        if value and isinstance(value, list) and all(map(_is_content, value)):
            value = self._read(value, list[Content], place)
        elif not isinstance(value, str | None):
            value = dump_text(value)
        return neutral.Result(at, step.call_id or "", _contents(at, place, value), bool(step.is_error), step.name or "")


def _carried(value: str, own_prefix: str) -> Carried:
    return Carried.parse(value) or Carried(own_prefix, value)


def _joined(contents: list[neutral.Content]) -> Iterator[neutral.Content]:
    """Join each run of text. A client may keep one content for each delta, and Claude rejects one that is blank."""
    for kind, run in groupby(contents, type):
        if kind is neutral.Text:
            yield neutral.Text("".join(part.text for part in run if isinstance(part, neutral.Text)))
        else:
            yield from run


def _is_content(value: object) -> bool:
    """False for a member of a tool's own JSON, even if it has a `type`. Reading it as content would lose fields."""
    if not isinstance(value, dict) or (kind := text_at(value, "type")) not in CONTENT_TYPES:
        return False
    has_payload = (
        isinstance(value.get("text"), str) if kind == "text" else text_at(value, "data") or text_at(value, "uri")
    )
    return bool(has_payload) and all(key in _CONTENT_FIELDS or member is None for key, member in value.items())


def _contents(at: int, place: str, contents: list[Content] | str | None) -> list[neutral.Content]:
    if isinstance(contents, str):
        return [neutral.Text(contents)]
    return [part for index, content in enumerate(contents or ()) for part in _content(at, f"{place}[{index}]", content)]


def _content(at: int, place: str, content: Content) -> list[neutral.Content]:
    """Return every payload of one content. It is an error to have none, unless it is an empty text."""
    media_type = (content.mime_type or _USUAL_TYPES.get(content.type, "application/octet-stream")).lower()
    parts: list[neutral.Content] = [neutral.Text(content.text)] if content.text else []
    if content.data:
        parts.append(neutral.Media(at, media_type, standard_alphabet(content.data), missing_at=content.range_at))
    if content.uri:
        parts.append(link := media_at(at, content.uri, media_type))
        link.media_type = media_type if content.mime_type else link.media_type
        link.missing_at = link.missing_at or content.range_at
    if not parts and content.type in _USUAL_TYPES:
        return [neutral.Media(at, media_type, missing_at=place)]
    if not parts and content.type != "text":
        raise RequestError(place, f"{excerpt(content.type)} holds no text, data or uri")
    return parts or [neutral.Text("")]
