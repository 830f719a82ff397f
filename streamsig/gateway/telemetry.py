"""The hook that gives OpenTelemetry a span and metrics for each request. It comes with the extra "otel".

The names follow semantic-conventions-genai 0.1.0, and are spelt out because the Python package's constants are older.
No message of an error or a note is passed on, since it may quote a prompt.
"""

import time
from collections import Counter
from contextlib import suppress
from importlib import import_module

from streamsig.errors import UsageError
from streamsig.gateway.hooks import Report
from streamsig.gateway.upstreams import Upstream, key_owner

_METRIC = "gen_ai.client.inference"
_BUCKETS = [0.01 * 2**step for step in range(14)]
_MOST_MODELS = 1000  # clients choose the names, and each name is a series that stays in memory
_TOKEN_FIELDS = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cache_read.input_tokens": "cache_read_tokens",
    "cache_write.input_tokens": "cache_write_tokens",
    "reasoning.output_tokens": "reasoning_tokens",
}
# The providers that the conventions know by another name than ours.
_PROVIDER_NAMES = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "google": "gcp.gemini",
    "mistral": "mistral_ai",
    "vertex": "gcp.vertex_ai",
    "xai": "x_ai",
}


def check_otel(module: str = "opentelemetry.metrics") -> None:
    with suppress(ImportError):
        import_module(module)
        return
    raise UsageError('telemetry needs the extra "otel": in the checkout, run pip install ".[otel]"')


class Telemetry:
    """It uses the global providers, which may be set before or after it is made."""

    def __init__(self) -> None:
        check_otel()
        from opentelemetry import metrics, trace
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        self._tracer, self._propagator = trace.get_tracer("streamsig"), TraceContextTextMapPropagator()
        meter = metrics.get_meter("streamsig")
        self._duration, self._first_chunk = (
            meter.create_histogram(f"{_METRIC}.{name}", "s", meaning, explicit_bucket_boundaries_advisory=_BUCKETS)
            for name, meaning in (("duration", "Time to the end"), ("time_to_first_chunk", "Time to the first content"))
        )
        self._tokens = {name: meter.create_counter(f"{_METRIC}.usage.{name}", "{token}") for name in _TOKEN_FIELDS}
        self._notes = meter.create_counter("streamsig.notes", "{note}", "What was left out or changed")
        self._failures = meter.create_counter("streamsig.failures", "{attempt}", "Attempts that failed")
        self._models: set[str] = set()

    def __call__(self, report: Report) -> None:
        if report.upstream:
            tokens = {name: getattr(report.usage, field) for name, field in _TOKEN_FIELDS.items() if report.usage}
            self._trace(report, _labels(report.upstream, report.model or ""), tokens)
            self._measure(report, self._metric_labels(report.upstream, report.model or ""), tokens)

    def _metric_labels(self, upstream: Upstream, model: str) -> dict[str, str]:
        if len(self._models) < _MOST_MODELS:
            self._models.add(model)
        return _labels(upstream, model if model in self._models else "_OTHER")

    def _trace(self, report: Report, labels: dict[str, str], tokens: dict[str, int]) -> None:
        from opentelemetry import context, trace

        attributes: dict[str, str | int | list[str]] = {**labels, **_error_label(report)}
        attributes |= {f"gen_ai.usage.{name}": count for name, count in tokens.items()}
        if report.response_id:
            attributes["gen_ai.response.id"] = report.response_id
        if report.stop_reason:
            attributes["gen_ai.response.finish_reasons"] = [report.stop_reason]
        parent = self._propagator.extract(report.request.headers, context.get_current())
        start_time = time.time_ns() - int(report.seconds * 1e9)
        name = f"chat {report.model}"
        span = self._tracer.start_span(name, parent, trace.SpanKind.CLIENT, attributes, start_time=start_time)
        if report.error:
            span.set_status(trace.StatusCode.ERROR)
        span.end()

    def _measure(self, report: Report, labels: dict[str, str], tokens: dict[str, int]) -> None:
        self._duration.record(report.seconds, labels | _error_label(report))
        if report.seconds_to_content is not None:
            self._first_chunk.record(report.seconds_to_content, labels)
        for name, count in tokens.items():
            if count > 0:
                self._tokens[name].add(count, labels | {"gen_ai.token.modality": "unknown"})
        for code, count in Counter(note.code for note in report.notes if not note.is_routine).items():
            self._notes.add(count, labels | {"streamsig.note.code": code})
        for failed in report.failures:
            self._failures.add(
                1, self._metric_labels(failed.upstream, failed.model or "") | {"error.type": failed.error.kind}
            )


def _labels(upstream: Upstream, model: str) -> dict[str, str]:
    provider = key_owner(upstream).name
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": _PROVIDER_NAMES.get(provider, provider),
        "gen_ai.request.model": model,
        "streamsig.upstream": upstream.name,
    }


def _error_label(report: Report) -> dict[str, str]:
    return {"error.type": report.error.kind} if report.error else {}
