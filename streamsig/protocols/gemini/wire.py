"""The fields that we read in a response chunk of Gemini's generateContent."""

from typing import Any

from streamsig import events as ev
from streamsig.formats.jsonio import JSONObject, Record
from streamsig.formats.unread import Envelope


class Camel(Record, rename="camel"): ...


class Unread(Camel):
    """An object whose fields are ignored. Only its presence matters."""


class PartialArg(Camel):
    json_path: str
    string_value: str | None = None
    number_value: int | float | None = None
    bool_value: bool | None = None
    will_continue: bool | None = None


class FunctionCall(Camel, forbid_unknown_fields=True):
    id: str | None = None
    name: str | None = None
    args: JSONObject | None = None
    partial_args: list[PartialArg] | None = None
    will_continue: bool | None = None
    thought_signature: str | None = None  # some gateways put it here, instead of on the part


class Blob(Camel, forbid_unknown_fields=True):
    mime_type: str = ""
    data: str = ""
    display_name: str | None = None  # not output


class Part(Camel, forbid_unknown_fields=True):
    text: str | None = None
    thought: bool | None = None
    thought_signature: str | None = None
    inline_data: Blob | None = None
    function_call: FunctionCall | None = None
    file_data: Unread | None = None
    executable_code: Unread | None = None
    code_execution_result: Unread | None = None
    tool_call: JSONObject | None = None
    tool_response: JSONObject | None = None


UNSUPPORTED_FIELDS = ("file_data", "executable_code", "code_execution_result", "tool_call", "tool_response")


class Content(Camel, forbid_unknown_fields=True):
    role: str | None = None
    parts: list[Part] | None = None


class WebSource(Camel):
    uri: str = ""
    title: str = ""


class GroundingChunk(Camel):
    web: WebSource | None = None


class Segment(Camel):
    start_index: int = 0
    end_index: int = 0


class GroundingSupport(Camel):
    segment: Segment | None = None
    grounding_chunk_indices: list[int] = []


class UrlRetrieval(Camel):
    retrieved_url: str = ""
    url_retrieval_status: str = ""


class UrlContext(Camel):
    url_metadata: list[UrlRetrieval] | None = None


class Grounding(Camel):
    web_search_queries: list[str] | None = None
    image_search_queries: list[str] | None = None
    grounding_chunks: list[GroundingChunk] | None = None
    grounding_supports: list[GroundingSupport] | None = None


class Candidate(Envelope, rename="camel"):
    index: int | None = None
    content: Content | None = None
    finish_reason: str | int | None = None
    finish_message: str | None = None
    grounding_metadata: Grounding | None = None
    url_context_metadata: UrlContext | None = None
    # These hold no output.
    safety_ratings: Any = None
    avg_logprobs: Any = None
    logprobs_result: Any = None


class Usage(Camel):
    prompt_token_count: int | None = None
    tool_use_prompt_token_count: int | None = None
    cached_content_token_count: int | None = None
    candidates_token_count: int | None = None
    thoughts_token_count: int | None = None

    def neutral(self) -> ev.Usage:
        thoughts = self.thoughts_token_count or 0
        prompt = (self.prompt_token_count or 0) + (self.tool_use_prompt_token_count or 0)
        output = (self.candidates_token_count or 0) + thoughts
        return ev.Usage(prompt, output, self.cached_content_token_count or 0, reasoning_tokens=thoughts)


class PromptFeedback(Camel):
    block_reason: str | int | None = None


class Chunk(Envelope, rename="camel"):
    candidates: list[Candidate] | None = None
    usage_metadata: Usage | None = None
    prompt_feedback: PromptFeedback | None = None
    model_version: str | None = None
    response_id: str | None = None
    create_time: Any = None  # not output
    error: Any = None
    type: Any = None  # with the next two, an error from a gateway in front of Gemini
    message: Any = None
    detail: Any = None
    response: "Chunk | None" = None  # Antigravity and Code Assist wrap each chunk in this field


def recognises(payload: JSONObject) -> bool:
    inner, error = payload.get("response"), payload.get("error")
    if isinstance(error, dict) and isinstance(error.get("status"), str):
        return True
    chunk = inner if isinstance(inner, dict) else payload
    return not chunk.keys().isdisjoint(("candidates", "usageMetadata", "promptFeedback"))
