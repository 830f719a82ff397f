"""Read an OpenAI Responses request into a `Conversation`."""

from typing import Any, Literal

from msgspec import Struct

from streamsig import conversation as neutral
from streamsig.conversation import ToolName
from streamsig.errors import RequestError, excerpt
from streamsig.formats.jsonio import JSONObject, dump_text
from streamsig.models import Effort
from streamsig.protocols.openai_requests import File, Schema, unreadable_part
from streamsig.protocols.responses.tools import TOOL_SEARCH, Tool, Toolbox, plain_namespace
from streamsig.provenance.carried import RESPONSES, UNSIGNED, Carried
from streamsig.requests.job import TranslationJob
from streamsig.requests.parsing import BaseRequest, media_at, not_portable, sampling_of, typed, unread

# Calls to OpenAI's built-in tools, which the client runs. Other upstreams lack the tools, but still need the results.
_BUILT_IN_CALLS = ("local_shell_call", "shell_call", "apply_patch_call", "computer_call")
_OUTPUTS = ("function_call_output", "custom_tool_call_output", *(f"{kind}_output" for kind in _BUILT_IN_CALLS))


class Part(File):
    type: str = ""
    text: str | None = None
    refusal: str | None = None
    image_url: str | None = None
    file_url: str | None = None


class Item(Struct):
    type: str | None = None
    id: str | None = None
    role: Literal["user", "assistant", "system", "developer"] | None = None
    content: str | list[Part] | None = None
    summary: list[Part] | None = None
    encrypted_content: str | None = None
    call_id: str | None = None
    name: str | None = None
    namespace: str | None = None
    arguments: str | JSONObject | None = None
    input: str | None = None
    output: Any = None
    action: Any = None
    operation: Any = None
    execution: str | None = None
    tools: Any = None
    result: Any = None
    output_format: str | None = None


class Choice(Struct):
    type: str
    name: str = ""
    namespace: str | None = None
    mode: Literal["auto", "required"] = "required"
    tools: "list[Choice] | None" = None


class Reasoning(Struct):
    effort: Effort | None = None
    summary: str | None = None


class Format(Schema):
    type: str


class TextConfig(Struct):
    format: Format | None = None


class Request(BaseRequest):
    input: str | list[Item]
    include: list[str] | None = None
    instructions: str | None = None
    tools: list[Tool] | None = None
    tool_choice: Literal["auto", "none", "required"] | Choice | None = None
    parallel_tool_calls: bool | None = None
    reasoning: Reasoning | None = None
    text: TextConfig | None = None
    max_output_tokens: int | None = None


def read(body: JSONObject, job: TranslationJob) -> neutral.Conversation:
    for field, what in {"previous_response_id": "history", "conversation": "history", "prompt": "prompt"}.items():
        if body.get(field):
            raise not_portable(field, f"a stored {what}")
    request = typed(body, Request)
    job.drop_settings(unread(body, Request))
    job.drop_settings(unread(body.get("text") or {}, TextConfig), "text.")
    job.drop_settings(unread(body.get("reasoning") or {}, Reasoning), "reasoning.")

    toolbox = Toolbox(job)
    toolbox.add(request.tools or [], "tools")
    items = [Item(role="user", content=request.input)] if isinstance(request.input, str) else request.input
    messages = [message for at, item in enumerate(items) if (message := _message(at, item, toolbox, job))]
    output = request.text and request.text.format
    reasoning = request.reasoning
    return neutral.Conversation(
        system=[request.instructions] if request.instructions else [],
        messages=messages,
        tools=toolbox.declared,
        tool_choice=_tool_choice(request.tool_choice),
        parallel_calls=request.parallel_tool_calls,
        thinking=neutral.Thinking(reasoning.effort) if reasoning and (reasoning.effort or reasoning.summary) else None,
        max_tokens=request.max_output_tokens,
        sampling=sampling_of(request),
        output=output.output() if output and output.type in ("json_schema", "json_object") else None,
    )


