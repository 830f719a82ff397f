"""Join a second Chat stream to the opening of a first."""

from streamsig.formats.jsonio import JSONObject
from streamsig.protocols.openings import Joiner, copy_id
from streamsig.protocols.optional_fields import objects_at

_DELTAS = ("choices", "delta")


class ChatJoiner(Joiner):
    def is_prelude(self, event: JSONObject) -> bool:
        output = (value for delta in objects_at(event, _DELTAS) for name, value in delta.items() if name != "role")
        return not any(output) and not any(choice.get("finish_reason") for choice in objects_at(event, ("choices",)))

    def is_opening(self, event: JSONObject) -> bool:
        return any("role" in delta for delta in objects_at(event, _DELTAS))

    def continued(self, event: JSONObject) -> JSONObject:
        for delta in objects_at(event, _DELTAS):
            delta.pop("role", None)  # OpenAI's SDK would append it to the first
        copy_id(self.opening, event)
        return event
