"""`streamsig serve` as an operator runs it: signals, the JSON log and telemetry."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
from argparse import ArgumentParser
from contextlib import ExitStack, suppress

import httpx
import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

from streamsig import UsageError, cli
from streamsig.cli import monitoring, serve
from streamsig.http import Proxy, Upstream
from tests.support.gateways import fine
from tests.support.http import HELLO, call_proxy
from tests.support.reading import read
from tests.support.streams import Say, chat_chunk, frame, stream
from tests.support.upstreams import Server, eventually


@pytest.mark.skipif(sys.platform != "linux", reason="it needs workers and SIGHUP")
def test_workers_reload_drain_and_flush(tmp_path):
    release, exports, log, routes = threading.Event(), [], tmp_path / "log", tmp_path / "routes.toml"

    def behave(handler):
        if not handler.path.endswith("completions"):
            exports.append((handler.path, handler.body))
            handler.reply(200, b"")
            return
        handler.begin(x_request_id="r1")
        handler.chunk(frame(chat_chunk({"content": json.loads(handler.body)["model"]})))
        if b"Hold" in handler.body:
            release.wait(30)
        handler.chunk(stream("chat", [Say(" ends")]))

    def route(lines):
        routes.write_text(f'[[upstream]]\nprotocol = "chat"\nname = "cellar"\nbase_url = "${{PEER}}"\n{lines}')

    def reload(lines, saying):
        route(lines)
        process.send_signal(signal.SIGHUP)
        assert eventually(lambda: log.read_text().count(saying) == 2), log.read_text()

    def is_refused():
        with suppress(httpx.TransportError):
            return not client.get("/health", headers={"connection": "close"})
        return True

    with ExitStack() as stack:
        peer = stack.enter_context(Server(behave=behave))
        route('model = "old"')
        options = f"--config {routes} --port 0 --workers 2 --log-format json --otel".split()
        variables = {"PEER": peer.url, "OTEL_EXPORTER_OTLP_ENDPOINT": peer.url, "NO_PROXY": "*"}
        variables["OTEL_RESOURCE_ATTRIBUTES"] = "service.instance.id=pod"
        command = [sys.executable, "-m", "streamsig", "serve", *options]
        process = subprocess.Popen(command, stderr=stack.enter_context(log.open("w")), env=os.environ | variables)
        stack.callback(lambda: (process.kill(), process.wait(), release.set()))
        assert eventually(lambda: "\n" in log.read_text())
        client = stack.enter_context(
            httpx.Client(base_url=re.search(r"http://[\d.:]+", log.read_text())[0], timeout=30)
        )
        held = stack.enter_context(client.stream("POST", "/v1/messages", json=HELLO | {"system": "Hold"}))

        reload('model = "new"', "reloaded the routing file")
        reload('model = "bad"\nkey_env = "UNSET_KEY"', "set UNSET_KEY")
        assert read("claude", client.post("/v1/messages", json=HELLO).content).text == "new ends"
        process.terminate()
        assert eventually(is_refused)
        release.set()
        seen = read("claude", held.read())
        assert (seen.text, seen.error, process.wait(30)) == ("old ends", None, 0)

    lines = [json.loads(line) for line in log.read_text().splitlines()]
    assert all(list(line)[:3] == ["time", "level", "message"] for line in lines)
    requests = [(line["model"], line["upstream"], line["request_id"]) for line in lines if "status" in line]
    assert requests == [("new", "cellar", "r1"), ("old", "cellar", "r1")]
    spans = b"".join(body for path, body in exports if path == "/v1/traces")
    assert spans.count(b"chat old") == spans.count(b"chat new") == 1
    measured = [ExportMetricsServiceRequest.FromString(body) for path, body in exports if path == "/v1/metrics"]
    resources = [str(export.resource_metrics[0].resource) for export in measured]
    assert resources and all('"streamsig"' in resource for resource in resources)
    assert len({re.search(r'"pod-\d+"', resource)[0] for resource in resources}) == len(resources)


def test_a_collector_that_is_down_delays_neither_the_exit_nor_the_other_export(monkeypatch, caplog):
    monkeypatch.setattr(monitoring, "_FLUSH_SECONDS", 0.05)
    is_up, flushed = threading.Event(), threading.Event()
    monitoring._flush([lambda: is_up.wait(20), flushed.set])
    assert "the last telemetry is lost" in caplog.text and flushed.wait(20)
    is_up.set()


def test_a_reload_changes_upstreams_and_traits_or_nothing():
    sent = []
    mock = httpx.MockTransport(lambda request: sent.append(json.loads(request.content)) or fine())
    proxy = Proxy(Upstream("chat", model="old"), transport=mock)
    proxy.reload(Upstream("chat", model="new"), traits={"new": {"max_output_tokens": 5}})
    with pytest.raises(UsageError, match="no_such_trait"):
        proxy.reload(Upstream("chat", model="bad"), traits={"*": {"no_such_trait": 1}})
    call_proxy(proxy, json=HELLO)
    assert sent[0]["model"] == "new" and 5 in sent[0].values()


def test_a_reload_finds_an_upstream_without_a_url():
    with pytest.raises(UsageError, match="needs your own URL"):
        Proxy(Upstream("chat", api_key="k")).reload(Upstream("chat", provider="azure", api_key="k"))


@pytest.mark.parametrize(("had_terminal", "signals"), [(True, [signal.SIGTERM]), (False, [])])
def test_without_a_file_sighup_stops_only_a_proxy_whose_terminal_has_closed(monkeypatch, had_terminal, signals):
    sent = []
    monkeypatch.setattr(os, "kill", lambda _pid, number: sent.append(number))
    monkeypatch.setattr(os, "isatty", lambda _: False)
    serve._hang_up(had_terminal)
    assert sent == signals


def test_effort_is_for_each_upstream_that_has_none(tmp_path):
    (tmp_path / "r.toml").write_text('[[upstream]]\nprotocol = "chat"\neffort = "low"\n[[upstream]]\nprotocol = "chat"')
    parser = ArgumentParser()
    serve.add_arguments(parser)
    for source, efforts in ((f"--config {tmp_path / 'r.toml'}", ["low", "high"]), ("--upstream chat", ["high"])):
        options = parser.parse_args(f"{source} --effort High".split())
        assert [upstream.effort for upstream in serve.source_of(options).config.upstreams] == efforts


@pytest.mark.parametrize(
    ("option", "variable", "saying"),
    [
        ("--drain=-1", "", "--drain must be"),
        ("--drain=nan", "", "--drain must be"),
        ("--otel", "OTEL_EXPORTER_OTLP_PROTOCOL", "must be http/protobuf"),
        ("--otel", "OTEL_METRICS_EXPORTER", "OTEL_METRICS_EXPORTER must be otlp or none"),
    ],
)
def test_a_start_that_cannot_work_is_named(monkeypatch, capsys, option, variable, saying):
    monkeypatch.setenv(variable or "UNUSED", "grpc")
    assert cli.main(["serve", "--upstream", "chat", option]) == 1 and saying in capsys.readouterr().err


def test_a_failed_start_and_a_traceback_are_each_one_line_of_json(monkeypatch, capsys):
    monkeypatch.setattr("logging.root.handlers", [])
    assert cli.main(["serve", "--log-format", "json", "--config", "no\nsuch.toml"]) == 1
    serve.log.error("a hook raised", exc_info=ValueError("two\nlines"))
    start, fault = map(json.loads, capsys.readouterr().err.splitlines())
    assert start["level"] == "error" and "such.toml" in start["message"]
    assert fault["exception"] == "ValueError: two\nlines"
