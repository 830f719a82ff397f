"""Everything that a protocol's folder provides."""

from collections.abc import Callable, Iterable
from typing import Any

from msgspec import Struct

from streamsig.conversation import Conversation
from streamsig.errors import StreamsigError
from streamsig.formats.jsonio import JSONObject
from streamsig.protocols.dialects import Fitter
from streamsig.protocols.endpoint import Endpoint
from streamsig.protocols.openings import Joiner
from streamsig.protocols.storage import Storage
from streamsig.provenance.policy import SignatureSupport, Target
from streamsig.requests import long_ids
from streamsig.requests.job import TranslationJob
from streamsig.requests.names import Rules
from streamsig.requests.review import Finding, Review
from streamsig.streams.codec import WireDecoder, WireEncoder
from streamsig.streams.context import Context


class Protocol(Struct, frozen=True, kw_only=True):
    decoder: type[WireDecoder[Any]]
    encoder: Callable[[Context], WireEncoder]
    recognises: Callable[[JSONObject], bool]
    """Returns True if an event or whole response can belong to no other protocol."""
    assemble: Callable[[list[JSONObject]], JSONObject]
    """Builds the whole response from the events that this protocol's encoder wrote."""
    error_body: Callable[[StreamsigError], JSONObject]
    holds_error: Callable[[JSONObject], bool] = lambda payload: bool(payload.get("error"))
    """Returns True if an event or whole response has an error in the protocol's place for one."""
    error_types: tuple[str, ...] = ("error",)
    success_types: tuple[str, ...] = ()
    """The types of event that clients take for a failure, and for a success, whatever the events hold."""
    joiner: type[Joiner]
    model_field: tuple[str, str]
    """The key that names the model in an event, and the key of the object that may wrap it."""

    history_field: str
    read: Callable[[JSONObject, TranslationJob], Conversation]
    write: Callable[[Conversation, TranslationJob], JSONObject]
    rules: Callable[[Target], Rules] = lambda _: Rules()
    """Returns the tool names and call ids that an upstream accepts."""
    has_model_in_url: bool = False
    signatures: SignatureSupport
    fitter: type[Fitter]
    review: Callable[[JSONObject, Review], None]
    """Walks the signatures of a request, and changes it in place as they are judged."""
    carrier_marks: tuple[bytes, ...]
    """Every request that holds a carrier contains one of these, so the others need no parsing."""
    check_history: Callable[[JSONObject], Iterable[Finding]] | None = None
    """Checks the protocol's own rules for a history. Without it, the request is read and its pairing checked."""
    recognises_request: Callable[[JSONObject], bool]
    needs_vendor: Callable[[JSONObject], bool] = lambda _: False
    """Returns True if a request has something that a host which imitates the protocol would silently ignore."""
    add_compaction_trigger: Callable[[JSONObject], list[JSONObject]] | None = None
    """Makes a request to its path for compaction an ordinary one, and returns the items that the answer repeats."""

    endpoint: Endpoint
    storage: Storage | None = None
    """Set if clients may name an earlier answer by its id."""
    betas_needed: Callable[[JSONObject], tuple[str, ...]] = lambda _: ()
    """Returns the betas without which a request would be rejected for a field that we may have added."""

    def read_conversation(self, request: JSONObject, job: TranslationJob) -> Conversation:
        """Read a request, and put the reasoning that its call ids carry back in its place."""
        conversation = self.read(request, job)
        long_ids.restore(conversation.messages, self.history_field, job.traits, job.notes, job.allowance)
        return conversation

    def shows_error(self, payload: JSONObject) -> bool:
        """True if this protocol's clients see a failure in an event or whole response."""
        label = payload.get("type")
        return label in self.error_types or (self.holds_error(payload) and label not in self.success_types)

    def rename_model(self, payload: JSONObject, model: str) -> bool:
        """Set the model name in an event that has one. Return True if it changed."""
        key, wrapper = self.model_field
        holder = payload.get(wrapper, payload)
        if not isinstance(holder, dict) or holder.get(key, model) == model:
            return False
        holder[key] = model
        return True
