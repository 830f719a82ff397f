"""Responses over a websocket. Each `response.create` is served as an HTTP request, and each event becomes a frame."""

import time
from collections import deque
from collections.abc import Awaitable, Callable, MutableMapping
from contextlib import suppress
from typing import Any, TypeAlias

import anyio
import anyio.to_thread

from streamsig import protocols
from streamsig.errors import RequestError, StreamsigError, excerpt
from streamsig.formats.access import object_at, text_at
from streamsig.formats.jsonio import JSONObject, dumps, load_object, present
from streamsig.formats.sse import OutputReader
from streamsig.gateway.stored.lanes import Lanes, SocketTurn
from streamsig.http.relay import LARGE_BYTES
from streamsig.limits import UNLIMITED, Limits
from streamsig.protocols import ProtocolName
from streamsig.requests.parsing import load_request
from streamsig.streams.context import RECORD_BYTES

Message: TypeAlias = MutableMapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[Message]]
Send: TypeAlias = Callable[[Message], Awaitable[None]]
Serve: TypeAlias = Callable[[Message, Receive, Send, SocketTurn], Awaitable[None]]

DRAIN = "streamsig.drain"
"""The type of the message with which our own server asks a connection to close after its current turn."""
_LIFE_SECONDS = 60 * 60
_LONGEST_LANE = 256
_CLOSE_NORMALLY, _CLOSE_FOR_RESTART = 1000, 1012
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
# These describe the handshake. The beta is the websocket's own, and an upstream is reached over HTTP.
_HANDSHAKE_HEADERS = (b"content-type", b"content-length", b"content-encoding", b"openai-beta")
_NO_STEERING = {
    "type": "invalid_request_error",
    "code": "steering_not_supported",
    "message": "streamsig cannot steer a response; send the input with the next response.create",
}
_TOO_OLD = {
    "type": "invalid_request_error",
    "code": "websocket_connection_limit_reached",
    "message": "The connection has reached its limit of 60 minutes. Open a new one to continue.",
}


class Connection:
    """One accepted websocket. Its turns run one at a time, in order. `timeout` is how long a write may stall."""

    def __init__(
        self, scope: Message, client: ProtocolName, receive: Receive, send: Send, limits: Limits, timeout: float
    ) -> None:
        headers = [(name, value) for name, value in scope["headers"] if name not in _HANDSHAKE_HEADERS]
        headers.append((b"content-type", b"application/json"))
        self._scope = {**scope, "type": "http", "method": "POST", "headers": headers}
        self._client, self._receive, self._send = client, receive, send
        self._limits, self._timeout = limits, timeout
        self._lanes = Lanes(limits)
        self._waiting: deque[tuple[JSONObject | StreamsigError, int]] = deque()  # each request, and its size
        self._waiting_bytes = 0
        self._changed = anyio.Event()
        self._is_draining = False
        self._gone = anyio.Event()

    async def run(self, serve: Serve) -> None:
        deadline = time.monotonic() + _LIFE_SECONDS
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._read)
            while not (self._gone.is_set() or self._is_draining) and time.monotonic() < deadline:
                if self._waiting:
                    await self._serve_next(serve)
                    continue
                with anyio.move_on_after(deadline - time.monotonic()):
                    await self._changed.wait()
            tasks.cancel_scope.cancel()
        if self._gone.is_set():
            return
        if not self._is_draining:
            await self._write({"type": "error", "status": 400, "error": _TOO_OLD})
        code = _CLOSE_FOR_RESTART if self._is_draining else _CLOSE_NORMALLY
        with anyio.fail_after(self._timeout):
            await self._transmit({"type": "websocket.close", "code": code})

    async def _read(self) -> None:
        """Read on during a turn, to notice a disconnect. Pause while a whole request's worth of bytes is waiting."""
        while (message := await self._receive())["type"] != "websocket.disconnect":
            if message["type"] == DRAIN:
                self._is_draining = True
            else:
                await self._take(message.get("bytes") or (message.get("text") or "").encode())
            self._notify()
            while self._waiting_bytes > self._limits.max_request_bytes:
                await self._changed.wait()
        self._gone.set()
        self._notify()

    async def _take(self, data: bytes) -> None:
        request: JSONObject | StreamsigError
        try:
            request = await _sized(len(data), load_request, data, self._limits)
        except StreamsigError as error:
            request = error
        if isinstance(request, dict) and request.get("type") == "response.steer":
            steer = {name: request.get(name) for name in ("previous_response_id", "input")}
            failed = {"type": "response.steer.failed", "sequence_number": 0, "steer": steer, "error": _NO_STEERING}
            await self._write(failed)
        elif not (isinstance(request, dict) and request.get("type") == "response.processed"):
            self._waiting.append((request, RECORD_BYTES + len(data)))
            self._waiting_bytes += RECORD_BYTES + len(data)

    async def _serve_next(self, serve: Serve) -> None:
        request, size = self._waiting.popleft()
        self._waiting_bytes -= size
        self._notify()
        lane, parent = text_at(request, "stream_id"), text_at(request, "previous_response_id")
        is_warm_up = isinstance(request, dict) and request.get("generate") is False
        events = _Events(self._send_frame, lane[:_LONGEST_LANE])
        try:
            bodies = [{"type": "http.request", "body": await _sized(size, dumps, _http_body(request))}]
        except StreamsigError as error:
            body = load_object(protocols.error_body(error, self._client))
            await self._write(present(type="error", status=error.status, **body, stream_id=events.lane or None))
            return
        del request

        async def receive() -> Message:
            if bodies:
                return bodies.pop()
            await self._gone.wait()
            return {"type": "http.disconnect"}

        await serve(self._scope, receive, events.send, SocketTurn(self._lanes, lane, is_warm_up))
        if not events.has_ended:  # the client has gone, or has stopped reading
            self._gone.set()
        if events.has_failed:
            self._lanes.evict(parent)

    async def _write(self, event: JSONObject) -> None:
        """Write an event that belongs to no turn. A client that does not take it in time counts as gone."""
        try:
            with anyio.fail_after(self._timeout):
                await self._send_frame(dumps(event))
        except OSError:
            self._gone.set()

    async def _send_frame(self, data: bytes) -> None:
        await self._transmit({"type": "websocket.send", "text": data.decode(errors="replace")})

    async def _transmit(self, message: Message) -> None:
        try:
            await self._send(message)
        except RuntimeError:  # some versions of uvicorn raise this if the client has just closed
            raise ConnectionAbortedError from None

    def _notify(self) -> None:
        changed, self._changed = self._changed, anyio.Event()
        changed.set()


