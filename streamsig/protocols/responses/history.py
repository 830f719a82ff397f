"""Read the `input` items of a Responses request into neutral messages."""

import re
from itertools import groupby
from typing import Any, Literal

from streamsig import conversation as neutral
from streamsig.errors import RequestError, UnsupportedContentError, excerpt
from streamsig.formats.access import text_at
from streamsig.formats.jsonio import JSONObject, dump_text
from streamsig.protocols.openai import File, contents_or_error
from streamsig.protocols.responses.native import is_models
from streamsig.protocols.responses.tools import TOOL_SEARCH, ChangeReader, plain_namespace
from streamsig.provenance import gpt_shape
from streamsig.provenance.carried import NEXT_PREFIXES, RESPONSES, UNSIGNED, Carried
from streamsig.requests.fields import ContentShape, Inert, holds_content
from streamsig.requests.job import TranslationJob
from streamsig.requests.parsing import media_at, not_portable
from streamsig.requests.review import is_made_up_search

# Calls to OpenAI's built-in tools, which the client runs. Other upstreams lack the tools, but still need the results.
_BUILT_IN_CALLS = ("local_shell_call", "shell_call", "apply_patch_call", "computer_call")
_OUTPUTS = ("function_call_output", "custom_tool_call_output", *(f"{kind}_output" for kind in _BUILT_IN_CALLS))
_SERVER_ITEM_ENDINGS = ("_call", "mcp_list_tools", "mcp_approval_request")
_OUR_ID = re.compile(r"rs_[\w-]+_(\d{1,4})")


class Part(File):
    type: str = ""
    text: str | None = None
    refusal: str | None = None
    image_url: str | None = None
    audio_url: str | None = None
    encrypted_content: str | None = None  # Codex puts an agent's words here, in plain text
    annotations: Any = None  # every answer has these two, and an undeclared field makes reading a message slow
    logprobs: Any = None


class Item(ContentShape, kw_only=True):
    type: str | None = None
    id: str | None = None
    status: Inert = None


class Message(Item):
    role: Literal["user", "assistant", "system", "developer"]
    content: str | list[Part]


class AgentMessage(Item):
    content: str | list[Part]


class Thought(ContentShape):
    text: str | None = None
    type: Inert = None


class Reasoning(Item):
    summary: list[Thought] | None = None
    content: list[Thought] | None = None
    encrypted_content: str | None = None


class FunctionCall(Item):
    name: str | None = None
    call_id: str | None = None
    namespace: str | None = None
    arguments: str | JSONObject | None = None


class CustomCall(Item):
    name: str | None = None
    call_id: str | None = None
    namespace: str | None = None
    input: str | None = None


class BuiltInCall(Item):
    call_id: str | None = None
    action: JSONObject | None = None
    operation: JSONObject | None = None
    actions: list[Any] | None = None


class SearchCall(Item):
    call_id: str
    arguments: str | JSONObject | None = None
    execution: Inert = None


class Output(Item):
    call_id: str | None = None
    name: str | None = None
    output: Any = None


class MoreTools(Item):
    tools: list[JSONObject] | None = None
    call_id: str | None = None
    execution: str | None = None
    role: Inert = None


class GeneratedImage(Item):
    result: str
    output_format: str | None = None
    revised_prompt: Inert = None


