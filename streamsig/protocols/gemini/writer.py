"""Write a conversation as a Gemini request, following Antigravity's rules if the model is Claude."""

import re
from typing import assert_never

from streamsig.conversation import (
    MADE_UP_CALL,
    Call,
    Content,
    Conversation,
    Media,
    Message,
    Part,
    Reasoning,
    Result,
    Text,
    WebTool,
)
from streamsig.formats.jsonio import JSONObject, present
from streamsig.protocols.gemini.native import reasoning_parts
from streamsig.requests import attachments, schemas, settings, web
from streamsig.requests.history import drop_empty_text, drop_trailing_reasoning, note_step, open_with_user
from streamsig.requests.job import TranslationJob
from streamsig.requests.names import Rules
from streamsig.requests.review import first_call_signature
from streamsig.requests.settings import enforced_format

CLAUDE_RULES = Rules(re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}"))
_MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY"}
_WEB_KEYS = {"search": "googleSearch", "fetch": "urlContext"}
_MOST_STOP_SEQUENCES = 5


def write(conversation: Conversation, job: TranslationJob) -> JSONObject:
    web_tools = web.fit_web_tools(conversation, job, _web_support(job))
    attachments.fit_media(conversation, job, lambda _: True)
    if job.target.is_antigravity_claude:
        attachments.move_generated_media(conversation, job)
        for message in conversation.messages:
            _fit_for_claude(message, job)
        drop_trailing_reasoning(conversation, job)
    drop_empty_text(conversation, job, lambda text: not text)
    open_with_user(conversation, job)
    contents: list[JSONObject] = []
    for message in conversation.messages:
        if message.role == "assistant":
            contents.append({"role": "model", "parts": _model_parts(message, job)})
            contents += _responses(message, job)
        else:
            parts = [_content(part, job) for part in message.content]
            contents.append({"role": "user", "parts": parts})

    config = _generation_config(conversation, job)
    system = [{"text": text} for text in conversation.system if text]
    declarations = _declarations(conversation, job)
    if conversation.parallel_tool_calls.value or not declarations:
        conversation.parallel_tool_calls.take()  # Gemini may always call tools in parallel
    functions = [{"functionDeclarations": declarations}] if declarations else []
    return present(
        systemInstruction={"parts": system} if system else None,
        tools=[*functions, *map(_web_tool, web_tools)] or None,
        toolConfig=_tool_config(conversation, job),
        generationConfig=config or None,
        contents=contents,
    )


def _fit_for_claude(message: Message, job: TranslationJob) -> None:
    """Antigravity wants every signature on a thought that has text, and no text after a call."""
    before: list[Part] = []
    after: list[Part] = []
    for part in message.parts:
        if type(part) is Reasoning and (not part.text or part.carried.signs_next_part):
            job.note("signature_dropped", job.place(part.at), "Antigravity refuses a signature without text")
        elif type(part) is Call or (after and type(part) is Reasoning):
            after.append(part)
        else:
            if after and isinstance(after[0], Call):
                job.note(
                    "content_moved", job.place(after[0].at), "Antigravity refuses text after a call", is_routine=True
                )
            before.append(part)
    message.parts = before + after


def _model_parts(message: Message, job: TranslationJob) -> list[JSONObject]:
    parts: list[JSONObject] = []
    waiting = ""  # the signature of the next part
    first_call: JSONObject | None = None
    for part in message.parts:
        if type(part) is Reasoning:
            if waiting:
                parts.append({"text": "", "thoughtSignature": waiting})
            waiting = part.carried.signature if part.carried.signs_next_part else ""
            if not waiting:
                parts += reasoning_parts(part.carried, part.text)
            continue
        if type(part) is Text or type(part) is Media:
            parts.append(_content(part, job))
        elif type(part) is Call:
            call = {**_id(part, job), "name": part.name, "args": job.arguments_object(part)}
            parts.append({"functionCall": call})
            first_call = first_call or parts[-1]
        elif type(part) is not Result:  # results are in `answered`
            assert_never(part)
        if waiting:
            parts[-1]["thoughtSignature"], waiting = waiting, ""

    if first_call and "thoughtSignature" not in first_call and job.target.needs_signed_first_call:
        place = job.place(message.answered[0][0].at)
        first_call["thoughtSignature"] = first_call_signature(waiting, place, job.notes, is_routine=True)
        if not waiting and job.traits.needs_call_signature:
            note_step(message, job, "Gemini gets a sentinel in place of its signature")
    elif waiting:
        parts.append({"text": "", "thoughtSignature": waiting})
    return parts


def _content(part: Content, job: TranslationJob) -> JSONObject:
    if type(part) is Text:
        return {"text": part.text}
    if part.filename:
        job.drop_filename(part)
    if part.url:
        return {"fileData": {"mimeType": part.media_type, "fileUri": part.url}}
    return {"inlineData": {"mimeType": part.media_type, "data": part.data}}


