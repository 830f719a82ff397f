"""Carry out an exchange's steps with httpx. The sync and async forms differ only in how they wait."""

from collections.abc import AsyncGenerator, Generator, Iterator
from contextlib import aclosing, closing, suppress
from typing import TypeAlias, cast

import anyio
import httpx

from streamsig.gateway.exchange import Exchange, Send
from streamsig.gateway.replies import Reply
from streamsig.http import bodies
from streamsig.http.libraries import as_failure, read_errors
from streamsig.http.pumping import AsyncPump, pump

# Each stream holds a connection for as long as it lasts, so a cap would only make clients queue.
POOL = httpx.Limits(max_connections=None, max_keepalive_connections=20)

_Timeout: TypeAlias = dict[str, float | None]
Start: TypeAlias = Reply | dict[str, str]  # a complete reply, or the headers of a stream


class Forward:
    """Call `start` first. If it returns headers, iterate this object for the client's stream."""

    def __init__(self, exchange: Exchange, client: httpx.Client, timeout: _Timeout) -> None:
        self._exchange, self._client, self._timeout = exchange, client, timeout
        self._response: httpx.Response | None = None
        self._outputs = self._run()

    def start(self) -> Start:
        return cast("Start", next(self._outputs))

    def __iter__(self) -> Iterator[bytes]:
        return cast("Iterator[bytes]", self._outputs)

    def close(self) -> None:
        self._exchange.close()
        if self._response:
            self._response.close()

    def _run(self) -> Generator[Start | bytes, None, None]:
        exchange, failure = self._exchange, None
        while isinstance(step := exchange.next_step(failure), Send):
            try:
                response = self._response = self._client.send(_request(step, self._timeout), stream=True)
                with closing(response):
                    if start := exchange.begin_answer(response.status_code, response.headers):
                        yield start
                    yield from pump(bodies.chunks_of(response), exchange)
                failure = None
            except read_errors() as error:
                failure = as_failure(error)
        yield from [step] if isinstance(step, Reply) else step.pieces


class AsyncForward:
    def __init__(
        self, exchange: Exchange, client: httpx.AsyncClient, timeout: _Timeout, keepalive: float | None
    ) -> None:
        self._exchange, self._client, self._timeout = exchange, client, timeout
        self._response: httpx.Response | None = None
        self._pump = AsyncPump(exchange, keepalive)
        self._outputs = self._run()

    async def start(self) -> Start:
        first = cast("Start", await anext(self._outputs))
        if isinstance(first, Reply):
            await self._outputs.aclose()
        return first

    def __aiter__(self) -> AsyncGenerator[bytes, None]:
        return cast("AsyncGenerator[bytes, None]", self._outputs)

    async def aclose(self) -> None:
        self._exchange.close()
        await self._pump.aclose(self._response)
        with anyio.CancelScope(shield=True), suppress(RuntimeError):  # another task may be waiting inside it
            await self._outputs.aclose()

    async def _run(self) -> AsyncGenerator[Start | bytes, None]:
        exchange, failure = self._exchange, None
        while isinstance(step := exchange.next_step(failure), Send):
            try:
                response = self._response = await self._client.send(_request(step, self._timeout), stream=True)
                if start := exchange.begin_answer(response.status_code, response.headers):
                    yield start
                async with aclosing(self._pump.run(bodies.achunks_of(response))) as pieces:
                    async for piece in pieces:
                        yield piece
                failure = None
            except read_errors() as error:
                failure = as_failure(error)
            finally:
                await self._pump.aclose(self._response)
        for output in [step] if isinstance(step, Reply) else step.pieces:
            yield output


def _request(step: Send, timeout: _Timeout) -> httpx.Request:
    return httpx.Request("POST", step.url, headers=step.headers, content=step.body, extensions={"timeout": timeout})
