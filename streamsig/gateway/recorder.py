"""Save upstreams' answers as recordings. Only bodies are saved, so no key in a header reaches the disk."""

import logging
import os
import time
from pathlib import Path

from streamsig.streams.context import random_id

log = logging.getLogger("streamsig")


class Recording:
    """One file. Only its owner can read it, because it holds a conversation and its signatures."""

    def __init__(self, directory: Path, protocol: str, suffix: str) -> None:
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        moment = f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime(seconds))}.{nanoseconds // 1000:06}"
        self._path: Path | None = directory / f"{moment}-{protocol}-{random_id()[:6]}{suffix}"

    def write(self, data: bytes) -> None:
        """The file is opened for each write, so that streams hold no descriptors and leave nothing to close."""
        if self._path is None:
            return
        try:
            with open(self._path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(data)
        except OSError as error:  # a full disk must not cost the client its answer
            log.warning("stopped recording %s: %s", self._path.name, error.strerror)
            self._path = None
