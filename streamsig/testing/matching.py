"""Find the recording of a request, or say how the nearest one differs."""

import json
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import Any
from urllib.parse import parse_qs, urlsplit

from streamsig.errors import MalformedError, StreamsigError
from streamsig.formats.jsonio import dump_text, loads
from streamsig.gateway.recorder import with_numbered_ids
from streamsig.limits import UNLIMITED
from streamsig.testing.paths import model_path
from streamsig.testing.recordings import Recording

_ABSENT = object()
_SHOWN = 24  # characters on each side of a difference; too few for a whole signature


class NotRecordedError(StreamsigError, AssertionError):
    """A request matches no recording. A gateway passes it on as an error that clients do not retry."""

    kind = "invalid_request"


class Matcher:
    """Hosts, headers, the order of keys and the ids that streamsig made up do not count."""

    def __init__(self, recordings: Sequence[Recording]) -> None:
        self._recorded: dict[str, tuple[Any, deque[int]]] = {}
        self._without_request: deque[int] = deque()
        for index, recording in enumerate(recordings):
            if recording.request is None:
                self._without_request.append(index)
            else:
                request = _comparable(recording.url, recording.request)
                self._recorded.setdefault(_key(request), (request, deque()))[1].append(index)

    def find(self, url: str, body: bytes, *, takes_any: bool = True) -> int:
        """Return the index of the recording. A request that was recorded twice gets its answers in their order.

        With `takes_any`, a request that matches none takes the next recording that has no request.
        """
        request = _comparable(url, body)
        if found := self._recorded.get(_key(request)):
            indexes = found[1]
            return indexes.popleft() if len(indexes) > 1 else indexes[0]
        if takes_any and self._without_request:
            return self._without_request.popleft()
        if not self._recorded:
            raise NotRecordedError("this request came after the last recording")
        nearest = min((list(_differences(one, request, "")) for one, _ in self._recorded.values()), key=_distance)
        more = f" (and in {len(nearest) - 1} more places)" if len(nearest) > 1 else ""
        raise NotRecordedError(f"this request was not recorded; the nearest differs at {_describe(*nearest[0])}{more}")


def _comparable(url: str, body: bytes) -> dict[str, Any]:
    """Return the request's fields, with what its URL says as one more."""
    parts, path = urlsplit(url), model_path(url)
    place = f"{path.protocol} {path.operation} {path.model}".strip() if path and not path.provider else parts.path
    fields: Any = body.decode(errors="replace")
    with suppress(MalformedError):
        fields = loads(with_numbered_ids(body), UNLIMITED)
    url_facts = " ".join([place, *parse_qs(parts.query).get("alt", [])])
    return {"(the URL)": url_facts, **(fields if isinstance(fields, dict) else {"(the body)": fields})}


def _key(request: dict[str, Any]) -> str:
    return json.dumps(request, sort_keys=True)


def _differences(recorded: Any, sent: Any, path: str) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(recorded, dict) and isinstance(sent, dict):
        for key in recorded | sent:
            yield from _differences(recorded.get(key, _ABSENT), sent.get(key, _ABSENT), f"{path}.{key}")
    elif isinstance(recorded, list) and isinstance(sent, list):
        for index, (old, new) in enumerate(zip_longest(recorded, sent, fillvalue=_ABSENT)):
            yield from _differences(old, new, f"{path}[{index}]")
    elif type(recorded) is not type(sent) or recorded != sent:
        yield path.removeprefix("."), recorded, sent


def _distance(differences: list[tuple[str, Any, Any]]) -> tuple[int, int]:
    """Prefer a request of the same structure, and then the one with the fewest characters that differ."""
    places = characters = 0
    for _, recorded, sent in differences:
        old, new = _spelt(recorded), _spelt(sent)
        places += 2 if recorded is _ABSENT or sent is _ABSENT else 1
        characters += max(len(old), len(new)) - _shared_length(old, new)
    return places, characters


def _describe(path: str, recorded: Any, sent: Any) -> str:
    old, new = _spelt(recorded), _spelt(sent)
    start = max(_shared_length(old, new) - _SHOWN, 0)

    def around(text: str) -> str:
        end = start + 2 * _SHOWN
        return ("..." if start else "") + text[start:end] + ("..." if len(text) > end else "")

    return f"{path}: recorded {around(old)}, sent {around(new)}"


def _shared_length(old: str, new: str) -> int:
    pairs = enumerate(zip(old, new, strict=False))
    return next((at for at, (one, other) in pairs if one != other), min(len(old), len(new)))


def _spelt(value: Any) -> str:
    return "nothing" if value is _ABSENT else dump_text(value)
