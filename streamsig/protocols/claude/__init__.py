"""Anthropic Messages."""

from streamsig.protocols.claude.whole import assemble
from streamsig.protocols.claude import wire
from streamsig.protocols.claude.decoder import ClaudeDecoder
from streamsig.protocols.claude.encoder import ClaudeEncoder, error_body
from streamsig.protocols.protocol import Protocol

PROTOCOL = Protocol(
    decoder=ClaudeDecoder,
    encoder=ClaudeEncoder,
    recognises=wire.recognises,
    assemble=assemble,
    error_body=error_body,
    model_field=("model", "message"),
)
