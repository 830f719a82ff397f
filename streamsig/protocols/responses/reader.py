"""Read an OpenAI Responses request into a `Conversation`."""

from typing import Literal

from streamsig import conversation as neutral
from streamsig.conversation import Setting, ToolName
from streamsig.errors import excerpt
from streamsig.formats.access import objects, objects_at
from streamsig.formats.jsonio import JSONObject
from streamsig.models import Effort
from streamsig.protocols.openai import read_format
from streamsig.protocols.responses.compaction import ask_for_summary, open_summaries
from streamsig.protocols.responses.history import ItemReader, in_original_order, not_stored
from streamsig.protocols.responses.tools import ChangeReader, TextConfig, plain_namespace
from streamsig.protocols.web_tools import choice_name
from streamsig.requests.fields import Shape
from streamsig.requests.job import TranslationJob
from streamsig.requests.parsing import not_portable, sampling_of
from streamsig.requests.summaries import note_automatic_compaction

_ECHOED = (
    "instructions", "tools", "tool_choice", "parallel_tool_calls", "max_tool_calls", "reasoning", "text", "temperature",
    "top_p", "top_logprobs", "presence_penalty", "frequency_penalty", "max_output_tokens", "truncation", "metadata",
    "service_tier", "safety_identifier", "prompt_cache_key", "user",
)  # fmt: skip


class Choice(Shape):
    type: str
    name: str = ""
    namespace: str | None = None
    mode: Literal["auto", "required"] = "required"
    tools: "list[Choice] | None" = None


class Reasoning(Shape):
    effort: Effort | None = None
    summary: str | None = None


class Request(Shape):
    input: str | list[JSONObject]
    model: str | None = None
    stream: bool | None = None
    instructions: str | None = None
    tools: list[JSONObject] | None = None
    tool_choice: Literal["auto", "none", "required"] | Choice | None = None
    parallel_tool_calls: bool | None = None
    reasoning: Reasoning | None = None
    text: TextConfig | None = None
    max_output_tokens: int | None = None
    max_tool_calls: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    stop: str | list[str] | None = None  # OpenAI has no such field, but a program may add Chat's


def read(body: JSONObject, job: TranslationJob) -> neutral.Conversation:
    _reject_stored_state(body)
    echo = {name: body[name] for name in _ECHOED if body.get(name) is not None}
    open_summaries(body, job.notes)
    is_summary = ask_for_summary(body, job.notes)
    note_automatic_compaction(objects_at(body, ("context_management",)), job.notes)
    request = job.fields.read(body, Request, "")
    changes = ChangeReader(job)
    changes.add_tools(request.tools or [], "tools")
    reader = ItemReader(changes, job)
    items = [{"role": "user", "content": request.input}] if isinstance(request.input, str) else request.input
    messages = [message for at, item in in_original_order(items) if (message := reader.message(at, item))]
    if request.max_tool_calls is not None:
        _limit_web_tools(request.max_tool_calls, changes.changes, job)
    output, included = request.text.format if request.text else None, body.get("include")
    return neutral.Conversation(
        system=[request.instructions] if request.instructions else [],
        messages=messages,
        changes=changes.changes,
        defers_tools=changes.client_searches,
        namespaces=changes.namespaces(),
        tool_choice=Setting(_tool_choice(request.tool_choice)),
        parallel_tool_calls=Setting(request.parallel_tool_calls),
        reasoning=Setting(_thinking(request.reasoning or Reasoning(), job)),
        max_tokens=Setting(request.max_output_tokens),
        sampling=Setting(sampling_of(request)),
        stop=[request.stop] if isinstance(request.stop, str) else request.stop or [],
        response_format=Setting(read_format(output.type, output, "text.format", job) if output else None),
        may_lose_reasoning=not (isinstance(included, list) and "reasoning.encrypted_content" in included),
        is_summary=is_summary,
        echo=echo,
    )


def needs_vendor(body: JSONObject) -> bool:
    """True if the request changes a setting inside a history that is all there."""
    has_update = any(item.get("type") == "configuration_update" for _, item in objects(body, "input"))
    return has_update and not body.get("previous_response_id")


def _reject_stored_state(body: JSONObject) -> None:
    if previous := body.get("previous_response_id"):
        # Some clients send their whole history once they read OpenAI's wording.
        raise not_stored("previous_response_id", f"Previous response with id {excerpt(str(previous))} not found.")
    if body.get("conversation"):
        raise not_stored("conversation", "Conversation not found.")
    if body.get("prompt"):
        raise not_portable("prompt", "a prompt's template")


def _limit_web_tools(most_calls: int, changes: list[neutral.Change], job: TranslationJob) -> None:
    tools = [tool for change in changes for tool in change.added if type(tool) is neutral.WebTool]
    if not tools:  # it limits only hosted tools
        job.fields.drop("max_tool_calls", is_routine=True)
    for tool in tools:
        tool.max_uses = most_calls


def _tool_choice(choice: Literal["auto", "none", "required"] | Choice | None) -> neutral.ToolChoice | None:
    if not isinstance(choice, Choice):
        return neutral.ToolChoice(choice) if choice else None
    among = [
        ToolName(tool.name or choice_name(tool.type), plain_namespace(tool.namespace))
        for tool in choice.tools or [choice]
    ]
    return neutral.ToolChoice(choice.mode, among)


def _thinking(reasoning: Reasoning, job: TranslationJob) -> neutral.Thinking | None:
    if reasoning.summary not in (None, "auto"):
        job.fields.note_once("setting_changed", "reasoning.summary", "the upstream decides how much it shows", True)
    wants_summary = reasoning.summary not in (None, "", "none")  # declining one must not switch thinking on
    return neutral.Thinking(reasoning.effort) if reasoning.effort or wants_summary else None
