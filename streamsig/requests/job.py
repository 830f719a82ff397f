"""The state that the reader and the writer of one request share, and helpers for writers."""

from typing import assert_never

from streamsig.conversation import Call, Content, Conversation, Media, Part, Reasoning, Result, Text, Tool
from streamsig.errors import RequestError, SignatureError, excerpt
from streamsig.formats.jsonio import JSONObject, complete_arguments, dump_text
from streamsig.limits import DEFAULT_LIMITS, Limits
from streamsig.models import Traits
from streamsig.notes import Notes
from streamsig.provenance.packing import decode_base64
from streamsig.provenance.policy import Target
from streamsig.requests.names import Rules, ToolNames

_TEXT_TYPES = ("text/", "application/json", "application/xml")


class TranslationJob:
    def __init__(
        self,
        target: Target,
        rules: Rules | None = None,
        model: str | None = None,
        traits: Traits | None = None,
        stream: bool = True,
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        self.target, self.model, self.stream, self.limits = target, model, stream, limits
        self.rules = rules or Rules()
        self.traits = traits or Traits()
        self.names = ToolNames(self.rules)
        self.notes = Notes()
        self.note = self.notes.add

    def drop_settings(self, names: list[str], within: str = "") -> None:
        for name in names:
            place = within + (name if name.isidentifier() and len(name) < 48 else excerpt(name))
            self.note("setting_dropped", place, f"has no counterpart in {self.target.protocol}")

    def drop_tool(self, place: str, kind: str) -> None:
        self.note("tool_dropped", place, f"{excerpt(kind)} is a tool that only its own vendor provides")

    def drop_content(self, place: str, kind: str) -> None:
        self.note("content_dropped", place, f"{excerpt(kind)} is output that only its own vendor reads")

    def required_model(self) -> str:
        if not self.model:
            raise RequestError("model", f"is required by {self.target.protocol}, and the request names none")
        return self.model

    def tool_name(self, tool: Tool) -> str:
        return self.names.declare(tool.name)

    def arguments_object(self, call: Call, conversation: Conversation) -> JSONObject:
        if not isinstance(call.arguments, str):
            return call.arguments
        arguments = complete_arguments(call.arguments or "{}", self.limits)
        if arguments is None:
            self.note("content_moved", conversation.place(call.at), "arguments that are no JSON object were wrapped")
            return {"unparsed_arguments": call.arguments}
        return arguments

    def cannot_take(self, media: Media, conversation: Conversation) -> RequestError:
        what = f"{excerpt(media.media_type)} {'at this URL' if media.url else 'content'}"
        return RequestError(conversation.place(media.at), f"a {self.target.protocol} upstream cannot be given {what}")

    def check_link(self, media: Media, conversation: Conversation) -> None:
        """Reject a URL that is not on the public web. Only Google can fetch from its own file stores."""
        is_private = media.url.startswith("https://generativelanguage.googleapis.com/")
        if media.url and (is_private or not media.url.lower().startswith(("http://", "https://"))):
            raise self.cannot_take(media, conversation)


def user_content(parts: list[Part]) -> list[Content]:
    """Narrow the parts of an arranged user or system message to text and media."""
    content: list[Content] = []
    for part in parts:
        if isinstance(part, (Text, Media)):
            content.append(part)
        elif not isinstance(part, (Reasoning, Call, Result)):  # only an assistant message holds these
            assert_never(part)
    return content


def arguments_text(call: Call) -> str:
    return (call.arguments or "{}") if isinstance(call.arguments, str) else dump_text(call.arguments)


def as_text(media: Media) -> str | None:
    """Return the text of a text file, for upstreams that accept no such file, or None for other media."""
    if not (media.data and media.media_type.startswith(_TEXT_TYPES)):
        return None
    try:
        return decode_base64(media.data).decode()
    except (SignatureError, UnicodeDecodeError):
        return None
