"""The error object that Responses and Chat Completions have in common."""

from streamsig.errors import ErrorKind, RequestError, StreamsigError
from streamsig.jsonio import JSONObject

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


def error_body(error: StreamsigError) -> JSONObject:
    error_type, code = _TYPES_AND_CODES[error.kind]
    field = error.field if isinstance(error, RequestError) else None
    return {"error": {"message": error.message, "type": error_type, "param": field, "code": code}}
