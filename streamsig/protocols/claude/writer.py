"""Write a conversation as an Anthropic Messages request."""

from typing import assert_never

from streamsig.conversation import Call, Content, Conversation, Media, Reasoning, Result, Text
from streamsig.formats.jsonio import JSONObject, present
from streamsig.models import Traits
from streamsig.models.traits import ANY_FAMILY
from streamsig.protocols.claude.native import open_turn_lacks_thinking, reasoning_blocks, with_loose_binding
from streamsig.protocols.claude.search import declare, drop_unpaired_searches
from streamsig.requests import attachments, caching, schemas, settings
from streamsig.requests.history import (
    check_open_turn,
    drop_empty_text,
    drop_trailing_reasoning,
    has_reasoning,
    open_with_user,
)
from streamsig.requests.job import TranslationJob
from streamsig.requests.settings import enforced_format

_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_USUAL_MAX_TOKENS = 16_384  # for a model whose limit we do not know
_UNTHOUGHT_TURN = "in a tool turn that it did not begin by thinking"
_MOST_STRICT_TOOLS = 20  # Anthropic's refusal says "The maximum number of strict tools supported is 20"


def write(conversation: Conversation, job: TranslationJob) -> JSONObject:
    hosted_tools = declare(conversation, job)
    attachments.fit_media(conversation, job, _accepts)
    attachments.move_generated_media(conversation, job)
    messages = _messages(conversation, job)
    output_format = _output_format(conversation, job)
    choice = _tool_choice(conversation, job)
    system = [{"type": "text", "text": text} for text in conversation.system if text.strip()]
    tools = _tools(conversation, job) + hosted_tools
    if field := caching.mark_field(job.traits, is_needed=True):
        ends = (message["content"][-1] if message["role"] == "user" else None for message in reversed(messages))
        caching.add_breakpoints(field, conversation, next(reversed(system or tools), None), ends)

    max_tokens = settings.max_tokens_for(conversation, job) or _usual_max_tokens(job.traits)
    thinking, effort = _thinking(conversation, job, max_tokens)
    if thinking and thinking["type"] == "enabled" and (why := _why_no_budget(conversation, messages, choice, job)):
        job.note("setting_dropped", "reasoning", f"Claude takes no thinking budget {why}")
        thinking = None
        if why == _UNTHOUGHT_TURN:
            check_open_turn(conversation, job, "Claude does not think for the rest of this tool turn")
    if job.traits.binds_thinking:
        thinking = _bound_loosely(thinking, conversation, job)
    return present(
        model=job.required_model(),
        max_tokens=max_tokens,
        system=system or None,
        tools=tools or None,
        tool_choice=choice,
        thinking=thinking,
        output_config=present(effort=effort, format=output_format) or None,
        **_sampling(conversation, job, is_thinking=thinking is not None and thinking["type"] != "disabled"),
        stop_sequences=settings.take_stops(conversation, takes_blank=False),
        stream=job.stream,
        messages=messages,
    )


def _messages(conversation: Conversation, job: TranslationJob) -> list[JSONObject]:
    drop_empty_text(conversation, job, _is_blank)
    drop_trailing_reasoning(conversation, job)
    open_with_user(conversation, job)
    last = conversation.messages[-1]
    if last.role == "assistant" and not last.answered and type(prefill := last.parts[-1]) is Text:
        prefill.text = prefill.text.rstrip()

    messages: list[JSONObject] = []
    has_search = False
    for message in conversation.messages:
        blocks: list[JSONObject] = []
        for part in message.parts:
            if type(part) is Text or type(part) is Media:
                blocks.append(_content(part, job))
            elif type(part) is Call:
                arguments = job.arguments_object(part)
                blocks.append({"type": "tool_use", "id": part.id, "name": part.name, "input": arguments})
            elif type(part) is Reasoning:
                blocks += reasoning_blocks(part.carried, part.text)
                has_search |= part.is_search
            elif type(part) is not Result:  # results are in `answered`
                assert_never(part)
        messages.append({"role": "assistant" if message.role == "assistant" else "user", "content": blocks})
        if message.answered:
            results = [_result(call, result, job) for call, result in message.answered]
            messages.append({"role": "user", "content": results})
    return drop_unpaired_searches(messages, job.history_field, job.notes) if has_search else messages


def _is_blank(text: str) -> bool:
    return not text or text.isspace()


def _tools(conversation: Conversation, job: TranslationJob) -> list[JSONObject]:
    tools, strict_count = [], 0
    for index, tool in enumerate(conversation.tools):
        schema, strict = job.schemas.for_tool(tool.schema, f"tools[{index}]"), None
        if tool.strict.value and strict_count < _MOST_STRICT_TOOLS and not schemas.has_map(schema):
            schema, strict = job.schemas.for_claude_output(schema, f"tools[{index}]"), tool.strict.take()
            strict_count += 1
        name, description = job.tool_name(tool), tool.description or None
        tools.append(present(name=name, description=description, input_schema=schema, strict=strict))
    return tools


def _usual_max_tokens(traits: Traits) -> int:
    """Claude requires a limit. Some hosts count it against the window, so a large one would leave no room for input."""
    most = traits.max_output_tokens or _USUAL_MAX_TOKENS
    return most if 3 * most <= (traits.context_window or 3 * most) else min(most, _USUAL_MAX_TOKENS)


def _accepts(media: Media) -> bool:
    is_known = media.media_type in (*_IMAGE_TYPES, "application/pdf") or attachments.as_text(media) is not None
    return is_known and attachments.is_inline_or_public(media)


