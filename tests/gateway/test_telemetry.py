"""What a report holds, and what the log and OpenTelemetry make of it."""

import json
import logging
import re
import sys
from types import SimpleNamespace

import httpx
import pytest
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from streamsig import UsageError
from streamsig.http import Transport, Upstream
from tests.support.gateways import FORMS, STREAMED_REQUESTS, Gateway, fine, refused
from tests.support.streams import Say, Use, chat_chunk, frame, sse, stream

URL = "http://127.0.0.1:9/v1"
MAIN, SPARE = Upstream("chat", URL, name="main"), Upstream("chat", f"{URL}/spare", name="spare", fallback=True)
COUNTS = {"prompt_tokens": 7, "completion_tokens": 3, "prompt_tokens_details": {"cached_tokens": 2}}


def like_openai(request):
    """It streams its counts only if it is asked to."""
    is_asked = json.loads(request.content).get("stream_options", {}).get("include_usage")
    counts = [{"id": "c1", "choices": [], "usage": COUNTS}] if is_asked else []
    chunks = [chat_chunk({"content": "Private answer"}), chat_chunk({}, "length")]
    chunks = [{"id": "c1", "choices": chunk["choices"]} for chunk in chunks]
    return httpx.Response(200, content=sse(*chunks, *counts, "[DONE]"), headers={"x-request-id": "r1"})


@pytest.fixture
def otel(monkeypatch):
    """The global providers can be set only once in a process, so their functions are replaced instead."""
    exporter, reader, tracers = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider(shutdown_on_exit=False)
    tracers.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer", tracers.get_tracer)
    monkeypatch.setattr(metrics, "get_meter", MeterProvider([reader], shutdown_on_exit=False).get_meter)

    def points():
        [resource] = reader.get_metrics_data().resource_metrics
        found = resource.scope_metrics[0].metrics
        return {one.name.removeprefix("gen_ai.client.inference."): one.data.data_points for one in found}

    return SimpleNamespace(spans=exporter.get_finished_spans, points=points)


@pytest.mark.parametrize("client", ["claude", "same"])
@pytest.mark.parametrize("protocol", STREAMED_REQUESTS)
def test_a_report_has_the_ending_and_the_upstreams_ids(protocol, client):
    body = stream(protocol, [Say("Looking."), Use("call_1", "f", {})])
    gateway = Gateway(
        Upstream(protocol, URL), lambda _: httpx.Response(200, content=body, headers={"request-id": "r1"})
    )
    response = gateway.ask(protocol if client == "same" else client)
    [report] = gateway.reports
    assert (report.stop_reason, report.request_id, report.failures) == ("tool_calls", "r1", [])
    assert f'"{report.response_id}"'.encode() in body and response.headers["x-request-id"] == "r1"


def test_failures_hold_what_was_mended_what_was_replaced_and_a_broken_stream():
    answers = [
        refused("Unsupported parameter: 'top_p'"),
        refused("Down.", 503),
        httpx.Response(200, content=frame(chat_chunk({"content": "so far"}))),
    ]
    gateway = Gateway([MAIN, SPARE], lambda _: answers.pop(0))
    gateway.ask(top_p=0.5)
    [report] = gateway.reports
    failures = [(failed.upstream, failed.error.kind) for failed in report.failures]
    assert failures == [(MAIN, "invalid_request"), (MAIN, "overloaded"), (SPARE, "server")]
    assert (report.stop_reason, report.request_id, report.error) == (None, None, report.failures[-1].error)


@pytest.mark.parametrize("has_asked", [True, False])
def test_a_relayed_chat_stream_is_metered_and_its_client_gets_only_what_it_asked_for(has_asked):
    gateway = Gateway(Upstream("chat", api_key="k"), like_openai)
    text = gateway.ask("chat", stream_options={"include_usage": has_asked}).text
    assert gateway.reports[0].usage.input_tokens == 7 and ("prompt_tokens" in text) == has_asked


def test_a_note_says_why_an_unknown_host_was_not_metered():
    unknown, named = (Gateway(Upstream("chat", URL, provider=name), like_openai) for name in (None, "openai"))
    assert unknown.ask("chat").content == named.ask("chat").content
    assert [(note.place, "provider" in note.message) for note in unknown.reports[0].notes] == [("usage", True)]
    assert (named.reports[0].notes, named.reports[0].usage.output_tokens) == ([], 3)


def test_without_a_hook_a_relayed_request_is_untouched():
    gateway = Gateway(Upstream("chat", api_key="k"), like_openai, on_finish=None)
    assert gateway.ask("chat").request.content == gateway.sent[0].content


