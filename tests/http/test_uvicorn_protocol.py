"""`HttpProtocol` extends an undocumented class of uvicorn. These tests fail if a member that it uses goes away."""

import asyncio
import inspect
import re
from unittest.mock import Mock

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from streamsig.http.uvicorn_protocol import HttpProtocol


async def app(scope, receive, send):
    await send({"type": "http.response.start", "status": 204})
    await send({"type": "http.response.body"})


def connected(protocol_class, state):
    protocol = protocol_class(uvicorn.Config(app, ws="none", log_config=None), state, {})
    protocol.connection_made(Mock(is_closing=lambda: False, get_extra_info=lambda name, default=None: default))
    return protocol


def test_uvicorn_has_every_member_that_is_overridden_or_read():
    async def members():
        return set(dir(connected(HttpToolsProtocol, ServerState())))

    used = set(re.findall(r"(?:self\.|def )([a-z]\w+)", inspect.getsource(HttpProtocol)))
    assert {"cycle", "on_body"} <= used <= asyncio.run(members())


def test_an_upgrade_offer_moves_the_connection_and_leaves_no_timer_to_close_it():
    async def run():
        state = ServerState()
        protocol = connected(HttpProtocol, state)
        protocol.data_received(b"GET / HTTP/1.1\r\nhost: h\r\n\r\n")
        await asyncio.gather(*state.tasks)
        timer = protocol.timeout_keep_alive_task
        protocol.data_received(b"GET / HTTP/1.1\r\nhost: h\r\nconnection: upgrade\r\nupgrade: h2c\r\n\r\n")
        await asyncio.gather(*state.tasks)
        assert timer.cancelled() and [type(one) for one in state.connections] == [H11Protocol]
        assert state.total_requests == 2

    asyncio.run(run())
