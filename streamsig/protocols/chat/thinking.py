"""Write thinking in the words of each Chat dialect: the request's switch, and a message's unsigned reasoning."""

from typing import assert_never

from streamsig.conversation import Conversation, Thinking
from streamsig.formats.jsonio import JSONObject, present
from streamsig.requests import missing, settings
from streamsig.requests.job import TranslationJob


def request_fields(conversation: Conversation, job: TranslationJob) -> JSONObject:
    """Return the fields that switch thinking on or off, or set its effort."""
    traits, thinking = job.traits, settings.wanted_thinking(conversation, job)
    if conversation.tools and not traits.takes_effort_with_tools:
        if not (thinking and settings.is_off(thinking) and "none" in traits.efforts):
            job.note("setting_changed", "reasoning", settings.NO_EFFORT_WITH_TOOLS)
        thinking = Thinking("none") if "none" in traits.efforts else None
    if traits.needs_reasoning_content and not (thinking and settings.is_off(thinking)):
        missing.check_open_turn(conversation, job, "the model must reason again from the start")
    if thinking is None:
        return {}
    effort = settings.effort_for(thinking, job)
    if effort and effort != "none":  # some hosts reject a switch beside an effort
        return (
            {"reasoning": {"effort": effort}} if traits.thinking_switch == "reasoning" else {"reasoning_effort": effort}
        )
    if "none" not in traits.efforts or (effort is None and traits.thinking_switch == "effort"):
        if thinking.effort is None and thinking.budget is None:
            job.note("setting_dropped", "reasoning", "this model is asked only by effort, so its default holds")
        return {}
    return _switch(job, is_on=effort is None)


def _switch(job: TranslationJob, is_on: bool) -> JSONObject:
    match job.traits.thinking_switch:
        case "effort":
            return present(reasoning_effort=None if is_on else "none")
        case "thinking":
            return {"thinking": {"type": "enabled" if is_on else "disabled"}}
        case "enable_thinking":
            return {"enable_thinking": is_on}
        case "template":
            return {"chat_template_kwargs": {"enable_thinking": is_on}}
        case "reasoning":
            return {"reasoning": {"enabled": is_on}}
        case other:
            assert_never(other)


def message_fields(reasoning: str, text: str, job: TranslationJob) -> JSONObject:
    """Return the fields of an assistant message that hold its reasoning. They may replace its content."""
    match field := job.traits.reasoning_field:
        case "reasoning_content" | "reasoning":
            return {field: reasoning or ("" if job.traits.takes_empty_reasoning else " ")}
        case _ if not reasoning:
            return {}
        case "thinking_part":
            thought = {"type": "thinking", "thinking": [{"type": "text", "text": reasoning}]}
            return {"content": [thought, {"type": "text", "text": text}] if text else [thought]}
        case "think_tags":
            return {"content": f"<think>\n{reasoning}\n</think>\n\n{text}"}
        case "none":
            job.fields.note_once("content_dropped", job.history_field, "the upstream takes no reasoning back")
            return {}
        case _:
            assert_never(field)
