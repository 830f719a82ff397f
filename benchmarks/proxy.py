"""The CPU time that each proxy's process spends on an event and on a request, as a multiple of a TCP relay's."""

import asyncio
import json
import re
import statistics
from contextlib import AsyncExitStack
from itertools import count
from typing import NamedTuple

import aiohttp
from aiohttp import web

from benchmarks import servers
from benchmarks.measure import process_cpu_seconds, table
from benchmarks.requests import step
from tests.support.streams import chat_chunk, frame

ROUNDS, LEAST_CPU_SECONDS = 5, 0.3
LONG_CPU_SECONDS = 15  # a measurement that takes this long is steady enough, and is not repeated
WORD = re.compile(rb"<(\d+)>")
HEADERS = {"x-api-key": servers.KEY, "anthropic-version": "2023-06-01", "content-type": "application/json"}
TOOL = {"name": "grep", "input_schema": {"type": "object", "properties": {"pattern": {"type": "string"}}}}


class Work(NamedTuple):
    clients: int
    events: int
    """In each answer."""
    body: bytes
    is_per_event: bool


def request_body(history=(), **fields):
    messages = [{"role": "user", "content": "#TICKET#"}, *history]
    request = {"model": "m", "max_tokens": 999, "stream": True, "tools": [TOOL], "messages": messages}
    return json.dumps(request | fields).encode()


def plain_history(steps):
    for number in range(steps):
        call = {"type": "tool_use", "id": f"toolu_{number}", "name": "grep", "input": {"pattern": "total"}}
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": "cart.py: total += price\n" * 80}
        yield from ({"role": "assistant", "content": [call]}, {"role": "user", "content": [result]})


def agent_body(steps=100, tools=45):
    """Return a request in the shape of Claude Code's: long instructions, many tools, reasoning, and cache marks."""
    mark, words = {"cache_control": {"type": "ephemeral"}}, "Say what to do — and where, in “plain” words. "
    properties = {f"argument_{number}": {"type": "string", "description": words * 4} for number in range(5)}
    schema = {"type": "object", "properties": properties, "required": ["argument_0"], "additionalProperties": False}
    names = ["read", *(f"mcp__server__tool_{number}" for number in range(1, tools))]
    history = [message for number in range(steps) for message in step("claude", "chat", number)]
    history[-1]["content"][-1] |= mark
    declared = [{"name": name, "description": words * 25, "input_schema": schema} for name in names]
    return request_body(history, system=[{"type": "text", "text": words * 200} | mark], tools=declared)


WORKS = {
    "Event, 20 streams": Work(20, 300, request_body(), is_per_event=True),
    "Event, 400 streams": Work(400, 100, request_body(), is_per_event=True),
    "Small request": Work(20, 2, request_body(), is_per_event=False),
    "200 kB request": Work(20, 2, request_body(plain_history(90)), is_per_event=False),
    "An agent's request": Work(4, 2, agent_body(), is_per_event=False),
}


class Traffic:
    """Both ends. The upstream sends an event only once the client has the last, so no proxy can batch them."""

    def __init__(self, session):
        self.session, self.tickets, self.open_streams = session, count(), {}

    async def upstream(self, request):
        if not (ticket := re.search(rb"#(\d+)#", await request.read())):  # a peer may send a request of its own
            return web.Response(status=404)
        events, delivered = self.open_streams[int(ticket[1])]
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for number in range(events):
            await response.write(frame(chat_chunk({"role": "assistant", "content": f"word <{number}>"})))
            await delivered.acquire()
        usage = {"prompt_tokens": 10, "completion_tokens": events, "total_tokens": 10 + events}
        await response.write_eof(frame(chat_chunk({}, "stop") | {"usage": usage}) + frame("[DONE]"))
        return response

    async def ask(self, port, body, events):
        ticket, delivered, words = next(self.tickets), asyncio.Semaphore(0), []
        self.open_streams[ticket] = events, delivered
        body = body.replace(b"TICKET", b"%d" % ticket, 1)
        async with self.session.post(f"http://127.0.0.1:{port}/v1/messages", data=body, headers=HEADERS) as response:
            assert response.status == 200, await response.text()
            async for line in response.content:
                for word in WORD.findall(line):
                    words.append(int(word))
                    delivered.release()
        assert words == list(range(events)), "events were lost or out of order"
        del self.open_streams[ticket]

    async def cost(self, port, pid, work):
        """Return the microseconds for one event or request, on connections that are open already.

        Otherwise a slow proxy would spread the cost of connecting over far fewer requests than the relay does.
        """
        body, requests, enough = work.body, 0, asyncio.Event()
        await asyncio.gather(*(self.ask(port, body, 2) for _ in range(work.clients)))
        start = process_cpu_seconds(pid)

        async def client():
            nonlocal requests
            while not enough.is_set():
                await self.ask(port, body, work.events)
                requests += 1

        async with asyncio.TaskGroup() as clients:
            for _ in range(work.clients):
                clients.create_task(client())
            while process_cpu_seconds(pid) - start < LEAST_CPU_SECONDS:
                await asyncio.sleep(0.05)
            enough.set()
        return (process_cpu_seconds(pid) - start) * 1e6 / (requests * work.events if work.is_per_event else requests)


async def measure(commands, rounds):
    """Return each proxy's costs for each kind of work, one for each round. The proxies take turns, to share noise."""
    costs = {name: {title: [] for title in WORKS} for name in commands}
    settled = set()
    async with AsyncExitStack() as stack:
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=2)  # the servers keep a connection for longer
        traffic = Traffic(await stack.enter_async_context(aiohttp.ClientSession(connector=connector)))
        runner = web.ServerRunner(web.Server(traffic.upstream, access_log=None))
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=2048).start()
        upstream_port = runner.addresses[0][1]
        proxies = {
            name: await stack.enter_async_context(servers.running(command, upstream_port))
            for name, command in commands.items()
        }
        for port, _ in proxies.values():  # the first requests load code and fill caches
            await asyncio.gather(*(traffic.ask(port, request_body(plain_history(1)), 20) for _ in range(20)))
        for _ in range(rounds):
            for title, work in WORKS.items():
                for name, (port, pid) in proxies.items():
                    if (name, title) not in settled:
                        start = process_cpu_seconds(pid)
                        costs[name][title].append(await traffic.cost(port, pid, work))
                        if process_cpu_seconds(pid) - start > LONG_CPU_SECONDS:
                            settled.add((name, title))
    return costs


def run(peers=None, rounds=ROUNDS):
    servers.allow_many_connections()
    commands = {servers.RELAY: servers.relay, servers.STREAMSIG: servers.streamsig}
    costs = asyncio.run(measure(commands | (servers.peers_in(peers) if peers else {}), rounds))

    def cell(name, title):
        ratios = [own / floor for own, floor in zip(costs[name][title], costs[servers.RELAY][title], strict=False)]
        return f"{statistics.median(ratios):.1f} ({statistics.median(costs[name][title]):,.0f} µs)"

    table(["Proxy", *WORKS], ([name, *(cell(name, title) for title in WORKS)] for name in costs))
