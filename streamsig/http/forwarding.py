"""Carry out an exchange's steps with httpx. The sync and async forms differ only in how they wait."""

from collections.abc import AsyncGenerator, Generator, Iterator
from contextlib import aclosing, closing, suppress
from typing import TypeAlias, cast

import anyio
import httpx

from streamsig.errors import StreamsigError
from streamsig.gateway.attempt import Send
from streamsig.gateway.exchange import Exchange
from streamsig.gateway.replies import Reply
from streamsig.http import bodies
from streamsig.http.connections import Connections, Delivery, Timeout
from streamsig.http.libraries import as_failure, read_errors
from streamsig.http.pumping import AsyncPump, pump

Start: TypeAlias = Reply | dict[str, str]  # a complete reply, or the headers of a stream


class Forward:
    """Call `start` first. If it returns headers, iterate this object for the client's stream."""

    def __init__(self, exchange: Exchange, connections: Connections[httpx.BaseTransport], timeout: Timeout) -> None:
        self._exchange, self._connections, self._timeout = exchange, connections, timeout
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
            delivery, transport = Delivery(step, self._timeout), self._connections.transport_for(step)
            try:
                response = self._response = transport.handle_request(delivery.request(is_async=False))
                with closing(response):
                    if start := exchange.begin_answer(response.status_code, response.headers):
                        yield start
                    yield from pump(bodies.chunks_of(response), exchange, response)
                failure = None
            except read_errors() as error:
                failure = _failure(error, delivery, exchange)
        yield from [step] if isinstance(step, Reply) else step.pieces


class AsyncForward:
    def __init__(
        self,
        exchange: Exchange,
        connections: Connections[httpx.AsyncBaseTransport],
        timeout: Timeout,
        keepalive: float | None,
    ) -> None:
        self._exchange, self._connections, self._timeout = exchange, connections, timeout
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

    def keepalive(self) -> list[bytes]:
        return self._pump.keepalive()

    async def aclose(self) -> None:
        self._exchange.close()
        await self._pump.aclose(self._response)
        with anyio.CancelScope(shield=True), suppress(RuntimeError):  # another task may be waiting inside it
            await self._outputs.aclose()

    async def _run(self) -> AsyncGenerator[Start | bytes, None]:
        exchange, failure = self._exchange, None
        while isinstance(step := await self._pump.call(exchange.next_step, failure), Send):
            delivery, transport = Delivery(step, self._timeout), self._connections.transport_for(step)
            try:
                response = self._response = await transport.handle_async_request(delivery.request(is_async=True))
                if start := exchange.begin_answer(response.status_code, response.headers):
                    yield start
                async with aclosing(self._pump.run(bodies.achunks_of(response))) as pieces:
                    async for piece in pieces:
                        yield piece
                failure = None
            except read_errors() as error:
                failure = _failure(error, delivery, exchange)
            finally:
                await self._pump.aclose(self._response)
        for output in [step] if isinstance(step, Reply) else step.pieces:
            yield output


def _failure(error: Exception, delivery: Delivery, exchange: Exchange) -> StreamsigError:
    if delivery.met_stale_connection(error):
        exchange.report_stale_connection()
    return as_failure(error)
