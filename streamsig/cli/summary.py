"""Sums up a run in a few lines, since the log is in a file that nobody may read."""

from collections import Counter
from collections.abc import Iterator

from streamsig.events import Usage
from streamsig.gateway.hooks import Report
from streamsig.gateway.incoming import ENDPOINTS
from streamsig.gateway.request_log import LOSSES, kind_of_loss
from streamsig.notes import Note

_MOST_FALLBACKS, _MOST_LOSSES, _MOST_KINDS = 2, 4, 100
_LONGEST_QUOTE = 200
_LESSER_LOSSES = "setting_dropped", "setting_changed"  # agents cause these in every run, and the log has them


class Summary:
    """An `on_finish` hook."""

    def __init__(self) -> None:
        self._requests = self._failures = 0
        self._usage, self._last_error = Usage(), ""
        self._fallbacks: Counter[str] = Counter()
        self._causes: dict[str, str] = {}
        self._losses: Counter[str] = Counter()
        self._examples: dict[str, Note] = {}

    def __call__(self, report: Report) -> None:
        if not _asks_a_model(report):
            return
        self._requests += 1
        self._usage += report.usage or Usage()
        if report.error:
            self._failures, self._last_error = self._failures + 1, report.error.message
        elif report.upstream and report.upstream.fallback:
            spare = f"{report.model} at {report.upstream.name}"
            self._fallbacks[spare] += 1
            if report.failures and report.failures[0].upstream != report.upstream:
                self._causes[spare] = report.failures[0].error.message
        lost = (note for note in report.notes if note.code in LOSSES and not note.is_routine)
        for kind, note in {kind_of_loss(note): note for note in lost if note.code not in _LESSER_LOSSES}.items():
            if kind in self._examples or len(self._examples) < _MOST_KINDS:
                self._examples[kind] = note
                self._losses[kind] += 1

    def lines(self) -> Iterator[str]:
        if not self._requests:
            return
        usage = self._usage
        cached = f" ({usage.cache_read_tokens:,} from the cache)" if usage.cache_read_tokens else ""
        yield f"{_requests(self._requests)}, {usage.input_tokens:,} tokens in{cached} and {usage.output_tokens:,} out"
        for spare, count in self._fallbacks.most_common(_MOST_FALLBACKS):
            cause = f", last after: {_quoted(self._causes[spare])}" if spare in self._causes else ""
            yield f"{_requests(count)} fell back to {spare}{cause}"
        if self._failures:
            yield f"{_requests(self._failures)} failed, last with: {_quoted(self._last_error)}"
        for kind, count in self._losses.most_common(_MOST_LOSSES):
            note = self._examples[kind]
            yield f"in {_requests(count)}, {LOSSES[note.code]}: {_quoted(f'{note.place}: {note.message}')}"
        if len(self._losses) > _MOST_LOSSES:
            yield "the log has more losses"


def _asks_a_model(report: Report) -> bool:
    """False for a list of models, a count of tokens, and the other calls that an agent can do without."""
    paths = ENDPOINTS[report.request.protocol].paths
    return any(pattern.search(report.request.path) for operation, pattern in paths.items() if operation != "count")


def _requests(count: int) -> str:
    return f"{count:,} request{'s' * (count != 1)}"


def _quoted(words: str) -> str:
    line = " ".join(words.split())
    return line if len(line) <= _LONGEST_QUOTE else f"{line[:_LONGEST_QUOTE]}..."
