"""Read the exchanges with a model out of a VCR cassette or a HAR file, and pass over other traffic."""

import base64
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import zip_longest
from typing import Any

from streamsig import events as ev
from streamsig import protocols
from streamsig.errors import MalformedError, excerpt
from streamsig.formats.access import text_at
from streamsig.formats.eventstream import EventStreamFramer, is_event_stream
from streamsig.formats.frame import ErrorData
from streamsig.formats.jsonio import JSONObject, dumps, load_object, loads
from streamsig.gateway.recorder import RELAY, SavedClient
from streamsig.http.libraries import Inflater
from streamsig.limits import Limits
from streamsig.protocols import ProtocolName
from streamsig.testing.paths import model_path
from streamsig.testing.recordings import NotARecordingError, Recording, identify, replayable_headers
from streamsig.testing.safe_yaml import load_documents
from streamsig.translate.decoding import Decoder

GZIP_START = b"\x1f\x8b"

_JSON_START = re.compile(
    rb"(?:\A\s*+|^)"  # a comment or a code fence may stand above it, and gets the JSON parser's message
    rb'(?:\{\s*+(?:"version"\s*+:[^,]{1,9},\s*+)?"(?:log|(?:http_)?interactions)"|\[\s*+\{\s*+"request")\s*+:',
    re.M,
)
_YAML_LINE = re.compile(rb"^[ \t]*+(?:(?:http_)?interactions|requests|- request):", re.M)
_OTHER_METHODS = ("GET", "HEAD", "OPTIONS", "PUT", "PATCH", "DELETE", "CONNECT", "TRACE")
_OTHER_API = re.compile(r"/converse(?:-stream)?(?:\?|$)")  # the requests of Bedrock's Converse look like Claude's
_WITHOUT_A_TURN = ev.Start | ev.Failure | ev.KeepAlive
_CODINGS_BY_START = {GZIP_START: "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
# Where the versions of vcrpy, and the VCRs of Ruby and Go, put a body's content. The last two are pickled streams.
_CONTENT_FIELDS = ("string", "text", "state", "args")


def is_archive(start: bytes) -> bool:
    return bool(_JSON_START.search(start) or _YAML_LINE.search(start))


def read_archive(data: bytes, limits: Limits) -> list[Recording]:
    documents = [loads(data, limits)] if _JSON_START.search(data) else load_documents(data, limits)
    entries = [entry for document in documents if document for entry in _entries_of(document)]
    reader, recordings = _EntryReader(limits, is_ours=all(map(_is_ours, documents))), []
    for number, entry in enumerate(entries, 1):
        try:
            recordings.append(reader.read(entry))
        except MalformedError as error:
            raise MalformedError(f"entry {number}: {error.message}") from None
    if not any(recordings):
        names = ", ".join(protocols.NAMES)
        raise NotARecordingError(f"none of the file's {len(entries)} exchanges is with a model that speaks {names}")
    return [recording for recording in recordings if recording]


def _is_ours(document: Any) -> bool:
    """True for a file that streamsig recorded. It holds only traffic with a model, however odd that looks."""
    match document:
        case {"log": {"creator": {"name": "streamsig"}}}:
            return True
    return False


def _entries_of(document: Any) -> list[Any]:
    if isinstance(document, dict) and "requests" in document:  # LangChain saves vcrpy's own two lists
        requests, responses = document["requests"], document.get("responses")
        if isinstance(requests, list) and isinstance(responses, list):
            return [{"request": request, "response": answer} for request, answer in zip_longest(requests, responses)]
    if isinstance(document, dict):  # before vcrpy 1.0, the list was the whole cassette
        document = _first(_object(document.get("log", document), "log"), "entries", "interactions", "http_interactions")
    if not isinstance(document, list):
        raise MalformedError("the cassette or HAR file has no list of exchanges")
    return document


class _EntryReader:
    """The layouts differ only in the names of their fields, so one reader takes them all."""

    def __init__(self, limits: Limits, is_ours: bool) -> None:
        self._limits, self._is_ours = limits, is_ours
        self._inflated_bytes = 0

    def read(self, entry: Any) -> Recording | None:
        """Return None if the exchange is not with a model."""
        request = _object(_object(entry, "exchange").get("request"), "request")
        response = _object(entry.get("response"), "response")
        url = _first(request, "uri", "url", "path")
        if not isinstance(url, str) or not isinstance(request.get("method"), str):
            raise MalformedError("the request has no method or no URL")
        recording = Recording(method=request["method"].upper(), url=url)
        _read_own_fields(entry, recording)
        if not recording.is_aside and (recording.method in _OTHER_METHODS or _OTHER_API.search(url)):
            return None

        recording.status, recording.failure = _status_of(response), str(response.get("_error") or "")
        path, asked = model_path(url), None
        with suppress(MalformedError):  # other traffic may hold anything
            recording.request = _body_of(request)
            asked = load_object(recording.request or b"", self._limits)
        if recording.is_aside:
            self._read_answer(response, recording)
            return recording
        if path and (self._is_ours or path.operation == "count"):
            recording.protocol, recording.is_aside = path.protocol, path.operation == "count"
            self._read_answer(response, recording)
            return recording

        usual_protocol = path.protocol if path and not path.provider else None
        is_request = not asked or any(protocols.get(name).recognises_request(asked) for name in protocols.NAMES)
        # A browser's request to its own site can have any path, and a cloud's paths serve other kinds of model too.
        expected = usual_protocol if usual_protocol and is_request else _protocol_of_history(asked or {})
        try:
            self._read_answer(response, recording)
        except MalformedError:
            if expected:
                raise
            return None

        body = recording.body
        if recording.is_success and body:
            is_answer = usual_protocol or (expected and _shows_failure(body, self._limits))
            expected = self._protocol_of_answer(body, asked, expected) or (expected if is_answer else None)
        recording.protocol = expected
        return recording if expected else None

    def _read_answer(self, response: JSONObject, recording: Recording) -> None:
        pairs = list(_header_pairs(response.get("headers")))
        recording.headers = replayable_headers(pairs)
        content = response.get("content")
        if isinstance(content, dict) and content.get("mimeType"):
            recording.headers = replayable_headers([("content-type", str(content["mimeType"]))]) | recording.headers
        body = _body_of(response) or _events_of(response.get("_eventSourceMessages"))
        is_missing = body is None or (not body and isinstance(content, dict) and content.get("size"))
        if is_missing and recording.is_success and not recording.failure:
            recording.failure = "the answer's body was not saved in the file"
        coding = next((value for name, value in pairs if name.lower() == "content-encoding"), "")
        recording.chunks = [self._inflated(body or b"", coding)]

    def _inflated(self, body: bytes, declared: str) -> bytes:
        """Recorders keep `content-encoding` over a body that they have inflated, or drop it from one they have not."""
        coding = next((name for start, name in _CODINGS_BY_START.items() if body.startswith(start)), "")
        if not coding and declared in ("br", "deflate") and not _is_text(body):
            coding = declared
        if coding:
            body = inflate(body, coding, self._limits, self._inflated_bytes)
            self._inflated_bytes += len(body)
        return body

    def _protocol_of_answer(
        self, body: bytes, asked: JSONObject | None, expected: ProtocolName | None
    ) -> ProtocolName | None:
        """Return None unless the body holds a turn. Errors, embeddings and text completions only resemble one."""
        try:
            protocol = identify([body], self._limits)[0]
        except MalformedError:
            return None
        if protocol == expected:  # if this answer is damaged, it must fail, and not be passed over
            return protocol
        decoder = Decoder(protocol, limits=self._limits)
        has_turn = any(not isinstance(one, _WITHOUT_A_TURN) for one in [*decoder.feed(body), *decoder.close()])
        return protocol if has_turn and not (asked and asked.keys() >= {"prompt", "model"}) else None


def _read_own_fields(entry: JSONObject, recording: Recording) -> None:
    """Read what streamsig's recorder adds to an entry."""
    client_id, operation, model, body = (text_at(entry, "_client", field) for field in SavedClient._fields)
    if client_id:
        recording.client = SavedClient(client_id, operation, model, _bytes_of(body) or b"")
        recording.is_aside = operation.endswith(RELAY)
    if re.fullmatch(r"[A-Za-z0-9-]+", seed := text_at(entry, "_seed")):  # it goes into a header
        recording.seed = seed


def inflate(data: bytes, coding: str, limits: Limits, already_held: int = 0) -> bytes:
    inflated = bytearray()
    for piece in Inflater(coding).feed(data):
        inflated += piece
        if already_held + len(inflated) > limits.max_held_bytes:
            raise limits.exceeded("max_held_bytes", "the size of the inflated recordings")
    return bytes(inflated)


def _shows_failure(body: bytes, limits: Limits) -> bool:
    """True for an error or damaged frames, which fit any protocol. Sound frames of no protocol are another model's."""
    if not is_event_stream(body):
        return protocols.is_error(body, limits)
    framer = EventStreamFramer(limits)
    try:
        first = next(framer.feed(body), None)
    except MalformedError:
        return True
    return isinstance(first[0], ErrorData) if first else framer.has_begun_event


def _protocol_of_history(request: JSONObject) -> ProtocolName | None:
    for name in protocols.NAMES:
        protocol = protocols.get(name)
        history = request.get(protocol.history_field)
        has_turns = isinstance(history, list) and any(isinstance(turn, dict) and "role" in turn for turn in history)
        if has_turns and protocol.recognises_request(request):
            return name
    return None


def _status_of(response: JSONObject) -> int:
    status = _first(response, "status_code", "code", "status")
    code = str(status.get("code") if isinstance(status, dict) else status).removesuffix(".0")
    if not re.fullmatch(r"[1-9][0-9][0-9]|0|-1", code):
        raise MalformedError(f"the answer's status is {excerpt(code)}")
    return max(int(code), 0)


def _header_pairs(headers: Any) -> Iterator[tuple[str, str]]:
    if isinstance(headers, dict):
        for name, values in headers.items():
            yield from ((_text(name), _text(value)) for value in (values if isinstance(values, list) else [values]))
    elif isinstance(headers, list):
        for header in headers:
            if isinstance(header, dict):
                yield _text(header.get("name")), _text(header.get("value"))
            else:
                name, _, value = _text(header).partition(":")
                yield name, value


def _body_of(message: JSONObject) -> bytes | None:
    if (parsed := message.get("parsed_body")) is None:  # pydantic-ai's serializer saves JSON as YAML
        return _bytes_of(_first(message, "body", "content", "postData"))
    try:
        return dumps(parsed)
    except TypeError:
        raise MalformedError("parsed_body is not JSON") from None


def _bytes_of(content: Any) -> bytes | None:
    try:
        if isinstance(content, str):
            return content.encode(errors="surrogateescape")
        if isinstance(content, list):
            return b"".join(_bytes_of(piece) or b"" for piece in content)
        if not isinstance(content, dict):
            return content if isinstance(content, bytes) else None
        encoded = content.get("text" if content.get("encoding") == "base64" else "base64_string")
        if isinstance(encoded, str):
            return base64.b64decode("".join(encoded.split()), validate=True)
    except ValueError:
        raise MalformedError("a body is not valid base64 or text") from None
    return _bytes_of(_first(content, *_CONTENT_FIELDS))


def _events_of(messages: Any) -> bytes | None:
    """Rebuild a stream from the list of its events, which Chrome may save instead of the body."""
    if not isinstance(messages, list):
        return None
    lines = []
    for message in messages:
        name = _text(_object(message, "event").get("eventName") or "message")
        lines += [f"event: {name}"] if name != "message" and name.isprintable() else []
        lines += [*(f"data: {line}" for line in _text(message.get("data")).split("\n")), ""]
    return _bytes_of([f"{line}\n" for line in lines])


def _first(fields: JSONObject, *names: str) -> Any:
    return next((fields[name] for name in names if fields.get(name) is not None), None)


def _object(value: Any, what: str) -> JSONObject:
    if not isinstance(value, dict):
        raise MalformedError(f"the {what} is missing or damaged")
    return value


def _text(value: Any) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def _is_text(body: bytes) -> bool:
    return body.decode(errors="replace").encode() == body
