"""The fields that we read in the stream events of OpenAI Responses."""

from typing import Any, TypeAlias, get_args

from streamsig import events as ev
from streamsig.formats.jsonio import JSONObject, Record
from streamsig.formats.unread import Envelope, Output
from streamsig.protocols.openai import TokenDetails


class Annotation(Record):
    type: str = ""
    url: str | None = None
    title: str | None = None
    start_index: int | None = None
    end_index: int | None = None


class Part(Output):
    type: str = ""
    text: str | None = None
    refusal: str | None = None
    annotations: list[Annotation] | None = None
    logprobs: Any = None  # not output

    @property
    def words(self) -> str:
        return (self.text or "") + (self.refusal or "")


class Item(Output):
    """One class serves every type of item, so that an unknown type still parses and can be skipped."""

    type: str
    id: str | None = None
    status: str | None = None
    content: list[Part] | str | None = None
    summary: list[Part] | None = None
    encrypted_content: str | None = None
    call_id: str | None = None
    name: str | None = None
    namespace: str | None = None
    arguments: Any = None
    input: Any = None
    result: Any = None
    output_format: str | None = None
    action: Any = None
    results: Any = None
    # These hold no output.
    role: Any = None
    phase: Any = None
    caller: Any = None
    format: Any = None
    metadata: Any = None
    background: Any = None
    quality: Any = None
    size: Any = None
    revised_prompt: Any = None


class Usage(Record):
    input_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_details: TokenDetails | None = None
    output_tokens_details: TokenDetails | None = None
    prompt_tokens: int | None = None  # some hosts use Chat's names
    completion_tokens: int | None = None

    def neutral(self) -> ev.Usage:
        details = self.input_tokens_details or TokenDetails()
        read, written = details.cached_tokens or 0, details.cache_write_tokens or 0
        reasoning = (self.output_tokens_details or TokenDetails()).reasoning_tokens or 0
        totals = self.input_tokens or self.prompt_tokens or 0, self.output_tokens or self.completion_tokens or 0
        return ev.Usage(*totals, read, written, reasoning)


class Incomplete(Record):
    reason: str | None = None


class Response(Record):
    id: str | None = None
    model: str | None = None
    status: str | None = None
    output: list[Item] | None = None
    output_text: Any = None  # usually repeats the output
    usage: Usage | None = None
    tool_usage: Any = None
    store: Any = None
    incomplete_details: Incomplete | None = None
    error: Any = None


class Opening(Envelope):
    response: Response
    sequence_number: Any = None


class Created(Opening, tag="response.created"): ...


class Queued(Opening, tag="response.queued"): ...


class InProgress(Opening, tag="response.in_progress"): ...


class Ending(Envelope):
    response: Response
    usage: Usage | None = None
    sequence_number: Any = None


class Completed(Ending, tag="response.completed"): ...


class Unfinished(Ending, tag="response.incomplete"): ...


class Failed(Ending, tag="response.failed"): ...


class ItemEvent(Envelope, kw_only=True):
    """An event about one output item. Its index outranks its id, which one host changes in every event."""

    # The parser is fastest in OpenAI's own order. The fields of type Any hold no output.
    content_index: int = 0
    item_id: str | None = None
    logprobs: Any = None
    obfuscation: Any = None
    output_index: int = -1  # some hosts omit it
    sequence_number: Any = None
    summary_index: int = 0


class ItemAdded(ItemEvent, tag="response.output_item.added"):
    item: Item


class ItemDone(ItemEvent, tag="response.output_item.done"):
    item: Item


class Delta(ItemEvent):
    delta: str


class TextDelta(Delta, tag="response.output_text.delta"): ...


class RefusalDelta(Delta, tag="response.refusal.delta"): ...


class SummaryDelta(Delta, tag="response.reasoning_summary_text.delta"): ...


class ReasoningDelta(Delta, tag="response.reasoning_text.delta"): ...


class OpenReasoningDelta(ReasoningDelta, tag="response.reasoning.delta"):
    """The name that Open Responses gives the same event."""


class ArgumentsDelta(Delta, tag="response.function_call_arguments.delta"): ...


class InputDelta(Delta, tag="response.custom_tool_call_input.delta"): ...


class TextDone(ItemEvent, tag="response.output_text.done"):
    text: str = ""


class RefusalDone(ItemEvent, tag="response.refusal.done"):
    refusal: str = ""


class SummaryDone(ItemEvent, tag="response.reasoning_summary_text.done"):
    text: str = ""


class ReasoningDone(ItemEvent, tag="response.reasoning_text.done"):
    text: str = ""


class OpenReasoningDone(ReasoningDone, tag="response.reasoning.done"): ...


class ArgumentsDone(ItemEvent, tag="response.function_call_arguments.done"):
    arguments: str = ""
    name: Any = None  # the item has it too


class InputDone(ItemEvent, tag="response.custom_tool_call_input.done"):
    input: str = ""


class PartDone(ItemEvent, tag="response.content_part.done"):
    part: Part


class SummaryPartDone(ItemEvent, tag="response.reasoning_summary_part.done"):
    part: Part


class PartAdded(ItemEvent, tag="response.content_part.added"):
    part: Part | None = None


class SummaryPartAdded(ItemEvent, tag="response.reasoning_summary_part.added"):
    part: Part | None = None


class AnnotationAdded(ItemEvent, tag="response.output_text.annotation.added"):
    annotation: Annotation | None = None
    annotation_index: Any = None


Event: TypeAlias = (
    (Created | Queued | InProgress | Completed | Unfinished | Failed | ItemAdded | ItemDone | AnnotationAdded)
    | (TextDelta | RefusalDelta | SummaryDelta | ReasoningDelta | ArgumentsDelta | InputDelta)
    | (OpenReasoningDelta | OpenReasoningDone | PartAdded | SummaryPartAdded)
    | (TextDone | RefusalDone | SummaryDone | ReasoningDone | ArgumentsDone | InputDone | PartDone | SummaryPartDone)
)
EVENT_TYPES = tuple(event.__struct_config__.tag for event in get_args(Event))


def is_whole(payload: JSONObject) -> bool:
    return "type" not in payload and (payload.get("object") == "response" or "output" in payload)


def recognises(payload: JSONObject) -> bool:
    event_type = payload.get("type")
    return is_whole(payload) or event_type == "error" or str(event_type).startswith("response.")
