"""What a decoder keeps so that a turn which the upstream paused can go on in a further answer."""

from collections.abc import Iterator

from streamsig.events import Usage
from streamsig.formats.jsonio import JSONObject, load_object
from streamsig.streams.budget import RECORD_BYTES
from streamsig.streams.context import Context


class Pauses:
    def __init__(self, context: Context, most: int) -> None:
        self.left = most
        self.is_paused = False
        self.earlier_usage: Usage | None = None
        """The sum for the answers before this one."""
        self._context = context
        self._payloads: list[bytes] = []

    def keep(self, data: bytes) -> None:
        if self.left and data.lstrip().startswith(b"{"):
            self._context.budget.hold(RECORD_BYTES + len(data))
            self._payloads.append(data)

    def take_events(self) -> Iterator[JSONObject]:
        """Yield the events of the paused answer, and forget them."""
        payloads, self._payloads = self._payloads, []
        for data in payloads:
            self._context.budget.release(RECORD_BYTES + len(data))
            yield load_object(data, self._context.limits)
