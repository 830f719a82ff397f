"""Fit a conversation's settings, output format and tools to the model."""

from collections.abc import Callable, Collection

from streamsig.conversation import Conversation, OutputFormat, Setting, Thinking
from streamsig.formats.jsonio import JSONObject, dump_text
from streamsig.models import EFFORTS, Effort
from streamsig.requests.job import TranslationJob
from streamsig.requests.schemas import from_openapi

BUDGETS: dict[Effort, int] = {
    "none": 0,
    "minimal": 1024,
    "low": 2048,
    "medium": 8192,
    "high": 16_384,
    "xhigh": 32_768,
    "max": 49_152,
}
_AGENTS_SAMPLING = {"temperature": (0, 1), "top_p": (0.95, 1)}  # Gemini CLI sends one of each with every request
_EFFORT_UP_TO: tuple[tuple[int, Effort], ...] = ((0, "none"), (2048, "low"), (12_000, "medium"))


def wanted_thinking(conversation: Conversation, job: TranslationJob) -> Thinking | None:
    thinking = conversation.reasoning.take()
    if job.default_effort and job.traits.thinking != "none":
        is_hidden = conversation.is_plain or None  # its program would take a block of reasoning for the answer
        thinking = conversation.reasoning.value = thinking or Thinking(hidden=Setting(is_hidden))
        if not thinking.has_amount:
            thinking.effort = job.default_effort
    if thinking and job.traits.thinking == "none" and not is_off(thinking):
        job.note("setting_dropped", "reasoning", "the model does not reason", is_routine=True)
    if thinking and (is_off(thinking) or job.traits.thinking == "none"):
        thinking.hidden.take()  # there is no reasoning to hide
    return None if job.traits.thinking == "none" else thinking


def is_off(thinking: Thinking) -> bool:
    return thinking.effort == "none" or thinking.budget == 0


def effort_for(thinking: Thinking, job: TranslationJob) -> Effort | None:
    """Return the effort to send, which is the nearest that the model accepts."""
    wanted = thinking.effort
    if wanted and thinking.budget is not None:
        job.note("setting_dropped", "reasoning", "the model takes the effort, and not also a budget", is_routine=True)
    if wanted is None and thinking.budget is not None:
        wanted = effort_of_budget(thinking.budget)
    if wanted is None or wanted in job.traits.efforts:
        return wanted
    if nearest := nearest_effort(wanted, job.traits.efforts):
        message = f"the model does not take the effort {wanted}; it gets {nearest}"
        job.note("setting_changed", "reasoning", message, is_routine=wanted != "none")
    else:
        job.note("setting_dropped", "reasoning", "the model takes no effort", is_routine=wanted != "none")
    return nearest


def effort_of_budget(budget: int) -> Effort:
    return next((effort for most, effort in _EFFORT_UP_TO if budget <= most), "high")


def nearest_effort(wanted: Effort, efforts: Collection[Effort]) -> Effort | None:
    """Return the nearest of `efforts`, or the higher of two that are equally near. It is "none" only if wanted."""
    choices = [effort for effort in reversed(EFFORTS) if effort in efforts and (effort != "none" or wanted == "none")]
    return min(choices, key=lambda effort: abs(EFFORTS.index(effort) - EFFORTS.index(wanted)), default=None)


def budget_for(thinking: Thinking, job: TranslationJob) -> int:
    """Return a thinking budget within the model's range, or 0 to switch thinking off."""
    traits = job.traits
    if thinking.effort and thinking.budget is not None:
        job.note("setting_dropped", "reasoning", "the model takes the budget, and not also an effort", is_routine=True)
    wanted = BUDGETS[thinking.effort or "medium"] if thinking.budget is None else thinking.budget
    if wanted == 0 and "none" in traits.efforts:
        return 0
    budget = min(max(wanted, traits.least_budget), traits.most_budget or wanted + traits.least_budget)
    if budget != wanted:
        message = f"the model does not take a budget of {wanted}; it gets {budget}"
        job.note("setting_changed", "reasoning", message, is_routine=wanted > 0)
    return budget


