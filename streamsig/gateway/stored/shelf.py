"""One caller's entries in the store: their keys, their stored format, and the calls that read and write them."""

import hashlib
import logging
import re
import time
from collections.abc import Awaitable, Callable, Generator, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any, Protocol, TypeAlias, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from streamsig.errors import StreamsigError
from streamsig.gateway.hooks import RunHook
from streamsig.gateway.incoming import Incoming

log = logging.getLogger("streamsig")

_Result = TypeVar("_Result")
Calls: TypeAlias = Generator[RunHook, Any, _Result]

STORE_SECONDS = 5.0  # how long one request waits for the store, in all
_KEYS_PER_READ = 64
_PLAIN_ID = re.compile(r"[\w-]{1,128}", re.ASCII)
_encode = msgspec.msgpack.encode


class Store(Protocol):
    """A store of your own. In the async forms of the gateway, its methods may be async."""

    def get(self, keys: list[str], /) -> Sequence[bytes | None] | Awaitable[Sequence[bytes | None]]:
        """Return each key's value, or None if it has none."""

    def put(self, values: dict[str, bytes], seconds: float, /) -> object:
        """Keep the values for `seconds` from now, in the place of any earlier ones."""

    def delete(self, keys: list[str], /) -> object: ...


class Entry(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="version", tag=1):
    """The value of a key, stored as a MessagePack map. Every later release must read it, so only add fields."""

    expires: float = 0.0
    """When the store will drop it, in Unix time."""
    value: bytes = b""
    """A turn's new input or an answer's object, as JSON; or the name of the entry that this one points to."""
    output: bytes = b""
    """A turn's output items, as JSON."""
    issued_ids: bytes = b""
    """As JSON, the upstream's own id for each of ours, if it needs its own back."""
    ancestors: list[str] = []
    """The names of the turn's nearest ancestors, its parent first."""
    follows_output: bool = False
    """True if the turn inherits its parent's output. A resent history holds its own copy of that."""
    base: bytes = b""
    """In a root, as JSON: the id of an earlier answer that only its vendor holds."""
    companions: list[str] = []
    """The names of the entries that are renewed and deleted with this one."""


class StoreError(StreamsigError):
    """The store failed, or did not answer in time."""

    kind = "overloaded"


class StoreCall:
    """A call of one of the store's methods. Whoever makes it sets `result` or `failure`, within `seconds`."""

    def __init__(self, method: str, arguments: tuple[Any, ...], seconds: float) -> None:
        self.method, self.arguments, self.seconds = method, arguments, seconds
        self.result: Sequence[bytes | None] = ()
        self.failure = ""
        """What went wrong, in words that are safe to log."""

    @property
    def size(self) -> int:
        return sum(map(len, filter(None, self.result)))


class Keeping(Struct, frozen=True):
    """A store, as the gateway reaches it."""

    call: Callable[[StoreCall], object]
    """Makes a call. It is run as a hook is, so it may be async."""
    seconds: float
    """An entry's life."""


def name_of(kind: str, given_id: str) -> str:
    """Return an entry's name. An id comes from a client or an upstream, so an odd one is replaced by its hash."""
    return f"{kind}:{given_id if _PLAIN_ID.fullmatch(given_id) else digest(given_id.encode(errors='surrogatepass'))}"


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


class Shelf:
    """One request's view of its caller's entries. Each is read once, and after a failure the store is not asked again.

    Without a store, it is empty.
    """

    def __init__(self, keeping: Keeping | None, incoming: Incoming) -> None:
        self._keeping, self._incoming = keeping, incoming
        self._entries: dict[str, Entry | None] = {}
        self._unrenewed: dict[str, Entry] = {}
        self._bytes_read = 0
        self._latest: StoreCall | None = None
        self._seconds_left = STORE_SECONDS
        self._has_failed = False

    @property
    def bytes_read(self) -> int:
        """It includes the call that has just been made, whose result the next step will work through."""
        return self._bytes_read + (self._latest.size if self._latest else 0)

    def get(self, names: Iterable[str]) -> Calls[list[Entry | None]]:
        names = list(names)
        unread = (name for name in dict.fromkeys(names) if name not in self._entries)
        while self._keeping and (batch := list(islice(unread, _KEYS_PER_READ))):
            values = yield from self._call("get", [self._prefix + name for name in batch])
            for name, value in zip(batch, values, strict=True):
                entry = self._entries[name] = None if value is None else _decode(value)
                if entry:
                    self._unrenewed[name] = entry
        return [self._entries.get(name) for name in names]

    def put(self, entries: Mapping[str, Entry]) -> Calls[None]:
        assert self._keeping
        seconds = self._keeping.seconds
        expires = time.time() + seconds
        values = {self._prefix + name: _encode(replace(entry, expires=expires)) for name, entry in entries.items()}
        yield from self._call("put", values, seconds)

    def delete(self, names: Iterable[str]) -> Calls[None]:
        yield from self._call("delete", [self._prefix + name for name in names])

    def renew(self) -> Calls[None]:
        """Put the entries that were just read again, if one is past half its life. Then a live history never expires.

        Call it at once after reading them. Any later, it could bring back an entry that has been deleted since.
        """
        if not (self._keeping and self._unrenewed):
            return
        half_life_ahead = time.time() + self._keeping.seconds / 2
        if any(entry.expires < half_life_ahead for entry in self._unrenewed.values()):
            with suppress(StoreError):  # the request has what it needs
                yield from self.get([name for entry in self._unrenewed.values() for name in entry.companions])
                yield from self.put(self._unrenewed)
        self._unrenewed = {}

    @cached_property
    def _prefix(self) -> str:
        return digest(self._incoming.for_hooks().key.encode(errors="surrogatepass")) + ":"

    def _call(self, method: str, *arguments: object) -> Calls[Sequence[bytes | None]]:
        if self._keeping and not self._has_failed:
            call, start = StoreCall(method, arguments, self._seconds_left), time.monotonic()
            self._bytes_read, self._latest = self.bytes_read, call
            yield RunHook("store", self._keeping.call, call)
            self._seconds_left -= time.monotonic() - start
            if not call.failure:
                return call.result
            log.warning("the store's %s failed: %s", method, call.failure)
            self._has_failed = True
        raise StoreError("the store of earlier answers is not available")


def _decode(value: bytes) -> Entry | None:
    try:
        return msgspec.msgpack.decode(value, type=Entry)
    except (msgspec.DecodeError, UnicodeDecodeError):
        log.warning("an entry in the store is damaged, or a later version of streamsig wrote it; it counts as missing")
        return None
