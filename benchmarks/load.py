"""A thousand slow streams at once on loopback. Each delta holds its stream's number, its own, and the time."""

import asyncio
import json
import random
import re
import resource
import socket
import statistics
import subprocess
import sys
import time

from benchmarks.measure import memory_megabytes, table
from tests.support.streams import chat_chunk, frame

STREAMS, EVENTS, INTERVAL = 1000, 20, 1.0
MARK = re.compile(rb"<(\d+) (\d+) (\d+)>")


class Run:
    def __init__(self):
        self.delays, self.open, self.all_open = [], 0, asyncio.Event()

    async def upstream(self, reader, writer):
        def write(data):
            writer.write(b"%x\r\n%b\r\n" % (len(data), data))

        stream = int(re.search(rb"#(\d+)", await reader.readuntil(b"$"))[1])
        writer.write(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\nconnection: close\r\n\r\n")
        write(frame(chat_chunk({"role": "assistant"})))
        self.open += 1
        if self.open == STREAMS:
            self.all_open.set()
        await self.all_open.wait()
        await asyncio.sleep(1 + random.Random(stream).random() * INTERVAL)
        for number in range(EVENTS):
            write(frame(chat_chunk({"content": f"<{stream} {number} {time.perf_counter_ns()}>"})))
            await asyncio.sleep(INTERVAL)
        write(frame(chat_chunk({}, "stop")) + frame("[DONE]"))
        write(b"")
        await reader.read()
        writer.close()

    async def client(self, port, stream):
        """Read one stream. Return True if exactly its own events arrived, in order, and it ended properly."""
        await asyncio.sleep(stream * 0.004)
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        body = json.dumps({"model": "m", "stream": True, "messages": [{"role": "user", "content": f"#{stream}$"}]})
        head = "POST /v1/messages HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json"
        writer.write(f"{head}\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode())
        marks, has_ended = [], False
        while (line := await reader.readline()) not in (b"0\r\n", b""):
            has_ended |= b"message_stop" in line or b"[DONE]" in line
            if mark := MARK.search(line):
                self.delays.append((time.perf_counter_ns() - int(mark[3])) / 1e6)
                marks.append((int(mark[1]), int(mark[2])))
        writer.close()
        return has_ended and marks == [(stream, number) for number in range(EVENTS)]


async def listening(port):
    for _ in range(200):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        await asyncio.sleep(0.05)
    raise TimeoutError("the proxy did not start")


async def measure(command):
    run, process, memory = Run(), None, "-"
    async with await asyncio.start_server(run.upstream, "127.0.0.1", 0, backlog=2048) as server, asyncio.timeout(120):
        port = upstream_port = server.sockets[0].getsockname()[1]
        try:
            if command:
                with socket.create_server(("127.0.0.1", 0)) as free:
                    port = free.getsockname()[1]
                arguments = command.format(port=port, url=f"http://127.0.0.1:{upstream_port}").split()
                process = subprocess.Popen([sys.executable, "-m", *arguments], stderr=subprocess.DEVNULL)
                await listening(port)
                idle = memory_megabytes("VmRSS", process.pid)
            correct = sum(await asyncio.gather(*(run.client(port, stream) for stream in range(STREAMS))))
            if process:
                memory = f"{(memory_megabytes('VmHWM', process.pid) - idle) * 1024 / STREAMS:.0f}"
        finally:
            if process:
                process.terminate()
                process.wait()
    return correct, statistics.median(run.delays), statistics.quantiles(run.delays, n=100)[-1], memory


def run():
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 8192), hard))
    _, median, tail, _ = asyncio.run(measure(None))
    print(f"With no proxy, an event takes {median:.2f} ms (median) and {tail:.2f} ms (99th percentile).\n")
    commands = {
        "Forwarding bytes": "benchmarks.forwarder {port} {url}",
        "`streamsig serve`, chat to claude": "streamsig serve --upstream chat --base-url {url} --port {port}",
    }
    results = ((name, *asyncio.run(measure(command))) for name, command in commands.items())
    rows = (
        [name, f"{good} of {STREAMS}", f"{mid - median:.2f}", f"{high - tail:.2f}", memory]
        for name, good, mid, high, memory in results
    )
    table(["Proxy", "Correct streams", "Added ms, median", "Added ms, 99th percentile", "kB per stream"], rows)
