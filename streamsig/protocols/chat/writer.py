"""Write a conversation as a Chat Completions request."""

import re
from typing import assert_never

from msgspec.structs import asdict

from streamsig.conversation import (
    Call,
    Content,
    Conversation,
    Media,
    Message,
    Reasoning,
    Result,
    Text,
    WebTool,
)
from streamsig.formats.jsonio import JSONObject, present
from streamsig.formats.media import data_url
from streamsig.models import Traits
from streamsig.protocols.chat import details, litellm
from streamsig.protocols.chat.fitter import thinking_switch
from streamsig.protocols.openai import filename_of, output_format, tool_fields
from streamsig.protocols.web_tools import approximate_location
from streamsig.provenance.carried import CHAT, GEMINI_NEXT, Carried
from streamsig.requests import attachments, caching, settings, web
from streamsig.requests.history import check_open_turn, note_step
from streamsig.requests.job import TranslationJob
from streamsig.requests.names import Rules
from streamsig.requests.review import first_call_signature
from streamsig.requests.settings import ask_for_json, format_for, is_object

RULES = Rules(call_id=re.compile(r".{1,40}"))

_SAMPLING = ("temperature", "top_p", "seed", "presence_penalty", "frequency_penalty")
_AUDIO_FORMATS = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}
_MOST_STOP_SEQUENCES = 4
_ROUTER_LIMITS = ("allowed_domains", "blocked_domains", "max_uses")


def write(conversation: Conversation, job: TranslationJob) -> JSONObject:
    router_tools, search_options = _web_tools(conversation, job)
    attachments.fit_media(conversation, job, lambda media: _accepts(media, job.traits))
    if job.target.family != "gemini":
        attachments.move_generated_media(conversation, job)
    answer = format_for(conversation, job, is_object)
    if answer and answer.schema is None and not any("json" in text.lower() for text in conversation.system):
        conversation.system.append(ask_for_json(job))

    limit_field = "max_completion_tokens" if job.target.family == "gpt" else "max_tokens"
    return present(
        model=job.required_model(),
        **tool_fields(conversation, job, is_chat=True, web_tools=router_tools),
        web_search_options=search_options,
        **_thinking_fields(conversation, job),
        response_format=output_format(answer, job, is_chat=True) if answer else None,
        **{limit_field: settings.max_tokens_for(conversation, job)},
        **settings.sampling_for(conversation, job, _SAMPLING),
        stop=settings.take_stops(conversation, _MOST_STOP_SEQUENCES),
        modalities=settings.take_modalities(conversation, job),
        image_config=settings.take_image_config(conversation, job),
        stream=job.stream,
        stream_options={"include_usage": True} if job.stream else None,
        messages=_messages(conversation, job),
    )


def _thinking_fields(conversation: Conversation, job: TranslationJob) -> JSONObject:
    """Return the fields that switch thinking on or off, or set its effort."""
    traits, thinking = job.traits, settings.wanted_thinking(conversation, job)
    if traits.needs_reasoning_content and not (thinking and settings.is_off(thinking)):
        check_open_turn(conversation, job, "the model must reason again from the start", may_skip=True)
    if thinking is None:
        return {}
    effort = settings.effort_for(thinking, job)
    if effort and effort != "none":  # some hosts reject a switch beside an effort
        return (
            {"reasoning": {"effort": effort}} if traits.thinking_switch == "reasoning" else {"reasoning_effort": effort}
        )
    if "none" not in traits.efforts or (effort is None and traits.thinking_switch == "effort"):
        if not thinking.has_amount:
            job.note(
                "setting_dropped",
                "reasoning",
                "this model is asked only by effort, so its default holds",
                is_routine=True,
            )
        return {}
    return thinking_switch(traits, is_on=effort is None)


def _web_tools(conversation: Conversation, job: TranslationJob) -> tuple[list[JSONObject], JSONObject | None]:
    """Return the members of `tools` and the `web_search_options`. An upstream takes only one of the two."""
    if web.can_search(job) and job.traits.search_dialect == "openrouter":
        tools = web.fit_web_tools(conversation, job, {"search": _ROUTER_LIMITS, "fetch": _ROUTER_LIMITS})
        return list(map(_router_tool, tools)), None
    searches = web.fit_web_tools(conversation, job, {"search": ()} if web.can_search(job) else {})
    return [], _search_options(searches[0]) if searches else None


