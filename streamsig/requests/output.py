"""Fit the format of the answer to the upstream. A format that it cannot enforce is asked for in the system text."""

from collections.abc import Callable

from streamsig.conversation import Conversation, OutputFormat
from streamsig.formats.jsonio import JSONObject, dump_text
from streamsig.requests.job import TranslationJob


def format_for(
    conversation: Conversation,
    job: TranslationJob,
    can_enforce: Callable[[JSONObject], bool],
    has_json_mode: bool = True,
) -> OutputFormat | None:
    """Return the format to send. Call this before writing the system text, which it may add to."""
    output, traits = conversation.response_format.take(), job.traits
    if output is None:
        return None
    schema = output.schema
    takes_format = traits.takes_json_with_tools or not (conversation.tools or conversation.web_tools)
    takes_format &= "response_format" not in traits.refused_fields
    if takes_format and (has_json_mode if schema is None else traits.takes_json_schema and can_enforce(schema)):
        return output
    job.note("setting_changed", "response_format", "the model cannot be held to this format, and is asked in words")
    output.strict.take()
    matching = f" that matches this JSON Schema: {dump_text(schema)}" if schema else "."
    conversation.system.append(f"Use no code fence, and answer with nothing but JSON{matching}")
    return OutputFormat() if takes_format and has_json_mode and schema and is_object(schema) else None


def enforced_format(
    conversation: Conversation,
    job: TranslationJob,
    can_enforce: Callable[[JSONObject], bool],
    has_json_mode: bool = True,
) -> OutputFormat | None:
    """Return the format for an upstream that always enforces a schema, and so needs no `strict`."""
    output = format_for(conversation, job, can_enforce, has_json_mode)
    if output:
        output.strict.take()
    return output


def ask_for_json(job: TranslationJob) -> str:
    """Return a sentence for the prompt. OpenAI rejects its JSON mode unless a message holds the word."""
    job.note("content_added", job.place(0), "JSON mode needs a message that asks for JSON")
    return "Answer in JSON."


def is_object(schema: JSONObject) -> bool:
    """True if the root is an object. OpenAI accepts no other root, and its JSON mode writes no other."""
    return schema.get("type") == "object"