class ItemReader:
    def __init__(self, changes: ChangeReader, job: TranslationJob) -> None:
        self._changes, self._job, self._read = changes, job, job.fields.read

    def message(self, at: int, fields: JSONObject) -> neutral.Message | None:
        place = f"input[{at}]"
        kind = text_at(fields, "type") or (
            "message" if fields.get("role") or not fields.get("id") else "item_reference"
        )
        if kind == "message":
            item = self._read(fields, Message, place)
            role = "system" if item.role == "developer" else item.role
            return neutral.Message(role, [*self._contents(at, f"{place}.content", item.content)])
        if kind in _OUTPUTS:
            return neutral.Message("user", [self._result(at, place, self._read(fields, Output, place))])
        if part := self._assistant_part(at, place, kind, fields):
            return neutral.Message("assistant", [part])
        if kind == "agent_message":
            content = self._read(fields, AgentMessage, place).content
            return neutral.Message("user", [*self._contents(at, f"{place}.content", content)])
        if kind in ("additional_tools", "tool_search_output"):
            return self._more_tools(at, place, self._read(fields, MoreTools, place))
        if kind == "configuration_update":
            self._changes.add_update(fields, place)
            return None
        if kind == "item_reference":
            raise not_stored(place, f"Item with id {excerpt(text_at(fields, 'id'))} not found.")
        if kind == "compaction":
            raise not_portable(place, f"the content of this {kind} item")
        if is_made_up_search(fields):
            self._job.drop_made_up_search(place)
            return None
        is_models = kind.endswith(_SERVER_ITEM_ENDINGS) or fields.get("role") == "assistant"
        if fields.get("role") == "user" or (not is_models and holds_content(fields)):
            raise UnsupportedContentError(f"{place}.type", f"{excerpt(kind)} cannot be given to another upstream")
        self._job.drop_content(place, kind)
        return None

    def _assistant_part(self, at: int, place: str, kind: str, fields: JSONObject) -> neutral.Part | None:
        if kind == "reasoning":
            return self._reasoning(at, place, self._read(fields, Reasoning, place))
        if kind == "function_call":
            function = self._read(fields, FunctionCall, place)
            return _call(at, function, function.arguments or "")
        if kind == "custom_tool_call":
            custom = self._read(fields, CustomCall, place)
            return _call(at, custom, {"input": custom.input or ""})
        if kind == "tool_search_call" and fields.get("execution") != "server" and fields.get("call_id"):
            search = self._read(fields, SearchCall, place)
            return neutral.Call(at, search.call_id, TOOL_SEARCH, search.arguments or {})
        if kind in _BUILT_IN_CALLS:
            call = self._read(fields, BuiltInCall, place)
            arguments = (
                (call.action or {}) | (call.operation or {}) | ({"actions": call.actions} if call.actions else {})
            )
            return neutral.Call(at, call.call_id or "", kind.removesuffix("_call"), arguments)
        if kind == "image_generation_call" and fields.get("result"):
            image = self._read(fields, GeneratedImage, place)
            return neutral.Media(at, f"image/{image.output_format or 'png'}", image.result)
        return None

    def _reasoning(self, at: int, place: str, item: Reasoning) -> neutral.Reasoning:
        if item.summary and item.content:
            self._job.fields.note_once(
                "content_dropped", f"{place}.content", "the summary stands for this reasoning", is_routine=True
            )
        text = "\n\n".join([part.text or "" for part in item.summary or item.content or ()])
        value = item.encrypted_content
        carried = Carried.parse(value) or Carried(RESPONSES, value, item.id or "") if value else UNSIGNED
        return neutral.Reasoning(at, text, carried)

    def _result(self, at: int, place: str, item: Output) -> neutral.Result:
        output = item.output
        content: list[neutral.Content] = []
        members = output if isinstance(output, list) else [output]
        if isinstance(output, str):
            content = [neutral.Text(output)]
        elif all(isinstance(member, dict) and "type" in member for member in members):
            content = self._contents(at, f"{place}.output", self._read(members, list[Part], f"{place}.output"))
        elif output is not None:
            content = [neutral.Text(dump_text(output))]
        return neutral.Result(at, item.call_id or item.id or "", content, name=item.name or "")

    def _more_tools(self, at: int, place: str, item: MoreTools) -> neutral.Message | None:
        is_search = item.type == "tool_search_output"
        names = self._changes.add_tools(item.tools or [], f"{place}.tools", is_loaded=is_search)
        if not is_search or item.execution == "server" or not item.call_id:
            return None
        found = f"These tools are now available: {', '.join(names)}" if names else "No tool was found."
        return neutral.Message("user", [neutral.Result(at, item.call_id, [neutral.Text(found)])])

    def _contents(self, at: int, place: str, parts: str | list[Part]) -> list[neutral.Content]:
        if isinstance(parts, str):
            return [neutral.Text(parts)]
        contents: list[neutral.Content] = []
        for index, part in enumerate(parts):
            if part.annotations or part.logprobs:
                unread = {"annotations": part.annotations, "logprobs": part.logprobs}
                self._job.fields.known_part(unread, File, f"{place}[{index}]")  # this notes them
            part.annotations = part.logprobs = None
            if part.text and part == Part(type=part.type, text=part.text):  # most parts are only text
                contents.append(neutral.Text(part.text))
                continue
            here = f"{place}[{index}]"
            if part.encrypted_content and part.encrypted_content.startswith(gpt_shape.START):
                raise not_portable(f"{here}.encrypted_content", "the key to this text")
            media = [media_at(at, part.image_url, "image/jpeg", part.filename)] if part.image_url else []
            media += [media_at(at, part.audio_url, "audio/wav")] if part.audio_url else []
            media += part.media(at, here, "image/jpeg" if part.type == "input_image" else "")
            if part.filename and not media:
                self._job.fields.drop(f"{here}.filename")
            texts = part.text, part.refusal, part.encrypted_content
            contents += contents_or_error(at, here, part.type, texts, media)
        return contents


def not_stored(field: str, openais_wording: str) -> RequestError:
    """Return the error for a reference to something that only OpenAI's servers would have kept."""
    advice = "Set `store` to false and send the whole history, without `previous_response_id` or an `item_reference`."
    return RequestError(field, message=f"{openais_wording} {field} refers to stored state, and none is kept. {advice}")


def _call(at: int, item: FunctionCall | CustomCall, arguments: JSONObject | str) -> neutral.Call:
    return neutral.Call(at, item.call_id or "", item.name or "", arguments, plain_namespace(item.namespace))


def in_original_order(items: list[JSONObject]) -> list[tuple[int, JSONObject]]:
    """Return the items, each with its index in the request, and with each call's Gemini signature before its call.

    Some clients move all reasoning to the start of the step, and rebuild the other items without their ids. The id that
    we gave a reasoning item ends with the item's index in the answer, which shows where it stood.
    """
    numbered = list(enumerate(items))
    if not any(_signs_next_part(item) and items[at + 1].get("role") == "assistant" for at, item in numbered[:-1]):
        return numbered
    runs = groupby(numbered, lambda pair: is_models(pair[1]))
    return [pair for _, run in runs for pair in _reordered(list(run))]


def _signs_next_part(item: JSONObject) -> bool:
    return "encrypted_content" in item and text_at(item, "encrypted_content").startswith(NEXT_PREFIXES)


def _reordered(step: list[tuple[int, JSONObject]]) -> list[tuple[int, JSONObject]]:
    items = [item for _, item in step]
    position = next((at - 1 for at, item in enumerate(items) if item.get("type") != "reasoning"), -1)
    if position < 0 or not _signs_next_part(items[position]) or items[position + 1].get("id"):
        return step
    ours = _OUR_ID.fullmatch(text_at(items[position], "id"))
    first_call = next((at for at, item in enumerate(items) if "call_id" in item), None)
    if ours and int(ours[1]) + 1 == first_call:
        step.insert(first_call - 1, step.pop(position))
    return step
