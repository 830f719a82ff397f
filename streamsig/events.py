"""The events of a model's response, independent of any protocol.

A stream is `Start`, then blocks one at a time, then `Finish`. `Failure` can end it anywhere. A block is

    TextStart       (TextDelta | Citation)*  TextEnd
    ReasoningStart  ReasoningDelta*          ReasoningEnd
    CallStart       ArgumentsDelta*          CallEnd
    Image
    Search

`PartSignature` stands between blocks, and `KeepAlive` anywhere.
"""

import re
from typing import ClassVar, Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import astuple

from streamsig.errors import StreamsigError
from streamsig.provenance.carried import Carried

StopReason: TypeAlias = Literal["end", "tool_calls", "length", "filter"]
Phase: TypeAlias = Literal["commentary", "final_answer"]
SignedPart: TypeAlias = Literal["text", "call", "image", "empty", "first_call", "nothing"]


class Usage(Struct, frozen=True):
    input_tokens: int = 0
    """The whole prompt, including cache reads and writes."""
    output_tokens: int = 0
    """All output, including reasoning."""
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    web_searches: int = 0
    """How many searches the upstream ran itself."""
    web_fetches: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens


class _Event(Struct, frozen=True):
    kind: ClassVar[str]  # the class's name in snake case, such as "text_start", unless the class sets it

    def __init_subclass__(cls) -> None:
        if not hasattr(cls, "kind"):
            cls.kind = re.sub(r"\B([A-Z])", r"_\1", cls.__name__).lower()


class Start(_Event, frozen=True):
    id: str
    model: str
    usage: Usage | None = None


class TextStart(_Event, frozen=True): ...


class TextDelta(_Event, frozen=True):
    text: str


class Citation(_Event, frozen=True):
    """A web source for characters `start` to `end`, counted over all the text of the turn."""

    url: str
    title: str = ""
    start: int = 0
    end: int = 0
    quote: str = ""
    """The words of the source, where the upstream gives them."""


class TextEnd(_Event, frozen=True):
    phase: Phase | None = None
    """Whether the text led up to a call or was the turn's answer, if that is known."""


class ReasoningStart(_Event, frozen=True):
    item_id: str = ""
    """The id of a Responses reasoning item, if it is known already."""


class ReasoningDelta(_Event, frozen=True):
    text: str


class ReasoningEnd(_Event, frozen=True):
    carried: Carried
    """The block's signature and its issuer. The signature is empty if the upstream gave none."""


class PartSignature(_Event, frozen=True):
    """A Gemini signature that belongs to visible output."""

    carried: Carried
    signs: SignedPart
    """What it signs: the block that follows or an empty part, or at the end, the unsigned first call or nothing."""
    call_id: str = ""


class CallStart(_Event, frozen=True):
    id: str
    name: str
    namespace: str = ""


class ArgumentsDelta(_Event, frozen=True):
    text: str


class CallEnd(_Event, frozen=True):
    complete: bool = True
    """False if the upstream cut the arguments short, or they are not a JSON object."""


class Image(_Event, frozen=True):
    media_type: str
    data: str  # base64


class Source(Struct, frozen=True):
    url: str
    title: str = ""
    text: str = ""
    """The text of a fetched page, if the upstream reveals it."""


class Search(_Event, frozen=True):
    """A web search that the upstream ran itself. What it wants back comes before, in a `hosted:` carrier."""

    queries: tuple[str, ...] = ()
    """Empty if the upstream gave only the sources."""
    sources: tuple[Source, ...] = ()
    error: str = ""
    """Why it failed, in the upstream's words."""
    is_fetch: bool = False
    """True if the upstream opened the pages in `sources`, or tried to, instead of searching."""

    @property
    def pages(self) -> tuple[Source, ...]:
        """The pages of a fetch. It has at least one, whose URL is empty if the upstream did not give it."""
        return self.sources or (Source(""),)


class KeepAlive(_Event, frozen=True):
    kind = "keepalive"


class Finish(_Event, frozen=True):
    reason: StopReason
    usage: Usage | None = None
    raw_reason: str = ""
    """The stop reason as the upstream gave it."""
    stop_sequence: str = ""
    """The client's stop sequence that ended the text, if that is known."""


class Failure(_Event, frozen=True):
    error: StreamsigError


Event: TypeAlias = (
    (Start | Finish | Failure | KeepAlive | PartSignature | Image | Search)
    | (TextStart | TextDelta | Citation | TextEnd)
    | (ReasoningStart | ReasoningDelta | ReasoningEnd)
    | (CallStart | ArgumentsDelta | CallEnd)
)
