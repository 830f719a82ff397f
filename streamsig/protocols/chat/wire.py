"""The fields that we read in a Chat Completions chunk, including those of OpenRouter, DeepSeek, Mistral and Google."""

from typing import Any, Literal, TypeAlias

from streamsig import events as ev
from streamsig.formats.jsonio import JSONObject, Record
from streamsig.formats.unread import Envelope, Output
from streamsig.protocols.openai import TokenDetails

Unused: TypeAlias = Any

SIGNATURE_KEYS = ("thought_signature", "thoughtSignature", "thought_signatures")


class Signed(Output, kw_only=True):
    """An object that may have Gemini's signatures, in the fields of Google, of LiteLLM or of another gateway."""

    extra_content: JSONObject | None = None  # by vendor, such as "google" or "vertex"
    provider_specific_fields: JSONObject | None = None
    thought_signature: str | None = None
    thoughtSignature: str | None = None

    @property
    def signatures(self) -> list[str]:
        extra = self.extra_content or {}
        found = [self.thought_signature, self.thoughtSignature]
        for holder in *extra.values(), extra, self.provider_specific_fields:
            for value in map(holder.get, SIGNATURE_KEYS) if isinstance(holder, dict) else ():
                found += value if isinstance(value, list) else [value]
        return list(dict.fromkeys(value for value in found if value and isinstance(value, str)))


class Function(Signed):
    name: str | None = None
    arguments: str | JSONObject | None = None


class Custom(Output):
    name: str | None = None
    input: str | None = None


class ToolCall(Signed):
    type: str | None = None
    index: int | None = None
    id: str | None = None
    function: Function | None = None
    custom: Custom | None = None


class ContentPart(Output):
    type: str = ""
    text: str | None = None
    refusal: str | None = None
    thinking: "list[ContentPart] | str | None" = None


class UrlCitation(Record):
    url: str
    title: str | None = None
    start_index: int | None = None
    end_index: int | None = None
    content: str | None = None


class Annotation(Record):
    type: str = ""
    url_citation: UrlCitation | None = None


class Url(Record):
    url: str


class Image(Signed):
    image_url: Url
    id: str | None = None
    type: Unused = None
    index: Unused = None
    before: Unused = None


class Audio(Record):
    data: str | None = None
    transcript: str | None = None


class Delta(Signed):
    role: str | None = None
    content: str | list[ContentPart] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_text: str | None = None
    reasoning_opaque: str | None = None
    encrypted_content: str | None = None
    reasoning_details: list[JSONObject] | None = None
    thinking: str | JSONObject | None = None
    thinking_blocks: list[JSONObject] | None = None  # this and the next are LiteLLM's
    reasoning_items: list[JSONObject] | None = None
    tool_calls: list[ToolCall] | None = None
    function_call: Function | None = None
    annotations: list[Annotation] | None = None
    images: list[Image] | None = None
    audio: Audio | None = None


class Choice(Envelope):
    index: int | None = None
    delta: Delta | None = None
    logprobs: Unused = None
    finish_reason: str | None = None
    message: Delta | None = None
    text: str | None = None
    native_finish_reason: str | None = None
    usage: "Usage | None" = None
    error: Any = None


class ServerToolCounts(Record):
    web_search_requests: int | None = None


class Usage(Record):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: TokenDetails | None = None
    completion_tokens_details: TokenDetails | None = None
    prompt_cache_hit_tokens: int | None = None
    cached_tokens: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    server_tool_use_details: ServerToolCounts | None = None  # OpenRouter has used both names
    server_tool_use: ServerToolCounts | None = None

    def neutral(self) -> ev.Usage:
        prompt_details = self.prompt_tokens_details or TokenDetails()
        reasoning = (self.completion_tokens_details or TokenDetails()).reasoning_tokens or 0
        prompt = self.prompt_tokens or self.input_tokens or 0
        # Some hosts count reasoning in the total, but not in `completion_tokens`.
        output = max(self.completion_tokens or self.output_tokens or 0, (self.total_tokens or 0) - prompt)
        cached = prompt_details.cached_tokens or self.prompt_cache_hit_tokens or self.cached_tokens or 0
        tools = self.server_tool_use_details or self.server_tool_use
        searches = (tools and tools.web_search_requests) or 0
        return ev.Usage(prompt, output, cached, prompt_details.cache_write_tokens or 0, reasoning, searches)


class Groq(Record):
    usage: Usage | None = None


class Chunk(Envelope, kw_only=True):
    """The usual fields are in the order in which hosts write them, which is the order that parses fastest.

    Those of type `Unused` hold no output. They are listed because an unknown field slows the event that first has it.
    """

    id: str | None = None
    object: Unused = None
    created: Unused = None
    model: str | None = None
    service_tier: Unused = None
    system_fingerprint: Unused = None
    choices: list[Choice] | None  # required, so that an error of any shape fails to parse and is looked at
    usage: Usage | None = None
    obfuscation: Unused = None
    x_groq: Groq | None = None
    error: Any = None
    base_resp: Any = None  # MiniMax reports errors here
    citations: Any = None  # URLs, from Perplexity and xAI
    search_results: Any = None  # the same sources, with titles
    web_search: Any = None  # the sources, from GLM


class UsualDelta(Output):
    role: Literal["assistant"] | None = None
    content: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    refusal: None = None
    tool_calls: None = None
    token_id: int | None = None


class UsualChoice(Output, kw_only=True):
    index: Literal[0] = 0
    delta: UsualDelta
    logprobs: None = None
    finish_reason: None = None
    native_finish_reason: None = None
    text: str | None = None
    matched_stop: None = None
    seed: None = None


class UsualChunk(Output, kw_only=True):
    """A chunk that holds only text or reasoning. Its types reject all else, so no rare field has to be tested."""

    id: str | None = None
    object: Literal["chat.completion.chunk"] | None = None
    created: int | None = None
    model: str | None = None
    service_tier: str | None = None
    system_fingerprint: str | None = None
    choices: tuple[UsualChoice]
    usage: None = None
    obfuscation: str | None = None
    provider: str | None = None


def recognises(payload: JSONObject) -> bool:
    return "choices" in payload or "error" in payload
