"""The hook that writes the log."""

import logging
import re
from collections import Counter, defaultdict
from itertools import islice

from streamsig.errors import excerpt
from streamsig.gateway.hooks import Report
from streamsig.gateway.memory import Memory
from streamsig.notes import Note

log = logging.getLogger("streamsig")

FIELDS = "streamsig"
"""The attribute of a request's log record that holds its fields. One name cannot collide with the host app's own."""

LOSSES = {
    **dict.fromkeys(
        ("signature_missing", "sentinel_added", "signature_dropped"), "the model has lost some of its earlier reasoning"
    ),
    "content_dropped": "content was left out",
    "tool_dropped": "a tool was left out",
    "setting_dropped": "a setting was left out",
    "setting_changed": "a setting was changed",
    "mended": "a refused request was mended",
    "ending": "an answer ended unusually",
}
_QUIET_SECONDS = 24 * 3600  # an agent resends its history, and so the same loss, with every request
_MOST_LOSSES = 10  # that are logged for one request
_PARTICULARS = re.compile(r"\d+|(?<!\w)'[^']*'")  # indexes and ids differ between notes of one loss


class RequestLog:
    """Logs a line for each request, each kind of loss once a day as a warning, and at DEBUG every note."""

    def __init__(self) -> None:
        self._warned: Memory[bool] = Memory(_QUIET_SECONDS)

    def __call__(self, report: Report) -> None:
        if log.isEnabledFor(logging.INFO):
            log.info("%s", _summary(report), extra={FIELDS: _fields(report)})
        if report.notes:
            self._log_notes(report)

    def _log_notes(self, report: Report) -> None:
        losses: defaultdict[str, list[str]] = defaultdict(list)
        for note in islice(filter(lambda note: self._is_new_loss(report, note), report.notes), _MOST_LOSSES):
            losses[LOSSES[note.code]].append(_printable(f"{note.place}: {note.message}"))
        for loss, details in losses.items():
            log.warning("%s: %s (%s)", _name(report), loss, "; ".join(details))
        if log.isEnabledFor(logging.DEBUG):
            for note in report.notes:
                log.debug("%s: %s", _name(report), _printable(str(note)))

    def _is_new_loss(self, report: Report, note: Note) -> bool:
        if note.is_routine or note.code not in LOSSES:
            return False
        key = report.request.protocol, report.model, kind_of_loss(note)
        if self._warned.get(key):
            return False
        self._warned.put(key, True)
        return True


def kind_of_loss(note: Note) -> str:
    """Return a text that is equal for notes that differ only in an index or an id."""
    return _PARTICULARS.sub("", note.code + note.place + note.message)


def _name(report: Report) -> str:
    request = report.request
    if report.upstream is None:
        return f"{request.protocol} {excerpt(request.path[-48:])}"
    return f"{request.protocol}>{report.upstream.protocol} model={excerpt(report.model or '')}"


def _summary(report: Report) -> str:
    fields = [_name(report), f"status={report.status}"]
    if report.upstream:
        usage = report.usage
        fields += [
            f"tokens={usage.input_tokens}+{usage.output_tokens}" if usage else "tokens=none",
            f"notes={_counted(report.notes) if report.notes else 'none'}",
            f"time={report.seconds * 1000:.0f}ms",
            f"upstream={report.upstream.name}",
        ]
    if report.request_id:
        fields.append(f"request_id={report.request_id[:200]}")
    if report.attempts > 1:
        fields.append(f"attempts={report.attempts}")
    if report.error:
        fields.append(f"error={report.error.message!r}"[:400])
    return " ".join(fields)


def _fields(report: Report) -> dict[str, object]:
    usage = report.usage
    return {
        "request_id": report.request_id,
        "upstream": report.upstream.name if report.upstream else None,
        "model": report.model,
        "status": report.status,
        "input_tokens": usage.input_tokens if usage else None,
        "output_tokens": usage.output_tokens if usage else None,
        "seconds": round(report.seconds, 3),
        "error": report.error.kind if report.error else None,
    }


def _counted(notes: list[Note]) -> str:
    codes = Counter("routine" if note.is_routine else note.code for note in notes)
    return ",".join(f"{code}*{count}" for code, count in codes.items())


def _printable(text: str) -> str:
    """A note may quote the name of a client's field, which must not reach a terminal as control characters."""
    return text if text.isprintable() else repr(text)
