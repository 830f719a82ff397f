"""The stores that keep answers between requests, and how the gateway's calls reach any store."""

import inspect
import math
import os
import sqlite3
import threading
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import anyio

from streamsig.errors import LimitError, UsageError
from streamsig.gateway.stored.shelf import STORE_SECONDS, Keeping, Store, StoreCall
from streamsig.http.threads import in_thread, within

_DAY_SECONDS = 24 * 3600
_LONGEST_LIFE_SECONDS = 100 * 365 * _DAY_SECONDS
_ENTRY_BYTES = 240  # what Python's objects add to each entry in memory
_METHODS = ("get", "put", "delete")
_SQLITE, _REDIS = "sqlite:///", ("redis://", "rediss://")
_NEEDS_ASYNC_FORM = "the store is async, which needs Proxy, AsyncTransport or async_sdk_client"
_SCHEMA = """
    PRAGMA journal_mode = WAL;
    CREATE TABLE IF NOT EXISTS streamsig (key TEXT PRIMARY KEY, expires REAL NOT NULL, value BLOB NOT NULL);
    CREATE INDEX IF NOT EXISTS streamsig_by_expiry ON streamsig (expires);
"""


class MemoryStore:
    """Drops what was least recently used, and refuses an entry above a quarter of `max_bytes`. Threads may share it."""

    def __init__(self, max_bytes: int = 256 * 1024 * 1024) -> None:
        if not max_bytes > 0:
            raise UsageError("max_bytes must be above 0")
        self._max_bytes, self._bytes = max_bytes, 0
        self._entries: OrderedDict[str, tuple[float, bytes]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, keys: Sequence[str]) -> list[bytes | None]:
        with self._lock:
            return [self._use(key, time.time()) for key in keys]

    def put(self, values: Mapping[str, bytes], seconds: float) -> None:
        if any(len(value) > self._max_bytes / 4 for value in values.values()):
            raise LimitError(f"an entry is above a quarter of the store's max_bytes={self._max_bytes}")
        now = time.time()
        with self._lock:
            for key, value in values.items():
                self._drop(key)
                self._entries[key] = now + seconds, value
                self._bytes += _ENTRY_BYTES + len(key) + len(value)
            while self._entries:
                oldest, (expires, _) = next(iter(self._entries.items()))
                if self._bytes <= self._max_bytes and expires > now:
                    break
                self._drop(oldest)

    def delete(self, keys: Sequence[str]) -> None:
        with self._lock:
            for key in keys:
                self._drop(key)

    def _use(self, key: str, now: float) -> bytes | None:
        expires, value = self._entries.get(key, (0.0, None))
        if expires <= now:
            self._drop(key)
            return None
        self._entries.move_to_end(key)
        return value

    def _drop(self, key: str) -> None:
        if entry := self._entries.pop(key, None):
            self._bytes -= _ENTRY_BYTES + len(key) + len(entry[1])


class _SqliteStore:
    """A file that only its owner can read. Threads and processes may share it."""

    def __init__(self, path: str) -> None:
        self._path = Path(path).expanduser().absolute()
        self._connection: sqlite3.Connection | None = None  # opened at the first use, as none may cross a fork
        self._lock = threading.Lock()
        try:
            os.close(os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600))
            with closing(self._connect()) as connection, connection:
                self._path.chmod(0o600)  # SQLite gives its other files the same mode
                connection.executescript(_SCHEMA)
                _remove_expired(connection)
        except (OSError, ValueError, sqlite3.Error) as error:
            raise UsageError(f"cannot keep a store in {str(self._path)!r}: {error}") from None

    def get(self, keys: Sequence[str]) -> list[bytes | None]:
        query = f"SELECT key, value FROM streamsig WHERE key IN ({','.join('?' * len(keys))})"
        with self._transaction() as connection:
            found = dict(connection.execute(query, keys))
        return [found.get(key) for key in keys]

    def put(self, values: Mapping[str, bytes], seconds: float) -> None:
        rows = [(key, time.time() + seconds, value) for key, value in values.items()]
        with self._transaction() as connection:
            connection.executemany("INSERT OR REPLACE INTO streamsig VALUES (?, ?, ?)", rows)

    def delete(self, keys: Sequence[str]) -> None:
        with self._transaction() as connection:
            connection.executemany("DELETE FROM streamsig WHERE key = ?", [[key] for key in keys])
            connection.commit()
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # the log still holds the old pages

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        if not self._lock.acquire(timeout=STORE_SECONDS):  # by then, nobody waits for this call
            raise TimeoutError
        try:
            self._connection = self._connection or self._connect()
            with self._connection:
                _remove_expired(self._connection)
                yield self._connection
        finally:
            self._lock.release()

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._path, timeout=STORE_SECONDS, check_same_thread=False)
        # A commit then survives the end of the process, though not a loss of power, and deleted rows are overwritten.
        connection.executescript("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON")
        return connection


