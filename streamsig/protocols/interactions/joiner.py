"""Join a second Interactions stream to the opening of a first."""

from streamsig.formats.jsonio import JSONObject
from streamsig.protocols.openings import Joiner, copy_id, object_at


class InteractionsJoiner(Joiner):
    def is_prelude(self, event: JSONObject) -> bool:
        return self.is_opening(event) or event.get("event_type") == "interaction.status_update"

    def is_opening(self, event: JSONObject) -> bool:
        return event.get("event_type") == "interaction.created"

    def continued(self, event: JSONObject) -> JSONObject | None:
        first = object_at(self.opening, "interaction")
        copy_id(first, object_at(event, "interaction"))
        if "interaction_id" in event:
            event["interaction_id"] = first.get("id", "")
        return super().continued(event)
