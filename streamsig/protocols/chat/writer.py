"""Write a conversation as a Chat Completions request."""

import re
from typing import assert_never

from streamsig.conversation import Call, Content, Conversation, Media, Message, Reasoning, Result, Text
from streamsig.formats.jsonio import JSONObject, present
from streamsig.formats.media import data_url
from streamsig.protocols.chat import details
from streamsig.protocols.openai_common import filename_of
from streamsig.protocols.openai_requests import output_format, tool_fields
from streamsig.provenance.carried import CHAT, GEMINI_NEXT, Carried
from streamsig.requests import fitting, settings
from streamsig.requests.job import TranslationJob, arguments_text, as_text, is_inline_or_public
from streamsig.requests.names import Rules
from streamsig.requests.review import first_call_signature

RULES = Rules(call_id=re.compile(r".{1,40}"))

_SAMPLING = ("temperature", "top_p", "seed", "presence_penalty", "frequency_penalty")
_AUDIO_FORMATS = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}
_MOST_STOP_SEQUENCES = 4


def write(conversation: Conversation, job: TranslationJob) -> JSONObject:
    if job.target.family != "gemini":
        fitting.move_generated_media(conversation, job)
    fitting.fit_media(conversation, job, _accepts)
    system = "\n\n".join(filter(None, conversation.system))
    messages: list[JSONObject] = [{"role": "system", "content": system}] if system else []
    for message in conversation.messages:
        if message.role == "assistant":
            messages.append(_assistant(message, job))
            messages += _results(message, job)
        else:
            messages.append({"role": message.role, "content": _content(message.content, job)})

    thinking = settings.wanted_thinking(conversation, job)
    if thinking and thinking.effort is None and thinking.budget is None:
        job.note("setting_dropped", "reasoning", "Chat asks for reasoning only by effort, so the model's default holds")
    output = conversation.response_format.take()
    is_openai = job.target.family == "gpt"
    most_stops = 0 if is_openai and not job.traits.takes_sampling else _MOST_STOP_SEQUENCES
    return present(
        model=job.required_model(),
        **tool_fields(conversation, job, is_chat=True),
        reasoning_effort=settings.effort_for(thinking, job) if thinking else None,
        response_format=output_format(output, job, is_chat=True) if output else None,
        **{"max_completion_tokens" if is_openai else "max_tokens": settings.max_tokens_for(conversation, job)},
        **settings.sampling_for(conversation, job, _SAMPLING),
        stop=settings.stop_for(conversation, job, most_stops),
        stream=job.stream,
        stream_options={"include_usage": True} if job.stream else None,
        messages=messages,
    )


def _assistant(message: Message, job: TranslationJob) -> JSONObject:
    texts: list[str] = []
    unsigned: list[str] = []
    calls: list[JSONObject] = []
    images: list[JSONObject] = []
    entries: list[JSONObject] = []
    waiting: JSONObject | None = None  # the entry that signs the next part
    for part in message.parts:
        if isinstance(part, Reasoning):
            made = details.entries_of(part.carried, part.text)
            entries += made
            waiting = made[0] if part.carried.signs_next_part else waiting
            if part.carried.prefix == CHAT and not any(entry.get("signature") for entry in made):
                unsigned.append(part.text)
            continue
        if isinstance(part, Text):
            if part.text:
                texts.append(f"\n\n{part.text}" if part.opens_message and texts else part.text)
        elif isinstance(part, Call):
            function = {"name": part.name, "arguments": arguments_text(part)}
            calls.append({"id": part.id, "type": "function", "function": function})
            if waiting:
                waiting["id"] = part.id
        elif isinstance(part, Media):
            images.append(_media(part, job))
        elif not isinstance(part, Result):  # results are in `answered`
            assert_never(part)
        waiting = None

    if calls and job.target.family == "gemini":
        _sign_calls(calls, entries, waiting, job.place(message.answered[0][0].at), job)
    for index, entry in enumerate(entries):
        entry.setdefault("index", index)
    written: JSONObject = {"role": "assistant", "content": "".join(texts) or (None if calls else "")}
    if unsigned or (calls and job.traits.needs_reasoning_content):
        written["reasoning_content"] = "".join(unsigned)
    return written | present(reasoning_details=entries or None, tool_calls=calls or None, images=images or None)


def _sign_calls(
    calls: list[JSONObject], entries: list[JSONObject], late: JSONObject | None, place: str, job: TranslationJob
) -> None:
    first_id = calls[0]["id"]
    if not any(entry.get("id") == first_id for entry in entries):
        if late:
            late["id"] = first_id
        elif job.traits.needs_call_signature:
            sentinel = first_call_signature("", place, job.notes)
            entries += details.entries_of(Carried(GEMINI_NEXT, sentinel), "", first_id)
    if details.is_googles_own_name(job.model or ""):
        data = {entry["id"]: entry["data"] for entry in entries if isinstance(entry.get("id"), str) and "data" in entry}
        for call in calls:
            if signature := data.get(call["id"]):
                call["extra_content"] = {"google": {"thought_signature": signature}}


def _results(message: Message, job: TranslationJob) -> list[JSONObject]:
    """A tool message holds only text, so media follows the last of them in a user message."""
    messages: list[JSONObject] = []
    following: list[Content] = []
    for call, result in message.answered:
        text = result.flagged_text
        if media := result.media:
            job.note("content_moved", job.place(result.at), "a result's media follows in a user message")
            following += (Text(f"From the result of tool call {call.id}:"), *media)
            text = text or "(the result follows)"
        messages.append({"role": "tool", "tool_call_id": call.id, "content": text})
    if following:
        messages.append({"role": "user", "content": _content(following, job)})
    return messages


def _content(parts: list[Content], job: TranslationJob) -> str | list[JSONObject]:
    """Return a string if there is only text, because many hosts accept nothing else."""
    texts = [part.text for part in parts if isinstance(part, Text)]
    if len(texts) == len(parts):
        return "\n\n".join(texts)
    return [{"type": "text", "text": part.text} if isinstance(part, Text) else _media(part, job) for part in parts]


def _accepts(media: Media) -> bool:
    if media.media_type.startswith(("audio/", "video/")):
        return bool(media.data) and media.media_type in _AUDIO_FORMATS
    return is_inline_or_public(media)


def _media(media: Media, job: TranslationJob) -> JSONObject:
    if media.filename and (media.is_image or media.media_type in _AUDIO_FORMATS or as_text(media) is not None):
        job.drop_filename(media)
    url = media.url or data_url(media.media_type, media.data)
    if media.is_image:
        return {"type": "image_url", "image_url": {"url": url}}
    if media.data and media.media_type in _AUDIO_FORMATS:
        return {"type": "input_audio", "input_audio": {"data": media.data, "format": _AUDIO_FORMATS[media.media_type]}}
    if (text := as_text(media)) is not None:
        return {"type": "text", "text": text}
    return {"type": "file", "file": {"filename": filename_of(media), "file_data": url}}
