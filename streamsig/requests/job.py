"""The state that the reader and the writer of one request share, and helpers for writers."""

from dataclasses import dataclass, field

from streamsig.conversation import Call, Media, Tool
from streamsig.errors import RequestError, excerpt
from streamsig.formats.jsonio import JSONObject, complete_arguments, dumps
from streamsig.limits import DEFAULT_LIMITS, Limits
from streamsig.models import Effort, Traits
from streamsig.notes import Notes
from streamsig.provenance.policy import Target
from streamsig.requests.fields import Fields
from streamsig.requests.names import Rules, ToolNames
from streamsig.requests.parsing import Allowance
from streamsig.requests.review import MADE_UP_SEARCH
from streamsig.requests.schemas import SchemaRewriter


@dataclass
class TranslationJob:
    target: Target
    history_field: str
    """The key of the history in the client's request."""
    rules: Rules = field(default_factory=Rules)
    model: str | None = None
    traits: Traits = field(default_factory=Traits)
    stream: bool = True
    limits: Limits = DEFAULT_LIMITS
    body: bytes = field(default=b"", repr=False)
    """The client's request, whose values count against the limits together with those parsed out of it."""
    default_effort: Effort | None = None
    """The effort for a request that gives neither an effort nor a budget."""

    def __post_init__(self) -> None:
        self.names, self.notes = ToolNames(self.rules), Notes()
        self.note = self.notes.add
        self.schemas = SchemaRewriter(self.notes, self.limits)
        self.fields = Fields(self.target.protocol, self.notes)
        self.allowance = Allowance(self.limits, self.body)

    def place(self, at: int) -> str:
        return f"{self.history_field}[{at}]"

    def drop_content(self, place: str, kind: str) -> None:
        self.fields.note_once(
            "content_dropped",
            place,
            f"{excerpt(kind)} is output that only its own vendor reads",
            kind.startswith("tool_search"),
        )

    def drop_made_up_search(self, place: str) -> None:
        self.fields.note_once("content_dropped", place, MADE_UP_SEARCH, is_routine=True)

    def drop_filename(self, media: Media) -> None:
        self.fields.note_once(
            "setting_dropped", self.place(media.at), "the upstream has no place for this file's name", True
        )

    def required_model(self) -> str:
        if not self.model:
            raise RequestError("model", f"is required by {self.target.protocol}, and the request names none")
        return self.model

    def tool_name(self, tool: Tool) -> str:
        return self.names.declare(tool.name)

    def arguments_object(self, call: Call) -> JSONObject:
        if not isinstance(call.arguments, str):
            return call.arguments
        self.allowance.admit(call.arguments.encode("utf-8", "surrogatepass"))
        arguments = complete_arguments(call.arguments or "{}", self.limits)
        if arguments is None:
            self.note("content_moved", self.place(call.at), "arguments that are no JSON object were wrapped", True)
            return wrapped_arguments(call.arguments)
        return arguments

    def arguments_text(self, call: Call) -> str:
        """Parsing every call would be slow, so text that ends as an object does is taken to be one."""
        if not isinstance(call.arguments, str):
            return dumps(call.arguments).decode()
        return call.arguments if call.arguments.rstrip().endswith("}") else dumps(self.arguments_object(call)).decode()


def wrapped_arguments(text: str) -> JSONObject:
    """Return an object that holds arguments which are not one, such as those of a call that was cut short."""
    return {"unparsed_arguments": text}