def _router_tool(tool: WebTool) -> JSONObject:
    parameters = present(allowed_domains=tool.allowed_domains, max_uses=tool.max_uses)
    if tool.kind == "fetch":
        parameters |= present(blocked_domains=tool.blocked_domains)
    else:
        parameters |= present(
            excluded_domains=tool.blocked_domains,
            user_location=approximate_location(tool),
            search_context_size=tool.context_size.take(),
        )
    return present(type=f"openrouter:web_{tool.kind}", parameters=parameters or None)


def _search_options(tool: WebTool) -> JSONObject:
    location = tool.location.take()
    return present(
        user_location={"type": "approximate", "approximate": present(**asdict(location))} if location else None,
        search_context_size=tool.context_size.take(),
    )


def _messages(conversation: Conversation, job: TranslationJob) -> list[JSONObject]:
    system = "\n\n".join(filter(None, conversation.system))
    messages: list[JSONObject] = [{"role": "system", "content": system}] if system else []
    for message in conversation.messages:
        if message.role == "assistant":
            messages.append(_assistant(message, job))
            # A tool message holds only text, so media follows the last of them in a user message.
            following = attachments.after_results(message.answered, lambda _: False, job)
            for call, result in message.answered:
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result.flagged_text})
            if following:
                messages.append({"role": "user", "content": _content(following, job)})
        else:
            messages.append({"role": message.role, "content": _content(message.content, job)})
    if field := caching.mark_field(job.traits):
        ends = list(map(_last_part, messages))
        caching.add_breakpoints(field, conversation, ends[0] if system else None, reversed(ends))
    return messages


def _last_part(message: JSONObject) -> JSONObject | None:
    """Only a part can hold a cache mark. All text becomes parts, so that it keeps its form when the marks move on."""
    if message["role"] == "assistant":
        return None
    if message["content"] and isinstance(message["content"], str):
        message["content"] = [{"type": "text", "text": message["content"]}]
    return message["content"][-1] if message["content"] else {}


class _Step:
    """An assistant message, sorted into the separate fields that Chat has for each kind of part."""

    def __init__(self, message: Message, job: TranslationJob) -> None:
        self.texts: list[str] = []
        self.calls: list[JSONObject] = []
        self.images: list[JSONObject] = []
        self.thoughts: list[str] = []  # the text of unsigned reasoning
        self.entries: list[JSONObject] = []  # for `reasoning_details`
        self.host_fields: JSONObject = {}  # signatures that this host keeps in message fields of its own
        self.next_signature: JSONObject | None = None  # the entry that signs a part which has not come yet
        for part in message.parts:
            if type(part) is Reasoning:
                self._add_reasoning(part)
                continue
            if type(part) is Text:
                if part.text:
                    self.texts.append(f"\n\n{part.text}" if part.opens_message and self.texts else part.text)
            elif type(part) is Call:
                function = {"name": part.name, "arguments": job.arguments_text(part)}
                self.calls.append({"id": part.id, "type": "function", "function": function})
                if self.next_signature:
                    self.next_signature["id"] = part.id
            elif type(part) is Media:
                self.images.append(_media(part, job))
            elif type(part) is not Result:  # results are in `answered`
                assert_never(part)
            self.next_signature = None

    def _add_reasoning(self, block: Reasoning) -> None:
        entries = details.entries_of(block.carried, block.text)
        if entries and (fields := details.fields_of(entries[0])) is not None:
            self.host_fields |= fields
            entries = []
        self.entries += entries
        if block.carried.signs_next_part:
            self.next_signature = entries[0]
        if block.carried.prefix == CHAT and not (entries and entries[0].get("signature")):
            self.thoughts.append(block.text)


