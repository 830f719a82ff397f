"""With `carry_in_ids="store"`, a short call id stands for the long one that carries reasoning.

Both directions edit JSON as bytes. A pattern that starts and ends with a bare quote matches only a whole string.
"""

import re
from contextlib import suppress

from msgspec.structs import replace

from streamsig.conversation import MADE_UP_CALL
from streamsig.gateway.replies import Output, Reply
from streamsig.gateway.stored.shelf import Calls, Entry, Shelf, StoreError, name_of
from streamsig.limits import Limits
from streamsig.notes import Notes
from streamsig.provenance.call_ids import MARK
from streamsig.requests.parsing import request_too_large
from streamsig.streams.context import Stamps

_PREFIX = f"{MADE_UP_CALL}k".encode()  # the other ids that we make up go on with a hexadecimal digit
_SHORT_ID = re.compile(rb'"(%b[0-9a-f]{24})"' % _PREFIX)
_LONG_ID = re.compile(rb'("(?:call_)?id":)("(?:[^"\\]|\\.)*?%bW1si[\w-]++")' % MARK.encode())
_MISSED = "the store does not have the reasoning that a call's id stands for"


class ShortIds:
    def __init__(self, shelf: Shelf, limits: Limits) -> None:
        self._shelf, self._limits = shelf, limits
        self._given: dict[bytes, str] = {}  # the short id of each long one in this answer

    def lengthened(self, body: bytes, notes: Notes) -> Calls[bytes]:
        """Return the request with the long ids back in place. An id that is not found stays, with a note."""
        uses: list[bytes] = _SHORT_ID.findall(body)
        short_ids = list(dict.fromkeys(uses))
        long_ids = {}
        with suppress(StoreError):  # the conversation can go on without its reasoning
            entries = yield from self._shelf.get(name_of("call", short_id.decode()) for short_id in short_ids)
            long_ids = {short_id: entry.value for short_id, entry in zip(short_ids, entries, strict=True) if entry}
        if len(long_ids) < len(short_ids):
            notes.add("signature_missing", "history", _MISSED)
        if len(body) + sum(len(long_ids.get(use, b"")) for use in uses) > self._limits.max_request_bytes:
            raise request_too_large(self._limits)
        return _SHORT_ID.sub(lambda found: long_ids.get(found[1], found[0]), body) if long_ids else body

    def shortened(self, output: Output, stamps: Stamps) -> Output:
        if isinstance(output, Reply):
            return replace(output, body=self._shortened(output.body, stamps))
        return self._shortened(output, stamps) if isinstance(output, bytes) else output

    def _shortened(self, output: bytes, stamps: Stamps) -> bytes:
        def shorten(found: re.Match[bytes]) -> bytes:
            if found[2] not in self._given:
                self._given[found[2]] = _PREFIX.decode() + stamps.id_for(found[2].decode())
            return b'%b"%b"' % (found[1], self._given[found[2]].encode())

        return _LONG_ID.sub(shorten, output) if MARK.encode() in output else output

    def entries(self) -> dict[str, Entry]:
        return {name_of("call", short_id): Entry(value=long_id) for long_id, short_id in self._given.items()}

    @property
    def has_entries(self) -> bool:
        return bool(self._given)
