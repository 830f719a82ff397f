"""Fit an arranged history to the rules that only some upstreams have. Each writer calls those that it needs."""

from collections.abc import Callable

from streamsig.conversation import Conversation, Message, Reasoning, Text
from streamsig.requests.job import TranslationJob

CONTINUE = "(continue)"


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
