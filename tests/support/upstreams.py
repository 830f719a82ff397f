"""Fake upstreams that issue signatures, and reject what the real ones would."""

import json
import socket
import struct
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

from tests.support import rules, signatures, streams
from tests.support.streams import Say, Think, Use

REFUSALS = {
    "claude": "messages.1.content.0: Invalid `signature` in `thinking` block",
    "gemini": "Corrupted thought signature.",
    "interactions": "Corrupted thought signature.",
    "responses": "The encrypted content for item rs_1 could not be verified.",
    "chat": "Provider returned error: invalid signature in reasoning_details",
}


class FakeUpstream:
    """Each answer makes the next list of calls in `script`. When the script runs out, the answer is only text."""

    def __init__(self, protocol, script=()):
        self.protocol, self.script = protocol, list(script)
        self.issued = {}  # signature: its text
        self.requests, self.returned, self.refusals = [], [], []

    def answer(self, path, raw):
        body = json.loads(raw)
        if path.endswith(("count_tokens", "input_tokens", ":countTokens")):
            self.requests.append(body)
            return 200, json.dumps({"totalTokens" if self.protocol == "gemini" else "input_tokens": 42}).encode()
        try:
            signed = rules.CHECKS[self.protocol](body)
            for signature, text in signed:
                rules.require(
                    signature in self.issued and text in (None, self.issued[signature]), REFUSALS[self.protocol]
                )
        except rules.RefusedError as refusal:
            self.refusals.append(str(refusal))
            return 400, json.dumps({"error": {"type": "invalid_request_error", "message": str(refusal)}}).encode()
        self.requests.append(body)
        self.returned.append(([signature for signature, _ in signed], list(self.issued)))
        blocks = self._turn()
        if body.get("stream") or "streamGenerateContent" in path:
            return 200, streams.stream(self.protocol, blocks)
        return 200, json.dumps(streams.whole(self.protocol, blocks)).encode()

    def handle(self, request):
        status, body = self.answer(request.url.path, request.content)
        return httpx.Response(status, content=body)

    def assert_every_signature_came_back(self):
        assert self.refusals == []
        assert [sent for sent, _ in self.returned] == [issued for _, issued in self.returned]

    def _turn(self):
        number = f"{self.protocol}{len(self.requests)}"
        calls = [Use(f"call_{number}_{n}", *call) for n, call in enumerate(self.script.pop(0) if self.script else ())]
        thought = Think(f" Step {number}: é😀\n")
        if self.protocol != "gemini" or calls:
            signed = calls[0] if self.protocol == "gemini" else thought
            signed.signature = signatures.ISSUE[self.protocol](f"{id(self)}{number}")
            self.issued[signed.signature] = thought.text
        return [thought, Say("Looking." if calls else "It is sunny."), *calls]


class Server(ThreadingHTTPServer):
    """An HTTP server on a free loopback port. It answers as `upstream` does, or calls `behave` with the handler."""

    daemon_threads = True
    request_queue_size = 64

    def __init__(self, upstream=None, behave=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.behave = behave or (
            lambda handler: handler.reply(*upstream.answer(handler.path.partition("?")[0], handler.body))
        )
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.seen, self.connections = [], set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.respond_to(self.rfile.read(int(self.headers["content-length"])))

    def respond_to(self, body):
        self.body = body
        self.close_connection = True
        self.server.seen.append((self.path, self.headers))
        self.server.connections.add(self)
        with suppress(ConnectionError):
            self.server.behave(self)
        self.server.connections.discard(self)

    def begin(self, status=200, **headers):
        self.send_response(status)
        for name, value in (headers | {"transfer-encoding": "chunked", "connection": "close"}).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def chunk(self, data):
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def reply(self, status, body, **headers):
        self.begin(status, **headers)
        self.chunk(body)
        if body:
            self.chunk(b"")

    def stall(self):
        """Block until the other side closes the connection."""
        self.connection.settimeout(20)
        self.rfile.read(1)

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.connection.close()

    def log_message(self, *arguments):
        pass


def eventually(condition):
    for _ in range(1000):
        if condition():
            return True
        time.sleep(0.01)
    return False


@contextmanager
def serve(*arguments, log, env=None):
    """Start `streamsig serve`, logging to the file `log`. Yield its URL and the process."""
    with open(log, "w") as file:
        process = subprocess.Popen(
            [sys.executable, "-m", "streamsig", "serve", "--port", "0", *map(str, arguments)], stderr=file, env=env
        )
    try:
        assert eventually(lambda: "\n" in log.read_text() or process.poll() is not None)
        assert "listening on " in log.read_text(), log.read_text()
        yield log.read_text().split("listening on ")[1].split()[0], process
    finally:
        process.terminate()
        process.wait(20)
