"""Carry out an exchange's steps. The sync and async forms differ only in how they wait."""

from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing, closing

import httpx

from streamsig.errors import StreamsigError
from streamsig.gateway.exchange import Exchange
from streamsig.gateway.hooks import Call
from streamsig.gateway.steps import Authorize, Finish, Output
from streamsig.http import bodies, credentials
from streamsig.http.calling import acall, call
from streamsig.http.connections import AsyncConnections, AsyncDelivery, Connections, Delivery, Timeout
from streamsig.http.libraries import as_failure, read_errors
from streamsig.http.pumping import AsyncPump, pump


class Forward:
    """Iterate `outputs`, and then call `close`."""

    def __init__(self, exchange: Exchange, connections: Connections[httpx.BaseTransport], timeout: Timeout) -> None:
        self._exchange, self._connections, self._timeout = exchange, connections, timeout
        self._response: httpx.Response | None = None

    def outputs(self) -> Generator[Output, None, None]:
        exchange, outcome = self._exchange, None
        while not isinstance(step := exchange.next_step(outcome), Finish):
            outcome, delivery = None, Delivery(self._timeout)
            try:
                if isinstance(step, Call):
                    outcome = call(step)
                elif isinstance(step, Authorize):
                    is_replay = self._connections.is_replay
                    outcome = {} if is_replay else credentials.fresh_headers(step.upstream, step.url, step.body)
                else:
                    request = delivery.request(step, is_async=False)
                    response = self._response = self._connections.transport_for(step).handle_request(request)
                    with closing(response):
                        yield from exchange.begin_answer(response.status_code, response.headers)
                        yield from pump(bodies.chunks_of(response), exchange, response)
            except read_errors() as error:
                outcome = _failure(error, delivery, exchange)
            except Exception as error:
                exchange.report_exception(error)
                raise
        yield from step.outputs

    def close(self) -> None:
        if self._response:
            self._response.close()
        for step in self._exchange.close():
            call(step)


class AsyncForward:
    def __init__(self, exchange: Exchange, connections: AsyncConnections, timeout: Timeout) -> None:
        self._exchange, self._connections, self._timeout = exchange, connections, timeout
        self._delivery: AsyncDelivery | None = None
        self.pump = AsyncPump(exchange, exchange.needs_thread)

    async def outputs(self) -> AsyncGenerator[Output, None]:
        exchange, outcome = self._exchange, None
        while True:
            step = await self.pump.call(exchange.next_step, outcome, size=exchange.request_backlog)
            if isinstance(step, Finish):
                break
            outcome, delivery = None, None
            try:
                if isinstance(step, Call):
                    outcome = await acall(step)
                elif isinstance(step, Authorize):
                    is_replay = self._connections.is_replay
                    outcome = {} if is_replay else await credentials.afresh_headers(step.upstream, step.url, step.body)
                else:
                    delivery = self._delivery = await self._connections.delivery(step, self._timeout)
                    for output in exchange.begin_answer(*await delivery.start()):
                        yield output
                    async with aclosing(self.pump.run(delivery.chunks(), delivery.has_arrived)) as outputs:
                        async for output in outputs:
                            yield output
            except read_errors() as error:
                outcome = _failure(error, delivery, exchange)
            except Exception as error:
                exchange.report_exception(error)
                raise
            finally:
                await self._close_delivery()
        for output in step.outputs:
            yield output

    async def aclose(self) -> None:
        """Close and report the request, even if the caller is cancelled."""
        await self._close_delivery()
        for step in self._exchange.close():
            await acall(step, shield=True)

    async def _close_delivery(self) -> None:
        delivery, self._delivery = self._delivery, None
        if delivery:
            await delivery.aclose()


def _failure(error: Exception, delivery: Delivery | AsyncDelivery | None, exchange: Exchange) -> StreamsigError:
    if delivery and delivery.met_stale_connection(error):
        exchange.report_stale_connection()
    return as_failure(error)
