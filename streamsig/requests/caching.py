"""Choose where a request is marked for the prompt cache. Writing to the cache costs more than plain input."""

from collections.abc import Iterable

from streamsig.conversation import Conversation
from streamsig.formats.jsonio import JSONObject
from streamsig.models import Traits

_MARKS = {"cache_control": {"type": "ephemeral"}, "prompt_cache_breakpoint": {"mode": "explicit"}}


def mark_field(traits: Traits, is_needed: bool = False) -> str | None:
    """Return the field that marks a breakpoint, or None if the model gets none.

    `is_needed` says that the protocol never caches without marks, whatever the model.
    """
    field = "cache_control" if is_needed else traits.cache_marks
    is_wanted = traits.takes_cache_breakpoints and (is_needed or traits.needs_cache_breakpoints)
    return field if is_wanted and field not in traits.refused_fields else None


def goes_on(conversation: Conversation) -> bool:
    """True if the request has tools or earlier turns, so that another is likely to begin with all of it."""
    has_answer = any(message.role == "assistant" for message in conversation.messages[:-1])  # the last is a prefill
    has_results = any(message.answered for message in conversation.messages[-1:])
    return bool(conversation.tools or conversation.web_tools) or has_answer or has_results


def add_breakpoints(
    field: str, conversation: Conversation, preamble_end: JSONObject | None, backwards: Iterable[JSONObject | None]
) -> None:
    """Mark the end of the preamble and, if the conversation goes on, the ends of this request and the previous one.

    `backwards` yields the last part of each message, from the last message on, and None for the model's messages.
    It yields an empty object for a message without parts.
    """
    ends, follows_answer = [], True
    for part in backwards if goes_on(conversation) else ():
        if part and follows_answer:
            ends.append(part)
            if len(ends) == 2:
                break
        follows_answer = part is None or (follows_answer and not part)
    for part in filter(None, (preamble_end, *ends)):
        mark(part, field)


def mark(holder: JSONObject, field: str) -> None:
    holder[field] = dict(_MARKS[field])
