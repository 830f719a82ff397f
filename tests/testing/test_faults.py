"""`serve --replay` with `--delay` and `--fault`."""

import asyncio
import json

import httpx
import pytest

from streamsig import cli
from streamsig.testing.faults import FaultyProxy
from streamsig.testing.serving import replayed
from tests.support.http import HELLO
from tests.support.reading import FOLDER, read
from tests.support.upstreams import serve

RECORDING = FOLDER / "claude/thinking-tools.sse"
EVENTS = RECORDING.read_bytes().count(b"\n\n")


def messages_of(delay=0, fault=None, kind="http", **fields):
    """Return what the app sends. A client that is left waiting goes away."""
    upstreams, transport = replayed([RECORDING])
    proxy = FaultyProxy(upstreams, transport=transport, delay=delay, fault=fault)
    sent, asked = [], [{"type": "http.request", "body": json.dumps(HELLO | fields).encode()}]

    async def receive():
        while not asked and not (fault == "stall" and len(sent) > EVENTS // 2):
            await asyncio.sleep(0.001)
        return asked.pop() if asked else {"type": "http.disconnect"}

    async def send(message):
        sent.append(message)

    headers = [(b"host", b"localhost"), (b"content-type", b"application/json")]
    scope = {"type": kind, "method": "POST", "path": "/v1/messages", "query_string": b"", "headers": headers}
    asyncio.run(proxy(scope, receive, send))
    return sent


@pytest.mark.parametrize(("fault", "is_ended"), [("cut", True), ("reset", False), ("stall", False)])
def test_a_fault_comes_after_half_of_the_events(fault, is_ended):
    _, *bodies = messages_of(fault=fault)
    got = b"".join(message["body"] for message in bodies)
    assert got.count(b"\n\n") == EVENTS // 2 and not read("claude", got).error
    assert bodies[-1].get("more_body", False) != is_ended
    assert json.loads(messages_of(fault=fault, stream=False)[1]["body"])["stop_reason"] == "tool_use"


@pytest.mark.parametrize(("is_streamed", "waits"), [(True, EVENTS), (False, 1)])
def test_the_delay_comes_before_each_event(monkeypatch, is_streamed, waits):
    async def sleep(seconds):
        slept.append(seconds)

    slept = []
    monkeypatch.setattr("anyio.sleep", sleep)
    assert not messages_of(delay=7, stream=is_streamed)[-1].get("more_body") and slept.count(7) == waits


def test_a_websocket_is_sent_to_http():
    assert messages_of(fault="cut", kind="websocket")[0]["status"] == 426


def test_the_server_breaks_the_connection_without_a_traceback(tmp_path):
    with serve("--replay", RECORDING, "--fault", "reset", log=tmp_path / "log") as (url, _):
        for _ in range(2):
            with pytest.raises(httpx.TransportError):
                httpx.post(f"{url}/v1/messages", json=HELLO)
        assert httpx.get(f"{url}/health").is_success
    assert "Traceback" not in (tmp_path / "log").read_text()


@pytest.mark.parametrize(
    ("options", "saying"),
    [
        (["--upstream", "chat", "--base-url", "http://127.0.0.1:9", "--fault", "cut"], "need --replay"),
        (["--upstream", "chat", "--base-url", "http://127.0.0.1:9", "--delay", "0"], "need --replay"),
        (["--replay", str(RECORDING), "--delay", "-1"], "from 0 up"),
        (["--replay", str(RECORDING), "--delay", "nan"], "from 0 up"),
    ],
)
def test_bad_options_are_named(options, saying, capsys):
    assert cli.main(["serve", "--port", "0", *options]) and saying in capsys.readouterr().err
