"""A transport that answers from recordings, for tests that need an upstream and no network."""

import os
import threading
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import suppress
from typing import Any, Literal

import anyio
import httpx
from msgspec import Struct
from msgspec.structs import replace

from streamsig import protocols
from streamsig.errors import StreamsigError, UsageError
from streamsig.formats.eventstream import is_event_stream
from streamsig.formats.jsonio import load_object
from streamsig.gateway.incoming import Incoming
from streamsig.gateway.recorder import (
    BINARY_TYPES,
    NO_GUESSES_HEADER,
    ORIGINAL_EXTENSION,
    SEED_HEADER,
    OriginalRequest,
    seed_of,
)
from streamsig.gateway.replies import EVENT_STREAM, JSON
from streamsig.http.libraries import as_stream_class, library_of
from streamsig.limits import DEFAULT_LIMITS, UNLIMITED, Limits
from streamsig.streams.context import RepeatableStamps
from streamsig.testing.comparing import Patterns, compiled
from streamsig.testing.files import Source, load
from streamsig.testing.matching import Matcher, NotRecordedError
from streamsig.testing.paths import model_path
from streamsig.testing.recordings import Recording, events_in, identify
from streamsig.translate.transcoder import transcode
from streamsig.translate.whole import collect

_FOREVER = 86_400.0


class Answer(Struct, frozen=True):
    """A recording, and how a `ReplayTransport` sends each response in it."""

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
    status: int | None = None
    """By default, the recorded status, or 200."""
    headers: Mapping[str, str] = {}


class ReplayTransport(httpx.BaseTransport, httpx.AsyncBaseTransport):
    """Answers from recordings, sync or async, to httpx or httpx2. `requests` lists the requests that it received.

    You can pass a path or bytes instead of an `Answer`; `chunk_size` and `delay` apply to those. A folder answers each
    request with its own recording, and anything else answers in order; `match` overrides that, and text that a
    pattern in `ignore` matches does not count. With `repeat`, it starts over after the last answer, and keeps only the
    latest request.
    """

    is_replay = True  # tells the gateway to need no key, and to pass on its client's request

    def __init__(
        self,
        *answers: Source | Answer,
        chunk_size: int | None = None,
        delay: float = 0,
        repeat: bool = False,
        match: bool | None = None,
        ignore: Patterns = (),
        limits: Limits | None = None,
    ) -> None:
        self.requests: list[Any] = []
        self.open_responses = 0
        """How many of its responses have not been closed."""
        self.recordings: list[Recording] = []
        self._answers: list[Answer] = []  # one for each recording
        has_folder = False
        for given in answers:
            answer = given if isinstance(given, Answer) else Answer(given, chunk_size, delay)
            recordings = load(answer.recording, limits or DEFAULT_LIMITS, accepts_any_body=answer is given)
            self.recordings += recordings
            self._answers += [answer] * len(recordings)
            has_folder |= not isinstance(answer.recording, bytes) and os.path.isdir(answer.recording)
        if not answers or any(answer.chunk_size is not None and answer.chunk_size < 1 for answer in self._answers):
            raise UsageError("a ReplayTransport needs a recording, and a chunk_size of at least 1")
        has_requests = any(recording.request is not None for recording in self.recordings)
        if match and not has_requests:
            raise UsageError("these recordings hold no requests to match")
        self.matches_requests = has_folder and has_requests if match is None else match
        self._matcher = Matcher(self.recordings, compiled(ignore))
        self._in_order = [index for index, recording in enumerate(self.recordings) if not recording.is_aside]
        self._repeat = repeat
        self._served = 0
        self._last_original: OriginalRequest | None = None
        self._lock = threading.Lock()

    def handle_request(self, request: Any) -> Any:
        request.read()
        return self._respond(request)

    async def handle_async_request(self, request: Any) -> Any:
        await request.aread()
        return self._respond(request)

    def _respond(self, request: Any) -> Any:
        library, route = library_of(request), Incoming(request.method, request.url.path, request.url.query.decode(), {})
        with self._lock:
            found = self._choose(request)
        if found is None:
            return library.Response(404, json={"error": {"message": "no count of these tokens was recorded"}})
        index, is_exact = found
        answer, recording = self._answers[index], self.recordings[index]
        if self.matches_requests:
            seed = recording.seed or seed_of(recording.request or request.content)
        else:
            seed = f"{seed_of(request.content)}-{index}"
        if answer.status is not None:
            recording = replace(recording, status=answer.status)
        if not recording.status:
            raise library.ConnectError(f"as recorded: {recording.failure or 'no answer came'}")
        if recording.is_success and not (is_exact or recording.is_aside):
            recording = _as_asked(recording, route, request.content, seed)
        given = {name.lower(): value for name, value in answer.headers.items()}
        headers = _usual_headers(recording) | recording.headers | {SEED_HEADER: seed} | given
        if not (recording.is_success or self._was_sent_again(index)):
            headers[NO_GUESSES_HEADER] = "true"
        body = as_stream_class(_Body, request)(self, answer, recording, request)
        return library.Response(recording.status, headers=headers, stream=body)

    def _choose(self, request: Any) -> tuple[int, bool] | None:
        """Return the recording's index and whether its request is this one, or None for a count that has none."""
        if self._repeat:
            self.requests.clear()
        self.requests.append(request)
        if (path := model_path(str(request.url))) and path.operation == "count":
            with suppress(NotRecordedError):
                return self._matcher.find(request, takes_any=False)
            return None
        if self.matches_requests:
            return self._matcher.find(request)
        return self._next_in_order(request.extensions.get(ORIGINAL_EXTENSION)), False

    def _next_in_order(self, original: OriginalRequest | None) -> int:
        """If the last answer is a refusal, the gateway gets it again for each mend that it tries."""
        count = len(self._in_order)
        if self._served < count or (self._repeat and count):
            self._served, self._last_original = self._served + 1, original
        elif not (original and original is self._last_original):
            raise AssertionError(f"request {self._served + 1} came after the last of {count} recordings")
        return self._in_order[(self._served - 1) % count]

    def _was_sent_again(self, index: int) -> bool:
        """True if a gateway went on with this recording's request. Before it guesses, it sends the same one again."""
        recording, following = self.recordings[index], self.recordings[index + 1 : index + 2]
        if recording.client:
            return sum(other.client == recording.client for other in self.recordings) > 1
        return any(other.request == recording.request for other in following if other.request)

    def _count_open(self, change: int) -> None:
        with self._lock:
            self.open_responses += change


