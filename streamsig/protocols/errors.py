"""Read an upstream's error. `causes.py` tells its kind.

Hosts borrow each other's shapes and codes, so one reader serves every protocol. Each gap in a pattern has a bounded
length.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from streamsig.errors import StreamsigError, UpstreamError, redact
from streamsig.formats.jsonio import JSONObject, dump_text, loads
from streamsig.limits import Limits
from streamsig.protocols.causes import either, kind_of

# A tool's `add_signature`, a function's signature and the signature of an AWS request are other things.
_SIGNATURE = r"(?<!request )(?<!function )\b(thought_?)?signatures?\b"
_ENCRYPTED = r"encrypted.(content|reasoning|payload)"
_SIGNATURE_REFUSAL = either(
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


# The fields that hold a reason, or another error that does. OpenRouter has the provider's error in `metadata.raw`.
_REASONS = """message Message msg error errors detail details error_description error_message errorMessage
    status_msg base_resp originalMessage description fieldViolations metadata raw""".split()  # noqa: SIM905
_REASON_KEYS = ("message", "detail", "msg", "error", "errors", "error_message", "error_msg", "errormessage")
_LABELS = ("code", "status", "type", "status_code", "__type", "reason")
_HTTP_ERRORS = frozenset(map(str, range(400, 600)))  # a host may give its status as a number or as text
_SECONDS = re.compile(r"\d{1,9}(\.\d{1,9})?s")
_HTML_TAG = re.compile(r"<[^<>]*>")
_LONGEST_TEXT = 8000
_MOST_MEMBERS = 20  # of one list
_MOST_VALUES = 400
_DEEPEST = 12


@dataclass
class _Report:
    """What an error says, gathered from every level of it, outermost first."""

    sentences: list[str] = field(default_factory=list)
    codes: list[str] = field(default_factory=list)
    status: int | None = None
    param: str = ""
    retry_after: float | None = None
    is_daily_limit: bool = False
    values_read: int = 0

    @property
    def wording(self) -> str:
        return ": ".join(dict.fromkeys(self.sentences))[:_LONGEST_TEXT]

    def read(self, value: object, depth: int = 0) -> None:
        self.values_read += 1
        if self.values_read > _MOST_VALUES or depth > _DEEPEST:
            return
        if isinstance(value, str):
            self._read_text(value, depth)
        elif isinstance(value, dict):
            self._read_object(value, depth)
        elif isinstance(value, list):
            for member in value[:_MOST_MEMBERS]:
                self.read(member, depth + 1)

    def _read_text(self, text: str, depth: int) -> None:
        """A gateway often passes on its upstream's whole body as its own message."""
        if text.lstrip().startswith(("{", "[")):
            before = len(self.sentences)
            with suppress(StreamsigError):
                self.read(loads(text.encode(errors="replace")), depth + 1)
            if len(self.sentences) > before:
                return
        if text.strip():
            self.sentences.append(text[:_LONGEST_TEXT])

    def _read_object(self, fields: JSONObject, depth: int) -> None:
        for label in map(fields.get, _LABELS):
            if isinstance(label, str) and label not in ("", "error"):
                self.codes.append(label[:200])
            if str(label) in _HTTP_ERRORS:
                self.status = self.status or int(str(label))
        # Google's RetryInfo and QuotaFailure.
        if isinstance(delay := fields.get("retryDelay"), str) and _SECONDS.fullmatch(delay):
            self.retry_after = float(delay[:-1])
        self.is_daily_limit |= "PerDay" in str(fields.get("violations"))

        # A validation error has the path of its field in `loc` (pydantic) or `field` (Google).
        path = fields.get("loc") or fields.get("field")
        if path and isinstance(path, (list, str)):
            self.sentences.append(path if isinstance(path, str) else ".".join(map(str, path)))
        for key in _REASONS:
            if key in fields:
                self.read(fields[key], depth + 1)
        if isinstance(param := fields.get("param"), str) and " " in param:  # Xiaomi puts its reason here
            self._read_text(param, depth + 1)
        elif isinstance(param, str):
            self.param = self.param or param[:200]


def upstream_error(payload: Any, status: int | None = None, exception: str = "") -> UpstreamError:
    """Return the error in a parsed event or body.

    `status` is its HTTP status, if it had one. `exception` is Bedrock's name for it, which comes in a header.
    """
    report = _Report(codes=[exception] if exception else [])
    report.read(payload)
    status = status or report.status
    kind = "quota" if report.is_daily_limit else kind_of(report.codes, report.wording, status)
    if kind == "context_overflow" and status and status >= 500:  # a client would retry it instead of compacting
        status = None
    wording = report.wording or f"the upstream failed: {dump_text(payload) if payload else 'no reason given'}"
    error = UpstreamError(wording, kind=kind, status=status, retry_after=report.retry_after)
    error.codes, error.param = tuple(map(redact, report.codes)), redact(report.param)
    return error


def http_error(status: int, body: bytes, exception: str = "") -> UpstreamError:
    """Return the error in an HTTP response, whose body may be JSON, HTML or anything else."""
    return upstream_error(_payload_of(status, body), status, exception)


def is_signature_refusal(status: int, body: bytes | str) -> bool:
    """True if the upstream rejected a request because of its signatures, so that a retry without them may succeed."""
    error = http_error(status, body.encode(errors="replace") if isinstance(body, str) else body)
    return status in (400, 404, 422) and refuses_signature(error)


def refuses_signature(error: UpstreamError) -> bool:
    return any(re.search(_SIGNATURE_REFUSAL, text) for text in (error.message, *error.codes))


def _payload_of(status: int, body: bytes) -> object:
    try:
        return loads(body)
    except StreamsigError:
        text = body[:_LONGEST_TEXT].decode(errors="replace").strip()
    if text.startswith("<"):
        text = " ".join(_HTML_TAG.sub(" ", text).split())[:300]
    return f"the upstream answered HTTP {status}: {text or 'no body'}"


def raise_if_error(payload: JSONObject) -> None:
    """Raise the error in an event that holds no output, if it reports one."""
    label = payload.get("type") or payload.get("object")
    is_labelled = isinstance(label, str) and label.lower().endswith("error")
    if is_labelled or payload.get("error") or (not label and _is_bare_error(payload)):
        raise upstream_error(payload)
    if isinstance(status := payload.get("base_resp"), dict) and status.get("status_code"):  # MiniMax's form
        raise upstream_error(status.get("status_msg"))


def _is_bare_error(payload: JSONObject) -> bool:
    if payload.get("success") is False or payload.get("status") in ("error", "failed") or payload == {"error": {}}:
        return True
    is_success = payload.get("code") in (0, 200)  # some hosts put a code and a message in every event
    return not is_success and any(value and key.lower() in _REASON_KEYS for key, value in payload.items())


def error_in(data: bytes, limits: Limits) -> UpstreamError:
    """Return the error in a frame that calls itself one."""
    try:
        return upstream_error(loads(bytes(data), limits))
    except StreamsigError:
        return upstream_error(data.decode(errors="replace"))
