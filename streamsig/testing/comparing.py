"""Compare two requests to a model: exactly, or by what the model reads in them."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import zip_longest
from typing import Any, NamedTuple, Self, TypeAlias
from urllib.parse import parse_qs, urlsplit

from streamsig import protocols
from streamsig.conversation import MADE_UP_CALL, MADE_UP_MARK
from streamsig.errors import StreamsigError, UsageError, redact
from streamsig.formats.access import text_at
from streamsig.formats.jsonio import JSONObject, dump_text, loads
from streamsig.gateway.recorder import SavedClient
from streamsig.gateway.secrets import without_credential_fields
from streamsig.protocols import ProtocolName
from streamsig.testing.gists import Edit, Gist, edited
from streamsig.testing.paths import model_path

Patterns: TypeAlias = str | re.Pattern[str] | Iterable[str | re.Pattern[str]]

_ABSENT = object()
_SHOWN = 24  # characters on each side of a difference; too few for a whole signature
_MADE_UP_ID = re.compile(rf"{MADE_UP_CALL}[A-Za-z0-9]+|{MADE_UP_MARK}[0-9a-f]{{24}}")


def compiled(ignore: Patterns) -> list[re.Pattern[str]]:
    try:
        return [re.compile(one) for one in ([ignore] if isinstance(ignore, str | re.Pattern) else ignore)]
    except (re.error, TypeError) as error:
        raise UsageError(f"ignore must list regular expressions: {error}") from None


class Addressee(NamedTuple):
    """Where a request goes, less the host. A stream and a whole response have the same addressee."""

    service: str
    model: str


class Request:
    """A request without what does not count: the order of keys, credentials, and the text that `ignore` matches."""

    def __init__(
        self,
        heading: str,
        body: bytes,
        ignore: list[re.Pattern[str]],
        protocol: ProtocolName | None = None,
        service: str = "",
        model: str = "",
    ) -> None:
        self._heading, self._body, self._ignore = heading, without_credential_fields(body), ignore
        self._protocol, self._service, self._model = protocol, service, model

    @classmethod
    def to_upstream(cls, method: str, url: str, body: bytes, ignore: list[re.Pattern[str]]) -> Self:
        parts, path = urlsplit(url), model_path(url)
        alt = parse_qs(parts.query).get("alt", [])
        if path is None:
            return cls(" ".join([method, parts.path, *alt]), body, ignore, service=f"{method} {parts.path}")
        heading = parts.path if path.provider else f"{path.protocol} {path.operation} {path.model}".strip()
        operation = "generate" if path.operation == "stream" else path.operation
        service = f"{path.protocol} {operation} {path.provider.name if path.provider else ''}"
        return cls(" ".join([heading, *alt]), body, ignore, path.protocol, service, path.model)

    @classmethod
    def of_client(cls, client: SavedClient, ignore: list[re.Pattern[str]]) -> Self:
        protocol = next((name for name in protocols.NAMES if client.operation.startswith(f"{name} ")), None)
        return cls(client.operation, client.body, ignore, protocol, model=client.model)

    @cached_property
    def addressee(self) -> Addressee:
        return Addressee(self._service, self._model or text_at(self._parsed, "model"))

    @cached_property
    def key(self) -> str:
        """It is the same for equal requests."""
        return json.dumps(self._fields, sort_keys=True)

    @cached_property
    def key_without_ids(self) -> str:
        """Like `key`, but the ids that streamsig made up do not count either. Live ones differ in each run."""
        return json.dumps(self._numbered_fields, sort_keys=True)

    @cached_property
    def gist(self) -> Gist | None:
        """None if the request cannot be read as a conversation."""
        with suppress(StreamsigError):
            return Gist(self._protocol, self._body, self._blank) if self._protocol else None
        return None

    def is_like(self, sent: "Request", client: "Request | None") -> bool:
        """True if a model reads the same in this recorded request and in `sent`, which was made for `client`."""
        ours, theirs = self.gist, sent.gist
        if not (ours and theirs and self.addressee == sent.addressee):
            return False
        return ours.matches(theirs, client.gist if client else None)

    def distance_to(self, other: "Request") -> tuple[int, int]:
        """Return how many places differ, and then how many characters. A missing place counts twice."""
        places = characters = 0
        for _, ours, theirs in _differences(self._numbered_fields, other._numbered_fields, ""):
            old, new = _spelt(ours), _spelt(theirs)
            places += 2 if ours is _ABSENT or theirs is _ABSENT else 1
            characters += max(len(old), len(new)) - _shared_length(old, new)
        return places, characters

    def describe_difference(self, sent: "Request") -> str:
        """Name the first place at which `sent` differs from this recorded request. They must differ."""
        first, *others = _differences(self._numbered_fields, sent._numbered_fields, "")
        return redact(_describe(*first) + (f" (and in {len(others)} more places)" if others else ""))

    @cached_property
    def _parsed(self) -> JSONObject:
        value: Any = self._body.decode(errors="replace")
        with suppress(StreamsigError):
            value = loads(self._body)
        return value if isinstance(value, dict) else {"(the body)": value}

    @cached_property
    def _fields(self) -> JSONObject:
        return self._edited_fields(self._blank)

    @cached_property
    def _numbered_fields(self) -> JSONObject:
        numbers: dict[str, int] = {}

        def number(found: re.Match[str]) -> str:
            return f"(made-up id {numbers.setdefault(found[0], len(numbers))})"

        # Ids are numbered first, because a pattern such as \d+ would blank a different part of each.
        return self._edited_fields(lambda text: self._blank(_MADE_UP_ID.sub(number, text)))

    def _edited_fields(self, edit: Edit) -> JSONObject:
        return {"(the URL)": self._heading, **edited(self._parsed, edit), "model": self.addressee.model}

    def _blank(self, text: str) -> str:
        for pattern in self._ignore:
            text = pattern.sub("", text)
        return text


def _differences(recorded: Any, sent: Any, path: str) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(recorded, dict) and isinstance(sent, dict):
        for key in recorded | sent:
            yield from _differences(recorded.get(key, _ABSENT), sent.get(key, _ABSENT), f"{path}.{key}")
    elif isinstance(recorded, list) and isinstance(sent, list):
        for index, (old, new) in enumerate(zip_longest(recorded, sent, fillvalue=_ABSENT)):
            yield from _differences(old, new, f"{path}[{index}]")
    elif type(recorded) is not type(sent) or recorded != sent:
        yield path.removeprefix("."), recorded, sent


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