def test_the_logs_line_names_the_upstream_and_the_request(caplog):
    caplog.set_level(logging.INFO, "streamsig")
    Gateway(MAIN, like_openai).ask()
    [record] = [record for record in caplog.records if record.levelname == "INFO" and record.name == "streamsig"]
    wanted = {
        "request_id": "r1",
        "upstream": "main",
        "model": "m",
        "status": 200,
        "input_tokens": 7,
        "output_tokens": 3,
    }
    assert record.getMessage().endswith(" upstream=main request_id=r1") and wanted.items() <= record.streamsig.items()


@pytest.mark.parametrize("form", FORMS)
def test_a_request_gives_a_span_and_metrics(otel, form):
    upstream = Upstream("chat", provider="xai", model="big", name="paris", api_key="k")
    gateway = Gateway(upstream, like_openai, form, telemetry=True)
    gateway.ask(headers={"traceparent": f"00-{'a' * 32}-{'b' * 16}-01"})
    [span], points = otel.spans(), otel.points()
    labels = {"gen_ai.operation.name": "chat", "gen_ai.provider.name": "x_ai"}
    labels |= {"gen_ai.request.model": "big", "streamsig.upstream": "paris"}
    assert (span.name, span.kind.name, span.status.is_ok) == ("chat big", "CLIENT", True)
    assert (span.context.trace_id, span.parent.span_id) == (int("a" * 32, 16), int("b" * 16, 16))
    assert span.end_time - span.start_time >= int(gateway.reports[0].seconds * 1e9)
    ending = {"gen_ai.response.id": "c1", "gen_ai.response.finish_reasons": ("length",)}
    assert (labels | ending | {"gen_ai.usage.cache_read.input_tokens": 2}).items() <= dict(span.attributes).items()
    for name in ("duration", "time_to_first_chunk"):
        [point] = points.pop(name)
        assert (point.count, point.attributes, point.explicit_bounds[::13]) == (1, labels, (0.01, 81.92))
    counted = {name: point.value for name, [point] in points.items()}
    assert counted == {"usage.input_tokens": 7, "usage.output_tokens": 3, "usage.cache_read.input_tokens": 2}
    assert points["usage.input_tokens"][0].attributes == labels | {"gen_ai.token.modality": "unknown"}


@pytest.mark.parametrize("headers", [{}, {"traceparent": "00-damaged"}])
def test_without_a_traceparent_the_current_span_is_the_parent(otel, headers):
    with trace.get_tracer("app").start_as_current_span("outer") as outer:
        Gateway(MAIN, like_openai, telemetry=True, on_finish=None).ask("chat", headers)
    span = otel.spans()[0]
    assert span.parent == outer.get_span_context() and span.attributes["gen_ai.usage.input_tokens"] == 7


def test_failures_and_losses_are_counted_without_their_words(otel):
    def answer(request):
        return refused("Private prompt: 9 tokens", 402) if "spare" in request.url.path else refused("Private", 429)

    thinking = {"type": "thinking", "thinking": "Private thought", "signature": "UHJpdmF0ZQ=="}
    history = [
        {"role": "user", "content": "Private"},
        {"role": "assistant", "content": [thinking, {"type": "text", "text": "a"}]},
    ]
    gateway = Gateway([MAIN, SPARE], answer, telemetry=True)
    gateway.ask(messages=[*history, history[0]], metadata={"user_id": "Private"})
    [span], points = otel.spans(), otel.points()
    assert (span.status.is_ok, span.attributes["error.type"]) == (False, "rate_limit")
    assert points["duration"][0].attributes["error.type"] == "rate_limit"
    failures = [
        (one.attributes["streamsig.upstream"], one.attributes["error.type"]) for one in points["streamsig.failures"]
    ]
    assert failures == [("main", "rate_limit"), ("spare", "quota")]
    assert [one.attributes["streamsig.note.code"] for one in points["streamsig.notes"]] == ["signature_dropped"]
    assert not re.search("Private|UHJpdmF0ZQ", span.to_json() + repr(points))


def test_a_request_that_reaches_no_upstream_gives_no_span(otel):
    assert Gateway(MAIN, like_openai, telemetry=True).ask(messages=5).status_code == 400 and not otel.spans()


def test_clients_cannot_make_series_without_bound(otel, monkeypatch):
    monkeypatch.setattr("streamsig.gateway.telemetry._MOST_MODELS", 2)
    gateway = Gateway(MAIN, lambda _: fine(), telemetry=True)
    for model in "abcda":
        gateway.ask(model=model)
    counts = {point.attributes["gen_ai.request.model"]: point.count for point in otel.points()["duration"]}
    assert counts == {"a": 2, "b": 1, "_OTHER": 2} and otel.spans()[3].name == "chat d"


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry.metrics", None)
    with pytest.raises(UsageError, match='the extra "otel"'):
        Transport(MAIN, telemetry=True)
