"""What Responses and Chat Completions have in common: errors, usage, files, the model list and the base URL."""

from urllib.parse import urlsplit

from streamsig.conversation import Media
from streamsig.errors import ErrorKind, RequestError, StreamsigError
from streamsig.events import Usage
from streamsig.formats.jsonio import JSONObject, Record, complete_arguments
from streamsig.limits import Limits

_TYPES_AND_CODES: dict[ErrorKind, tuple[str, str]] = {
    "invalid_request": ("invalid_request_error", "invalid_prompt"),
    "context_overflow": ("invalid_request_error", "context_length_exceeded"),
    "authentication": ("authentication_error", "invalid_api_key"),
    "permission": ("permission_error", "permission_denied"),
    "not_found": ("invalid_request_error", "not_found"),
    "too_large": ("invalid_request_error", "request_too_large"),
    "rate_limit": ("rate_limit_error", "rate_limit_exceeded"),
    "quota": ("insufficient_quota", "insufficient_quota"),
    "timeout": ("timeout_error", "server_error"),
    "overloaded": ("service_unavailable_error", "server_error"),
    "server": ("server_error", "server_error"),
}


class TokenDetails(Record):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


def usage_body(usage: Usage, input_key: str, output_key: str) -> JSONObject:
    cache = {"cached_tokens": usage.cache_read_tokens, "cache_write_tokens": usage.cache_write_tokens}
    return {
        input_key: usage.input_tokens,
        output_key: usage.output_tokens,
        "total_tokens": usage.total_tokens,
        f"{input_key}_details": cache,
        f"{output_key}_details": {"reasoning_tokens": usage.reasoning_tokens},
    }


def error_body(error: StreamsigError) -> JSONObject:
    error_type, code = _TYPES_AND_CODES[error.kind]
    field = error.field if isinstance(error, RequestError) else None
    if field == "previous_response_id":  # some clients send their whole history when they see this code
        code = "previous_response_not_found"
    return {"error": {"message": error.message, "type": error_type, "param": field, "code": code}}


def custom_input(arguments: str, limits: Limits) -> str:
    """Return a custom tool's free text from the arguments {"input": text}. Any other arguments are that text."""
    text = (complete_arguments(arguments, limits) or {}).get("input")
    return text if isinstance(text, str) else arguments


def list_models(names: list[str]) -> JSONObject:
    models = [{"id": name, "object": "model", "created": 0, "owned_by": "streamsig"} for name in names]
    return {"object": "list", "data": models}


def api_root(base_url: str) -> str:
    """Return the URL that API paths are added to. A base URL includes the version, but a bare host gets /v1."""
    return base_url if urlsplit(base_url).path else f"{base_url}/v1"


def filename_of(media: Media) -> str:
    """Return the file's name, or make one up: OpenAI requires a name, and reads the file's type from its extension."""
    subtype = media.media_type.partition("/")[2]
    return media.filename or f"file.{'txt' if subtype == 'plain' else subtype}"
