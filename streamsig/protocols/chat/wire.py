"""The fields that we read in a Chat Completions chunk, including those of OpenRouter, DeepSeek, Mistral and Google."""

from typing import Any, Literal, TypeAlias

from streamsig import events as ev
from streamsig.formats.jsonio import JSONObject, Record
from streamsig.formats.unread import Output
from streamsig.protocols.openai import TokenDetails

Unused: TypeAlias = Any


class GoogleExtra(Record):
    thought_signature: str | None = None


class ExtraContent(Record):
    google: GoogleExtra | None = None

    @property
    def signature(self) -> str | None:
        return self.google.thought_signature if self.google else None


class Function(Output):
    name: str | None = None
    arguments: str | JSONObject | None = None


class Custom(Output):
    name: str | None = None
    input: str | None = None


class ProviderFields(Output):
    thought_signature: str | None = None


class ToolCall(Output):
    type: str | None = None
    index: int | None = None
    id: str | None = None
    function: Function | None = None
    custom: Custom | None = None
    extra_content: ExtraContent | None = None
    provider_specific_fields: ProviderFields | None = None  # LiteLLM's

    @property
    def signature(self) -> str:
        googles, litellms = self.extra_content, self.provider_specific_fields
        return (googles and googles.signature) or (litellms and litellms.thought_signature) or ""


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


class Image(Record):
    image_url: Url
    id: str | None = None


class Audio(Record):
    data: str | None = None
    transcript: str | None = None


class Delta(Output):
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
    extra_content: ExtraContent | None = None


class Choice(Output):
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


class Chunk(Output, kw_only=True):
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
