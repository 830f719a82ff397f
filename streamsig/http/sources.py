"""Read whatever a program holds of an upstream's answer: a library's response, an SDK's stream, or an iterable.

Libraries are known by their members, so none is imported.
"""

import inspect
import re
from collections.abc import AsyncGenerator, AsyncIterable, Generator, Iterable, Iterator, Mapping
from contextlib import aclosing, contextmanager, suppress
from typing import Any

import anyio
import msgspec

from streamsig.errors import StreamsigError, TruncatedError, UsageError
from streamsig.formats.access import object_at, objects, text_at
from streamsig.formats.jsonio import JSONObject, dumps, load_object
from streamsig.gateway.secrets import Secrets
from streamsig.http.libraries import PIECE_BYTES, Inflater, achunks_of, as_failure, chunks_of, read_errors
from streamsig.limits import UNLIMITED
from streamsig.protocols.errors import upstream_error

_ACCEPTED = (
    "give a streaming response of httpx, requests or aiohttp, a stream of a vendor's SDK or of LiteLLM, "
    'boto3\'s ["body"], or an iterable of bytes, dicts or pydantic models'
)
# An SDK's stream is read through its response: its helpers add events, and httpx-sse's parser drops Gemini's errors.
_RESPONSE_MEMBERS = ("response", "_response", "http_response")
# google-genai adds these to each chunk. The first holds the upstream's cookies.
_SDK_FIELDS = """sdkHttpResponse sdk_http_response automaticFunctionCallingHistory automatic_function_calling_history
    parsed""".split()  # noqa: SIM905
_EVENT_NAME = re.compile(r"[\w.-]{1,200}")
_DONE = b"data: [DONE]\n\n"


def open_source(given: Any, is_async: bool) -> "Source":
    """Return the adapter for what `wrap` or `awrap` was given, or raise UsageError."""
    if isinstance(given, Source):
        return given
    for response in (given, *(getattr(given, member, None) for member in _RESPONSE_MEMBERS)):
        for member, adapter in (("iter_raw", _Httpx), ("iter_content", _Requests), ("get_encoding", _Aiohttp)):
            if hasattr(response, member):
                source: Source = adapter(response, is_async)
                source.owner = given
                return source
    return _Items(given, is_async)


class Source:
    """An answer's status, headers and body. Reading it raises only StreamsigError."""

    owner: object = None
    """An SDK's stream closes its response when it is collected, so it is kept."""

    def __init__(self, given: Any, is_async: bool) -> None:
        self.given, self._is_async = given, is_async
        self._check()
        self.status, headers = self._head()
        self.headers = {name.lower(): value for name, value in headers.items()}
        self.secrets = _secrets_of(given)

    def chunks(self) -> Generator[bytes, None, None]:
        self._check()  # a `with` block may have closed it since
        with _as_failures():
            yield from self._read()

    async def achunks(self) -> AsyncGenerator[bytes, None]:
        self._check()
        with _as_failures():
            async with aclosing(self._aread()) as chunks:
                async for chunk in chunks:
                    yield chunk

    def close(self) -> None:
        if close := getattr(self.given, "close", None):
            with suppress(Exception):  # the answer stands, whatever a clean-up raises
                close()

    async def aclose(self) -> None:
        if close := getattr(self.given, "aclose", None) or getattr(self.given, "close", None):
            with anyio.CancelScope(shield=True), suppress(Exception):
                if inspect.isawaitable(result := close()):
                    await result

    def _check(self) -> None:
        """Raise UsageError unless the answer can be read from its start."""

    def _head(self) -> tuple[int, Mapping[str, str]]:
        return self.given.status_code, self.given.headers

    def _read(self) -> Iterable[bytes]:
        raise NotImplementedError

    def _aread(self) -> AsyncGenerator[bytes, None]:
        raise NotImplementedError

    def _require(self, *, is_sync: bool, is_async: bool, is_spoilt: bool = False) -> None:
        name = type(self.given).__name__
        if not (is_async if self._is_async else is_sync):
            raise UsageError(f"this {name} is {'sync: use wrap, not awrap' if is_sync else 'async: use awrap'}")
        if is_spoilt:
            advice = "wrap it unread, and open it without `with` if a framework reads it later"
            raise UsageError(f"this {name} is closed, or some of its bytes have been read: {advice}")


