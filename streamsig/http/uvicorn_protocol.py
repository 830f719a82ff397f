"""uvicorn's protocols, with a limit on headers, support for upgrade offers, and a gentle end for websockets."""

import re
from collections.abc import Callable
from typing import Any

from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from streamsig.http.proxy import SHORTCUTS
from streamsig.http.timers import do_nothing
from streamsig.http.websocket import DRAIN

_LONGEST_HEAD = 64 * 1024  # as in h11
_UPGRADE = re.compile(rb"\nupgrade:", re.I)


class HttpProtocol(HttpToolsProtocol):
    """httptools collects headers without limit, and drops the body of a request that offers an upgrade.

    Java's HTTP client offers one, to HTTP/2, unless it is told not to.
    """

    _is_between_requests = True
    _pending_bytes = 0  # how many have come since the parser last finished a head or a piece of a body
    _on_disconnect: Callable[[], object] = staticmethod(do_nothing)

    def data_received(self, data: bytes) -> None:
        is_idle = self._is_between_requests and (self.cycle is None or self.cycle.response_complete)
        if is_idle and _UPGRADE.search(data, 0, data.find(b"\r\n\r\n")):
            self._hand_over_to_h11(data)
            return
        self._is_between_requests = False
        self._pending_bytes += len(data)
        super().data_received(data)
        if self._pending_bytes > _LONGEST_HEAD and not self.transport.is_closing():
            self.send_400_response("The request's headers are too large.")

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._on_disconnect()

    def call_on_disconnect(self, action: Callable[[], object]) -> None:
        """Spare the app a task that only waits for the client to leave, which is a twentieth of a small request."""
        self._on_disconnect = action
        if self.transport.is_closing():
            action()
        else:
            self.flow.resume_reading()  # a large body pauses it, and only a read shows that the client has left

    def write_chunk(self, data: bytes) -> bool:
        """Spare each event four coroutines, which are a twentieth of its cost."""
        # If the client has pipelined a further request, the cycle is that one's, and has no encoding yet.
        if not (data and self.cycle.chunked_encoding) or self.flow.write_paused or self.transport.is_closing():
            return False
        self.transport.write(b"%x\r\n%b\r\n" % (len(data), data))
        return True

    def on_response_complete(self) -> None:
        self._on_disconnect = do_nothing
        super().on_response_complete()

    def on_headers_complete(self) -> None:
        self._pending_bytes = 0
        extensions: Any = {SHORTCUTS: self}
        self.scope["extensions"] = extensions
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._pending_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._is_between_requests = True
        super().on_message_complete()

    def _hand_over_to_h11(self, data: bytes) -> None:
        if self.timeout_keep_alive_task:
            self.timeout_keep_alive_task.cancel()
        self.connections.discard(self)
        protocol = H11Protocol(self.config, self.server_state, self.app_state)
        protocol.connection_made(self.transport)
        self.transport.set_protocol(protocol)
        protocol.data_received(data)


class WebSocketProtocol(WebSocketsSansIOProtocol):
    """uvicorn closes a websocket as soon as a shutdown begins. This lets a turn end first, as a request may."""

    def shutdown(self) -> None:
        if self.handshake_complete and not self.close_sent:
            message: Any = {"type": DRAIN}
            self.queue.put_nowait(message)
        else:
            super().shutdown()
