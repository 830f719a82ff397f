"""The events of a model's response, independent of any protocol.

A stream is `Start`, then blocks one at a time, then `Finish`. `Failure` can end it anywhere. A block is

    TextStart       (TextDelta | Citation)*  TextEnd
    ReasoningStart  ReasoningDelta*          ReasoningEnd
    CallStart       ArgumentsDelta*          CallEnd
    Image

`PartSignature` stands between blocks, and `KeepAlive` anywhere.
"""

from typing import ClassVar, Literal, TypeAlias

from msgspec import Struct

from streamsig.errors import StreamsigError
from streamsig.provenance.carried import Carried

StopReason: TypeAlias = Literal["end", "tool_calls", "length", "filter"]
SignedPart: TypeAlias = Literal["text", "call", "image", "empty", "first_call", "nothing"]


class Usage(Struct, frozen=True):
    input_tokens: int = 0
    """The whole prompt, including cache reads and writes."""
    output_tokens: int = 0
    """All output, including reasoning."""
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens


class _Event(Struct, frozen=True):
    kind: ClassVar[str]  # without "_delta", also the name of the encoder's method that writes the event


class Start(_Event, frozen=True):
    kind = "start"
    id: str
    model: str
    usage: Usage | None = None


class TextStart(_Event, frozen=True):
    kind = "text_start"


class TextDelta(_Event, frozen=True):
    kind = "text_delta"
    text: str


class Citation(_Event, frozen=True):
    """A web source for characters `start` to `end`, counted over all the text of the turn."""

    kind = "citation"
    url: str
    title: str = ""
    start: int = 0
    end: int = 0
    quote: str = ""
    """The words of the source, where the upstream gives them."""


class TextEnd(_Event, frozen=True):
    kind = "text_end"


class ReasoningStart(_Event, frozen=True):
    kind = "reasoning_start"
    item_id: str = ""
    """The id of a Responses reasoning item, if it is known already."""


class ReasoningDelta(_Event, frozen=True):
    kind = "reasoning_delta"
    text: str


class ReasoningEnd(_Event, frozen=True):
    kind = "reasoning_end"
    carried: Carried
    """The block's signature and its issuer. The signature is empty if the upstream gave none."""


class PartSignature(_Event, frozen=True):
    """A Gemini signature that belongs to visible output."""

    kind = "part_signature"
    carried: Carried
    signs: SignedPart
    """What it signs: the block that follows or an empty part, or at the end, the unsigned first call or nothing."""
    call_id: str = ""


class CallStart(_Event, frozen=True):
    kind = "call_start"
    id: str
    name: str
    namespace: str = ""


class ArgumentsDelta(_Event, frozen=True):
    kind = "arguments_delta"
    text: str


class CallEnd(_Event, frozen=True):
    kind = "call_end"
    complete: bool = True
    """False if the upstream itself cut the arguments short."""


class Image(_Event, frozen=True):
    kind = "image"
    media_type: str
    data: str  # base64


class KeepAlive(_Event, frozen=True):
    kind = "keepalive"


class Finish(_Event, frozen=True):
    kind = "finish"
    reason: StopReason
    usage: Usage | None = None
    raw_reason: str = ""
    """The stop reason as the upstream gave it."""


class Failure(_Event, frozen=True):
    kind = "failure"
    error: StreamsigError


Event: TypeAlias = (
    (Start | Finish | Failure | KeepAlive | PartSignature | Image)
    | (TextStart | TextDelta | Citation | TextEnd)
    | (ReasoningStart | ReasoningDelta | ReasoningEnd)
    | (CallStart | ArgumentsDelta | CallEnd)
)
