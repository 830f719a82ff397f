"""A Gemini stream has no opening event, so a second stream can follow the empty chunks of a first as it is."""

from streamsig.formats.jsonio import JSONObject
from streamsig.protocols.openings import Joiner
from streamsig.protocols.optional_fields import objects_at


class GeminiJoiner(Joiner):
    def is_prelude(self, event: JSONObject) -> bool:
        has_output = any(any(part.values()) for part in objects_at(event, ("candidates", "content", "parts")))
        return not has_output and not any(one.get("finishReason") for one in objects_at(event, ("candidates",)))
