"""The codes and wordings by which upstreams' errors are recognised. Each gap in a pattern has a bounded length."""

import re

from streamsig.errors import ErrorKind

_CODES: dict[ErrorKind, str] = {
    "context_overflow": """context_length_exceeded context_window_exceeded model_context_window_exceeded
        exceed_context_size_error model_max_prompt_tokens_exceeded""",
    "quota": """insufficient_quota billing_error billing_hard_limit_reached billing_not_active usage_limit_reached
        usage_not_included exceeded_current_quota_error insufficient_balance insufficient_balance_error arrearage
        quota_exhausted""",
    "rate_limit": """rate_limit_error rate_limit_exceeded rate_limit_reached_error resource_exhausted
        too_many_requests too_many_requests_error too_many_tokens_error
        ThrottlingException ServiceQuotaExceededException""",
    "overloaded": """overloaded_error unavailable server_is_overloaded slow_down service_unavailable_error
        service_unavailable engine_overloaded_error ServiceUnavailableException ModelNotReadyException""",
    "authentication": """authentication_error unauthenticated invalid_api_key api_key_invalid
        UnrecognizedClientException ExpiredTokenException""",
    "permission": "permission_error permission_denied AccessDeniedException",
    "not_found": "not_found_error not_found model_not_found ResourceNotFoundException",
    "too_large": "request_too_large",
    "timeout": "timeout_error deadline_exceeded gateway_timeout vector_store_timeout ModelTimeoutException",
    # From `invalid_prompt` on, these are the codes of OpenAI's `ResponseError` that no retry can help.
    "invalid_request": """invalid_request invalid_request_error invalid_argument failed_precondition ValidationException
        parameter_unknown content_filter content_policy_violation cyber_policy
        invalid_prompt data_residency_mismatch bio_policy misalignment_policy_violation invalid_image
        invalid_image_format invalid_base64_image invalid_image_url image_too_large image_too_small image_parse_error
        image_content_policy_violation invalid_image_mode image_file_too_large unsupported_image_media_type
        empty_image_file failed_to_download_image image_file_not_found""",
}
_KIND_OF_CODE = {code.lower(): kind for kind, codes in _CODES.items() for code in codes.split()}


def kind_of_code(code: str) -> ErrorKind | None:
    """Return what a code means. AWS may put a namespace before a `#`, and an address after a colon."""
    name = code.partition(":")[0].rpartition("#")[2]
    return _KIND_OF_CODE.get(name.lower().replace("-", "_"))


def any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE | re.DOTALL)


OVERFLOW = any_of(
    r"(prompt|input|conversation) (is |was )?too long",  # Anthropic, Bedrock, Ollama
    r"context[ _-]?(length|window|limit|size|overflow)",  # OpenAI, OpenRouter, vLLM, llama.cpp, Mistral, MiniMax
    r"(input|prompt) (token count|tokens|length).{0,60}(exceed|too long|longer than)",  # Gemini, Copilot
    r"maximum (prompt|input|model|sequence) length",  # xAI, vLLM
    r"exceeded model token limit",  # Kimi
    r"range of input length should be",  # Alibaba
    r"reduce the length of the (messages|prompt|input)",  # Groq, Cerebras
    r"(prompt|input) exceeds.{0,30}(length|token)",  # Z.ai, Bedrock
    r"too many (input |prompt )?tokens|total tokens exceeds? the model",  # Cohere, Bedrock
    r"tokens.{0,30}max_new_tokens.{0,10}must be|inputs.? must have less than \d+ tokens",  # Text Generation Inference
    r"total message (size|token length).{0,40}exceed|tokens.{0,40}exceed max message tokens",  # Kimi, Volcengine
)
RATE_LIMIT = any_of(
    r"rate.?limit|too many requests|throttl",
    r"tokens per (second|min|hour|day)|\bTP[MD]\b",  # OpenAI, Groq
    r"too many tokens, please wait",  # Bedrock
)
"""A limit on tokens in a span of time can read like an overflow, but compacting is no cure for it."""
SPENT_QUOTA = any_of(
    r"credit balance is too low|reached your specified.{0,20}usage limits",  # Anthropic
    r"insufficient (account )?(balance|credits?|funds)",  # DeepSeek, Z.ai, MiniMax, OpenRouter
    r"used all available credits|monthly spending (limit|cap)",  # xAI, Gemini
)
"""Gemini says "exceeded your current quota" of a limit per minute too, so those words prove nothing."""

# A tool's `add_signature`, a function's signature and the signature of an AWS request are other things.
_SIGNATURE = r"(?<!request )(?<!function )\b(thought_?)?signatures?\b"
_ENCRYPTED = r"encrypted.(content|reasoning|payload)"
SIGNATURE_REFUSAL = any_of(
    rf"\b(invalid|missing|corrupt(ed)?|not valid|malformed)\b(?! schema).{{0,60}}{_SIGNATURE}",
    rf"{_SIGNATURE}.{{0,60}}(invalid|missing|required|not valid|base64|could not be|verification failed)",
    r"(invalid|missing)_(thought_|thinking_)?signature",
    r"invalid .?data.? in .?redacted_thinking",
    r"thinking.? blocks?.{0,80}(cannot be modified|bound to|must match|different conversation)",
    rf"{_ENCRYPTED}.{{0,200}}(could not be|cannot be|invalid|not match|different)",
    rf"(invalid|(could not|failed to|unable to) (decrypt|verify)).{{0,40}}{_ENCRYPTED}",
    r"item with id .?rs_\S{0,100} not found",
    r"item was created under a different.{0,40}resource",  # Azure
    r"reasoning.{0,5} was provided without its required|without its required .?reasoning.? item",
)
