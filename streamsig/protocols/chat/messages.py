"""Read the `messages` of a Chat Completions request into neutral messages."""

from typing import Literal

from streamsig import conversation as neutral
from streamsig.errors import RequestError
from streamsig.formats.access import text_at
from streamsig.formats.jsonio import JSONObject
from streamsig.protocols.chat import assistant, litellm
from streamsig.protocols.chat.details import Before
from streamsig.protocols.content_blocks import OWN_TYPES, BlockReader
from streamsig.protocols.openai import File, contents_or_error
from streamsig.requests.fields import ContentShape, Inert, Shape
from streamsig.requests.job import TranslationJob
from streamsig.requests.parsing import media_at


class Url(ContentShape):
    url: str


class Audio(ContentShape):
    data: str
    format: str


class Part(ContentShape):
    type: str = ""
    text: str | None = None
    refusal: str | None = None
    image_url: Url | str | None = None
    video_url: Url | None = None
    file: File | None = None
    input_audio: Audio | None = None


class Image(ContentShape):
    image_url: Url
    id: str | None = None
    before: Before = Before()
    type: Inert = None
    index: Inert = None


class GoogleExtra(Shape):
    thought_signature: str | None = None


class ExtraContent(Shape):
    google: GoogleExtra | None = None
    vertex: GoogleExtra | None = None


class LiteLLMExtras(Shape):
    """The fields that `litellm.py` reads from the raw message."""

    thinking_blocks: Inert = None
    reasoning_items: Inert = None
    thought_signature: Inert = None
    thought_signatures: Inert = None


class Function(ContentShape):
    name: str | None = None
    arguments: str | JSONObject | None = None
    provider_specific_fields: LiteLLMExtras | None = None
    parsed_arguments: Inert = None


class Custom(ContentShape):
    name: str | None = None
    input: str | None = None


class ToolCall(ContentShape):
    id: str | None = None
    function: Function | None = None
    custom: Custom | None = None
    extra_content: ExtraContent | None = None
    provider_specific_fields: LiteLLMExtras | None = None
    type: Inert = None
    index: Inert = None


class UserMessage(ContentShape):
    role: Literal["system", "developer", "user"]
    content: str | list[JSONObject]


class ToolMessage(ContentShape):
    role: str
    content: str | list[JSONObject] | None = None
    tool_call_id: str | None = None
    name: str | None = None


class AssistantMessage(ContentShape):
    role: str
    content: str | list[JSONObject] | None = None
    refusal: str | None = None
    tool_calls: list[ToolCall] | None = None
    function_call: Function | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: list[JSONObject] | None = None
    images: list[Image] | None = None
    extra_content: ExtraContent | None = None
    thinking_blocks: list[JSONObject] | None = None
    reasoning_items: list[JSONObject] | None = None
    provider_specific_fields: LiteLLMExtras | None = None
    parsed: Inert = None


