"""The source of the ids and times that a stream has to make up."""

import hashlib
import os
import time

_REPLAY_TIME = 1_700_000_000


class Stamps:
    """Random ids and the real time."""

    def new_id(self) -> str:
        return os.urandom(12).hex()

    def now(self) -> int:
        return int(time.time())


class RepeatableStamps(Stamps):
    """Ids that depend only on `seed`, and a fixed time. Use a new one for each stream.

    Seed it with the request's body, so that the turns of one conversation get different ids.
    """

    def __init__(self, seed: bytes = b"") -> None:
        self._hash = hashlib.blake2b(seed, digest_size=12)

    def new_id(self) -> str:
        self._hash.update(b"\0")
        return self._hash.hexdigest()

    def now(self) -> int:
        return _REPLAY_TIME
