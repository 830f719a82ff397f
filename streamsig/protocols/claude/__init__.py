"""Anthropic Messages."""

from streamsig.protocols.claude import reader, review, wire, writer
from streamsig.protocols.claude.decoder import ClaudeDecoder
from streamsig.protocols.claude.encoder import ClaudeEncoder, error_body
from streamsig.protocols.claude.endpoint import ENDPOINT
from streamsig.protocols.claude.fitter import ClaudeFitter, betas_needed
from streamsig.protocols.claude.joiner import ClaudeJoiner
from streamsig.protocols.claude.whole import assemble
from streamsig.protocols.protocol import Protocol
from streamsig.provenance.carried import CLAUDE, CLAUDE_REDACTED
from streamsig.provenance.policy import SignatureSupport

PROTOCOL = Protocol(
    decoder=ClaudeDecoder,
    encoder=ClaudeEncoder,
    recognises=wire.recognises,
    assemble=assemble,
    error_body=error_body,
    model_field=("model", "message"),
    joiner=ClaudeJoiner,
    history_field="messages",
    read=reader.read,
    write=writer.write,
    signatures=SignatureSupport(
        prefixes=(CLAUDE, CLAUDE_REDACTED), bare_prefix=CLAUDE, vendor_family="claude", accepts_unsigned_reasoning=True
    ),
    fitter=ClaudeFitter,
    review=review.review,
    carrier_marks=review.CARRIER_MARKS,
    recognises_request=reader.recognises_request,
    betas_needed=betas_needed,
    endpoint=ENDPOINT,
)
