"""A proxy that only forwards bytes, on the same stack as `streamsig serve`. Arguments: its port, the upstream's URL."""

import sys

import httpx
import uvicorn
from starlette.requests import Request
from starlette.responses import StreamingResponse

client = httpx.AsyncClient(limits=httpx.Limits(max_connections=None, max_keepalive_connections=20), timeout=600)


async def app(scope, receive, send):
    async with client.stream("POST", sys.argv[2], content=await Request(scope, receive).body()) as response:
        await StreamingResponse(response.aiter_raw())(scope, receive, send)


uvicorn.run(app, port=int(sys.argv[1]), ws="none", lifespan="off", log_level="warning", access_log=False)
