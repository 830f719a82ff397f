"""Fit the images and files of an arranged history to what an upstream accepts."""

from base64 import b64decode
from collections.abc import Callable

from streamsig.conversation import Content, Conversation, Media, Message, Reasoning, Text
from streamsig.errors import RequestError, SignatureError, excerpt
from streamsig.provenance.packing import decode_base64
from streamsig.requests.job import TranslationJob

_TEXT_TYPES = ("text/", "application/json", "application/xml")
_FILE_MARKS = (  # each type, with an offset and the bytes that its files have there
    ("image/png", 0, b"\x89PNG"),
    ("image/jpeg", 0, b"\xff\xd8\xff"),
    ("image/gif", 0, b"GIF8"),
    ("image/webp", 8, b"WEBP"),
    ("application/pdf", 0, b"%PDF-"),
)


def is_inline_or_public(media: Media) -> bool:
    """False for a URL that is not on the public web. Only Google can fetch from its own file stores."""
    is_private = media.url.startswith("https://generativelanguage.googleapis.com/")
    return not media.url or (not is_private and media.url[:8].lower().startswith(("http://", "https://")))


def as_text(media: Media) -> str | None:
    """Return the text of a text file, for upstreams that accept no such file, or None for other media."""
    if not (media.data and media.media_type.startswith(_TEXT_TYPES)):
        return None
    try:
        return decode_base64(media.data).decode()
    except (SignatureError, UnicodeDecodeError):
        return None


def move_generated_media(conversation: Conversation, job: TranslationJob) -> None:
    """Move the model's own images into a user message, for an upstream that accepts images only from the user."""
    if Media not in {type(part) for message in conversation.messages for part in message.parts}:
        return
    messages = []
    for message in conversation.messages:
        messages.append(message)
        if message.role == "assistant" and Media in map(type, message.parts):
            media = [part for part in message.parts if type(part) is Media]
            job.note("content_moved", job.place(media[0].at), "the model's image follows in a user message")
            message.parts = [part for part in message.parts if type(part) is not Media]
            if all(type(part) is Reasoning for part in message.parts):
                message.parts.append(Text("(image)"))
            messages.append(Message("user", [Text("The image that you made:"), *media]))
    conversation.messages = messages


def fit_media(conversation: Conversation, job: TranslationJob, accepts: Callable[[Media], bool]) -> None:
    """Reject media that the upstream does not accept. In a tool's result, a sentence takes its place instead."""

    def fits(media: Media) -> bool:
        _correct_type(media, job)
        return accepts(media) and (job.traits.takes_images or not media.is_image)

    def shown(part: Content) -> Content:
        if type(part) is not Media or fits(part):
            return part
        job.note("content_dropped", job.place(part.at), f"the model is told that it cannot see {_kind(part)}")
        return Text(unseen(_kind(part)))

    for message in conversation.messages:
        for part in message.parts:
            if type(part) is Media and not fits(part):
                receiver = "a text-only model" if accepts(part) else f"a {job.target.protocol} upstream"
                raise RequestError(job.place(part.at), f"{receiver} cannot be given {_kind(part)}")
        for _, result in message.answered:
            for part in result.content:
                if type(part) is Media:
                    result.content = [shown(each) for each in result.content]
                    break


def unseen(kind: str) -> str:
    """Return the sentence that stands in for a tool's media."""
    return f"(The tool returned {kind}, which you cannot be shown.)"


def _correct_type(media: Media, job: TranslationJob) -> None:
    """Make the type agree with the first bytes. OpenAI ignores a wrong label, so clients send them."""
    if media.media_type.startswith("text/"):
        return
    try:
        start = b64decode(media.data[:16], altchars=b"-_")
    except ValueError:
        return
    for media_type, offset, mark in _FILE_MARKS:
        if start.startswith(mark, offset) and media_type != media.media_type:
            job.fields.note_once("setting_changed", job.place(media.at), f"a mislabelled file is sent as {media_type}")
            media.media_type = media_type


def _kind(media: Media) -> str:
    return f"{excerpt(media.media_type)} {'at this URL' if media.url else 'content'}"
