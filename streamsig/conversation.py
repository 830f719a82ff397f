"""A request in neutral terms. Readers build a `Conversation`, and writers turn it into the upstream's request."""

from collections.abc import Iterator
from functools import cache
from typing import Generic, Literal, TypeAlias, TypeVar, final, get_origin

from msgspec import Struct, field
from msgspec.structs import fields

from streamsig.formats.jsonio import JSONObject, Record
from streamsig.models import Effort
from streamsig.provenance.carried import HOSTED, Carried

T = TypeVar("T")

SAMPLING = ("temperature", "top_p", "top_k", "seed", "presence_penalty", "frequency_penalty")

ToolKind: TypeAlias = Literal["function", "custom", "tool_search"]
WebKind: TypeAlias = Literal["search", "fetch"]

MADE_UP_MARK = "_ss_"
"""Every id that streamsig invents holds this."""
MADE_UP_CALL = "call_ss_"
"""The start of every call id that streamsig invents."""


@final
class ToolName(Struct, frozen=True):
    """A tool as the client knows it."""

    name: str
    namespace: str = ""
    kind: ToolKind = "function"


# Each part's `at` is the index in the client's history where it stood, for notes and errors.
# Parts are final, so that `type(part) is Text` narrows. Between structs, a failing `isinstance` is eight times slower.


@final
class Text(Record):
    text: str
    opens_message: bool = False
    """True if it began a message that was merged into the one before."""


@final
class Media(Record):
    """An image or a file, as base64 `data` or by `url`."""

    at: int
    media_type: str
    data: str = ""
    url: str = ""
    filename: str = ""
    missing_at: str = ""
    """The field that keeps it from other upstreams: a vendor's file id, a range of pages or time, or empty data."""

    @property
    def is_image(self) -> bool:
        return self.media_type.startswith("image/")


@final
class Reasoning(Record):
    at: int
    text: str
    carried: Carried

    @property
    def is_search(self) -> bool:
        """True if it carries the blocks of a hosted search or fetch, which travel as reasoning does."""
        return self.carried.prefix == HOSTED


Content: TypeAlias = Text | Media


@final
class Result(Record):
    at: int
    call_id: str
    content: list[Content]
    is_error: bool = False
    name: str = ""
    """The tool's name. Gemini pairs results with calls by name when there are no ids."""

    @property
    def text(self) -> str:
        if len(self.content) == 1 and type(only := self.content[0]) is Text:
            return only.text
        return "\n".join([part.text for part in self.content if type(part) is Text])

    @property
    def flagged_text(self) -> str:
        """The text, marked if it is an error, for protocols that have no error flag."""
        return f"Error: {self.text}" if self.is_error else self.text

    @property
    def media(self) -> list[Media]:
        return [part for part in self.content if type(part) is Media]


@final
class Call(Record):
    at: int
    id: str
    name: str
    arguments: JSONObject | str
    """An object or JSON text, as the client sent it. A writer converts it only if it needs the other form."""
    namespace: str = ""


Part: TypeAlias = Text | Media | Reasoning | Call | Result


class Message(Record):
    role: Literal["system", "user", "assistant"]
    parts: list[Part]
    answered: list[tuple[Call, Result]] = []
    """Each of this message's calls with its result. Arranging fills it, and takes the results out of `parts`."""
    lost_reasoning: bool = False

    @property
    def results(self) -> list[Result]:
        return [part for part in self.parts if type(part) is Result]

    @property
    def content(self) -> list[Content]:
        """All that an arranged user or system message holds."""
        return [part for part in self.parts if type(part) is Text or type(part) is Media]


class Setting(Struct, Generic[T]):
    """Something that the client may have asked for. If it did and the writer never takes it, it is noted."""

    value: T | None = None
    is_taken: bool = False

    def take(self) -> T | None:
        """Return the value. The caller must then send it upstream, or note that it does not."""
        self.is_taken = True
        return self.value


@final
class Tool(Record):
    name: ToolName
    description: str
    schema: JSONObject
    strict: Setting[bool] = field(default_factory=Setting)
    is_deferred: bool = False


class Location(Struct, frozen=True):
    city: str | None = None
    region: str | None = None
    country: str | None = None
    timezone: str | None = None


@final
class WebTool(Struct, kw_only=True):
    """A search or a fetch that the upstream runs itself. Each limit on its access is None unless it was set."""

    kind: WebKind
    place: str
    """Where the client declared it."""
    name: str = ""
    """What the client's tool choice calls it. It is empty if that choice governs only functions."""
    allowed_domains: list[str] | None = None
    blocked_domains: list[str] | None = None
    max_uses: int | None = None
    is_cache_only: bool | None = None
    url_sources: JSONObject | None = None
    """Claude's rule on where the URLs that it fetches may come from."""
    other_limit: str | None = None
    """The name of a limit that only its own vendor can enforce."""
    location: Setting[Location] = field(default_factory=Setting)
    context_size: Setting[str] = field(default_factory=Setting)