def _assistant(message: Message, job: TranslationJob) -> JSONObject:
    step = _Step(message, job)
    if step.calls and job.target.family == "gemini" and not step.host_fields:
        _sign_calls(step, message, job)
    text, thought = "".join(step.texts), "".join(step.thoughts)
    written: JSONObject = {"role": "assistant", "content": text or (None if step.calls else "")}
    if "reasoning_opaque" in step.host_fields:  # Copilot reads the text that it signed from a field beside it
        written |= present(reasoning_text=thought or None)
    elif thought:
        written |= _reasoning_fields(thought, text, job)
    written |= step.host_fields
    if step.entries:
        for index, entry in enumerate(step.entries):
            entry.setdefault("index", index)
        written["reasoning_details"] = step.entries
    if step.calls:
        written["tool_calls"] = step.calls
    if step.images:
        written["images"] = step.images
    if step.entries and job.traits.needs_litellm_fields:
        litellm.add_fields(written)
    return written


def _reasoning_fields(reasoning: str, text: str, job: TranslationJob) -> JSONObject:
    """Return the fields of an assistant message that hold its reasoning. They may replace its content."""
    match field := job.traits.reasoning_field:
        case "reasoning_content" | "reasoning":
            return {field: reasoning}
        case "thinking_part":
            thought = {"type": "thinking", "thinking": [{"type": "text", "text": reasoning}]}
            return {"content": [thought, {"type": "text", "text": text}] if text else [thought]}
        case "think_tags":
            return {"content": f"<think>\n{reasoning}\n</think>\n\n{text}"}
        case "none":
            job.fields.note_once(
                "content_dropped", job.history_field, "the upstream takes no reasoning back", is_routine=True
            )
            return {}
        case _:
            assert_never(field)


def _sign_calls(step: _Step, message: Message, job: TranslationJob) -> None:
    """Give a Gemini model's first call the signature that it requires: one that arrived late, or else the sentinel."""
    entries, first_id = step.entries, step.calls[0]["id"]
    if not any(entry.get("id") == first_id for entry in entries):
        if step.next_signature:
            step.next_signature["id"] = first_id
        elif job.traits.needs_call_signature:
            sentinel = first_call_signature("", job.place(message.answered[0][0].at), job.notes, is_routine=True)
            note_step(message, job, "Gemini gets a sentinel in place of its signature")
            entries += details.entries_of(Carried(GEMINI_NEXT, sentinel), "", first_id)
    data = {entry["id"]: entry["data"] for entry in entries if isinstance(entry.get("id"), str) and "data" in entry}
    for call in step.calls:
        if (signature := data.get(call["id"])) and (keys := _extra_content_keys(job)):
            call["extra_content"] = {key: {"thought_signature": signature} for key in keys}


def _extra_content_keys(job: TranslationJob) -> tuple[str, ...]:
    """Return where the host reads a call's signature, besides `reasoning_details`. Some gateways use `vertex`."""
    if details.is_googles_own_name(job.model or "") or job.traits.search_dialect == "vertex":
        return ("google",)
    return () if job.traits.search_dialect == "openrouter" else ("google", "vertex")


def _content(parts: list[Content], job: TranslationJob) -> str | list[JSONObject]:
    """Return a string if there is only text, because many hosts accept nothing else."""
    texts = [part.text for part in parts if type(part) is Text]
    if len(texts) == len(parts):
        return "\n\n".join(texts)
    return [{"type": "text", "text": part.text} if type(part) is Text else _media(part, job) for part in parts]


def _accepts(media: Media, traits: Traits) -> bool:
    if media.media_type.startswith(("audio/", "video/")):
        return bool(media.data) and media.media_type in _AUDIO_FORMATS
    if media.url and not (media.is_image or traits.takes_file_urls):  # OpenAI's `file_data` is base64
        return False
    return attachments.is_inline_or_public(media)


def _media(media: Media, job: TranslationJob) -> JSONObject:
    if media.filename and (
        media.is_image or media.media_type in _AUDIO_FORMATS or attachments.as_text(media) is not None
    ):
        job.drop_filename(media)
    url = media.url or data_url(media.media_type, media.data)
    if media.is_image:
        return {"type": "image_url", "image_url": {"url": url}}
    if media.data and media.media_type in _AUDIO_FORMATS:
        return {"type": "input_audio", "input_audio": {"data": media.data, "format": _AUDIO_FORMATS[media.media_type]}}
    if (text := attachments.as_text(media)) is not None:
        return {"type": "text", "text": text}
    return {"type": "file", "file": {"filename": filename_of(media), "file_data": url}}
