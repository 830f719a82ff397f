"""Write a conversation as an OpenAI Responses request."""

import re
from typing import assert_never

from streamsig.conversation import Call, Content, Conversation, Media, Message, Reasoning, Result, Text, Thinking
from streamsig.formats.jsonio import JSONObject, present
from streamsig.formats.media import data_url
from streamsig.protocols.openai_common import filename_of
from streamsig.protocols.openai_requests import output_format, tool_fields
from streamsig.requests import fitting, settings
from streamsig.requests.job import TranslationJob, arguments_text, is_inline_or_public
from streamsig.requests.names import Rules

RULES = Rules(call_id=re.compile(r".{1,64}"))

_LEAST_OUTPUT_TOKENS = 16


def write(conversation: Conversation, job: TranslationJob) -> JSONObject:
    fitting.move_generated_media(conversation, job)
    fitting.drop_trailing_reasoning(conversation, job)
    fitting.fit_media(conversation, job, _accepts)
    items: list[JSONObject] = []
    reasoning_ids: set[str] = set()
    for message in conversation.messages:
        if message.role == "assistant":
            items += _step(message, reasoning_ids, job)
        else:
            content = [_content(part, job) for part in message.content]
            role = "developer" if message.role == "system" else "user"  # the Codex backend rejects `system`
            items.append({"type": "message", "role": role, "content": content})

    output = conversation.response_format.take()
    return present(
        model=job.required_model(),
        instructions="\n\n".join(filter(None, conversation.system)) or None,
        **tool_fields(conversation, job, is_chat=False),
        reasoning=_reasoning(thinking, job) if (thinking := settings.wanted_thinking(conversation, job)) else None,
        text={"format": output_format(output, job, is_chat=False)} if output else None,
        max_output_tokens=settings.max_tokens_for(conversation, job, _LEAST_OUTPUT_TOKENS),
        **settings.sampling_for(conversation, job, ("temperature", "top_p")),
        store=False,
        include=None if job.traits.thinking == "none" else ["reasoning.encrypted_content"],
        stream=job.stream,
        input=items,
    )


def _step(message: Message, reasoning_ids: set[str], job: TranslationJob) -> list[JSONObject]:
    items: list[JSONObject] = []
    for part in message.parts:
        if isinstance(part, Text):
            content = [{"type": "output_text", "text": part.text}]
            items.append({"type": "message", "role": "assistant", "content": content})
        elif isinstance(part, Call):
            arguments = arguments_text(part)
            items.append({"type": "function_call", "call_id": part.id, "name": part.name, "arguments": arguments})
        elif isinstance(part, Reasoning):
            # OpenAI accepts ciphertext under its own id or under none, and rejects a repeated id.
            item_id = None if part.carried.item_id in reasoning_ids else part.carried.item_id or None
            reasoning_ids.add(part.carried.item_id)
            text = [{"type": "summary_text", "text": part.text}] if part.text else []
            items.append(present(type="reasoning", id=item_id, summary=text, encrypted_content=part.carried.signature))
        elif not isinstance(part, (Media, Result)):  # media was moved out, and results are in `answered`
            assert_never(part)
    for call, result in message.answered:
        items.append({"type": "function_call_output", "call_id": call.id, "output": _output(result, job)})
    return items


def _output(result: Result, job: TranslationJob) -> str | list[JSONObject]:
    if not result.media:
        return result.flagged_text
    content: list[Content] = [Text("Error:"), *result.content] if result.is_error else result.content
    return [_content(part, job) for part in content]


def _accepts(media: Media) -> bool:
    return is_inline_or_public(media) and not media.media_type.startswith(("audio/", "video/"))


def _content(part: Content, job: TranslationJob) -> JSONObject:
    if isinstance(part, Text):
        return {"type": "input_text", "text": part.text}
    if part.filename and (part.is_image or part.url):
        job.drop_filename(part)
    if part.is_image:
        return {"type": "input_image", "image_url": part.url or data_url(part.media_type, part.data), "detail": "auto"}
    if part.url:
        return {"type": "input_file", "file_url": part.url}
    return {"type": "input_file", "filename": filename_of(part), "file_data": data_url(part.media_type, part.data)}


def _reasoning(thinking: Thinking, job: TranslationJob) -> JSONObject | None:
    summary = None if thinking.hidden.take() or settings.is_off(thinking) else "auto"
    return present(effort=settings.effort_for(thinking, job), summary=summary) or None
