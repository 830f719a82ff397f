"""Gemini's Interactions API."""

from streamsig.protocols.interactions import reader, review, wire, writer
from streamsig.protocols.interactions.decoder import InteractionsDecoder
from streamsig.protocols.interactions.encoder import InteractionsEncoder, error_body
from streamsig.protocols.interactions.endpoint import ENDPOINT
from streamsig.protocols.interactions.fitter import InteractionsFitter
from streamsig.protocols.interactions.joiner import InteractionsJoiner
from streamsig.protocols.interactions.whole import assemble
from streamsig.protocols.protocol import Protocol
from streamsig.provenance.carried import INTERACTIONS, INTERACTIONS_NEXT
from streamsig.provenance.policy import SignatureSupport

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
    rules=lambda _: writer.RULES,
    signatures=SignatureSupport(
        prefixes=(INTERACTIONS, INTERACTIONS_NEXT), bare_prefix=INTERACTIONS, vendor_family="gemini"
    ),
    fitter=InteractionsFitter,
    review=review.review,
    carrier_marks=review.CARRIER_MARKS,
    recognises_request=reader.recognises_request,
    endpoint=ENDPOINT,
)
