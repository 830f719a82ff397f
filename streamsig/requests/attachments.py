"""Fit the images and files of an arranged history to what an upstream accepts."""

from base64 import b64decode
from collections.abc import Callable, Sequence

from streamsig.conversation import MADE_UP_CALL, Call, Content, Conversation, Media, Message, Reasoning, Result, Text
from streamsig.errors import RequestError, SignatureError, UnsupportedContentError
from streamsig.provenance.packing import decode_base64
from streamsig.requests.job import TranslationJob
from streamsig.requests.names import GEMINI_RULES

FROM_RESULT = "From the result of tool call"
FROM_MODEL = "The image that you made:"
MOVED_MEDIA = (FROM_RESULT, FROM_MODEL)
"""The openings of the user messages that we make for a tool's or the model's media. They are not the user's own."""

_KINDS = {"image/": "an image", "application/pdf": "a PDF", "audio/": "audio", "video/": "a video"}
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
            remark = "the model's image follows in a user message"
            job.note("content_moved", job.place(media[0].at), remark, is_routine=True)
            message.parts = [part for part in message.parts if type(part) is not Media]
            if all(type(part) is Reasoning for part in message.parts):
                message.parts.append(Text("(image)"))
            messages.append(Message("user", [Text(FROM_MODEL), *media]))
    conversation.messages = messages


def from_result(call: str) -> Text:
    return Text(f"{FROM_RESULT} {call}:")


def after_results(
    answered: Sequence[tuple[Call, Result]], stays: Callable[[Media], bool], job: TranslationJob
) -> list[Content]:
    """Take out the media that a result cannot hold, and return it as the content of a user message."""
    following: list[Content] = []
    for call, result in answered:
        if Media in map(type, result.content) and (media := [part for part in result.media if not stays(part)]):
            message = "a result's media follows in a user message"
            job.fields.note_once("content_moved", job.place(result.at), message, is_routine=True)
            hides_id = call.id.startswith(MADE_UP_CALL) and job.rules is GEMINI_RULES  # Gemini never sees such an id
            following += (from_result(call.name if hides_id else call.id), *media)
            result.content = [part for part in result.content if type(part) is Text or stays(part)]
            if not (result.text or result.media):
                result.content = [Text("(the result follows)")]
    return following


def fit_media(conversation: Conversation, job: TranslationJob, accepts: Callable[[Media], bool]) -> None:
    """Replace the media that the protocol cannot hold with a sentence, or refuse it if the user has just sent it.

    Call this before `move_generated_media`. The fitter does the same for what the model cannot take.
    """

    def shown(part: Media, is_result: bool, is_fresh: bool = False) -> Content:
        _correct_type(part, job)
        if not part.missing_at and accepts(part):
            return part
        kind = kind_of(part.media_type) + _source_in_words(part)
        if is_fresh:
            raise refuse_fresh(part.missing_at or job.place(part.at), "this upstream", kind)
        job.note("content_dropped", job.place(part.at), f"the model is told that it cannot see {kind}")
        return Text(unseen(kind, is_result))

    messages, first_fresh = conversation.messages, None
    for index, message in enumerate(messages):
        for position, part in enumerate(message.parts):
            if type(part) is Media:
                if first_fresh is None:
                    first_fresh = fresh_from([each.role == "assistant" and not each.answered for each in messages])
                is_result = type(opening := message.parts[0]) is Text and opening.text.startswith(FROM_RESULT)
                is_fresh = index >= first_fresh and message.role != "assistant" and not is_result
                message.parts[position] = shown(part, is_result, is_fresh)
        for _, result in message.answered:
            for part in result.content:
                if type(part) is Media:
                    result.content = [shown(each, True) if type(each) is Media else each for each in result.content]
                    break


def _source_in_words(media: Media) -> str:
    if media.missing_at and (media.data or media.url):
        return " of which only a range is wanted"
    if media.missing_at:
        return " that another vendor stores" if media.missing_at.endswith("file_id") else " that has no data"
    return " by URL" if media.url else ""


def fresh_from(is_final_answer: Sequence[bool]) -> int:
    """Return where the messages begin that the model has yet to answer: after its last answer that made no call.

    An answer that ends the history does not count, because the model is asked to continue it.
    """
    return next((index + 1 for index in reversed(range(len(is_final_answer) - 1)) if is_final_answer[index]), 0)


def kind_of(media_type: str) -> str:
    """Return words for a type of media, such as "an image"."""
    named = (kind for start, kind in _KINDS.items() if media_type.startswith(start))
    return next(named, "a file")


def unseen(kind: str, is_result: bool) -> str:
    """Return the sentence that stands in for media."""
    return f"({'The tool returned' if is_result else 'This message held'} {kind}, which you cannot be shown.)"


def refuse_fresh(place: str, receiver: str, kind: str) -> RequestError:
    """Return the error for media that the user has just sent.

    On reading "Could not process image" or "Could not process PDF", Claude Code takes it out of its history.
    """
    noun = next((noun for noun in ("image", "PDF") if noun in kind), "attachment")
    advice = "Take that message back or start a new conversation, or choose a model that accepts it."
    return UnsupportedContentError(
        place, message=f"Could not process {noun} at {place}: {receiver} cannot be given {kind}. {advice}"
    )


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
            message = f"a mislabelled file is sent as {media_type}"
            job.fields.note_once("setting_changed", job.place(media.at), message, is_routine=True)
            media.media_type = media_type