def _responses(message: Message, job: TranslationJob) -> list[JSONObject]:
    """Return one content that holds only the responses, and a second for media that cannot go inside them."""
    following = attachments.after_results(message.answered, _fits_in_response, job)
    responses = []
    for call, result in message.answered:
        outcome = {"error" if result.is_error else "output": result.text}
        response = {**_id(call, job), "name": call.name, "response": outcome}
        if media := result.media:
            response["parts"] = [_content(part, job) for part in media]
        responses.append({"functionResponse": response})
    moved = [_content(part, job) for part in following]
    return [{"role": "user", "parts": parts} for parts in (responses, moved) if parts]


def _fits_in_response(media: Media) -> bool:
    return bool(media.data) and (media.is_image or media.media_type == "application/pdf")


def _id(call: Call, job: TranslationJob) -> JSONObject:
    return {"id": call.id} if not call.id.startswith(MADE_UP_CALL) or job.target.is_antigravity_claude else {}


def _declarations(conversation: Conversation, job: TranslationJob) -> list[JSONObject]:
    declarations = []
    for index, tool in enumerate(conversation.tools):
        declaration: JSONObject = {"name": job.tool_name(tool), "description": tool.description}
        if job.target.antigravity or job.target.is_antigravity_claude:
            declaration["parameters"] = job.schemas.for_openapi_tool(tool.schema, f"tools[{index}]")
        else:
            schema = job.schemas.for_tool(tool.schema, f"tools[{index}]")
            declaration["parametersJsonSchema"] = {key: value for key, value in schema.items() if key != "$schema"}
        declarations.append(declaration)
    return declarations


def _web_support(job: TranslationJob) -> web.WebSupport:
    is_unnamed = job.traits.searches is None and job.target.family is None  # the URL names the model, and may be unseen
    if not (is_unnamed or web.can_search(job)):
        return {}
    return {"search": ["blocked_domains"] if job.traits.search_dialect == "vertex" else [], "fetch": []}


def _web_tool(tool: WebTool) -> JSONObject:
    return {_WEB_KEYS[tool.kind]: present(excludeDomains=tool.blocked_domains)}


def _tool_config(conversation: Conversation, job: TranslationJob) -> JSONObject | None:
    mode, names = settings.tool_choice_for(conversation, job)
    # Except on Vertex, the web can be used beside functions only with a flag, which rules out the mode AUTO.
    needs_flag = bool(conversation.tools and conversation.web_tools) and job.traits.search_dialect != "vertex"
    if mode is None and not needs_flag:
        return None
    calling = "VALIDATED" if mode in (None, "auto") and (names or needs_flag) else _MODES[mode or "auto"]
    return present(
        functionCallingConfig=present(mode=calling, allowedFunctionNames=names or None),
        includeServerSideToolInvocations=needs_flag or None,
    )


def _generation_config(conversation: Conversation, job: TranslationJob) -> JSONObject:
    max_tokens = settings.max_tokens_for(conversation, job)
    thinking = _thinking_config(conversation, job)
    taken = tuple(conversation.sampling.value or ())
    if job.target.is_antigravity_claude and thinking and thinking.get("thinkingBudget"):
        taken = ()
        max_tokens = max_tokens or job.traits.max_output_tokens
        if max_tokens and max_tokens <= thinking["thinkingBudget"]:
            job.note("setting_changed", "max_tokens", "Claude needs a token limit above its thinking budget")
            max_tokens += thinking["thinkingBudget"]
    sampling = settings.sampling_for(conversation, job, taken)
    answer = enforced_format(conversation, job, lambda _: True)
    image = settings.take_image_config(conversation, job) or {}
    return present(
        maxOutputTokens=max_tokens,
        **{schemas.camel_case(name): value for name, value in sampling.items()},
        stopSequences=settings.take_stops(conversation, _MOST_STOP_SEQUENCES),
        responseMimeType="application/json" if answer else None,
        responseJsonSchema=answer.schema if answer else None,
        responseModalities=[kind.upper() for kind in settings.take_modalities(conversation, job) or ()] or None,
        imageConfig={schemas.camel_case(name): value for name, value in image.items()} or None,
        thinkingConfig=thinking,
    )


def _thinking_config(conversation: Conversation, job: TranslationJob) -> JSONObject | None:
    thinking = settings.wanted_thinking(conversation, job)
    if thinking is None:
        return None
    is_claude = job.target.is_antigravity_claude  # Claude's signatures cannot go back without their text
    config: JSONObject = {
        "includeThoughts": (is_claude or not thinking.hidden.take()) and not settings.is_off(thinking)
    }
    if not thinking.has_amount and not is_claude:
        return config
    if job.traits.thinking == "level":
        effort = settings.effort_for(thinking, job)
        return config | {"thinkingLevel": effort.upper()} if effort and effort != "none" else config
    return config | {"thinkingBudget": settings.budget_for(thinking, job)}
