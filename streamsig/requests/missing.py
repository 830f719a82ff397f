"""Note the reasoning that an upstream expects back, and that the client did not return.

A step that another model made has a note already, from when its reasoning was dropped, and gets none here.
"""

from streamsig.conversation import Conversation, Message, Reasoning
from streamsig.requests.job import TranslationJob
from streamsig.requests.review import note_missing


def check_open_turn(conversation: Conversation, job: TranslationJob, consequence: str) -> None:
    """Add a note if a tool turn is under way, and none of its steps came back with reasoning."""
    first_step = None
    for message in reversed(conversation.messages):
        if message.role != "assistant":
            continue
        if not message.answered:
            break
        if has_reasoning(message):
            return
        first_step = message
    if first_step:
        note_step(first_step, job, consequence)


def note_step(step: Message, job: TranslationJob, consequence: str) -> None:
    if not step.lost_reasoning:
        note_missing(job.place(step.answered[0][0].at), consequence, job.notes)


def has_reasoning(message: Message) -> bool:
    return message.lost_reasoning or any(type(part) is Reasoning and not part.is_search for part in message.parts)