@final
class VendorTool(Struct):
    """A tool that only its own vendor's models know."""

    kind: str
    place: str
    name: str
    is_clients: bool = False
    """True if the client runs it."""


AnyTool: TypeAlias = Tool | WebTool | VendorTool

EVERY_TOOL = ToolName("")


class ToolChoice(Struct):
    mode: Literal["auto", "none", "required"]
    among: list[ToolName] = []


class Thinking(Struct):
    """With neither effort nor budget, the model decides how much."""

    effort: Effort | None = None
    budget: int | None = None
    hidden: Setting[bool] = field(default_factory=Setting)

    @property
    def has_amount(self) -> bool:
        return self.effort is not None or self.budget is not None


class OutputFormat(Struct):
    schema: JSONObject | None = None
    """None asks for any JSON."""
    name: Setting[str] = field(default_factory=Setting)
    description: Setting[str] = field(default_factory=Setting)
    strict: Setting[bool] = field(default_factory=Setting)
    media_type: str = "application/json"


class Modalities(Struct):
    """A request for more than text."""

    place: str
    kinds: list[str]
    """In lower case, such as "text" and "image"."""


class Change(Struct, kw_only=True):
    """A change of effort, format or tools, which holds from its place in the history on."""

    effort: Effort | None = None
    response_format: Setting[OutputFormat] | None = None
    """A setting without a value returns to plain text."""
    removed: list[ToolName] = []
    """A name that is empty stands for its whole namespace. Tools are removed before others are added."""
    added: list[AnyTool | ToolName] = []
    """A name offers a tool that is defined elsewhere, and that was deferred or removed."""


class Conversation(Struct, kw_only=True):
    """Settings have their names in Chat, which notes about them use."""

    system: list[str] = []
    messages: list[Message] = []
    changes: list[Change] = []
    """The first adds the request's own tools. `apply_changes` folds them all into `tools` and the other settings."""
    defers_tools: bool = False
    """True if a deferred tool stays hidden until a change adds it by name."""
    namespaces: dict[str, str] = {}
    """The description of each."""
    tools: list[Tool] = []
    web_tools: list[WebTool] = []
    tool_choice: Setting[ToolChoice] = field(default_factory=Setting)
    parallel_tool_calls: Setting[bool] = field(default_factory=Setting)
    reasoning: Setting[Thinking] = field(default_factory=Setting)
    max_tokens: Setting[int] = field(default_factory=Setting)
    sampling: Setting[dict[str, float]] = field(default_factory=Setting)
    """The keys are from SAMPLING."""
    stop: list[str] = []
    """The writer takes out those that it sends. The others are enforced on the answer."""
    modalities: Setting[Modalities] = field(default_factory=Setting)
    image_config: Setting[JSONObject] = field(default_factory=Setting)
    """The `aspect_ratio` and `image_size` of the images that are asked for."""
    response_format: Setting[OutputFormat] = field(default_factory=Setting)
    is_summary: bool = False
    """True if the client asked for a compaction, and the last message now asks for a summary."""
    expects_text_first: bool = False
    """True if the client did not ask for reasoning, and so takes the first block of a plain answer for its text."""
    hides_reasoning: bool = False
    """True if such a client also switched reasoning off."""
    may_lose_reasoning: bool = False
    """True if nothing shows that the client returns its protocol's usual field for signatures."""
    echo: JSONObject = {}
    """The members of the request that the client's protocol repeats in its answer."""

    @property
    def is_plain(self) -> bool:
        return self.expects_text_first and not (self.tools or self.web_tools)

    def untaken_settings(self) -> Iterator[str]:
        """Yield the place of each setting, its own or a tool's, that has a value and that no writer took."""
        yield from _untaken(self, "")
        for index, tool in enumerate(self.tools):
            if tool.strict.value is not None and not tool.strict.is_taken:
                yield f"tools[{index}].strict"
        for web_tool in self.web_tools:
            yield from _untaken(web_tool, f"{web_tool.place}.")


def _untaken(holder: Struct, prefix: str) -> Iterator[str]:
    for name in _settings_of(type(holder)):
        if (setting := getattr(holder, name)).value is None:
            continue
        if not setting.is_taken:
            yield prefix + name
        elif isinstance(setting.value, Struct):
            yield from _untaken(setting.value, f"{prefix}{name}.")


@cache
def _settings_of(holder: type[Struct]) -> list[str]:
    return [each.name for each in fields(holder) if get_origin(each.type) is Setting]
