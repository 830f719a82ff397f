"""Thousands of slow streams at once on loopback. Each delta holds its stream's number, its own, and the time."""

import asyncio
import gc
import json
import os
import random
import re
import signal
import socket
import statistics
import sys
import time
from contextlib import closing, nullcontext, suppress

from benchmarks import servers
from benchmarks.measure import memory_megabytes, table
from tests.support.streams import chat_chunk, frame

STREAMS, EVENTS, INTERVAL = 5000, 20, 1.0
MARK = re.compile(rb"<(\d+) (\d+) (\d+)>")


class Run:
    def __init__(self, streams):
        self.streams = streams
        self.delays, self.opened, self.all_open = [], 0, asyncio.Event()
        self.opening = asyncio.Semaphore(100)  # a full accept queue would make the kernel reset connections

    async def upstream(self, reader, writer):
        def write(data):
            writer.write(b"%x\r\n%b\r\n" % (len(data), data))

        try:
            stream = int(re.search(rb"#(\d+)", await reader.readuntil(b"$"))[1])
        except asyncio.IncompleteReadError:  # the relay passes on the connection that checks whether it listens
            writer.close()
            return
        writer.write(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\nconnection: close\r\n\r\n")
        write(frame(chat_chunk({"role": "assistant"})))
        await self.all_open.wait()
        await asyncio.sleep(1 + random.Random(stream).random() * INTERVAL)
        for number in range(EVENTS):
            write(frame(chat_chunk({"content": f"<{stream} {number} {time.perf_counter_ns()}>"})))
            await asyncio.sleep(INTERVAL)
        write(frame(chat_chunk({}, "stop")) + frame("[DONE]"))
        write(b"")
        with suppress(asyncio.CancelledError, ConnectionError):  # the run may end before the proxy has hung up
            await reader.read()
        writer.close()

    async def open(self, port, stream):
        """Return the stream's reader and writer, once its answer has begun."""
        body = json.dumps({"model": "m", "stream": True, "messages": [{"role": "user", "content": f"#{stream}$"}]})
        head = "POST /v1/messages HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json"
        try:
            async with self.opening:
                reader, writer = await asyncio.open_connection("127.0.0.1", port)
                writer.write(f"{head}\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode())
                await reader.readline()
            return reader, writer
        finally:
            self.opened += 1
            if self.opened == self.streams:
                self.all_open.set()

    async def client(self, port, stream):
        """Read one stream. Return True if exactly its own events arrived, in order, and it ended properly."""
        marks, has_ended = [], False
        with suppress(ConnectionError):
            reader, writer = await self.open(port, stream)
            while (line := await reader.readline()) not in (b"0\r\n", b""):
                has_ended |= b"message_stop" in line or b"[DONE]" in line
                if mark := MARK.search(line):
                    self.delays.append((time.perf_counter_ns() - int(mark[3])) / 1e6)
                    marks.append((int(mark[1]), int(mark[2])))
            writer.close()
        return has_ended and marks == [(stream, number) for number in range(EVENTS)]


class Operator:
    """Runs `serve --otel`, reloads its routing file in the middle of the streams, and receives its spans."""

    def __init__(self):
        self.spans = 0
        self.receiver = socket.create_server(("127.0.0.1", 0))

    def command(self, port, upstream_port, folder):
        self.routes = folder / "routes.toml"
        self.routes.write_text(f'[[upstream]]\nprotocol = "chat"\nbase_url = "{servers.base_url(upstream_port)}"\n')
        endpoint = f"OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:{self.receiver.getsockname()[1]}"
        serve = [sys.executable, "-m", "streamsig", "serve", "--config", self.routes, "--otel", "--port", port]
        return ["env", endpoint, *serve]

    async def receive(self, reader, writer):
        length = re.search(rb"content-length: (\d+)", await reader.readuntil(b"\r\n\r\n"), re.I)[1]
        body = await reader.readexactly(int(length))
        self.spans += body.count(b"chat m")
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\nconnection: close\r\n\r\n")
        writer.close()

    async def attend(self, run, port, pid):
        """Return once the reload has taken effect and every stream has given a span. Otherwise the run times out."""
        async with await asyncio.start_server(self.receive, sock=self.receiver):
            await run.all_open.wait()
            await asyncio.sleep(EVENTS * INTERVAL / 2)
            self.routes.write_text(self.routes.read_text() + 'model = "reloaded"\n')
            os.kill(pid, signal.SIGHUP)
            while b"reloaded" not in await listed_models(port) or self.spans < run.streams:
                await asyncio.sleep(1)


async def listed_models(port):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    with closing(writer):
        writer.write(b"GET /v1/models HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n")
        return await reader.read()


async def measure(command, streams, attend=None):
    """Return the correct streams, the delay's median and 99th percentile, and the proxy's idle and peak megabytes."""
    run = Run(streams)
    async with await asyncio.start_server(run.upstream, "127.0.0.1", 0, backlog=2048) as server:
        upstream_port = server.sockets[0].getsockname()[1]
        proxy = servers.running(command, upstream_port) if command else nullcontext((upstream_port, "self"))
        async with proxy as (port, pid), asyncio.timeout(120 + streams / 100):
            idle = memory_megabytes("VmRSS", pid)
            clients = asyncio.gather(*(run.client(port, stream) for stream in range(streams)))
            if attend:
                await attend(run, port, pid)
            correct = sum(await clients)
            peak = memory_megabytes("VmHWM", pid)
    return correct, statistics.median(run.delays), statistics.quantiles(run.delays, n=100)[-1], idle, peak


def run(streams=STREAMS):
    servers.allow_many_connections()
    gc.disable()  # this process's own pauses would count as delay
    _, floor_median, floor_tail, _, _ = asyncio.run(measure(None, streams))
    print(f"With no proxy, an event takes {floor_median:.2f} ms (median) and {floor_tail:.2f} ms (99th percentile).\n")
    operator, rows = Operator(), []
    for name, command, count, attend in (
        (servers.RELAY, servers.relay, streams, None),
        (servers.STREAMSIG, servers.streamsig, streams, None),
        ("With `--otel`, across a reload", operator.command, streams, operator.attend),
        ("`Proxy` with an async `watch`", servers.with_async_watch, max(streams // 5, 1), None),
    ):
        correct, median, tail, idle, peak = asyncio.run(measure(command, count, attend))
        delays = [f"{median - floor_median:.2f}", f"{tail - floor_tail:.2f}"]
        rows.append([name, f"{correct} of {count}", *delays, f"{peak:.0f}", f"{(peak - idle) * 1024 / count:.0f}"])
    gc.enable()
    table(
        ["Proxy", "Correct streams", "Added ms, median", "Added ms, 99th percentile", "Peak MB", "kB per stream"], rows
    )
