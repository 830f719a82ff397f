"""Write a conversation as an OpenAI Responses request."""

import re
from typing import assert_never

from streamsig.conversation import (
    Call,
    Content,
    Conversation,
    Media,
    Message,
    Reasoning,
    Result,
    Text,
    Thinking,
    WebTool,
)
from streamsig.formats.jsonio import JSONObject, present
from streamsig.formats.media import data_url
from streamsig.protocols.openai import filename_of, output_format, tool_fields
from streamsig.protocols.web_tools import approximate_location
from streamsig.provenance.carried import HOSTED, Carried
from streamsig.provenance.hosted import hosted_blocks
from streamsig.requests import attachments, caching, settings, web
from streamsig.requests.history import check_open_turn, drop_trailing_reasoning
from streamsig.requests.job import TranslationJob
from streamsig.requests.names import Rules
from streamsig.requests.settings import ask_for_json, format_for, is_object

RULES = Rules(call_id=re.compile(r".{1,64}"))

_LEAST_OUTPUT_TOKENS = 16


def write(conversation: Conversation, job: TranslationJob) -> JSONObject:
    searches = web.fit_web_tools(conversation, job, _web_support(conversation, job))
    attachments.fit_media(conversation, job, _accepts)
    attachments.move_generated_media(conversation, job)
    drop_trailing_reasoning(conversation, job)
    answer = format_for(conversation, job, is_object)
    if answer and answer.schema is None:  # OpenAI looks for the word in `input`, and not in `instructions`
        conversation.messages.insert(0, Message("system", [Text(ask_for_json(job))]))
    items: list[JSONObject] = []
    reasoning_ids: set[str] = set()
    for message in conversation.messages:
        if message.role == "assistant":
            items += _step(message, reasoning_ids, job)
        else:
            content = [_content(part, job) for part in message.content]
            role = "developer" if message.role == "system" else "user"  # the Codex backend rejects `system`
            items.append({"type": "message", "role": role, "content": content})

    thinking = settings.wanted_thinking(conversation, job)
    is_thinking = not settings.is_off(thinking) if thinking else "none" not in job.traits.efforts
    if is_thinking and job.traits.thinking == "effort":
        check_open_turn(conversation, job, "the model must reason again from the start", may_skip=True)
    included = [] if job.traits.thinking == "none" else ["reasoning.encrypted_content"]
    included += ["web_search_call.action.sources"] if searches else []
    request = present(
        model=job.required_model(),
        instructions="\n\n".join(filter(None, conversation.system)) or None,
        **tool_fields(conversation, job, is_chat=False, web_tools=list(map(_search_tool, searches))),
        max_tool_calls=searches[0].max_uses if searches else None,
        reasoning=_reasoning(thinking, job, bool(searches)) if thinking else None,
        text={"format": output_format(answer, job, is_chat=False)} if answer else None,
        max_output_tokens=settings.max_tokens_for(conversation, job, _LEAST_OUTPUT_TOKENS),
        **settings.sampling_for(conversation, job, ("temperature", "top_p")),
        store=False,
        include=included or None,
        stream=job.stream,
        input=items,
    )
    if field := caching.mark_field(job.traits):
        _add_breakpoints(request, field, conversation)
    return request


def _add_breakpoints(request: JSONObject, field: str, conversation: Conversation) -> None:
    if field == "cache_control":  # OpenRouter reads no marks on items, only this one: can1357/oh-my-pi#3397
        if caching.goes_on(conversation):
            caching.mark(request, field)
        return
    preamble = None
    if text := request.pop("instructions", None):  # only a part can hold a mark
        preamble = {"type": "input_text", "text": text}
        request["input"].insert(0, {"type": "message", "role": "developer", "content": [preamble]})
    caching.add_breakpoints(field, conversation, preamble, reversed(list(map(_last_part, request["input"]))))


def _last_part(item: JSONObject) -> JSONObject | None:
    """Every result becomes parts, so that it keeps its form when the marks move on."""
    if item["type"] == "function_call_output" and isinstance(item["output"], str):
        item["output"] = [{"type": "input_text", "text": item["output"]}]
    parts = item.get("output") or (item["content"] if item.get("role") in ("user", "developer") else None)
    return parts[-1] if parts else None


