"""Everything that a protocol's folder provides."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from streamsig.blocks import Blocks
from streamsig.codec import WireDecoder, WireEncoder
from streamsig.context import Context
from streamsig.errors import StreamsigError
from streamsig.jsonio import JSONObject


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

    def rename_model(self, payload: JSONObject, model: str) -> bool:
        """Whether that changed anything."""
        key, wrapper = self.model_field
        holder = payload.get(wrapper, payload)
        if not isinstance(holder, dict) or holder.get(key, model) == model:
            return False
        holder[key] = model
        return True
