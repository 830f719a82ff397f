"""Read an upstream's error. Hosts borrow each other's shapes and codes, so one reader serves every protocol."""

import re
from typing import Any

from streamsig.errors import STATUSES, ErrorKind, StreamsigError, UpstreamError
from streamsig.formats.jsonio import JSONObject, loads

_CODES: dict[ErrorKind, str] = {
    "context_overflow": "context_length_exceeded",
    "quota": "insufficient_quota billing_error",
    "rate_limit": "rate_limit_error rate_limit_exceeded resource_exhausted",
    "overloaded": "overloaded_error unavailable server_is_overloaded slow_down service_unavailable_error",
    "authentication": "authentication_error unauthenticated invalid_api_key",
    "permission": "permission_error permission_denied",
    "not_found": "not_found_error not_found model_not_found",
    "too_large": "request_too_large",
    "timeout": "timeout_error deadline_exceeded",
    "invalid_request": "invalid_request_error invalid_argument invalid_prompt failed_precondition",
}
_KIND_OF_CODE = {code: kind for kind, codes in _CODES.items() for code in codes.split()}
_KIND_OF_STATUS: dict[int, ErrorKind] = {
    **{status: kind for kind, status in reversed(STATUSES.items())},
    402: "quota",
    408: "timeout",
    529: "overloaded",
}
# Only OpenAI has a code for a prompt that is too long, so the others are recognised by their wording.
_OVERFLOW = re.compile(
    r"prompt is too long|context (length|window|limit)|input token count.{0,40}exceeds|input is too long", re.I
)
_SIGNATURE_REFUSAL = re.compile(
    r"(invalid|missing|corrupt|not valid).{0,60}signature|signature.{0,60}(invalid|missing|required|not valid|base64)"
    r"|invalid .?data.? in .?redacted_thinking|thinking.? blocks?.{0,80}(cannot be modified|bound to)"
    r"|encrypted.content.{0,200}(could not be|invalid|not match)|(invalid|could not decrypt).{0,40}encrypted.content"
    r"|item with id .?rs_\S{0,100} not found",
    re.I | re.S,
)


def upstream_error(payload: Any, status: int | None = None) -> UpstreamError:
    """Return the error in a parsed event or body. `status` is its HTTP status, if it had one."""
    fields = _error_fields(payload)
    wording = next((text for key in ("message", "detail") if isinstance(text := fields.get(key), str) and text), "")
    labels = [fields.get(key) for key in ("code", "status", "type", "status_code")]
    code = next((label for label in labels if isinstance(label, str) and label != "error"), "")
    status = status or next((label for label in labels if isinstance(label, int) and 400 <= label < 600), None)

    kinds = [_KIND_OF_CODE.get(label.lower()) for label in labels if isinstance(label, str)]
    kind = next(filter(None, kinds), None)
    if status and kind in (None, "invalid_request"):  # OpenAI labels most errors so, and the status says more
        kind = _KIND_OF_STATUS.get(status, "invalid_request" if status < 500 else "server")
    if kind in (None, "invalid_request", "too_large") and _OVERFLOW.search(wording):
        kind = "context_overflow"

    # OpenRouter's own message says only that the provider failed.
    metadata = fields.get("metadata")
    if isinstance(metadata, dict) and isinstance(metadata.get("raw"), str):
        wording = f"{wording}: {metadata['raw']}"
    return UpstreamError(wording or f"the upstream failed: {code or 'no reason given'}", kind=kind, status=status)


def http_error(status: int, body: bytes) -> UpstreamError:
    """Return the error in an HTTP response, whose body may be JSON, HTML or anything else."""
    try:
        payload = loads(body)
    except StreamsigError:
        text = " ".join(re.sub(r"<[^<>]*>", " ", body[:4000].decode(errors="replace")).split())
        payload = {"message": f"the upstream answered HTTP {status}: {text[:300] or 'no body'}"}
    return upstream_error(payload, status)


def is_signature_refusal(status: int, body: bytes | str) -> bool:
    """True if the upstream rejected a request because of its signatures, so that a retry without them may succeed."""
    text = body[:20_000] if isinstance(body, str) else body[:20_000].decode(errors="replace")
    return status in (400, 404, 422) and _SIGNATURE_REFUSAL.search(text) is not None


def _error_fields(payload: Any) -> JSONObject:
    if isinstance(payload, list) and payload:  # Gemini without alt=sse
        payload = payload[0]
    if isinstance(payload, dict) and payload.get("error"):
        payload = payload["error"]
    return payload if isinstance(payload, dict) else {"message": payload}