class MessageReader:
    def __init__(self, job: TranslationJob) -> None:
        self._fields, self._blocks = job.fields, BlockReader(job)

    def message(self, at: int, fields: JSONObject) -> neutral.Message:
        place, role = f"messages[{at}]", fields.get("role")
        if role == "assistant":
            step = self._fields.read(fields, AssistantMessage, place)
            if litellm.has_fields(fields):
                self._adopt(litellm.entries_in(fields), step, place)
            return neutral.Message("assistant", self._step(at, place, step))
        if role in ("tool", "function"):
            return neutral.Message("user", [self._result(at, place, self._fields.read(fields, ToolMessage, place))])
        if fields.get("tool_call_id"):
            raise RequestError(f"{place}.role", "must be `tool` in a message that has a tool_call_id")
        message = self._fields.read(fields, UserMessage, place)
        return neutral.Message("user" if role == "user" else "system", self._parts(at, place, message.content))

    def _result(self, at: int, place: str, message: ToolMessage) -> neutral.Result:
        if message.tool_call_id is None and not message.name:
            raise RequestError(f"{place}.tool_call_id", "is required")
        parts = self._parts(at, place, message.content)
        content = [part for part in parts if type(part) is neutral.Text or type(part) is neutral.Media]
        if len(content) < len(parts):
            raise RequestError(f"{place}.content", "a result can hold only text and media")
        return neutral.Result(at, message.tool_call_id or "", content, name=message.name or "")

    def _adopt(self, entries: list[JSONObject], message: AssistantMessage, place: str) -> None:
        """Use the entries made from LiteLLM's fields, unless the message has signed entries of its own."""
        own = _signatures(message.reasoning_details or [])
        if entries and not own:
            message.reasoning_details = entries
        elif not _signatures(entries) <= own:
            self._fields.note_once("signature_dropped", place, "reasoning_details overrides LiteLLM's fields")

    def _step(self, at: int, place: str, message: AssistantMessage) -> list[neutral.Part]:
        if message.reasoning:
            spellings = {f"{place}.reasoning_content": message.reasoning_content or None}
            message.reasoning_content = self._fields.first_of(spellings | {f"{place}.reasoning": message.reasoning})
        plain = message.reasoning_content or ""
        placed = assistant.reasoning_of(at, message.reasoning_details or [], plain, self._fields)

        texts, length = [], 0
        for part in self._parts(at, place, message.content):
            if type(part) is neutral.Text:
                texts.append(part.text)
                length += len(part.text)
            else:
                placed.append(assistant.Placed(part, Before(length)))
        text = "".join(texts) + (message.refusal or "")

        pieces = message.tool_calls or []
        if message.function_call and (message.function_call.name or message.function_call.arguments):
            pieces.append(ToolCall(function=message.function_call))
        calls = [_call(at, index, piece) for index, piece in enumerate(pieces)]
        if message.extra_content:
            first_id, before = (calls[0].id, Before(len(text))) if calls else (None, Before())
            placed += _google_signature(at, message.extra_content, first_id, before)
        for index, piece in enumerate(pieces):
            if piece.extra_content:
                placed += _google_signature(at, piece.extra_content, piece.id, Before(len(text), index))
        for image in message.images or ():
            placed.append(assistant.Placed(media_at(at, image.image_url.url, "image/png"), image.before, image.id))
        return assistant.in_order(text, calls, placed, self._fields)

    def _parts(self, at: int, place: str, content: str | list[JSONObject] | None) -> list[neutral.Part]:
        if isinstance(content, str):
            return [neutral.Text(content)]
        parts: list[neutral.Part] = []
        for index, fields in enumerate(content or ()):
            if fields.get("type") in OWN_TYPES and "image_url" not in fields:
                parts += self._blocks.parts(at, index, fields, is_assistant=False)
            else:
                here = f"{place}.content[{index}]"
                parts += _contents(at, here, self._fields.read(fields, Part, here))
        return parts


def _signatures(entries: list[JSONObject]) -> set[str]:
    return {text_at(entry, key) for entry in entries for key in ("signature", "data")} - {""}


def _google_signature(at: int, extra: ExtraContent, call_id: str | None, before: Before) -> list[assistant.Placed]:
    signatures = dict.fromkeys(vendor.thought_signature for vendor in (extra.google, extra.vertex) if vendor)
    return [block for signature in signatures for block in assistant.google_signature(at, signature, call_id, before)]


def _call(at: int, index: int, piece: ToolCall) -> neutral.Call:
    function, custom = piece.function or Function(), piece.custom or Custom()
    if not (custom.name or custom.input):
        return neutral.Call(at, piece.id or "", function.name or "", function.arguments or "")
    if function.name or function.arguments:
        raise RequestError(f"messages[{at}].tool_calls[{index}]", "is both a function's call and a custom tool's")
    return neutral.Call(at, piece.id or "", custom.name or "", {"input": custom.input or ""})


def _contents(at: int, place: str, part: Part) -> list[neutral.Content]:
    media = []
    if image := part.image_url:
        media.append(media_at(at, image if isinstance(image, str) else image.url, "image/jpeg"))
    if part.video_url:
        media.append(media_at(at, part.video_url.url, "video/mp4"))
    if audio := part.input_audio:
        media.append(neutral.Media(at, f"audio/{audio.format}", audio.data))
    if part.file:
        media += part.file.media(at, f"{place}.file")
    return contents_or_error(at, place, part.type, (part.text, part.refusal), media)
