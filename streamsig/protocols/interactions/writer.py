"""Write a conversation as an Interactions request."""

from itertools import zip_longest
from typing import assert_never

from streamsig.conversation import MADE_UP_CALL, Call, Content, Conversation, Media, Message, Reasoning, Result, Text
from streamsig.formats.jsonio import JSONObject, present
from streamsig.provenance.carried import HOSTED, Carried
from streamsig.provenance.hosted import hosted_blocks
from streamsig.requests import attachments, settings, web
from streamsig.requests.history import check_open_turn, drop_empty_text, open_with_user
from streamsig.requests.job import TranslationJob
from streamsig.requests.settings import enforced_format

_WEB: web.WebSupport = {"search": (), "fetch": ()}
_WEB_TOOLS = {"search": "google_search", "fetch": "url_context"}
_MODES = {"auto": "auto", "none": "none", "required": "any"}
_MOST_STOP_SEQUENCES = 5


def write(conversation: Conversation, job: TranslationJob) -> JSONObject:
    web_tools = web.fit_web_tools(conversation, job, _WEB if web.can_search(job) else {})
    drop_empty_text(conversation, job, lambda text: not text)
    attachments.fit_media(conversation, job, lambda _: True)
    open_with_user(conversation, job)
    if job.traits.needs_call_signature:
        check_open_turn(conversation, job, "Gemini may reject the request")
    steps: list[JSONObject] = []
    for message in conversation.messages:
        if message.role == "assistant":
            steps += _model_steps(message, job) + _results(message, job)
        else:
            steps.append(_step(f"{message.role}_input", message.content, job))

    answer = enforced_format(conversation, job, lambda _: True)
    tools = _functions(conversation, job) + [{"type": _WEB_TOOLS[tool.kind]} for tool in web_tools]
    if conversation.parallel_tool_calls.value or not conversation.tools:
        conversation.parallel_tool_calls.take()  # Gemini may always call tools in parallel
    return present(
        model=job.required_model(),
        stream=job.stream,
        store=False,  # Google would keep the conversation, and this client could never refer to it
        system_instruction="\n\n".join(filter(None, conversation.system)) or None,
        tools=tools or None,
        generation_config=_generation_config(conversation, job) or None,
        response_format=answer and present(type="text", mime_type="application/json", schema=answer.schema),
        response_modalities=settings.take_modalities(conversation, job),
        input=steps,
    )


def steps_of(carried: Carried, text: str) -> list[JSONObject]:
    """Return the steps that a carrier stands for. It must not be one that signs the next step."""
    if carried.prefix == HOSTED:
        return hosted_blocks(carried)
    summary = [{"type": "text", "text": text}] if text else None
    return [present(type="thought", summary=summary, signature=carried.signature)]


def signed(steps: list[JSONObject | str]) -> list[JSONObject]:
    """Return the steps of one answer, with each bare signature among them moved onto the step that follows it.

    A signature that ends the answer arrived late, and goes on the first call. One that no step can take gets an empty
    text to sign.
    """
    placed: list[JSONObject] = []
    for step, following in zip_longest(steps, steps[1:]):
        if not isinstance(step, str):
            placed.append(step)
        elif isinstance(target := following or _first_call(placed), dict) and _can_be_signed(target):
            target["signature"] = step
        else:
            placed.append({"type": "model_output", "content": [{"type": "text", "text": ""}], "signature": step})
    return placed


def _first_call(steps: list[JSONObject]) -> JSONObject:
    return next((step for step in steps if step.get("type") == "function_call"), {})


def _can_be_signed(step: JSONObject) -> bool:
    return step.get("type") in ("function_call", "model_output") and not step.get("signature")


def _model_steps(message: Message, job: TranslationJob) -> list[JSONObject]:
    steps: list[JSONObject | str] = []
    for part in message.parts:
        if isinstance(part, Reasoning):
            steps += [part.carried.signature] if part.carried.signs_next_part else steps_of(part.carried, part.text)
        elif isinstance(part, (Text, Media)):
            steps.append(_step("model_output", [part], job))
        elif isinstance(part, Call):
            arguments = job.arguments_object(part)
            steps.append({"type": "function_call", "id": _id(part), "name": part.name, "arguments": arguments})
        elif not isinstance(part, Result):  # results are in `answered`
            assert_never(part)
    return signed(steps)


def _results(message: Message, job: TranslationJob) -> list[JSONObject]:
    """Return a step for each result, then one for the media that cannot go inside them."""
    steps: list[JSONObject] = []
    following = attachments.after_results(message.answered, lambda media: media.is_image, job)
    for call, result in message.answered:
        value = [_content(part, job) for part in result.content if part != Text("")] if result.media else result.text
        step = {"type": "function_result", "call_id": _id(call), "name": call.name}
        steps.append(step | present(result=value, is_error=result.is_error or None))
    return [*steps, _step("user_input", following, job)] if following else steps


def _id(call: Call) -> str:
    """Every call needs an id here, so one that we made up cannot be left out. It goes without our mark."""
    return call.id.removeprefix(MADE_UP_CALL) or call.id


def _step(kind: str, contents: list[Content], job: TranslationJob) -> JSONObject:
    return {"type": kind, "content": [_content(part, job) for part in contents]}


def _content(part: Content, job: TranslationJob) -> JSONObject:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if part.filename:
        job.drop_filename(part)
    kind = part.media_type.partition("/")[0]
    source = {"uri": part.url} if part.url else {"data": part.data}
    return {"type": kind if kind in ("image", "audio", "video") else "document", "mime_type": part.media_type, **source}


def _functions(conversation: Conversation, job: TranslationJob) -> list[JSONObject]:
    functions = []
    for index, tool in enumerate(conversation.tools):
        schema = job.schemas.for_tool(tool.schema, f"tools[{index}]")
        parameters = {key: value for key, value in schema.items() if key != "$schema"}
        name = job.tool_name(tool)
        functions.append({"type": "function", "name": name, "description": tool.description, "parameters": parameters})
    return functions


def _generation_config(conversation: Conversation, job: TranslationJob) -> JSONObject:
    return present(
        max_output_tokens=settings.max_tokens_for(conversation, job),
        **settings.sampling_for(conversation, job, ("temperature", "top_p", "seed")),
        stop_sequences=settings.take_stops(conversation, _MOST_STOP_SEQUENCES),
        **_thinking(conversation, job),
        tool_choice=_tool_choice(conversation, job),
        image_config=settings.take_image_config(conversation, job),
    )


def _thinking(conversation: Conversation, job: TranslationJob) -> JSONObject:
    thinking = settings.wanted_thinking(conversation, job)
    if thinking is None:
        return {}
    is_hidden = thinking.hidden.take() or settings.is_off(thinking)
    level = settings.effort_for(thinking, job)
    if level == "none":
        job.note("setting_changed", "reasoning", "Interactions cannot switch thinking off; it gets the lowest level")
        level = next((effort for effort in job.traits.efforts if effort != "none"), None)
    return {"thinking_level": level, "thinking_summaries": "none" if is_hidden else "auto"}


def _tool_choice(conversation: Conversation, job: TranslationJob) -> JSONObject | str | None:
    mode, names = settings.tool_choice_for(conversation, job)
    if mode in ("auto", "required") and names:
        return {"allowed_tools": {"mode": "any" if mode == "required" else "validated", "tools": names}}
    return mode and _MODES[mode]