def _message(at: int, item: Item, toolbox: Toolbox, job: TranslationJob) -> neutral.Message | None:
    kind = item.type or ("message" if item.role or not item.id else "item_reference")
    if kind == "message":
        return _message_item(at, item)
    if kind in _OUTPUTS:
        call_id = item.call_id or item.id or ""
        return neutral.Message("user", [neutral.Result(at, call_id, _output(at, item.output))])
    if kind in ("additional_tools", "tool_search_output"):
        place = f"input[{at}].tools"
        names = toolbox.add(typed(item.tools or [], list[Tool], place), place, is_loaded=kind == "tool_search_output")
        if kind == "additional_tools" or item.execution == "server" or not item.call_id:
            return None
        found = f"These tools are now available: {', '.join(names)}" if names else "No tool was found."
        return neutral.Message("user", [neutral.Result(at, item.call_id, [neutral.Text(found)])])
    if kind in ("item_reference", "compaction"):
        raise not_portable(f"input[{at}]", f"the content of this {kind} item")
    if part := _assistant_part(at, kind, item):
        return neutral.Message("assistant", [part])
    if item.role == "user" or (item.output and item.call_id):
        raise RequestError(f"input[{at}].type", f"{excerpt(kind)} cannot be given to another upstream")
    job.drop_content(f"input[{at}]", kind)
    return None


def _message_item(at: int, item: Item) -> neutral.Message:
    if item.role is None or item.content is None:
        raise RequestError(f"input[{at}].{'content' if item.role else 'role'}", "is required")
    if isinstance(item.content, str):
        parts: list[neutral.Part] = [neutral.Text(item.content)]
    else:
        parts = [_content(at, "content", index, part) for index, part in enumerate(item.content)]
    if item.role == "assistant" or item.role == "user":
        return neutral.Message(item.role, parts)
    return neutral.Message("system" if all(isinstance(part, neutral.Text) for part in parts) else "user", parts)


def _assistant_part(at: int, kind: str, item: Item) -> neutral.Part | None:
    call_id = item.call_id or ""
    if kind == "reasoning":
        parts = item.summary or (item.content if isinstance(item.content, list) else [])
        value = item.encrypted_content
        carried = Carried.parse(value) or Carried(RESPONSES, value, item.id or "") if value else UNSIGNED
        return neutral.Reasoning(at, "\n\n".join([part.text or "" for part in parts]), carried)
    if kind in ("function_call", "custom_tool_call"):
        if not item.name:
            raise RequestError(f"input[{at}].name", "is required")
        arguments = item.arguments or "" if kind == "function_call" else {"input": item.input or ""}
        return neutral.Call(at, call_id, item.name, arguments, plain_namespace(item.namespace))
    if kind == "tool_search_call" and item.execution != "server" and call_id:
        return neutral.Call(at, call_id, TOOL_SEARCH, item.arguments or {})
    if kind in _BUILT_IN_CALLS:
        action = item.action or item.operation
        return neutral.Call(at, call_id, kind.removesuffix("_call"), action if isinstance(action, dict) else {})
    if kind == "image_generation_call" and item.result and isinstance(item.result, str):
        return neutral.Media(at, f"image/{item.output_format or 'png'}", item.result)
    return None


def _output(at: int, output: object) -> list[neutral.Content]:
    if isinstance(output, str):
        return [neutral.Text(output)]
    members = output if isinstance(output, list) else [output]
    if all(isinstance(member, dict) and "type" in member for member in members):
        parts = typed(members, list[Part], f"input[{at}].output")
        return [_content(at, "output", index, part) for index, part in enumerate(parts)]
    return [] if output is None else [neutral.Text(dump_text(output))]


def _content(at: int, field: str, index: int, part: Part) -> neutral.Content:
    if (text := part.refusal if part.text is None else part.text) is not None:
        return neutral.Text(text)
    if part.image_url:
        return media_at(at, part.image_url, "image/jpeg")
    if file := part.file_data or part.file_url:
        return part.media(at, file)
    raise unreadable_part(f"input[{at}].{field}[{index}]", part.type, part, "file_id")


def _tool_choice(choice: Literal["auto", "none", "required"] | Choice | None) -> neutral.ToolChoice | None:
    if not isinstance(choice, Choice):
        return neutral.ToolChoice(choice) if choice else None
    among = [ToolName(tool.name or tool.type, plain_namespace(tool.namespace)) for tool in choice.tools or [choice]]
    return neutral.ToolChoice(choice.mode, among)
