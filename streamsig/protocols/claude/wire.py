"""The fields that we read in the stream events of Anthropic Messages."""

from typing import Any, ClassVar, Literal, TypeAlias, get_args

from streamsig import events as ev
from streamsig.formats.jsonio import JSONObject, Record
from streamsig.formats.unread import Envelope, Output


class OutputDetails(Record):
    thinking_tokens: int | None = None


class ServerToolCounts(Record):
    web_search_requests: int | None = None
    web_fetch_requests: int | None = None


class Usage(Record):
    input_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    output_tokens: int | None = None
    output_tokens_details: OutputDetails | None = None
    server_tool_use: ServerToolCounts | None = None

    def neutral(self) -> ev.Usage:
        read, written = self.cache_read_input_tokens or 0, self.cache_creation_input_tokens or 0
        thinking = self.output_tokens_details.thinking_tokens if self.output_tokens_details else 0
        input_tokens = (self.input_tokens or 0) + read + written
        tools = self.server_tool_use or ServerToolCounts()
        searches, fetches = tools.web_search_requests or 0, tools.web_fetch_requests or 0
        return ev.Usage(input_tokens, self.output_tokens or 0, read, written, thinking or 0, searches, fetches)


class Citation(Record):
    type: str = ""
    url: str | None = None
    title: str | None = None
    cited_text: str | None = None


class Block(Output):
    """One class serves every type of block, so that an unknown type still parses and can be skipped."""

    type: str
    text: str | None = None
    citations: list[Citation] | JSONObject | None = None
    thinking: str | None = None
    signature: str | None = None
    data: Any = None
    id: str | None = None
    name: str | None = None
    input: Any = None
    tool_use_id: Any = None
    content: Any = None
    caller: Any = None  # not output


class Delta(Output):
    type: str
    text: str | None = None
    thinking: str | None = None
    partial_json: str | None = None
    signature: str | None = None
    citation: Citation | None = None


class Message(Envelope):
    id: str | None = None
    model: str | None = None
    content: list[Block] | None = None
    stop_reason: str | None = None
    usage: Usage | None = None
    # These hold no output.
    type: Any = None
    role: Any = None
    stop_sequence: Any = None
    stop_details: Any = None
    container: Any = None
    context_management: Any = None


class Stop(Envelope):
    usage: Usage | None = None
    stop_reason: str | None = None
    # These hold no output.
    stop_sequence: Any = None
    stop_details: Any = None
    container: Any = None


class MessageStart(Envelope, tag="message_start"):
    kind: ClassVar[Literal["message_start"]] = "message_start"
    message: Message


class BlockStart(Output, tag="content_block_start"):
    kind: ClassVar[Literal["block_start"]] = "block_start"
    index: int
    content_block: Block


class BlockDelta(Output, tag="content_block_delta"):
    kind: ClassVar[Literal["block_delta"]] = "block_delta"
    index: int
    delta: Delta


class BlockStop(Output, tag="content_block_stop"):
    kind: ClassVar[Literal["block_stop"]] = "block_stop"
    index: int


class MessageDelta(Envelope, tag="message_delta"):
    kind: ClassVar[Literal["message_delta"]] = "message_delta"
    delta: Stop
    usage: Usage | None = None
    context_management: Any = None  # not output


class MessageStop(Envelope, tag="message_stop"):
    kind: ClassVar[Literal["message_stop"]] = "message_stop"
    usage: Usage | None = None


class Ping(Record, tag="ping"):
    kind: ClassVar[Literal["ping"]] = "ping"


Event: TypeAlias = MessageStart | BlockStart | BlockDelta | BlockStop | MessageDelta | MessageStop | Ping
EVENT_TYPES = tuple(event.__struct_config__.tag for event in get_args(Event))


def recognises(payload: JSONObject) -> bool:
    is_error = payload.get("type") == "error" and "error" in payload and "sequence_number" not in payload
    is_ping = payload.get("type") == "ping"  # gateways send it in streams of any protocol
    return is_error or (payload.get("type") in (*EVENT_TYPES, "message") and not is_ping)
