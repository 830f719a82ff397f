"""The fields and failures that we read in the stream events and whole responses of Gemini's Interactions API."""

from typing import Any, Literal, TypeAlias, get_args

from streamsig import events as ev
from streamsig.errors import StreamsigError, UpstreamError, excerpt
from streamsig.formats.access import text_at
from streamsig.formats.jsonio import JSONObject, Record
from streamsig.formats.unread import Envelope, Output
from streamsig.protocols.errors import upstream_error
from streamsig.streams.codec import meaning_of

SEARCH_CALL, SEARCH_RESULT = "google_search_call", "google_search_result"
FETCH_CALL, FETCH_RESULT = "url_context_call", "url_context_result"
WEB_STEPS = (SEARCH_CALL, SEARCH_RESULT, FETCH_CALL, FETCH_RESULT)
_HTTP_STATUS_OF_RPC_CODE = {3: 400, 4: 504, 5: 404, 7: 403, 8: 429, 9: 400, 14: 503, 16: 401}


class Annotation(Record):
    type: str = ""
    url: str | None = None
    title: str | None = None
    start_index: int | None = None
    end_index: int | None = None


class Content(Output):
    type: str = ""
    text: str | None = None
    annotations: list[Annotation] | None = None
    data: str | None = None
    mime_type: str | None = None
    uri: str | None = None
    resolution: Any = None  # not output


class Delta(Content):
    """One class serves every type of delta, so that an unknown type still parses and can be skipped."""

    content: Content | None = None
    signature: str | None = None
    id: str | None = None
    name: str | None = None
    arguments: Any = None
    partial_arguments: str | None = None  # Google's guides have this, and its SDK has `arguments`
    result: Any = None
    is_error: bool | None = None
    error: Any = None


class Step(Output):
    """One class serves every type of step, for the same reason."""

    type: str
    id: str | None = None
    call_id: str | None = None
    name: str | None = None
    signature: str | None = None
    content: list[Content] | None = None
    summary: list[Content] | None = None
    arguments: Any = None
    result: Any = None
    is_error: bool | None = None
    search_type: str | None = None
    error: Any = None


class ToolCount(Record):
    type: str | None = None
    count: int | None = None


class Usage(Record):
    total_input_tokens: int | None = None
    total_tool_use_tokens: int | None = None
    total_cached_tokens: int | None = None
    total_output_tokens: int | None = None
    total_thought_tokens: int | None = None
    grounding_tool_count: list[ToolCount] | None = None

    def neutral(self) -> ev.Usage:
        thoughts = self.total_thought_tokens or 0
        return ev.Usage(
            input_tokens=(self.total_input_tokens or 0) + (self.total_tool_use_tokens or 0),
            output_tokens=(self.total_output_tokens or 0) + thoughts,
            cache_read_tokens=self.total_cached_tokens or 0,
            reasoning_tokens=thoughts,
            web_searches=sum(one.count or 0 for one in self.grounding_tool_count or () if one.type == "google_search"),
        )


class Interaction(Record):
    id: str | None = None
    model: str | None = None
    status: str | None = None
    steps: list[Step] | None = None
    usage: Usage | None = None
    error: Any = None
    errors: Any = None
    outputs: Any = None  # the older schema has this instead of `steps`


class _Event(Envelope, tag_field="event_type", kw_only=True):
    event_id: Any = None


class Created(_Event, tag="interaction.created"):
    interaction: Interaction


class StatusUpdate(_Event, tag="interaction.status_update"):
    status: str | None = None
    usage: Usage | None = None
    interaction_id: Any = None
    continuation_token: Any = None


class StepStart(_Event, tag="step.start"):
    step: Step
    index: int = 0  # Google's JSON often leaves out a zero


class Metadata(Record):
    total_usage: Usage | None = None


class StepDelta(_Event, tag="step.delta"):
    delta: Delta
    index: int = 0
    metadata: Metadata | None = None


class StepStop(_Event, tag="step.stop"):
    index: int = 0
    usage: Usage | None = None  # of the whole turn so far
    step_usage: Any = None


class Completed(_Event, tag="interaction.completed"):
    interaction: Interaction


Event: TypeAlias = Created | StatusUpdate | StepStart | StepDelta | StepStop | Completed
EVENT_TYPES = tuple(kind.__struct_config__.tag for kind in get_args(Event))


class UsualText(Output, tag="text"):
    text: str


class UsualSummary(Output, tag="thought_summary"):
    content: UsualText


class UsualArguments(Output, tag="arguments_delta"):
    arguments: str


class UsualDelta(Output):
    """A delta with one payload of its own type, so that no other field has to be tested."""

    event_type: Literal["step.delta"]
    delta: UsualText | UsualSummary | UsualArguments
    index: int = 0
    event_id: str | None = None


def is_whole(payload: JSONObject) -> bool:
    return payload.get("object") == "interaction" or ("steps" in payload and "status" in payload)


def recognises(payload: JSONObject) -> bool:
    return payload.get("event_type") in (*EVENT_TYPES, "error") or is_whole(payload)


def holds_error(payload: JSONObject) -> bool:
    if is_whole(payload):
        return payload.get("status") == "failed"
    if payload.get("event_type") == "interaction.completed":
        return text_at(payload, "interaction", "status") == "failed"
    return payload.get("event_type") == "error" or (bool(payload.get("error")) and "event_type" not in payload)


def reported_error(interaction: Interaction) -> StreamsigError | None:
    """Return the error that an interaction holds. Beside a status that is no failure, `errors` are only diagnostics."""
    are_diagnostics = interaction.status and meaning_of(interaction.status) != "failure"
    reason = interaction.error or (None if are_diagnostics else interaction.errors)
    return upstream_error(reason) if reason else None


def failed_status(status: str | None) -> StreamsigError | None:
    """Return an error if the status means failure."""
    is_failure = status and meaning_of(status) == "failure"
    return UpstreamError(f"the upstream stopped with {excerpt(status or '')}") if is_failure else None


def raise_step_error(error: object) -> None:
    """Raise the error in a step or a delta. It is a `google.rpc.Status`, whose code 0 means success."""
    code = error.get("code") if isinstance(error, dict) else None
    if error and code != 0:
        raise upstream_error(error, _HTTP_STATUS_OF_RPC_CODE.get(code) if isinstance(code, int) else None)
