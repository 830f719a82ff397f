"""Read a request's JSON within its limits, with errors that name the field."""

import re
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any, TypeVar

from msgspec import Struct

from streamsig.conversation import SAMPLING, Media, Modalities, Setting
from streamsig.errors import LimitError, MalformedError, RequestError, SignatureError, UnsupportedContentError
from streamsig.formats.conform import convert
from streamsig.formats.jsonio import JSONObject, check_shape, count_punctuation, load_object
from streamsig.formats.media import guess_media_type, split_data_url
from streamsig.formats.nesting import Nesting
from streamsig.limits import Limits
from streamsig.provenance.carried import CHAT, HOSTED, Carried
from streamsig.provenance.hosted import hosted_json
from streamsig.provenance.packing import decode_base64

T = TypeVar("T")

_PROBLEM = re.compile(r"(?P<problem>.*?)(?: - at `\$(?P<path>[^`]*)`)?", re.S)
_MISSING = re.compile(r"Object missing required field `(\w+)`")


def load_request(body: bytes, limits: Limits) -> JSONObject:
    if len(body) > limits.max_request_bytes:
        raise request_too_large(limits)
    try:
        return load_object(body, limits)
    except LimitError as error:
        raise _blame_request(error) from None
    except MalformedError as error:
        raise RequestError("body", error.message) from None


class ParsedRequest:
    """A request that has been parsed once, so that choosing an upstream and translating for it share the work."""

    def __init__(self, body: bytes, limits: Limits) -> None:
        self.body, self.limits = body, limits
        fields = load_request(body, limits)
        self.model: str = model if isinstance(model := fields.get("model"), str) else ""
        self._unused: JSONObject | None = fields

    @property
    def fields(self) -> JSONObject:
        """The JSON, which the caller must not edit or keep."""
        return load_request(self.body, self.limits) if self._unused is None else self._unused

    def take_fields(self) -> JSONObject:
        """Return JSON that the caller may edit. Every call after the first parses the body again."""
        fields, self._unused = self.fields, None
        return fields


class Allowance:
    """Counts the JSON inside a request's strings, such as arguments and carriers, against the request's limits."""

    def __init__(self, limits: Limits, body: bytes = b"") -> None:
        self._limits = limits
        self._documents = [body]
        # Each measure is closer to the number of values than the one before, and slower. Few requests need the last.
        self._measures = [len, count_punctuation, _count_values]
        self._total = len(body)

    def admit(self, document: bytes) -> None:
        """Count JSON that is about to be parsed. Raises LimitError if the request has now passed a limit."""
        self._documents.append(document)
        self._total += self._measures[0](document)
        while self._total > self._limits.max_json_values:
            if len(self._measures) == 1:
                raise _blame_request(self._limits.too_many_values())
            del self._measures[0]
            self._total = sum(map(self._measures[0], self._documents))
        if len(document) > self._limits.max_json_depth:
            try:
                check_shape(document, self._limits)
            except LimitError as error:
                raise _blame_request(error) from None

    def admit_carrier(self, carried: Carried) -> None:
        if carried.prefix in (CHAT, HOSTED) and carried.signature:
            try:
                self.admit(hosted_json(carried) if carried.prefix == HOSTED else decode_base64(carried.signature))
            except SignatureError:
                return  # the policy drops a damaged carrier


def _blame_request(error: LimitError) -> LimitError:
    """Return the same error with a 4xx status."""
    return LimitError(error.message, kind="invalid_request")


def _count_values(document: bytes) -> int:
    nesting = Nesting(counts_values=True)
    nesting.follow(document)
    return nesting.values


def request_too_large(limits: Limits) -> LimitError:
    return LimitError(limits.exceeded("max_request_bytes", "the request").message, kind="too_large")


def typed(value: Any, shape: type[T], field: str = "") -> T:
    """Convert `value` to `shape`. An error names `field`, the value's path in the request."""
    try:
        return convert(value, shape)
    except MalformedError as error:
        parts = _PROBLEM.fullmatch(error.message)
        assert parts
        path, problem = field + (parts["path"] or ""), parts["problem"]
        if missing := _MISSING.fullmatch(problem):
            path, problem = f"{path}.{missing[1]}", "is required"
        raise RequestError(path.lstrip(".") or "body", problem) from None


def sampling_of(source: Struct) -> dict[str, float] | None:
    return {name: value for name in SAMPLING if (value := getattr(source, name, None)) is not None} or None


def image_config_of(options: Struct | None) -> Setting[JSONObject]:
    given = {name: value for name in ("aspect_ratio", "image_size") if (value := getattr(options, name, None))}
    return Setting(given or None)


def modalities_of(given: Mapping[str, Iterable[str] | None]) -> Setting[Modalities]:
    """Join the kinds of output that several fields ask for, given by place. Text alone asks for nothing."""
    asked = {place: [kind.lower() for kind in kinds or ()] for place, kinds in given.items()}
    place = next((place for place, kinds in asked.items() if set(kinds) - {"text", "modality_unspecified"}), None)
    return Setting(Modalities(place, list(dict.fromkeys(chain(*asked.values())))) if place else None)


def media_at(at: int, url: str, usual_type: str, filename: str | None = None) -> Media:
    """Read a data URL or a link. `usual_type` is assumed if the link's ending does not show the type."""
    if inline := split_data_url(url):
        return Media(at, inline[0] or usual_type, inline[1], filename=filename or "")
    return Media(at, guess_media_type(url, usual_type), url=url, filename=filename or "")


def not_portable(field: str, what: str) -> RequestError:
    return UnsupportedContentError(field, f"{what} is stored by one vendor, and cannot be sent to another upstream")
