"""Read an upstream's error. Hosts borrow each other's shapes and codes, so one reader serves every protocol."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from streamsig.errors import STATUSES, ErrorKind, StreamsigError, UpstreamError
from streamsig.formats.jsonio import JSONObject, dump_text, loads
from streamsig.protocols import error_wordings as wordings

_KIND_OF_STATUS: dict[int, ErrorKind] = {
    **{status: kind for kind, status in reversed(STATUSES.items())},
    402: "quota",
    408: "timeout",
    529: "overloaded",
}
# The fields that hold a reason, or another error that does. OpenRouter has the provider's error in `metadata.raw`.
_REASONS = """message Message msg error errors detail details error_description error_message errorMessage
    status_msg base_resp originalMessage description fieldViolations metadata raw""".split()  # noqa: SIM905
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


def upstream_error(payload: Any, status: int | None = None, exception: str = "") -> UpstreamError:
    """Return the error in a parsed event or body.

    `status` is its HTTP status, if it had one. `exception` is Bedrock's name for it, which comes in a header.
    """
    report = _Report(codes=[exception] if exception else [])
    report.read(payload)
    status = status or report.status
    kind = _kind_of(report, status)
    if kind == "context_overflow" and status and status >= 500:  # a client would retry it instead of compacting
        status = None
    wording = report.wording or f"the upstream failed: {dump_text(payload) if payload else 'no reason given'}"
    return UpstreamError(wording, kind=kind, status=status, retry_after=report.retry_after)


def http_error(status: int, body: bytes, exception: str = "") -> UpstreamError:
    """Return the error in an HTTP response, whose body may be JSON, HTML or anything else."""
    return upstream_error(_payload_of(status, body), status, exception)


def is_signature_refusal(status: int, body: bytes | str) -> bool:
    """True if the upstream rejected a request because of its signatures, so that a retry without them may succeed."""
    if status not in (400, 404, 422):
        return False
    report = _Report()
    report.read(_payload_of(status, body.encode(errors="replace") if isinstance(body, str) else body))
    return any(map(wordings.SIGNATURE_REFUSAL.search, (report.wording, *report.codes)))


def _payload_of(status: int, body: bytes) -> object:
    try:
        return loads(body)
    except StreamsigError:
        text = body[:_LONGEST_TEXT].decode(errors="replace").strip()
    if text.startswith("<"):
        text = " ".join(_HTML_TAG.sub(" ", text).split())[:300]
    return f"the upstream answered HTTP {status}: {text or 'no body'}"


def _kind_of(report: _Report, status: int | None) -> ErrorKind | None:
    kinds = [kind for code in report.codes if (kind := wordings.kind_of_code(code))]
    kind = next((kind for kind in kinds if kind != "invalid_request"), None)
    if kind is None and status:  # OpenAI labels most errors as invalid requests, and the status says more
        kind = _KIND_OF_STATUS.get(status, "invalid_request" if 400 <= status < 500 else "server")
    elif kind is None and kinds:
        kind = "invalid_request"

    wording = report.wording
    if "quota" in kinds or report.is_daily_limit or wordings.SPENT_QUOTA.search(wording):
        return "quota"
    if kind in (None, "invalid_request", "too_large", "server"):
        if wordings.RATE_LIMIT.search(wording):
            return kind or "rate_limit"
        if wordings.OVERFLOW.search(wording):
            return "context_overflow"
    return kind
