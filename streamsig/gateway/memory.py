"""The little that the gateway remembers between requests."""

import threading
import time
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

_Value = TypeVar("_Value")

_MOST_ENTRIES = 1024


class Memory(Generic[_Value]):
    """Keeps each value for `seconds`, and drops the oldest when it is full. Threads may share it."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._entries: OrderedDict[Hashable, tuple[float, _Value]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> _Value | None:
        expiry, value = self._entries.get(key, (0.0, None))
        return value if time.monotonic() < expiry else None

    def put(self, key: Hashable, value: _Value) -> None:
        with self._lock:
            self._entries[key] = time.monotonic() + self._seconds, value
            self._entries.move_to_end(key)
            if len(self._entries) > _MOST_ENTRIES:
                self._entries.popitem(last=False)
