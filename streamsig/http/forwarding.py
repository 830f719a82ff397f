"""Carry an exchange to its upstream. The sync and the async form differ only in how they wait."""

from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing, closing

import httpx

from streamsig.gateway.exchange import Exchange
from streamsig.gateway.replies import Reply
from streamsig.http import bodies
from streamsig.http.libraries import as_failure, read_errors
from streamsig.http.wrapping import AsyncStream, Stream

CLIENT_WENT_AWAY = 499
# Each stream has a connection for as long as it lasts, so a cap would only make clients queue.
POOL = httpx.Limits(max_connections=None, max_keepalive_connections=20)


class _Forward:
    def __init__(self, exchange: Exchange, timeout: httpx.Timeout) -> None:
        self.headers: dict[str, str] = {}
        self._exchange, self._timeout = exchange, timeout
        self._response: httpx.Response | None = None

    def _begin(self, response: httpx.Response) -> None:
        self._response, self.headers = response, self._exchange.stream_headers(response)

    def _end(self, late_reply: Reply | None) -> bytes:
        """`late_reply` is the failure of a retry, for a client whose status line has gone out."""
        exchange = self._exchange
        out = exchange.piece(exchange.transcoder.close(exchange.error)) if late_reply else b""
        exchange.log(200)
        return out + exchange.last_piece()


class Forward(_Forward):
    """If `send` gives no reply, this is the body of a stream."""

    def __init__(self, exchange: Exchange, timeout: httpx.Timeout, client: httpx.Client) -> None:
        super().__init__(exchange, timeout)
        self._client = client

    def send(self) -> Reply | None:
        exchange = self._exchange
        try:
            response = self._client.send(exchange.request(self._timeout), stream=True)
            if exchange.is_stream(response):
                self._begin(response)
                return None
            with closing(response):
                body = bodies.read_up_to(response, exchange.most_bytes(response))
        except read_errors() as error:
            return exchange.failure(as_failure(error))
        return self.send() if exchange.retries(response.status_code, body) else exchange.reply(response, body)

    def __iter__(self) -> Generator[bytes, None, None]:
        exchange, reply = self._exchange, None
        while reply is None:
            with Stream(self._response, exchange.transcoder, exchange.tap()) as pieces:
                for piece in pieces:
                    if (out := exchange.piece_unless_retrying(piece)) is None:
                        break
                    yield out
                else:
                    break
            reply = self.send()
        yield self._end(reply)

    def close(self) -> None:
        self._exchange.log(CLIENT_WENT_AWAY)
        if self._response:
            self._response.close()


class AsyncForward(_Forward):
    def __init__(
        self, exchange: Exchange, timeout: httpx.Timeout, client: httpx.AsyncClient, keepalive: float | None
    ) -> None:
        super().__init__(exchange, timeout)
        self._client, self._keepalive = client, keepalive
        self._stream: AsyncStream | None = None

    async def send(self) -> Reply | None:
        exchange = self._exchange
        try:
            response = await self._client.send(exchange.request(self._timeout), stream=True)
            if exchange.is_stream(response):
                self._begin(response)
                return None
            try:
                body = await bodies.aread_up_to(response, exchange.most_bytes(response))
            finally:
                await bodies.aclose(response)
        except read_errors() as error:
            return exchange.failure(as_failure(error))
        return await self.send() if exchange.retries(response.status_code, body) else exchange.reply(response, body)

    async def __aiter__(self) -> AsyncGenerator[bytes, None]:
        exchange, reply = self._exchange, None
        while reply is None:
            self._stream = AsyncStream(self._response, exchange.transcoder, exchange.tap())
            self._stream.keepalive = self._keepalive
            async with aclosing(self._stream.__aiter__()) as pieces:
                async for piece in pieces:
                    if (out := exchange.piece_unless_retrying(piece)) is None:
                        break
                    yield out
                else:
                    break
            reply = await self.send()
        yield self._end(reply)

    async def aclose(self) -> None:
        self._exchange.log(CLIENT_WENT_AWAY)
        if self._stream:
            await self._stream.aclose()
        if self._response:
            await bodies.aclose(self._response)
