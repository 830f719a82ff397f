"""Responses over a websocket."""

import json
import signal
import threading
from contextlib import contextmanager
from unittest.mock import Mock

import anyio
import httpx
import pytest
from starlette.testclient import TestClient, WebSocketDenialResponse
from starlette.websockets import WebSocketDisconnect
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from streamsig import Limits
from streamsig.http import Proxy, server, websocket
from tests.support.gateways import refused
from tests.support.stores import Drawer, answering, upstream
from tests.support.streams import Say, events, sse, stream
from tests.support.upstreams import Server, eventually, serve

ENDINGS = ("response.completed", "response.incomplete", "response.failed", "error")


class Line:
    """A proxy, and one connection to it at a time."""

    def __init__(self, protocol="chat", answer=None, backend="asyncio", **settings):
        self.sent, self.reports, self.answer = [], [], answer or answering(protocol)
        mock = httpx.MockTransport(lambda request: self.sent.append(request) or self.answer(request))
        settings = {"store": None, "on_finish": self.reports.append} | settings
        self.http = TestClient(
            Proxy(upstream(protocol), transport=mock, **settings), "http://localhost", backend=backend
        )

    @contextmanager
    def open(self, path="/v1/responses", **headers):
        with self.http.websocket_connect(f"ws://localhost{path}", headers=headers) as self.socket:
            yield self

    def create(self, given, after=None, **fields):
        previous = {"previous_response_id": after["response"]["id"]} if after else {}
        self.socket.send_json(
            {"type": "response.create", "model": "m", "store": False, "input": given} | previous | fields
        )

    def read(self):
        self.events = [self.socket.receive_json()]
        while self.events[-1]["type"] not in ENDINGS:
            self.events.append(self.socket.receive_json())
        return self.events[-1]

    def turn(self, *arguments, **fields):
        self.create(*arguments, **fields)
        return self.read()

    @property
    def seen(self):
        return [message["content"] for message in json.loads(self.sent[-1].content)["messages"]]


def is_gone(event):
    return (event["type"], event.get("status"), event["error"]["code"]) == ("error", 400, "previous_response_not_found")


def test_turns_chain_in_order_without_a_store(anyio_backend):
    with Line(backend=anyio_backend).open() as line:
        first = line.turn("one", stream=True)
        line.create("two", first)
        line.create("other")
        second, _ = line.read(), line.read()
        assert second["response"]["previous_response_id"] == first["response"]["id"] and not second["response"]["store"]
        assert [len(json.loads(request.content)["messages"]) for request in line.sent] == [1, 3, 1]
        assert is_gone(line.turn("three", second))  # the lane holds only its last answer
    assert [report.status for report in line.reports] == [200, 200, 200, 400]


def test_each_lane_holds_its_own_answer_and_marks_its_events():
    with Line().open() as line:
        main, side = line.turn("main"), line.turn("side", stream_id='a "lane"')
        assert {event.get("stream_id") for event in line.events} == {'a "lane"'} and "stream_id" not in main
        line.turn("fork", main, stream_id="third")
        assert line.seen == ["main", "Fine.", "fork"]
        line.turn("more", side)
        assert line.seen == ["side", "Fine.", "more"]
        assert line.turn("more", main, stream_id="late")["stream_id"] == "late" and is_gone(line.events[0])


def test_lanes_stay_within_the_limit():
    with Line(limits=Limits(max_held_bytes=10_000)).open() as line:
        answers = [line.turn("x" * 3000, stream_id=lane) for lane in "abcd"]
        assert is_gone(line.turn("more", answers[0])) and line.turn("more", answers[3])["type"] == "response.completed"


def test_a_vendor_is_sent_the_whole_history_and_nothing_of_the_socket():
    with Line("responses", answering("responses", stores=True)).open(
        **{"openai-beta": "responses_websockets=1"}
    ) as line:
        line.turn("two", line.turn("one", store=True), stream_id="a", generate=True)
    body = json.loads(line.sent[-1].content)
    assert (sorted(body), len(body["input"])) == (["input", "model", "store", "stream"], 3)
    assert "openai-beta" not in line.sent[-1].headers


def test_only_what_the_client_lets_us_store_outlives_the_connection():
    line = Line(store=(store := Drawer()))
    with line.open():
        first = line.turn("one")
        assert store.calls == []
        third = line.turn("three", line.turn("two", first, store=True), store=True)
    with line.open():
        assert is_gone(line.turn("more", first))
        line.turn("more", third)
        assert line.seen[::2] == ["one", "two", "three", "more"]
    assert sum(b'"one"' in value for value in store.values.values()) == 1


def test_a_warm_up_is_answered_here_and_its_input_is_kept():
    with Line().open() as line:
        warm = line.turn("one", generate=False, instructions="Be brief.")
        assert [event["type"] for event in line.events] == ["response.created", "response.completed"]
        assert (warm["response"]["output"], warm["response"]["instructions"], line.sent) == ([], "Be brief.", [])
        line.turn([], warm)
        assert line.seen == ["one"]


OPENING = events("responses", [Say("Fine.")])[:4]
ERROR = {"type": "error", "code": "server_error", "message": "It broke."}


