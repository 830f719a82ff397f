"""Join a second Responses stream to the opening of a first."""

from streamsig.formats.jsonio import JSONObject
from streamsig.protocols.openings import Joiner, copy_id, object_at

_SIGNS_OF_LIFE = ("response.in_progress", "response.queued", "keepalive", "ping", None)


class ResponsesJoiner(Joiner):
    def is_prelude(self, event: JSONObject) -> bool:
        return self.is_opening(event) or event.get("type") in _SIGNS_OF_LIFE

    def is_opening(self, event: JSONObject) -> bool:
        return event.get("type") == "response.created"

    def continued(self, event: JSONObject) -> JSONObject | None:
        if self.is_opening(event):
            return None
        copy_id(object_at(self.opening, "response"), object_at(event, "response"))
        if "sequence_number" in event:
            event["sequence_number"] = self.events_sent
        self.events_sent += 1
        return event