class _Events:
    """Turns one HTTP response into events with one ending: `error` before the turn has begun, or else a response's."""

    def __init__(self, send_frame: Callable[[bytes], Awaitable[None]], lane: str) -> None:
        self.lane, self._send_frame = lane, send_frame
        self.has_ended = self.has_failed = False
        self._status = 200
        self._headers: dict[str, str] = {}
        self._reader = OutputReader()
        self._response: JSONObject = {}
        self._error: JSONObject = {}
        self._next_number = 0

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._status = message["status"]
            self._headers = {name.decode(): value.decode() for name, value in message["headers"]}
            return
        if self._status == 200:
            for data in self._reader.payloads(message["body"]):
                await self._pass_on(data)
        else:
            self._error = object_at(_parse(message["body"]), "error")
        if not (message.get("more_body") or self.has_ended):
            await self._write(self._failure())

    async def _pass_on(self, data: bytes) -> None:
        event = _parse(data)
        if event.get("type") == "error":  # `response.failed` usually follows, and says the same
            self._error = object_at(event, "error") or {name: event.get(name) for name in ("code", "message", "param")}
        elif event and not self.has_ended:
            self._response = object_at(event, "response") or self._response
            self._next_number = number + 1 if type(number := event.get("sequence_number")) is int else 0
            await self._write(event, data)

    def _failure(self) -> JSONObject:
        code, message = text_at(self._error, "code"), text_at(self._error, "message")
        error = {"code": code or "server_error", "message": message or "the upstream's answer has no ending"}
        if self._response:
            response = self._response | {"status": "failed", "error": error}
            return {"type": "response.failed", "sequence_number": self._next_number, "response": response}
        headers = {name: value for name, value in self._headers.items() if not name.startswith("content-")}
        details = {"type": "server_error"} | self._error | error | {"headers": headers}  # they say when to retry
        return {"type": "error", "status": 502 if self._status == 200 else self._status, "error": details}

    async def _write(self, event: JSONObject, data: bytes = b"") -> None:
        kind = event.get("type")
        await self._send_frame(dumps(event | {"stream_id": self.lane}) if self.lane else data or dumps(event))
        self.has_failed = kind in ("error", "response.failed")
        self.has_ended = self.has_failed or kind in _ENDINGS


def _http_body(request: JSONObject | StreamsigError) -> JSONObject:
    if isinstance(request, StreamsigError):
        raise request
    if request.get("type") != "response.create":
        raise RequestError("type", f"{excerpt(text_at(request, 'type'))} is not served; send response.create")
    lane = request.get("stream_id")
    if not (lane is None or (isinstance(lane, str) and len(lane) <= _LONGEST_LANE)):
        raise RequestError("stream_id", f"must be a string of at most {_LONGEST_LANE} characters")
    if request.get("background"):
        raise RequestError("background", "needs HTTP")
    body = {name: value for name, value in request.items() if name not in ("type", "stream_id", "generate")}
    return body | {"stream": True}


async def _sized(size: int, function: Callable[..., Any], *arguments: object) -> Any:
    """Run large work in a thread, so that other streams keep moving."""
    return await anyio.to_thread.run_sync(function, *arguments) if size > LARGE_BYTES else function(*arguments)


def _parse(data: bytes) -> JSONObject:
    with suppress(StreamsigError):
        return load_object(data, UNLIMITED)
    return {}
