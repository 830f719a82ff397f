"""A tool call on its way through a stream."""

from streamsig.events import CallStart
from streamsig.formats.nesting import Nesting

_MOST_UNSCANNED = 2048


class StreamedCall:
    """A decoder's handle on a call. It knows whether the arguments are complete JSON, without keeping them."""

    def __init__(self, start: CallStart) -> None:
        self.start = start
        self.size = 0
        self.ended = False
        self.is_known_complete = False  # set by a decoder that wrote the JSON itself
        self.waiting: list[str] | None = []
        """The arguments that arrived while another call was open, or None once this call has opened."""
        self._unscanned = ""
        self._nesting = Nesting()

    def add(self, text: str) -> None:
        self.size += len(text)
        self._unscanned = unscanned = self._unscanned + text
        if len(unscanned) > _MOST_UNSCANNED:  # scanning each delta would cost more than transcoding it
            self._scan()

    def is_complete(self) -> bool:
        """Return True if an object or array was opened and has ended."""
        if self.is_known_complete:
            return True
        self._scan()
        return self._nesting.deepest > 0 and self._nesting.depth <= 0

    def _scan(self) -> None:
        self._nesting.follow(self._unscanned.encode("utf-8", "surrogatepass"))
        self._unscanned = ""
