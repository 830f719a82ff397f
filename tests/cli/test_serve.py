"""`streamsig serve`, as real processes on loopback sockets."""

import os
import signal
import socket
import stat
from contextlib import ExitStack
from itertools import cycle

import httpx
import httpx2
import pytest

from streamsig import cli
from tests.support.clients import CLIENTS
from tests.support.http import HELLO
from tests.support.reading import FOLDER, read
from tests.support.streams import MODELS, PAIRS, PROTOCOLS, Say, chat_chunk, frame, stream
from tests.support.upstreams import FakeUpstream, Server, eventually, serve


@pytest.fixture(scope="module")
def replicas(tmp_path_factory):
    """Two proxy processes in front of the same upstreams."""
    folder, fakes = tmp_path_factory.mktemp("replicas"), {}
    with ExitStack() as stack:
        tables = []
        for name in PROTOCOLS:
            server = stack.enter_context(
                Server(behave=lambda h, name=name: h.reply(*fakes[name].answer(h.path, h.body)))
            )
            tables.append(
                f'[[upstream]]\nprotocol = "{name}"\nmatch = "to-{name}"\n'
                f'base_url = "{server.url}"\nmodel = "{MODELS[name]}"\n'
            )
        (folder / "routes.toml").write_text("".join(tables))
        logs = [folder / f"{number}.log" for number in range(2)]
        yield [stack.enter_context(serve("--config", folder / "routes.toml", log=log))[0] for log in logs], fakes, logs


@pytest.mark.parametrize(("upstream", "client"), PAIRS)
def test_a_tool_loop_alternates_between_two_processes(replicas, upstream, client):
    urls, fakes, logs = replicas
    script = [
        [("weather", {"city": "Oslo"}), ("weather", {"city": "Lima"})],
        [("weather", {"city": "Baku"})],
        [("weather", {"city": "Suva"})],
    ]
    fakes[upstream], sdk = FakeUpstream(upstream, script), CLIENTS[client]()
    sdk.say("Hi")
    with httpx2.Client(trust_env=False) as http:
        assert [sdk.step(f"to-{upstream}", url, http) for url, _ in zip(cycle(urls), range(4))] == [*script, []]
    assert (sdk.text, sdk.model, len(fakes[upstream].issued) >= 3) == ("It is sunny.", f"to-{upstream}", True)
    fakes[upstream].assert_every_signature_came_back()
    line = f"{client}>{upstream} model={MODELS[upstream]!r} status=200 tokens=1000+50 notes="
    assert eventually(lambda: [log.read_text().count(line) for log in logs] == [2, 2])


def test_a_get_without_a_websocket_and_an_unknown_model(replicas):
    url = replicas[0][0]
    assert httpx.get(f"{url}/v1/responses").status_code == 426
    assert httpx.post(f"{url}/v1/messages", json=HELLO).json()["error"]["type"] == "not_found_error"


def test_what_is_recorded_can_be_replayed_without_key_or_network(tmp_path):
    raw, folder = stream("claude", [Say("Recorded.")]), tmp_path / "recordings"
    with Server(behave=lambda handler: handler.reply(200, raw, set_cookie="a=b")) as upstream:
        arguments = "--upstream", "claude", "--base-url", upstream.url, "--record", folder
        with serve(*arguments, log=tmp_path / "log", env=os.environ | {"ANTHROPIC_API_KEY": "the-paid-key"}) as (
            url,
            _,
        ):
            headers = {"x-api-key": "the-clients", "cookie": "c=d", "anthropic-beta": "new"}
            assert [httpx.post(f"{url}/v1/messages", json=HELLO, headers=headers).content for _ in range(2)] == [
                raw,
                raw,
            ]
    sent = upstream.seen[1][1]
    assert (sent["x-api-key"], sent["anthropic-beta"], sent["cookie"]) == ("the-paid-key", "new", None)
    files = sorted(folder.iterdir())
    assert [(file.suffix, stat.S_IMODE(file.stat().st_mode)) for file in files] == [(".har", 0o600)] * 2
    with serve("--replay", files[0], FOLDER / "claude/thinking-tools.sse", log=tmp_path / "log") as (
        url,
        _,
    ):
        answers = [httpx.post(f"{url}/v1/chat/completions", json=HELLO | {"stream": False}).json() for _ in range(3)]
    assert [answer["choices"][0]["message"]["content"] for answer in answers] == [
        "Recorded.",
        "Let me check both.",
        "Recorded.",
    ]


@pytest.mark.parametrize(
    ("signals", "drain"), [([signal.SIGTERM], ["--drain", 0.2]), ([signal.SIGINT] * 2, [])], ids=["term", "int-twice"]
)
def test_a_signal_ends_each_stream_with_an_error_event(tmp_path, signals, drain):
    def behave(handler):
        handler.begin()
        handler.chunk(frame(chat_chunk({"content": "so far"})))
        handler.stall()

    with (
        Server(behave=behave) as upstream,
        serve("--upstream", "chat", "--base-url", upstream.url, *drain, log=tmp_path / "log") as (url, process),
        httpx.stream("POST", f"{url}/v1/messages", json=HELLO, timeout=30) as response,
    ):
        for number in signals:
            process.send_signal(number)
            assert eventually(lambda: not is_listening(httpx.URL(url).port))
        seen = read("claude", response.read())
        process.wait(30)
    assert (seen.text, seen.error["message"]) == ("so far", "the proxy is shutting down")
    assert "Traceback" not in (tmp_path / "log").read_text()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_a_busy_port_is_named(capsys):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        assert cli.main(["serve", "--upstream", "Chat", "--base-url", "http://127.0.0.1:9", "--port", str(port)]) == 1
    assert f"cannot listen on 127.0.0.1:{port}" in capsys.readouterr().err
