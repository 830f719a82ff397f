"""What a saved turn costs with each store, and how a long conversation grows.

A Responses client streams from a Chat upstream through `AsyncTransport`, with no socket between them. Valkey is
measured if STREAMSIG_VALKEY is the path of its server.
"""

import asyncio
import json
import os
import statistics
import tempfile
import time
from contextlib import ExitStack

import httpx

from benchmarks.measure import table
from streamsig.http import AsyncTransport, MemoryStore, Upstream
from tests.support.live import free_port
from tests.support.stores import valkey
from tests.support.streams import Say, events, frame

ROUNDS, TURNS, DELTAS = 200, 300, 100
FRAMES = [frame(event) for event in events("chat", [Say("eight ch" * DELTAS)], 8)]


class Metered(MemoryStore):
    written = reads = 0

    def get(self, keys):
        self.reads += 1
        return super().get(keys)

    def put(self, values, seconds):
        self.written += sum(len(key) + len(value) for key, value in values.items())
        super().put(values, seconds)


async def chunks():
    for chunk in FRAMES:
        yield chunk


def gateway(store):
    upstream = httpx.MockTransport(lambda _: httpx.Response(200, content=chunks()))
    return AsyncTransport(Upstream("chat", "http://upstream.test/v1"), transport=upstream, store=store, keepalive=None)


async def turn(transport, **fields):
    """Return the response, and the milliseconds that it took."""
    request = httpx.Request("POST", "http://any/v1/responses", json={"model": "m", "stream": True} | fields)
    start = time.perf_counter()
    body = await (await transport.handle_async_request(request)).aread()
    milliseconds = (time.perf_counter() - start) * 1000
    response = json.loads(body.rpartition(b"data: ")[2])["response"]
    assert response["status"] == "completed" and response["store"] == fields.get("store", True)
    return response, milliseconds


def question():
    return {"role": "user", "content": os.urandom(500).hex()}


async def conversation(transport, way):
    """Yield the milliseconds of each turn."""
    history, last = [], None
    for _ in range(TURNS):
        new = question()
        fields = {"input": [new], "previous_response_id": last} if way == "chained" else {"input": [*history, new]}
        response, milliseconds = await turn(transport, **fields, store=way != "not saved")
        references = [{"type": "item_reference", "id": item["id"]} for item in response["output"]]
        history, last = [*history, new, *(references if way == "referred" else response["output"])], response["id"]
        yield milliseconds


async def costs(stores):
    """The stores take turns, to share any noise."""
    transports = {"none: `store: false`": gateway("memory")} | {name: gateway(url) for name, url in stores.items()}
    firsts = {name: [] for name in transports}
    for _ in range(ROUNDS):
        for name, transport in transports.items():
            firsts[name].append((await turn(transport, input=[question()], store=name in stores))[1])
    rows = []
    for name, transport in transports.items():
        times = [each async for each in conversation(transport, "chained" if name in stores else "not saved")]
        medians = (statistics.median(part) for part in (firsts[name], times[TURNS // 2 - 10 : TURNS // 2], times[-10:]))
        rows.append([name, *(f"{median:.2f} ms" for median in medians)])
    table(["Store", "First turn", f"Turn {TURNS // 2}", f"Turn {TURNS}"], rows)


async def growth():
    rows = []
    for way in ("chained", "referred", "resent"):
        store, sizes, reads = Metered(), [], []
        async for _ in conversation(gateway(store), way):
            sizes.append(store.written)
            reads.append(store.reads)
        thirds = (f"{sizes[TURNS * third // 3 - 1] / 1000:,.0f} kB" for third in (1, 2, 3))
        rows.append([way, *thirds, str(reads[-1] - reads[-2])])
    table(["History", *(f"After {TURNS * third // 3} turns" for third in (1, 2, 3)), "Reads in the last turn"], rows)


def run():
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        stores = {"memory": MemoryStore(), "SQLite": f"sqlite:///{folder}/store.db"}
        if program := os.environ.get("STREAMSIG_VALKEY"):
            stores["Valkey"] = stack.enter_context(valkey(program, free_port(), folder))
        asyncio.run(costs(stores))
    print()
    asyncio.run(growth())
