"""A transport that answers from recordings, for tests that need an upstream and no network."""

import os
import re
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, TypeAlias

import anyio
import httpx
from msgspec import Struct
from msgspec.structs import replace

from streamsig import protocols
from streamsig.errors import StreamsigError, UsageError
from streamsig.formats.jsonio import load_object
from streamsig.gateway.replies import EVENT_STREAM, JSON
from streamsig.http.libraries import as_stream_class, library_of
from streamsig.limits import UNLIMITED
from streamsig.protocols import ProtocolName
from streamsig.testing import recordings
from streamsig.translate.transcoder import transcode
from streamsig.translate.whole import collect

Source: TypeAlias = str | os.PathLike[str] | bytes

_FOREVER = 86_400.0


class Answer(Struct, frozen=True):
    """One response of a `ReplayTransport`."""

    recording: Source
    """A path, or the bytes themselves."""
    chunk_size: int | None = None
    """By default, each event is one chunk."""
    delay: float = 0
    """Seconds before each chunk."""
    fault: Literal["cut", "reset", "stall"] | None = None
    """`cut` ends the body early, `reset` breaks the connection, and `stall` waits for the client's read timeout."""
    fault_at: int | None = None
    """How many bytes are sent before the fault. By default, half of the body."""
    status: int = 200
    headers: Mapping[str, str] = {}


class ReplayTransport(httpx.BaseTransport, httpx.AsyncBaseTransport):
    """Returns its answers in order, sync or async, to httpx or httpx2. `requests` lists the requests that it received.

    You can pass a path or bytes instead of an `Answer`; `chunk_size` and `delay` apply to those. With `repeat`, it
    starts over after the last answer, and keeps only the latest request.
    """

    def __init__(
        self, *answers: Source | Answer, chunk_size: int | None = None, delay: float = 0, repeat: bool = False
    ) -> None:
        self.requests: list[Any] = []
        self.open_responses = 0
        """How many of its responses have not been closed."""
        given = [one if isinstance(one, Answer) else Answer(one, chunk_size, delay) for one in answers]
        if not given or any(answer.chunk_size is not None and answer.chunk_size < 1 for answer in given):
            raise UsageError("a ReplayTransport needs a recording, and a chunk_size of at least 1")
        self._answers = [replace(answer, recording=_load(answer.recording)) for answer in given]
        self._repeat = repeat
        self._served = 0

    def handle_request(self, request: Any) -> Any:
        request.read()
        return self._answer(request)

    async def handle_async_request(self, request: Any) -> Any:
        await request.aread()
        return self._answer(request)

    def _answer(self, request: Any) -> Any:
        if self._repeat:
            self.requests.clear()
        self.requests.append(request)
        counting_paths = filter(None, (protocols.get(name).endpoint.paths.get("count") for name in protocols.NAMES))
        if any(pattern.search(request.url.path) for pattern in counting_paths):
            return library_of(request).Response(404, json={"error": {"message": "a recording cannot count tokens"}})
        if self._served == len(self._answers) and not self._repeat:
            raise AssertionError(f"request {self._served + 1} came after the last of {len(self._answers)} recordings")
        answer = self._answers[self._served % len(self._answers)]
        self._served += 1
        assert isinstance(answer.recording, bytes)
        status, headers, data = answer.status, JSON, answer.recording
        if status == 200:
            status, headers, data = _as_asked(data, request)
        self.open_responses += 1
        body = as_stream_class(_Body, request)(self, answer, data, request)
        return library_of(request).Response(status, headers={**headers, **answer.headers}, stream=body)


class _Body:
    def __init__(self, transport: ReplayTransport, answer: Answer, data: bytes, request: Any) -> None:
        self._transport: ReplayTransport | None = transport
        self._answer, self._request = answer, request
        if answer.fault:
            data = data[: len(data) // 2 if answer.fault_at is None else answer.fault_at]
        size = answer.chunk_size
        chunks = [data[at : at + size] for at in range(0, len(data), size)] if size else re.split(rb"(?<=\n\n)", data)
        self._chunks = list(filter(None, chunks))
        self._stall = (request.extensions.get("timeout", {}).get("read") or _FOREVER) if answer.fault == "stall" else 0

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self._chunks:
            time.sleep(self._answer.delay)
            yield chunk
        time.sleep(self._stall)
        self._raise_fault()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for chunk in self._chunks:
            await anyio.sleep(self._answer.delay)
            yield chunk
        await anyio.sleep(self._stall)
        self._raise_fault()

    def close(self) -> None:
        if self._transport:
            self._transport.open_responses -= 1
            self._transport = None

    async def aclose(self) -> None:
        self.close()

    def _raise_fault(self) -> None:
        library = library_of(self._request)
        if self._answer.fault == "reset":
            raise library.ReadError("the connection was reset")
        if self._answer.fault == "stall":
            raise library.ReadTimeout("the upstream stalled")


def _load(source: Source) -> bytes:
    return recordings.cleaned(source if isinstance(source, bytes) else Path(source).read_bytes())


def _as_asked(data: bytes, request: Any) -> tuple[int, dict[str, str], bytes]:
    """Return the status, headers and body. The body is a stream only if the request asks for one."""
    try:
        protocol, _ = recordings.identify([data])
    except StreamsigError:  # the test wants a malformed body
        return 200, EVENT_STREAM, data
    is_json = data.startswith((b"{", b"["))
    if not _wants_whole(protocol, request):
        return 200, EVENT_STREAM, b"".join(transcode([data], upstream=protocol, client=protocol)) if is_json else data
    if data.startswith(b"{") and protocols.is_event(data, UNLIMITED):
        return 200, JSON, data
    try:
        return 200, JSON, collect(protocol, data)
    except StreamsigError as error:
        return error.status, JSON, protocols.error_body(error, protocol)


def _wants_whole(protocol: ProtocolName, request: Any) -> bool:
    if not protocols.get(protocol).endpoint.paths["generate"].search(request.url.path):
        return False
    try:
        body = load_object(request.content, UNLIMITED)
    except StreamsigError:
        return False
    return bool(body) and not body.get("stream")
