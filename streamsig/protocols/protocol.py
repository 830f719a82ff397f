"""Everything that a protocol's folder provides."""

from collections.abc import Callable, Iterable
from typing import Any

from msgspec import Struct

from streamsig.conversation import Conversation
from streamsig.errors import StreamsigError
from streamsig.formats.jsonio import JSONObject
from streamsig.protocols.endpoint import Endpoint
from streamsig.provenance.policy import Target
from streamsig.requests.job import TranslationJob
from streamsig.requests.names import Rules
from streamsig.requests.review import Finding, Review
from streamsig.streams.blocks import Blocks
from streamsig.streams.codec import WireDecoder, WireEncoder
from streamsig.streams.context import Context


class Protocol(Struct, frozen=True, kw_only=True):
    decoder: Callable[[Blocks], WireDecoder[Any]]
    encoder: Callable[[Context], WireEncoder]
    recognises: Callable[[JSONObject], bool]
    """Whether an event or whole response can only be this protocol's."""
    assemble: Callable[[list[JSONObject]], JSONObject]
    """The whole response for the events that this protocol's encoder wrote."""
    error_body: Callable[[StreamsigError], JSONObject]
    model_field: tuple[str, str]
    """The key that names the model in an event, and the key of the object that may wrap it."""

    read: Callable[[JSONObject, TranslationJob], Conversation]
    write: Callable[[Conversation, TranslationJob], JSONObject]
    rules: Callable[[Target], Rules]
    has_model_in_url: bool = False
    review: Callable[[JSONObject, Review], None]
    """Walks the signatures of a request, and changes it in place as they are judged."""
    carrier_marks: tuple[bytes, ...]
    """A request with a carrier holds one of these."""
    check_history: Callable[[JSONObject], Iterable[Finding]] | None = None
    """The protocol's own rules, if they go beyond pairing calls and results by id."""
    recognises_request: Callable[[JSONObject], bool]

    endpoint: Endpoint

    def rename_model(self, payload: JSONObject, model: str) -> bool:
        """Whether that changed anything."""
        key, wrapper = self.model_field
        holder = payload.get(wrapper, payload)
        if not isinstance(holder, dict) or holder.get(key, model) == model:
            return False
        holder[key] = model
        return True
