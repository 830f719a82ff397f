"""Hides keys in an upstream's body as it arrives, so that it can be recorded and later replayed."""

import base64
import re
from zlib import crc32

from streamsig.formats.eventstream import FIRST_BYTES, is_event_stream
from streamsig.gateway.secrets import Secrets

# Bedrock's binary frames start with two lengths and their checksum, and end with a checksum of the whole.
_PRELUDE_BYTES, _CHECKSUM_BYTES = 12, 4
_ENCODED_EVENT = re.compile(rb'("bytes": ?")((?:[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?)')


class BodyHider:
    """Holds back an unfinished line or binary frame, because the next chunk may complete a key."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._held = bytearray()

    def feed(self, chunk: bytes) -> bytes:
        """Return the bytes that are now safe to keep."""
        if self._secrets.is_empty:
            return chunk
        self._held += chunk
        frames = bytearray()
        while size := self._frame_size():
            if len(self._held) < size:
                return bytes(frames)
            frames += self._hide_in_frame(self._take(size))
        return bytes(frames) + self._secrets.hide(self._take(self._secrets.safe_cut(bytes(self._held))))

    def close(self) -> bytes:
        hide = self._mask if self._frame_size() else self._secrets.hide
        return hide(self._take(len(self._held)))

    def _frame_size(self) -> int:
        """Return how many bytes the held frame needs, as far as is known, or 0 if no binary frame begins here."""
        prelude = bytes(self._held[:_PRELUDE_BYTES])
        if len(prelude) < _PRELUDE_BYTES:
            return _PRELUDE_BYTES if prelude and prelude[0] in FIRST_BYTES else 0
        return max(int.from_bytes(prelude[:4]), _PRELUDE_BYTES + _CHECKSUM_BYTES) if is_event_stream(prelude) else 0

    def _take(self, size: int) -> bytes:
        taken = bytes(self._held[:size])
        del self._held[:size]
        return taken

    def _hide_in_frame(self, frame: bytes) -> bytes:
        """The lengths stay the same. The checksum is corrected only by the change, so a damaged frame stays damaged."""
        content, checksum = frame[:-_CHECKSUM_BYTES], int.from_bytes(frame[-_CHECKSUM_BYTES:])
        masked = self._mask(content)
        return masked + (checksum ^ crc32(content) ^ crc32(masked)).to_bytes(_CHECKSUM_BYTES)

    def _mask(self, data: bytes) -> bytes:
        mask = self._secrets.mask
        return _ENCODED_EVENT.sub(
            lambda found: found[1] + base64.b64encode(mask(base64.b64decode(found[2]))), mask(data)
        )
