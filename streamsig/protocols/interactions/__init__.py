"""Gemini's Interactions API."""

import re

from streamsig.protocols.endpoint import Endpoint, versioned
from streamsig.protocols.interactions import reader, wire, writer
from streamsig.protocols.interactions.decoder import InteractionsDecoder
from streamsig.protocols.interactions.encoder import InteractionsEncoder, InteractionsJoiner, assemble, error_body
from streamsig.protocols.interactions.fitter import InteractionsFitter
from streamsig.protocols.interactions.native import CARRIER_MARKS, review
from streamsig.protocols.interactions.stored import PATH, InteractionsStorage
from streamsig.protocols.protocol import Protocol
from streamsig.provenance.carried import INTERACTIONS, INTERACTIONS_NEXT
from streamsig.provenance.policy import SignatureSupport
from streamsig.requests.names import GEMINI_RULES

_STORED = re.compile(f"{PATH}/")  # the paths that get, cancel or delete a stored interaction

ENDPOINT = Endpoint(
    key_header="x-goog-api-key",
    key_parameter="key",
    relayed_headers=("api-revision",),
    url=lambda base_url, _model, _operation: f"{versioned(base_url, 'v1beta')}/interactions",
    root=lambda base_url: versioned(base_url, "v1beta"),
    paths={"generate": re.compile(f"{PATH}$")},
    rank_client=lambda path, _query, _headers: 4 if _STORED.search(path) else 0,
    list_models=lambda names: {"models": [{"name": f"models/{name}"} for name in names]},
)


PROTOCOL = Protocol(
    decoder=InteractionsDecoder,
    encoder=InteractionsEncoder,
    recognises=wire.recognises,
    assemble=assemble,
    error_body=error_body,
    holds_error=wire.holds_error,
    model_field=("model", "interaction"),
    joiner=InteractionsJoiner,
    history_field="input",
    read=reader.read,
    write=writer.write,
    rules=lambda _: GEMINI_RULES,
    signatures=SignatureSupport(
        prefixes=(INTERACTIONS, INTERACTIONS_NEXT), bare_prefix=INTERACTIONS, vendor_family="gemini"
    ),
    fitter=InteractionsFitter,
    review=review,
    carrier_marks=CARRIER_MARKS,
    recognises_request=reader.recognises_request,
    endpoint=ENDPOINT,
    storage=InteractionsStorage(),
)