class _Body:
    def __init__(self, transport: ReplayTransport, answer: Answer, recording: Recording, request: Any) -> None:
        self._transport: ReplayTransport | None = transport
        self._answer, self._request, self._failure = answer, request, recording.failure
        transport._count_open(1)
        data = recording.body
        if answer.fault:
            data = data[: len(data) // 2 if answer.fault_at is None else answer.fault_at]
        size = answer.chunk_size
        self._chunks = [data[at : at + size] for at in range(0, len(data), size)] if size else events_in(data)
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
            self._transport._count_open(-1)
            self._transport = None

    async def aclose(self) -> None:
        self.close()

    def _raise_fault(self) -> None:
        library = library_of(self._request)
        if self._answer.fault == "reset":
            raise library.ReadError("the connection was reset")
        if self._answer.fault == "stall":
            raise library.ReadTimeout("the upstream stalled")
        if self._failure and not self._answer.fault:
            error = library.ReadTimeout if "Timeout" in self._failure else library.ReadError
            raise error(f"as recorded: {self._failure}")


def _usual_headers(recording: Recording) -> dict[str, str]:
    body = recording.body
    if is_event_stream(body):
        return {"content-type": BINARY_TYPES[0]}
    return JSON if _is_json(body) or not recording.is_success else EVENT_STREAM


def _is_json(body: bytes) -> bool:
    return body.lstrip().startswith((b"{", b"["))


def _as_asked(recording: Recording, route: Incoming, request: bytes, seed: str) -> Recording:
    """Return the recording itself, unless it is a stream and a whole response was asked for, or the reverse."""
    data, wants_stream = recording.body, _wants_stream(route, request)
    try:
        protocol = recording.protocol or identify([data])[0]
        is_whole = data.lstrip().startswith(b"{") and protocols.is_event(data, UNLIMITED)
    except StreamsigError:  # the test wants a malformed body
        return recording
    if wants_stream and _is_json(data) and not (route.wants_array and data.lstrip().startswith(b"[")):
        events = transcode([data], upstream=protocol, client=protocol, stamps=RepeatableStamps(seed.encode()))
        return replace(recording, chunks=list(events), headers=recording.headers | EVENT_STREAM)
    if wants_stream is False and not is_whole:
        try:
            status, data = recording.status, collect(protocol, data, RepeatableStamps(seed.encode()))
        except StreamsigError as error:
            status, data = error.status, protocols.error_body(error, protocol)
        return replace(recording, status=status, chunks=[data], headers=recording.headers | JSON)
    return recording


def _wants_stream(route: Incoming, request: bytes) -> bool | None:
    """Return None if the request does not say."""
    fields = {}
    with suppress(StreamsigError):
        fields = load_object(request, UNLIMITED)
    if route.operation == "stream" or fields.get("stream"):
        return True
    return False if route.operation and fields else None
