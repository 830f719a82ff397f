"""`HttpProtocol` extends an undocumented class of uvicorn. These tests fail if a member that it uses goes away."""

import asyncio
import inspect
import re
from unittest.mock import Mock

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from streamsig.http.proxy import SHORTCUTS, Shortcuts
from streamsig.http.uvicorn_protocol import HttpProtocol


async def app(scope, receive, send):
    await send({"type": "http.response.start", "status": 204})
    await send({"type": "http.response.body"})


def connected(protocol_class, state, app=app):
    protocol = protocol_class(uvicorn.Config(app, ws="none", log_config=None), state, {})
    protocol.connection_made(Mock(is_closing=lambda: False, get_extra_info=lambda name, default=None: default))
    return protocol


def test_uvicorn_has_every_member_that_is_overridden_or_read():
    async def members():
        return set(dir(connected(HttpToolsProtocol, ServerState())))

    used = set(re.findall(r"(?:self\.|def )([a-z]\w+)", inspect.getsource(HttpProtocol)))
    assert {"cycle", "on_body"} <= used - set(vars(Shortcuts)) <= asyncio.run(members())


def run_request(app, count=1):
    """Return what is written for `count` pipelined requests."""

    async def run():
        state = ServerState()
        protocol = connected(HttpProtocol, state, app)
        protocol.data_received(b"GET / HTTP/1.1\r\nhost: h\r\n\r\n" * count)
        while state.tasks:
            await asyncio.gather(*state.tasks)
        return b"".join(call.args[0] for call in protocol.transport.write.call_args_list)

    return asyncio.run(run())


def test_a_chunk_is_written_directly_only_into_its_own_open_response():
    outcomes = []

    async def streaming(scope, receive, send):
        protocol = scope["extensions"][SHORTCUTS]
        outcomes.append(protocol.write_chunk(b"before the head"))
        await send({"type": "http.response.start", "status": 200})
        outcomes.extend([protocol.write_chunk(b""), protocol.write_chunk(b"0123456789")])
        protocol.pause_writing()
        outcomes.append(protocol.write_chunk(b"to a slow client"))
        protocol.resume_writing()
        await send({"type": "http.response.body"})

    bodies = [answer.partition(b"\r\n\r\n")[2] for answer in run_request(streaming, 2).split(b"HTTP/1.1")[1:]]
    assert bodies == [b"0\r\n\r\n", b"a\r\n0123456789\r\n0\r\n\r\n"]
    assert outcomes == [False] * 6 + [True, False]


def test_a_disconnect_is_reported_only_during_the_response():
    calls, protocols = [], []

    async def watching(scope, receive, send):
        protocols.append(protocol := scope["extensions"][SHORTCUTS])
        protocol.call_on_disconnect(lambda: calls.append(len(protocols)))
        if len(protocols) == 1:
            protocol.connection_lost(None)
        await app(scope, receive, send)
        if len(protocols) == 2:
            protocol.connection_lost(None)

    for _ in range(2):
        run_request(watching)
    assert calls == [1]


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