class _Httpx(Source):
    def _check(self) -> None:
        response = self.given
        try:
            response.content  # noqa: B018
        except RuntimeError:  # the body has not been read whole
            self._require(
                is_sync=isinstance(response.stream, Iterable),
                is_async=isinstance(response.stream, AsyncIterable),
                is_spoilt=response.is_closed or response.is_stream_consumed,
            )

    def _read(self) -> Iterable[bytes]:
        return chunks_of(self.given)

    def _aread(self) -> AsyncGenerator[bytes, None]:
        return achunks_of(self.given)


class _Requests(Source):
    def _check(self) -> None:
        """urllib3's `tell` does not count what `iter_content` has read of a chunked body."""
        raw, is_whole = self.given.raw, isinstance(self.given._content, bytes)
        is_spoilt = not is_whole and (raw.closed or raw.tell() or getattr(raw, "_uncached_read_occurred", False))
        self._require(is_sync=True, is_async=False, is_spoilt=is_spoilt)

    def _read(self) -> Iterator[bytes]:
        """`iter_content` would hold back a body that is not chunked, and inflate without a bound."""
        response = self.given
        if isinstance(response._content, bytes):
            yield response.content
            return
        inflater = Inflater(self.headers.get("content-encoding", ""))
        while raw := response.raw.read1(PIECE_BYTES):
            yield from inflater.feed(raw)


class _Aiohttp(Source):
    def _head(self) -> tuple[int, Mapping[str, str]]:
        return self.given.status, self.given.headers

    def _check(self) -> None:
        """`closed` cannot tell: it is also true once the whole body has arrived, and waits to be read."""
        response = self.given
        is_spoilt = response._body is None and (response._released or getattr(response.content, "_cursor", 0))
        self._require(is_sync=False, is_async=True, is_spoilt=is_spoilt)

    async def _aread(self) -> AsyncGenerator[bytes, None]:
        if self.given._body is not None:
            yield self.given._body
            return
        async for chunk in self.given.content.iter_any():  # aiohttp has inflated it
            yield chunk


class _Items(Source):
    """An iterable of bytes, or of events that an SDK has parsed."""

    _ending = b""
    """SDKs hide `[DONE]`, and end as quietly after a cut. So it is put back only after a finish reason."""

    def _head(self) -> tuple[int, Mapping[str, str]]:
        return 200, {}

    def _check(self) -> None:
        given = self.given
        inner = getattr(given, "completion_stream", None) or given  # LiteLLM's stream offers both forms
        is_sync, is_async = isinstance(inner, Iterable), isinstance(given, AsyncIterable)
        is_whole = isinstance(given, str | bytes | bytearray | Mapping) or hasattr(given, "model_dump")
        if inspect.isawaitable(given) and not is_async:
            raise UsageError(f"await this {type(given).__name__} first, and give its result to awrap")
        if is_whole or not (is_sync or is_async):
            is_manager = hasattr(given, "__enter__") or hasattr(given, "__aenter__")
            advice = f"enter it first, or {_ACCEPTED}" if is_manager else _ACCEPTED
            raise UsageError(f"cannot wrap this {type(given).__name__}: {advice}")
        self._require(is_sync=is_sync, is_async=is_async)

    def _read(self) -> Iterator[bytes]:
        yield from map(self._as_bytes, self.given)
        yield self._ending

    async def _aread(self) -> AsyncGenerator[bytes, None]:
        async for item in self.given:
            yield self._as_bytes(item)
        yield self._ending

    def _as_bytes(self, item: Any) -> bytes:
        if isinstance(item, bytes | bytearray | memoryview):
            return bytes(item)
        if isinstance(item, Mapping) or hasattr(item, "model_dump"):
            event = _as_json(item)
            if any(choice.get("finish_reason") for _, choice in objects(event, "choices")):
                self._ending = _DONE
            return _frame(text_at(event, "type") or text_at(event, "event_type"), dumps(event))
        if isinstance(data := getattr(item, "data", None), str) and hasattr(item, "event"):  # httpx-sse's event
            return _frame(item.event, data.encode(errors="replace").replace(b"\n", b"\ndata: "))
        raise UsageError(f"cannot wrap an iterable of {type(item).__name__}: {_ACCEPTED}")


