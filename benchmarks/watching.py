"""A proxy whose async `watch` hook waits a millisecond at each event, as one that writes to a database would."""

import asyncio
import sys

from streamsig.http import Proxy, Upstream
from streamsig.http.server import listen, server_for


async def watch(_event):
    await asyncio.sleep(0.001)


if __name__ == "__main__":
    port, base_url = sys.argv[1:]
    proxy = Proxy(Upstream("chat", base_url), watch=watch)
    server_for(proxy, timeout=600, grace_seconds=0).run([listen("127.0.0.1", int(port))])