def _content(part: Content, job: TranslationJob) -> JSONObject:
    if type(part) is Text:
        return {"type": "text", "text": part.text}
    source = {"type": "base64", "media_type": part.media_type, "data": part.data}
    if part.url:
        source = {"type": "url", "url": part.url}
    elif (text := attachments.as_text(part)) is not None:
        source = {"type": "text", "media_type": "text/plain", "data": text}
    if not part.is_image:
        return present(type="document", source=source, title=part.filename or None)
    if part.filename:
        job.drop_filename(part)
    return {"type": "image", "source": source}


def _result(call: Call, result: Result, job: TranslationJob) -> JSONObject:
    block: JSONObject = {"type": "tool_result", "tool_use_id": call.id}
    if content := [_content(part, job) for part in result.content if type(part) is Media or not _is_blank(part.text)]:
        block["content"] = content
    if result.is_error:
        block |= {"content": content or "(error)", "is_error": True}
    return block


def _tool_choice(conversation: Conversation, job: TranslationJob) -> JSONObject | None:
    mode, names = settings.tool_choice_for(conversation, job, covers_web_tools=True)
    choice: JSONObject = {"type": "any" if mode == "required" else mode or "auto"}
    if mode == "required" and len(names) == 1:
        choice = {"type": "tool", "name": names[0]}
    elif names and mode != "none":
        job.note("setting_changed", "tool_choice", "Claude cannot be confined to some tools, and is asked in words")
        conversation.system.append(f"For now, call no tool but these: {', '.join(names)}.")
    if conversation.parallel_tool_calls.take() is False and conversation.tools and mode != "none":
        return choice | {"disable_parallel_tool_use": True}
    return choice if mode else None


def _thinking(conversation: Conversation, job: TranslationJob, max_tokens: int) -> tuple[JSONObject | None, str | None]:
    """Return the `thinking` setting and the effort that goes with it."""
    thinking = settings.wanted_thinking(conversation, job)
    if thinking is None:
        return None, None
    if job.traits.thinking == "adaptive":
        effort = settings.effort_for(thinking, job)
        if effort == "none":
            return {"type": "disabled"}, None
        return {"type": "adaptive", "display": "omitted" if thinking.hidden.take() else "summarized"}, effort
    if settings.is_off(thinking) and "none" not in job.traits.efforts:
        job.note("setting_dropped", "reasoning", "the model has no switch for its thinking, so its default holds")
        return None, None
    wanted = settings.budget_for(thinking, job)
    if not wanted:
        return {"type": "disabled"}, None
    budget = settings.budget_below(wanted, max_tokens)
    if budget is None:
        job.note("setting_dropped", "reasoning", f"{max_tokens} tokens leave no room to think")
        return None, None
    if budget != wanted:
        job.note(
            "setting_changed", "reasoning", f"the budget must be below the token limit; it is {budget}", is_routine=True
        )
    return {"type": "enabled", "budget_tokens": budget}, None


def _bound_loosely(thinking: JSONObject | None, conversation: Conversation, job: TranslationJob) -> JSONObject | None:
    """Keep a changed history from being rejected. A client may have changed it, and a tool search changes the tools."""
    has_search = any(tool.name.kind == "tool_search" for tool in conversation.tools)
    if not (has_search or any(map(has_reasoning, conversation.messages))):
        return thinking
    if thinking is None and "none" not in job.traits.efforts:
        thinking = {"type": "adaptive"}  # what a model that always thinks does by default
    return with_loose_binding(thinking) if thinking and thinking["type"] != "disabled" else thinking


def _why_no_budget(
    conversation: Conversation, messages: list[JSONObject], choice: JSONObject | None, job: TranslationJob
) -> str | None:
    if choice and choice["type"] in ("any", "tool") and job.traits.takes_forced_tools:
        return "when it is forced to call a tool"
    if messages[-1]["role"] == "assistant" and job.traits.takes_prefill:
        return "when its answer has been begun for it"
    if job.target.family not in (None, "claude", ANY_FAMILY) and not job.traits.needs_reasoning_content:
        return (
            None  # the rule below is Claude's own, and other models' reasoning is often unsigned and so never returns
        )
    last_step = next((message for message in reversed(conversation.messages) if message.role == "assistant"), None)
    if open_turn_lacks_thinking(messages, last_step_is_foreign=bool(last_step and last_step.lost_reasoning)):
        return _UNTHOUGHT_TURN
    return None


def _sampling(conversation: Conversation, job: TranslationJob, is_thinking: bool) -> dict[str, float]:
    # Since Opus 4.1, temperature and top_p exclude each other.
    has_temperature = "temperature" in (conversation.sampling.value or {})
    taken = () if is_thinking else ("temperature" if has_temperature else "top_p", "top_k")
    sampling = settings.sampling_for(conversation, job, taken)
    if sampling.get("temperature", 0) > 1:
        job.note("setting_changed", "temperature", "Claude takes at most 1")
        sampling["temperature"] = 1
    return sampling


def _output_format(conversation: Conversation, job: TranslationJob) -> JSONObject | None:
    wanted = enforced_format(conversation, job, _can_enforce, has_json_mode=False)
    if wanted is None or wanted.schema is None:
        return None
    return {"type": "json_schema", "schema": job.schemas.for_claude_output(wanted.schema, "response_format")}


def _can_enforce(schema: JSONObject) -> bool:
    """An object that lists no keys and may be null is closed, as Anthropic's SDK does, so that the rest is enforced."""
    return bool(schema) and not schemas.has_map(schema, even_if_nullable=False)