def budget_below(wanted: int, max_tokens: int) -> int | None:
    """Return a budget that Claude accepts beside this token limit, or None if the limit leaves no room for one."""
    budget = max(wanted if wanted < max_tokens else max_tokens * 3 // 4, BUDGETS["minimal"])
    return budget if budget < max_tokens else None


def max_tokens_for(conversation: Conversation, job: TranslationJob, least: int = 1) -> int | None:
    wanted = conversation.max_tokens.take()
    if wanted is None or wanted >= least:
        return wanted
    job.note("setting_changed", "max_tokens", f"the model does not take {wanted}; it gets {least}", is_routine=True)
    return least


def sampling_for(conversation: Conversation, job: TranslationJob, taken: Collection[str]) -> dict[str, float]:
    sampling = {}
    for name, value in (conversation.sampling.take() or {}).items():
        if name in taken:
            sampling[name] = value
        else:
            is_routine = is_usual_sampling(name, value)
            job.note("setting_dropped", name, "the upstream would refuse it in this request", is_routine)
    return sampling


def is_usual_sampling(name: str, value: object) -> bool:
    """True for a sampling setting that agents send with every request, so that leaving it out is routine."""
    return name == "top_k" or value in _AGENTS_SAMPLING.get(name, ())


def take_stops(conversation: Conversation, most: int | None = None, takes_blank: bool = True) -> list[str] | None:
    """Return the stop sequences to send, and leave the others in the conversation."""
    sent = [stop for stop in conversation.stop if stop and (takes_blank or not stop.isspace())][:most]
    conversation.stop = sorted(set(conversation.stop) - set(sent))
    return sent or None


def take_modalities(conversation: Conversation, job: TranslationJob) -> list[str] | None:
    """Return the kinds of output to ask for. If they are not taken, the request is refused."""
    wanted = conversation.modalities.value
    if not (wanted and job.traits.makes_images and set(wanted.kinds) <= {"text", "image"}):
        return None
    conversation.modalities.take()
    return wanted.kinds


def take_image_config(conversation: Conversation, job: TranslationJob) -> JSONObject | None:
    return conversation.image_config.take() if job.traits.makes_images else None


def tool_choice_for(
    conversation: Conversation, job: TranslationJob, covers_web_tools: bool = False
) -> tuple[str | None, list[str]]:
    """Return the mode, and the upstream names of the tools that the model may choose from."""
    choice = conversation.tool_choice.take()
    if choice is None or not (conversation.tools or (covers_web_tools and conversation.web_tools)):
        if choice and choice.mode == "required":
            reason = (
                "the model cannot be forced to use the web" if conversation.web_tools else "no tool is left to call"
            )
            job.note("setting_dropped", "tool_choice", reason)
        return None, []
    declared = {job.tool_name(tool) for tool in conversation.tools}
    names = [name for tool in choice.among if (name := job.names.upstream(tool.name, tool.namespace)) in declared]
    if choice.among and not names:
        job.note("setting_dropped", "tool_choice", "it names no tool that the upstream is given")
        return None if choice.mode == "required" else "none", []  # the other tools stay ruled out
    if len(names) < len(choice.among):
        job.note("setting_changed", "tool_choice", "it also names a tool that the upstream is not given")
    return choice.mode, names


def gemini_format(media_type: str | None, schema: JSONObject | None) -> OutputFormat | None:
    """Read a format as both of Gemini's protocols give it. The type may be spelt as an enum: APPLICATION_JSON."""
    media_type = (media_type or "").lower().replace("_", "/")
    if media_type in ("", "text/plain", "mime/type/unspecified"):
        if not schema:
            return None
        media_type = "application/json"
    if not schema:
        return OutputFormat(media_type=media_type)
    return OutputFormat(from_openapi(schema), strict=Setting(True), media_type=media_type)


def format_for(
    conversation: Conversation,
    job: TranslationJob,
    can_enforce: Callable[[JSONObject], bool],
    has_json_mode: bool = True,
) -> OutputFormat | None:
    """Return the format to send. What the upstream cannot enforce is added to the system text, so call this first."""
    output = conversation.response_format.take()
    if output is None:
        return None
    schema = output.schema
    if output.media_type != "application/json":
        job.note("setting_changed", "response_format", "the upstream has no such format, and is asked in words")
        output.strict.take()
        conversation.system.append(_other_format_in_words(output))
        return None
    if has_json_mode if schema is None else can_enforce(schema):
        return output
    job.note("setting_changed", "response_format", "the model cannot be held to this format, and is asked in words")
    output.strict.take()
    conversation.system.append(json_in_words(schema))
    return OutputFormat() if has_json_mode and schema and is_object(schema) else None


def json_in_words(schema: JSONObject | None) -> str:
    matching = f" that matches this JSON Schema: {dump_text(schema)}" if schema else "."
    return f"Use no code fence, and answer with nothing but JSON{matching}"


def _other_format_in_words(output: OutputFormat) -> str:
    if output.schema and (choices := output.schema.get("enum")):  # Gemini's `text/x.enum`
        return f"Answer with nothing but one of these values, without quotes: {dump_text(choices)}"
    matching = f" that matches this JSON Schema: {dump_text(output.schema)}" if output.schema else "."
    return f"Use no code fence, and answer with nothing but {output.media_type}{matching}"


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
    job.note("content_added", job.place(0), "JSON mode needs a message that asks for JSON", is_routine=True)
    return "Answer in JSON."


def is_object(schema: JSONObject) -> bool:
    """True if the root is an object. OpenAI accepts no other root, and its JSON mode writes no other."""
    return schema.get("type") == "object"
