"""Where `serve` sends its log and its telemetry."""

import json
import logging
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from streamsig.errors import UsageError
from streamsig.gateway.request_log import FIELDS
from streamsig.gateway.telemetry import check_otel

log = logging.getLogger("streamsig")

_FLUSH_SECONDS = 3.0  # after the usual 25 seconds of draining, this still ends within the 30 that Kubernetes allows


def start_logging(as_json: bool, is_verbose: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JSONFormatter() if as_json else logging.Formatter("%(asctime)s %(message)s"))
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False  # the formats show none of these
    logging._srcfile = None  # nor the caller; the Logging HOWTO recommends this, under "Optimization"
    logging.getLogger("streamsig").setLevel(logging.DEBUG if is_verbose else logging.INFO)


class _JSONFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        created = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": created, "level": record.levelname.lower(), "message": record.getMessage()}
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line | getattr(record, FIELDS, {}))


def check_exporters() -> None:
    """Raise if the extra is missing, or if the variables ask for something that `exporting` would not do."""
    check_otel("opentelemetry.exporter.otlp.proto.http.trace_exporter")
    for signal in ("TRACES", "METRICS"):
        if (exporter := _variable(f"OTEL_{signal}_EXPORTER")) not in ("", "otlp", "none"):
            raise UsageError(f"--otel exports by OTLP: OTEL_{signal}_EXPORTER must be otlp or none")
        protocol = _variable(f"OTEL_EXPORTER_OTLP_{signal}_PROTOCOL") or _variable("OTEL_EXPORTER_OTLP_PROTOCOL")
        if exporter != "none" and protocol not in ("", "http/protobuf"):
            raise UsageError("--otel exports over HTTP: OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf")


@contextmanager
def exporting() -> Iterator[None]:
    """Set up this process's global providers, and flush them at the end. A worker must call this after its fork."""
    from opentelemetry import metrics, trace
    from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    given = OTELResourceDetector().detect().attributes
    # Workers that shared an id would overwrite each other's counters.
    given_id = given.get("service.instance.id")
    instance = f"{given_id!s}-{os.getpid()}" if given_id else str(uuid.uuid4())
    resource = Resource.create({"service.name": "streamsig", **given, "service.instance.id": instance})
    shutdowns: list[Callable[[], object]] = []
    if _variable("OTEL_METRICS_EXPORTER") != "none":
        meters = MeterProvider([PeriodicExportingMetricReader(OTLPMetricExporter())], resource, shutdown_on_exit=False)
        metrics.set_meter_provider(meters)
        shutdowns.append(meters.shutdown)
    if _variable("OTEL_TRACES_EXPORTER") != "none":
        os.environ.setdefault("OTEL_BSP_MAX_QUEUE_SIZE", "16384")  # thousands of streams can end in one second
        tracers = TracerProvider(resource=resource, shutdown_on_exit=False)
        tracers.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        trace.set_tracer_provider(tracers)
        shutdowns.append(tracers.shutdown)
    try:
        yield
    finally:
        _flush(shutdowns)


def _flush(shutdowns: list[Callable[[], object]]) -> None:
    """An exporter retries for longer than a platform waits, so each runs in a thread that may be left behind."""
    threads = [threading.Thread(target=shutdown, daemon=True) for shutdown in shutdowns]
    deadline = time.monotonic() + _FLUSH_SECONDS
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(deadline - time.monotonic())
    if any(thread.is_alive() for thread in threads):
        log.warning("the last telemetry is lost, because the collector did not take it in %g seconds", _FLUSH_SECONDS)


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip().lower()