def _as_json(item: Any) -> JSONObject:
    if isinstance(item, Mapping) and isinstance(data := object_at(item, "chunk").get("bytes"), bytes):  # boto3's event
        return load_object(data, UNLIMITED)
    fields = item if isinstance(item, Mapping) else _dumped(item)
    event: JSONObject = msgspec.to_builtins(
        {name: value for name, value in fields.items() if name not in _SDK_FIELDS}, enc_hook=_dumped
    )
    return event


def _dumped(model: Any) -> Any:
    """pydantic's JSON mode would respell Gemini's signatures in URL-safe base64. msgspec writes the standard kind."""
    if not hasattr(model, "model_dump"):
        raise UsageError(f"an event holds a {type(model).__name__}, which is not JSON")
    return model.model_dump(by_alias=True, exclude_unset=True, warnings=False)


def _frame(name: str, data: bytes) -> bytes:
    """Anthropic's SDK skips an event that has no name."""
    has_name = name != "message" and _EVENT_NAME.fullmatch(name)
    return (f"event: {name}\n".encode() if has_name else b"") + b"data: " + data + b"\n\n"


def _secrets_of(response: Any) -> Secrets:
    """Return the credentials in the request that a response answers."""
    try:
        request = getattr(response, "request_info", None) or response.request
        headers = {
            name: one.decode("latin-1") if isinstance(one, bytes) else one for name, one in request.headers.items()
        }
        return Secrets(str(getattr(request, "real_url", request.url)), headers)
    except (AttributeError, RuntimeError):  # httpx raises if a response was made without a request
        return Secrets()


@contextmanager
def _as_failures() -> Iterator[None]:
    try:
        yield
    except read_errors() as error:
        raise as_failure(error) from None
    except Exception as error:
        raise _failure(error) from error


def _failure(error: Exception) -> StreamsigError:
    """An SDK's error keeps the upstream's wording. Any other may be private, so the client gets only its class."""
    name = type(error).__name__
    if (payload := _payload_of(error)) is None:
        if "Timeout" in name:
            return as_failure(error)
        return TruncatedError(f"reading the upstream's stream failed with {name}", status=502)
    response: Any = getattr(error, "response", None)
    status = getattr(error, "status_code", None) or getattr(error, "code", None)
    failure = upstream_error(payload, status if isinstance(status, int) and status >= 400 else None)
    with suppress(AttributeError, KeyError, TypeError, ValueError):
        failure.retry_after = float(int(response.headers["retry-after"]))
    _secrets_of(response).hide_in_error(failure)
    return failure


def _payload_of(error: Any) -> object:
    """Return the upstream's error that an SDK's exception holds. Two members must fit, since the names are common."""
    if hasattr(error, "llm_provider"):  # LiteLLM
        return getattr(error, "message", None)
    if hasattr(error, "body") and hasattr(error, "request"):  # anthropic and openai
        return error.body
    if hasattr(error, "details") and hasattr(error, "code"):  # google-genai
        return error.details
    if aws := object_at(getattr(error, "response", None), "Error"):  # boto3
        return {"code": aws.get("Code"), "message": aws.get("Message")}
    return None