def _web_support(conversation: Conversation, job: TranslationJob) -> web.WebSupport:
    """There is no fetch apart from the search, and a search would give the model more than a fetch does."""
    domains = [domain for tool in conversation.web_tools for domain in tool.allowed_domains or ()]
    limits = ["max_uses", "is_cache_only"]
    if not any("/" in domain or "*" in domain for domain in domains):  # Claude's filters also take paths and patterns
        limits.append("allowed_domains")
    return {"search": limits} if web.can_search(job) else {}


def _search_tool(tool: WebTool) -> JSONObject:
    return present(
        type="web_search",
        filters=present(allowed_domains=tool.allowed_domains) or None,
        external_web_access=False if tool.is_cache_only else None,
        user_location=approximate_location(tool),
        search_context_size=tool.context_size.take(),
    )


def _step(message: Message, reasoning_ids: set[str], job: TranslationJob) -> list[JSONObject]:
    items: list[JSONObject] = []
    for part in message.parts:
        if type(part) is Text:
            content = [{"type": "output_text", "text": part.text}]
            items.append({"type": "message", "role": "assistant", "content": content})
        elif type(part) is Call:
            arguments = job.arguments_text(part)
            items.append({"type": "function_call", "call_id": part.id, "name": part.name, "arguments": arguments})
        elif type(part) is Reasoning:
            is_repeated = part.carried.item_id in reasoning_ids  # OpenAI rejects that, and accepts an item with no id
            items += reasoning_items(part.carried, part.text, has_id=not is_repeated)
            reasoning_ids.add(part.carried.item_id)
        elif type(part) is not Media and type(part) is not Result:  # media was moved out, and results are in `answered`
            assert_never(part)
    if job.traits.needs_phase:
        _add_phases(items, is_answer=not message.answered)
    for call, result in message.answered:
        items.append({"type": "function_call_output", "call_id": call.id, "output": _output(result, job)})
    return items


def reasoning_items(carried: Carried, text: str, has_id: bool = True) -> list[JSONObject]:
    if carried.prefix == HOSTED:
        return hosted_blocks(carried)
    item_id = {"id": carried.item_id} if has_id and carried.item_id else {}
    summary = [{"type": "summary_text", "text": text}] if text else []
    return [{"type": "reasoning", **item_id, "summary": summary, "encrypted_content": carried.signature}]


def _add_phases(items: list[JSONObject], is_answer: bool) -> None:
    """Other protocols keep no phase. The words of a step that makes calls are commentary, and others are the answer."""
    for item in items:
        if item["type"] == "message":
            item["phase"] = "final_answer" if is_answer else "commentary"


def _output(result: Result, job: TranslationJob) -> str | list[JSONObject]:
    if not result.media:
        return result.flagged_text
    content: list[Content] = [Text("Error:"), *result.content] if result.is_error else result.content
    return [_content(part, job) for part in content]


def _accepts(media: Media) -> bool:
    return attachments.is_inline_or_public(media) and not media.media_type.startswith(("audio/", "video/"))


def _content(part: Content, job: TranslationJob) -> JSONObject:
    if type(part) is Text:
        return {"type": "input_text", "text": part.text}
    if part.filename and (part.is_image or part.url):
        job.drop_filename(part)
    if part.is_image:
        return {"type": "input_image", "image_url": part.url or data_url(part.media_type, part.data), "detail": "auto"}
    if part.url:
        return {"type": "input_file", "file_url": part.url}
    return {"type": "input_file", "filename": filename_of(part), "file_data": data_url(part.media_type, part.data)}


def _reasoning(thinking: Thinking, job: TranslationJob, has_search: bool) -> JSONObject | None:
    summary = None if thinking.hidden.take() or settings.is_off(thinking) else "auto"
    effort = settings.effort_for(thinking, job)
    if has_search and effort == "minimal":
        job.note("setting_changed", "reasoning", "the model does not search at the effort minimal; it gets low")
        effort = "low"
    return present(effort=effort, summary=summary) or None
