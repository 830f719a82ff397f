"""Turn the answer to a summary request into the one compaction that the client asked for."""

from streamsig import events as ev
from streamsig.errors import UpstreamError
from streamsig.streams.codec import WireEncoder
from streamsig.streams.context import HeldText

_FAULTS = {"length": "was cut short", "filter": "was filtered", "tool_calls": "was replaced by a tool call"}


class Summariser:
    """Stands before an encoder. It rejects all but a complete summary, because the client discards its history."""

    def __init__(self, encoder: WireEncoder) -> None:
        self._encoder = encoder
        self._text = HeldText(encoder.context.budget)

    def encode(self, event: ev.Event) -> bytes:
        if isinstance(event, ev.Start | ev.KeepAlive | ev.Failure):
            return self._encoder.encode(event)
        if isinstance(event, ev.Finish):
            return self._encoder.summary(self._summary(event), event.usage)
        if isinstance(event, ev.TextDelta):
            self._text.add(event.text)
        elif isinstance(event, ev.TextEnd):
            self._text.add("\n\n")
        elif isinstance(event, ev.ReasoningStart | ev.Image | ev.Search):
            message = f"a compaction holds only text, so {event.kind.removesuffix('_start')} is left out"
            self._encoder.context.note("content_dropped", "summary", message, isinstance(event, ev.ReasoningStart))
        return self._encoder.summary_progress() if isinstance(event, ev.TextDelta | ev.ReasoningDelta) else b""

    def _summary(self, finish: ev.Finish) -> str:
        # The detour through UTF-16 joins the halves of a character that two deltas split.
        text = self._text.take().removesuffix("\n\n").encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        fault = _FAULTS.get(finish.reason) or ("was cut short" if finish.raw_reason == "pause_turn" else None)
        if fault or not text.strip():
            raise UpstreamError(f"the compaction failed, because the upstream's summary {fault or 'was empty'}")
        return text
