"""Read a request's JSON, with errors that name the field."""

import re
from typing import Any, TypeVar

from msgspec import Struct

from streamsig.conversation import SAMPLING, Media
from streamsig.errors import LimitError, MalformedError, RequestError
from streamsig.formats.jsonio import JSONObject, convert, load_object
from streamsig.formats.media import guess_media_type, split_data_url
from streamsig.limits import Limits
from streamsig.requests.allowance import blame_request

T = TypeVar("T")

_PROBLEM = re.compile(r"(?P<problem>.*?)(?: - at `\$(?P<path>[^`]*)`)?", re.S)
_MISSING = re.compile(r"Object missing required field `(\w+)`")


def load_request(body: bytes, limits: Limits) -> JSONObject:
    if len(body) > limits.max_request_bytes:
        raise request_too_large(limits)
    try:
        return load_object(body, limits)
    except LimitError as error:
        raise blame_request(error) from None
    except MalformedError as error:
        raise RequestError("body", error.message) from None


class ParsedRequest:
    """A request that has been parsed once, so that choosing an upstream and translating for it share the work."""

    def __init__(self, body: bytes, limits: Limits) -> None:
        self.body, self.limits = body, limits
        fields = load_request(body, limits)
        self.model: str = model if isinstance(model := fields.get("model"), str) else ""
        self._unused: JSONObject | None = fields

    def take_fields(self) -> JSONObject:
        """Return JSON that the caller may edit. Every call after the first parses the body again."""
        fields, self._unused = self._unused, None
        return load_request(self.body, self.limits) if fields is None else fields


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


def media_at(at: int, url: str, usual_type: str, filename: str | None = None) -> Media:
    """Read a data URL or a link. `usual_type` is assumed if the link's ending does not show the type."""
    if inline := split_data_url(url):
        return Media(at, inline[0] or usual_type, inline[1], filename=filename or "")
    return Media(at, guess_media_type(url, usual_type), url=url, filename=filename or "")


def not_portable(field: str, what: str) -> RequestError:
    return RequestError(field, f"{what} is stored by one vendor, and cannot be sent to another upstream")
