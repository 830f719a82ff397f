"""The little that the gateway remembers between requests."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

_Value = TypeVar("_Value")


class Memory(Generic[_Value]):
    """Keeps each value for `seconds`, and drops the oldest when it is full. Threads may share it."""

    def __init__(self, seconds: float, most: int = 1024) -> None:
        self._seconds, self._most = seconds, most
        self._entries: OrderedDict[Hashable, tuple[float, _Value]] = OrderedDict()
        self._lock = threading.RLock()

    def __bool__(self) -> bool:
        """False until the first `put`, so that a caller can skip the work of making a key."""
        return bool(self._entries)

    def get(self, key: Hashable) -> _Value | None:
        expiry, value = self._entries.get(key, (0.0, None))
        return value if time.monotonic() < expiry else None

    def put(self, key: Hashable, value: _Value) -> None:
        with self._lock:
            self._entries[key] = time.monotonic() + self._seconds, value
            self._entries.move_to_end(key)
            if len(self._entries) > self._most:
                self._entries.popitem(last=False)

    def renew(self, key: Hashable, make: Callable[[], _Value]) -> _Value:
        """Return the key's value, or a new one, and keep it for the full time again."""
        with self._lock:
            value = self.get(key)
            self.put(key, value := make() if value is None else value)
            return value
