"""Join a second Messages stream to the opening of a first."""

from streamsig.formats.jsonio import JSONObject
from streamsig.protocols.openings import Joiner, object_at


class ClaudeJoiner(Joiner):
    def __init__(self) -> None:
        super().__init__()
        self._opening_usage: JSONObject = {}  # of the later stream

    def is_prelude(self, event: JSONObject) -> bool:
        return event.get("type") in ("message_start", "ping", "keepalive", None)

    def is_opening(self, event: JSONObject) -> bool:
        return event.get("type") == "message_start"

    def continued(self, event: JSONObject) -> JSONObject | None:
        if self.is_opening(event):
            self._opening_usage = object_at(object_at(event, "message"), "usage")
            return None
        if event.get("type") == "message_delta":  # it may lack the input's counts, which the opening had
            event["usage"] = self._opening_usage | object_at(event, "usage")
        return event
