"""Fit an arranged history to the rules that only some upstreams have. Each writer calls those that it needs."""

from base64 import b64decode
from collections.abc import Callable

from streamsig.conversation import Conversation, Media, Message, Reasoning, Text
from streamsig.errors import RequestError, excerpt
from streamsig.requests.job import TranslationJob

CONTINUE = "(continue)"
_FILE_MARKS = (  # each type, with an offset and the bytes that its files have there
    ("image/png", 0, b"\x89PNG"),
    ("image/jpeg", 0, b"\xff\xd8\xff"),
    ("image/gif", 0, b"GIF8"),
    ("image/webp", 8, b"WEBP"),
    ("application/pdf", 0, b"%PDF-"),
)


def move_generated_media(conversation: Conversation, job: TranslationJob) -> None:
    """Move the model's own images into a user message, for an upstream that accepts images only from the user."""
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


def drop_trailing_reasoning(conversation: Conversation, job: TranslationJob) -> None:
    """Drop reasoning that ends a step, for an upstream that rejects it."""
    for message in conversation.messages:
        while message.parts and type(last := message.parts[-1]) is Reasoning and not last.is_search:
            job.note("signature_dropped", job.place(last.at), "reasoning with nothing after it")
            message.parts.pop()
    conversation.messages = [message for message in conversation.messages if message.parts]


def open_with_user(conversation: Conversation, job: TranslationJob) -> None:
    if not conversation.messages or conversation.messages[0].role == "assistant":
        job.note("content_added", job.place(0), "the history must open with a user message")
        conversation.messages.insert(0, Message("user", [Text("(start)")]))


def fit_prefill(conversation: Conversation, job: TranslationJob) -> None:
    """End the history with the user, if the model cannot continue an answer that was begun for it."""
    if job.traits.takes_prefill or not conversation.messages:
        return
    if (last := conversation.messages[-1]).role == "assistant" and not last.answered:
        job.note("content_added", job.history_field, "this model needs the history to end with the user")
        conversation.messages.append(Message("user", [Text(CONTINUE)]))


def drop_empty_text(conversation: Conversation, job: TranslationJob, is_empty: Callable[[str], bool]) -> None:
    """Drop text that the upstream rejects. A user's turn that this empties still separates the model's turns."""
    messages: list[Message] = []
    for message in conversation.messages:
        message.parts = [part for part in message.parts if not (type(part) is Text and is_empty(part.text))]
        if message.parts:
            messages.append(message)
        elif message.role == "user" and messages and messages[-1].role == "assistant" and not messages[-1].answered:
            job.fields.note_once("content_added", job.history_field, "a user's message was empty")
            messages.append(Message("user", [Text("(empty)")]))
    conversation.messages = messages


def fit_media(conversation: Conversation, job: TranslationJob, accepts: Callable[[Media], bool]) -> None:
    """Reject media that the upstream does not accept. In a tool's result, a sentence takes its place instead."""

    def fits(media: Media) -> bool:
        _correct_type(media, job)
        return accepts(media) and (job.traits.takes_images or not media.is_image)

    for message in conversation.messages:
        for part in message.parts:
            if type(part) is Media and not fits(part):
                receiver = "a text-only model" if accepts(part) else f"a {job.target.protocol} upstream"
                raise RequestError(job.place(part.at), f"{receiver} cannot be given {_kind(part)}")
        for _, result in message.answered:
            for index, part in enumerate(result.content):
                if type(part) is Media and not fits(part):
                    kind = _kind(part)
                    job.note("content_dropped", job.place(part.at), f"the model is told that it cannot see {kind}")
                    result.content[index] = Text(unseen(kind))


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
