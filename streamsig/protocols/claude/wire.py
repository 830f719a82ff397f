"""The stream events of Anthropic Messages, as far as we read them."""

from typing import Any, TypeAlias, get_args

from msgspec import Struct

from streamsig.formats.jsonio import JSONObject


class OutputDetails(Struct, gc=False):
    thinking_tokens: int | None = None


class Usage(Struct, gc=False):
    input_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    output_tokens: int | None = None
    output_tokens_details: OutputDetails | None = None


class Citation(Struct, gc=False):
    type: str = ""
    url: str | None = None
    title: str | None = None
    cited_text: str | None = None


class Block(Struct, gc=False):
    """All kinds in one, since new kinds appear and must be skipped."""

    type: str
    text: str | None = None
    citations: list[Citation] | JSONObject | None = None
    thinking: str | None = None
    signature: str | None = None
    data: Any = None
    id: str | None = None
    name: str | None = None
    input: Any = None


class Delta(Struct, gc=False):
    type: str
    text: str | None = None
    thinking: str | None = None
    partial_json: str | None = None
    signature: str | None = None
    citation: Citation | None = None


class Message(Struct, gc=False):
    id: str | None = None
    model: str | None = None
    content: list[Block] | None = None
    stop_reason: str | None = None
    usage: Usage | None = None


class Stop(Struct, gc=False):
    stop_reason: str | None = None


class MessageStart(Struct, tag="message_start", gc=False):
    message: Message


class BlockStart(Struct, tag="content_block_start", gc=False):
    index: int
    content_block: Block


class BlockDelta(Struct, tag="content_block_delta", gc=False):
    index: int
    delta: Delta


class BlockStop(Struct, tag="content_block_stop", gc=False):
    index: int


class MessageDelta(Struct, tag="message_delta", gc=False):
    delta: Stop
    usage: Usage | None = None


class MessageStop(Struct, tag="message_stop", gc=False):
    pass


class Ping(Struct, tag="ping", gc=False):
    pass


Event: TypeAlias = MessageStart | BlockStart | BlockDelta | BlockStop | MessageDelta | MessageStop | Ping
EVENT_TYPES = tuple(event.__struct_config__.tag for event in get_args(Event))


def recognises(payload: JSONObject) -> bool:
    is_error = payload.get("type") == "error" and "error" in payload and "sequence_number" not in payload
    return is_error or payload.get("type") in (*EVENT_TYPES, "message")