def _remove_expired(connection: sqlite3.Connection) -> None:
    """Look first, because even a DELETE that finds nothing makes other processes wait."""
    if connection.execute("SELECT 1 FROM streamsig WHERE expires <= ? LIMIT 1", [time.time()]).fetchall():
        connection.execute("DELETE FROM streamsig WHERE expires <= ?", [time.time()])


class _RedisStore:
    """Valkey or Redis. It connects at the first use, so a gateway can start while its store is down."""

    def __init__(self, url: str) -> None:
        try:
            import redis
        except ImportError:
            raise UsageError('Redis needs the extra "redis": in the checkout, run pip install ".[redis]"') from None
        try:
            self._client: Any = redis.Redis.from_url(
                url, socket_timeout=STORE_SECONDS, socket_connect_timeout=STORE_SECONDS
            )
        except ValueError:  # its message may quote the password
            raise UsageError("store is not the URL of a Redis server, such as redis://127.0.0.1:6379/0") from None

    def get(self, keys: Sequence[str]) -> list[bytes | None]:
        return list(self._client.mget(keys))

    def put(self, values: Mapping[str, bytes], seconds: float) -> None:
        with self._client.pipeline(transaction=True) as pipeline:
            for key, value in values.items():
                pipeline.set(key, value, px=math.ceil(seconds * 1000))
            pipeline.execute()

    def delete(self, keys: Sequence[str]) -> None:
        self._client.delete(*keys)


_PROCESS_STORE = MemoryStore()


def keeping_of(store: Store | str | None, seconds: float | None, is_async: bool) -> Keeping | None:
    """Return how the gateway reaches the store that the settings name."""
    if seconds is not None and not (isinstance(seconds, int | float) and 0 < seconds <= _LONGEST_LIFE_SECONDS):
        raise UsageError("store_seconds must be above 0, and at most a hundred years")
    if store is None:
        return None
    opened = open_store(store) if isinstance(store, str) else store
    if not all(callable(getattr(opened, name, None)) for name in _METHODS):
        raise UsageError("store must be a URL, None, or an object with the methods get, put and delete")
    if not is_async and any(inspect.iscoroutinefunction(getattr(opened, name)) for name in _METHODS):
        raise UsageError(_NEEDS_ASYNC_FORM)
    seconds = seconds or (_DAY_SECONDS if isinstance(opened, MemoryStore) else 30 * _DAY_SECONDS)
    may_block = type(opened) is not MemoryStore
    return Keeping(partial(_acall, opened) if is_async and may_block else partial(_call, opened, may_block), seconds)


def open_store(name: str) -> Store:
    if name == "memory":
        return _PROCESS_STORE
    if name.startswith(_SQLITE):
        return _SqliteStore(name.removeprefix(_SQLITE))
    if name.startswith(_REDIS):
        return _RedisStore(name)
    raise UsageError("store must be memory, sqlite:///PATH, redis://HOST or rediss://HOST")  # it may hold a password


def _call(store: Store, may_block: bool, call: StoreCall) -> None:
    with _reporting_to(call):
        _take_result(call, within(_bound(store, call), call.seconds if may_block else None))


async def _acall(store: Store, call: StoreCall) -> None:
    with _reporting_to(call), anyio.fail_after(call.seconds):
        method = _bound(store, call)
        result = method() if inspect.iscoroutinefunction(method) else await in_thread(method, id(store), None)
        _take_result(call, await result if isinstance(result, Awaitable) else result)


def _bound(store: Store, call: StoreCall) -> Callable[[], Any]:
    return partial(getattr(store, call.method), *call.arguments)


def _take_result(call: StoreCall, result: Any) -> None:
    if inspect.iscoroutine(result):
        result.close()
        raise UsageError(_NEEDS_ASYNC_FORM)
    if call.method == "get":
        pairs = zip(call.arguments[0], result, strict=True)
        call.result = [None if value is None else b"" + value for _, value in pairs]  # any buffer will do, but no text


@contextmanager
def _reporting_to(call: StoreCall) -> Iterator[None]:
    """A store's own words are not kept, because they may hold its password or a conversation."""
    try:
        yield
    except TimeoutError:
        call.failure = "it did not answer in time"
    except Exception as error:
        call.failure = (
            error.message if isinstance(error, LimitError | UsageError) else f"it raised {type(error).__name__}"
        )
