"""Read a Chat Completions request into a `Conversation`."""

from typing import Literal

from msgspec import Struct

from streamsig import conversation as neutral
from streamsig.conversation import ToolName
from streamsig.errors import RequestError
from streamsig.formats.jsonio import JSONObject
from streamsig.models import Effort
from streamsig.protocols.chat import assistant, wire
from streamsig.protocols.chat.details import Before
from streamsig.protocols.openai_requests import File, Schema, unreadable_part
from streamsig.requests.job import TranslationJob
from streamsig.requests.parsing import BaseRequest, media_at, sampling_of, typed, unread


class Audio(Struct):
    data: str
    format: str


class Part(Struct):
    type: str = ""
    text: str | None = None
    refusal: str | None = None
    image_url: wire.Url | str | None = None
    video_url: wire.Url | None = None
    file: File | None = None
    input_audio: Audio | None = None


class Image(Struct):
    image_url: wire.Url
    id: str | None = None
    before: Before = Before()


class Message(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[Part] | None = None
    name: str | None = None
    refusal: str | None = None
    tool_call_id: str | None = None
    tool_calls: list[wire.ToolCall] | None = None
    function_call: wire.Function | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: list[JSONObject] | None = None
    images: list[Image] | None = None
    extra_content: wire.ExtraContent | None = None


class Function(Struct):
    name: str
    description: str | None = None
    parameters: JSONObject | None = None
    strict: bool | None = None


class Tool(Struct):
    type: str = "function"
    function: Function | None = None


class Allowed(Struct):
    mode: Literal["auto", "required"]
    tools: list[Tool]


class Choice(Tool):
    allowed_tools: Allowed | None = None


class OpenRouterReasoning(Struct):
    effort: Effort | None = None
    max_tokens: int | None = None
    enabled: bool | None = None
    exclude: bool | None = None


class Format(Struct):
    type: str
    json_schema: Schema | None = None


class Request(BaseRequest):
    messages: list[Message]
    stream_options: JSONObject | None = None
    tools: list[Tool] | None = None
    functions: list[Function] | None = None
    tool_choice: Literal["auto", "none", "required"] | Choice | None = None
    parallel_tool_calls: bool | None = None
    reasoning_effort: Effort | None = None
    reasoning: OpenRouterReasoning | None = None
    response_format: Format | None = None
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    top_k: int | None = None
    seed: int | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    stop: str | list[str] | None = None


def read(body: JSONObject, job: TranslationJob) -> neutral.Conversation:
    request = typed(body, Request)
    job.drop_settings(unread(body, Request))
    output = request.response_format
    return neutral.Conversation(
        messages=[_message(at, message, job) for at, message in enumerate(request.messages)],
        tools=_tools(request, job),
        tool_choice=_tool_choice(request.tool_choice),
        parallel_calls=request.parallel_tool_calls,
        thinking=_thinking(request),
        max_tokens=request.max_completion_tokens or request.max_tokens,
        sampling=sampling_of(request),
        stop=[request.stop] if isinstance(request.stop, str) else request.stop or [],
        output=(output.json_schema or Schema()).output() if output and output.type != "text" else None,
    )


def _message(at: int, message: Message, job: TranslationJob) -> neutral.Message:
    if isinstance(message.content, str):
        content: list[neutral.Content] = [neutral.Text(message.content)]
    else:
        content = [_content(at, index, part) for index, part in enumerate(message.content or ())]
    if message.role == "assistant":
        return neutral.Message("assistant", _assistant_parts(at, message, content))
    if message.role in ("tool", "function"):
        if message.tool_call_id is None and not message.name:
            raise RequestError(f"messages[{at}].tool_call_id", "is required")
        result = neutral.Result(at, message.tool_call_id or "", content, name=message.name or "")
        return neutral.Message("user", [result])
    if message.content is None:
        raise RequestError(f"messages[{at}].content", "is required")
    if message.name:
        job.drop_settings(["name"], f"messages[{at}].")
    is_system = message.role != "user" and all(isinstance(part, neutral.Text) for part in content)
    return neutral.Message("system" if is_system else "user", [*content])


def _assistant_parts(at: int, message: Message, content: list[neutral.Content]) -> list[neutral.Part]:
    text = "".join([part.text for part in content if isinstance(part, neutral.Text)]) + (message.refusal or "")
    plain = message.reasoning_content or message.reasoning or ""
    placed = assistant.reasoning_of(at, message.reasoning_details or [], plain)
    pieces = message.tool_calls or []
    if message.function_call and message.function_call.name:
        pieces.append(wire.ToolCall(function=message.function_call))
    calls = [_call(at, index, piece) for index, piece in enumerate(pieces)]
    if message.extra_content:
        first_id, before = (calls[0].id, Before(len(text))) if calls else (None, Before())
        placed += assistant.google_signature(at, message.extra_content.signature, first_id, before)
    for index, piece in enumerate(pieces):
        if piece.extra_content:
            placed += assistant.google_signature(at, piece.extra_content.signature, piece.id, Before(len(text), index))
    placed += [assistant.Placed(part, Before(len(text))) for part in content if not isinstance(part, neutral.Text)]
    for image in message.images or ():
        placed.append(assistant.Placed(media_at(at, image.image_url.url, "image/png"), image.before, image.id))
    return assistant.in_order(text, calls, placed)


def _call(at: int, index: int, piece: wire.ToolCall) -> neutral.Call:
    if piece.function and piece.function.name:
        return neutral.Call(at, piece.id or "", piece.function.name, piece.function.arguments or "")
    if piece.custom and piece.custom.name:
        return neutral.Call(at, piece.id or "", piece.custom.name, {"input": piece.custom.input or ""})
    raise RequestError(f"messages[{at}].tool_calls[{index}].function.name", "is required")


def _content(at: int, index: int, part: Part) -> neutral.Content:
    if (text := part.refusal if part.text is None else part.text) is not None:
        return neutral.Text(text)
    if image := part.image_url:
        return media_at(at, image if isinstance(image, str) else image.url, "image/jpeg")
    if part.video_url:
        return media_at(at, part.video_url.url, "video/mp4")
    if audio := part.input_audio:
        return neutral.Media(at, f"audio/{audio.format}", audio.data)
    if part.file and part.file.file_data:
        return part.file.media(at, part.file.file_data)
    raise unreadable_part(f"messages[{at}].content[{index}]", part.type, part.file, "file.file_id")


def _tools(request: Request, job: TranslationJob) -> list[neutral.Tool]:
    functions = request.functions or []
    for index, tool in enumerate(request.tools or ()):
        if tool.function:
            functions.append(tool.function)
        elif tool.type == "function":
            raise RequestError(f"tools[{index}].function", "is required")
        else:
            job.drop_tool(f"tools[{index}]", tool.type)
    return [neutral.Tool(ToolName(f.name), f.description or "", f.parameters or {}, bool(f.strict)) for f in functions]


def _tool_choice(choice: Literal["auto", "none", "required"] | Choice | None) -> neutral.ToolChoice | None:
    if not isinstance(choice, Choice):
        return neutral.ToolChoice(choice) if choice else None
    allowed = choice.allowed_tools or Allowed("required", [choice])
    among = [ToolName(tool.function.name if tool.function else tool.type) for tool in allowed.tools]
    return neutral.ToolChoice(allowed.mode, among)


def _thinking(request: Request) -> neutral.Thinking | None:
    reasoning = request.reasoning
    if reasoning is None:
        return neutral.Thinking(request.reasoning_effort) if request.reasoning_effort else None
    if reasoning.enabled is False:
        return neutral.Thinking("none")
    return neutral.Thinking(reasoning.effort or request.reasoning_effort, reasoning.max_tokens, not reasoning.exclude)