@pytest.mark.parametrize(
    ("protocol", "answer", "ending"),
    [
        ("chat", refused("It broke.", 429, **{"retry-after": "7"}), "error"),
        ("responses", httpx.Response(200, content=sse(ERROR)), "error"),
        ("responses", httpx.Response(200, content=sse(*OPENING, ERROR)), "response.failed"),
        (
            "chat",
            httpx.Response(200, content=sse(events("chat", [Say("Fine.")])[1], {"error": ERROR})),
            "response.failed",
        ),
    ],
)
def test_a_failed_turn_has_one_ending_and_evicts_its_parent(protocol, answer, ending):
    with Line(protocol).open() as line:
        first = line.turn("one")
        line.answer = lambda _: answer
        failed = line.turn("two", first)
        assert (failed["type"], failed.get("response", failed)["error"]["message"]) == (ending, "It broke.")
        assert (len(line.events) == 1) == (ending == "error")
        if answer.status_code == 429:
            assert (failed["status"], failed["error"]["headers"]["retry-after"]) == (429, "7")
        assert is_gone(line.turn("two", first)) and len(line.events) == 1


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("{not JSON", 400),
        ("[]", 400),
        ('{"type": "session.update"}', 400),
        ('{"type": "response.create", "stream_id": 7}', 400),
        ('{"type": "response.create", "background": true}', 400),
        ('{"type": "response.create", "model": "m", "input": 7}', 400),
        ('{"type": "response.create", "input": "%s"}' % ("x" * 2000), 413),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_bad_message_gets_an_error_and_the_socket_stays_open(text, status):
    with Line(limits=Limits(max_request_bytes=1000)).open() as line:
        line.socket.send_text(text)
        line.socket.send_json({"type": "response.processed", "response_id": "resp_1"})
        error = line.read()
        assert (error["type"], error["status"]) == ("error", status) and error["error"]["code"]
        assert line.turn("one")["type"] == "response.completed"


def stalling(_request):
    async def chunks():
        yield sse(*events("chat", [Say("So far.")])[:2])
        await anyio.sleep_forever()

    return httpx.Response(200, content=chunks())


def test_steering_is_refused_during_a_turn_and_leaving_ends_that_turn():
    line = Line(answer=stalling, store=Drawer())
    with line.open():
        line.create("one", store=True)
        created = line.socket.receive_json()["response"]
        line.socket.send_json({"type": "response.steer", "previous_response_id": created["id"], "input": "Stop."})
        while (event := line.socket.receive_json())["type"] != "response.steer.failed":
            assert event["type"] not in ENDINGS
        assert (event["error"]["code"], event["steer"]["input"]) == ("steering_not_supported", "Stop.")
        line.socket.close()
        assert eventually(lambda: line.reports) and line.reports[0].status == 499
    assert line.http.get(f"/v1/responses/{created['id']}").json()["status"] == "cancelled"


def test_an_old_connection_is_told_to_connect_again(monkeypatch):
    monkeypatch.setattr(websocket, "_LIFE_SECONDS", 0.01)
    with Line().open() as line:
        assert line.read()["error"]["code"] == "websocket_connection_limit_reached"
        with pytest.raises(WebSocketDisconnect):
            line.read()


@pytest.mark.parametrize(
    ("settings", "options", "status"),
    [({"token": "secret"}, {}, 401), ({}, {"origin": "https://page.test"}, 403), ({}, {"path": "/v1/messages"}, 404)],
)
def test_the_handshake_is_guarded_and_reported(settings, options, status):
    line = Line(**settings)
    with pytest.raises(WebSocketDenialResponse) as denied, line.open(**options):
        pass
    assert denied.value.status_code == line.reports[0].status == status


def test_a_revoked_key_stops_working_on_an_open_connection():
    keys = {"key-of-ann"}
    with Line(token=lambda request: request.key in keys).open(authorization="Bearer key-of-ann") as line:
        assert line.turn("one")["type"] == "response.completed"
        keys.clear()
        assert line.turn("two")["status"] == 401


def test_the_check_for_stalled_connections_leaves_an_idle_websocket_alone():
    idle, closing = (
        Mock(spec=["transport"], **{"transport.is_closing.return_value": is_it}) for is_it in (False, True)
    )
    check = server._StallCheck([idle, closing])
    anyio.run(check)
    anyio.run(check)
    assert (idle.transport.abort.called, closing.transport.abort.called) == (False, True)


def test_the_server_takes_a_large_frame_and_lets_a_turn_end_at_a_shutdown(tmp_path):
    """It also shows that `WebSocketProtocol` still finds the members of uvicorn's that it uses."""
    may_end = threading.Event()

    def behave(handler):
        if b"slow" in handler.body:
            may_end.wait(20)
        handler.reply(200, stream("chat", [Say("Fine.")]))

    with (
        Server(behave=behave) as vendor,
        serve("--upstream=chat", "--base-url", vendor.url, log=tmp_path / "log") as (url, process),
        connect(f"{url.replace('http', 'ws')}/v1/responses", proxy=None) as busy,
        connect(f"{url.replace('http', 'ws')}/v1/responses", proxy=None) as idle,
    ):
        idle.send('{"type": "large"' + " " * 17_000_000 + "}")
        assert json.loads(idle.recv(20))["status"] == 400
        busy.send('{"type": "response.create", "model": "m", "input": "slow"}')
        assert eventually(lambda: vendor.seen)
        process.send_signal(signal.SIGTERM)
        with pytest.raises(ConnectionClosed, match="1012"):
            idle.recv(20)
        may_end.set()
        assert next(kind for text in busy if (kind := json.loads(text)["type"]) in ENDINGS) == "response.completed"
    assert "Traceback" not in (tmp_path / "log").read_text()
