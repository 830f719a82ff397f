"""Note the unknown fields of one stream, and learn to skip them."""

from collections.abc import Callable
from typing import Any

from streamsig.errors import excerpt
from streamsig.formats.unread import UnreadField, parser_that_skips
from streamsig.streams.context import Context

_MOST_NOTED = 1000
_MOST_SKIPPED = 24
_LONGEST_SKIPPED_NAME = 64
_METADATA = """object created created_at createTime system_fingerprint service_tier provider obfuscation nonce
    logprobs token_ids prompt_token_ids prompt_logprobs prompt_text matched_stop stop_reason stop_sequence stop_details
    seed channel request_id requestId trace_id traceId metadata modelStatus timings time_info sla_metrics perf_metrics
    content_filter_results content_filter_offsets prompt_filter_results moderation copilot_usage output_sensitive_type
    context_management container amazon-bedrock-invocationMetrics"""
_HOLD_NO_OUTPUT = frozenset(_METADATA.split())


class UnreadFields:
    """An event with an unknown field takes eight times as long, and many hosts add theirs to every event."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._noted: set[str] = set()
        self._skipped: frozenset[UnreadField] = frozenset()

    def add(self, field: UnreadField) -> None:
        if field.name in _HOLD_NO_OUTPUT:
            field = field._replace(has_content=True)  # so that any value is skipped
        elif field.has_content:
            self.note(field.name)
        if len(self._skipped) < _MOST_SKIPPED and len(field.name) <= _LONGEST_SKIPPED_NAME:
            self._skipped |= {field}

    def note(self, field_name: str) -> None:
        if (name := excerpt(field_name)) not in self._noted and len(self._noted) < _MOST_NOTED:
            self._noted.add(name)
            self._context.note("content_dropped", "fields", f"{name} has no counterpart in other protocols")

    def parser(self, shape: Any) -> Callable[[bytes], Any]:
        """Return a parser of `shape` that accepts the fields which have been added."""
        return parser_that_skips(shape, self._skipped).decode
