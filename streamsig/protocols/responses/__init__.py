"""OpenAI Responses."""

from streamsig.protocols.openai_errors import error_body
from streamsig.protocols.responses import wire
from streamsig.protocols.responses.decoder import ResponsesDecoder
from streamsig.protocols.responses.encoder import ResponsesEncoder, assemble
from streamsig.protocols.protocol import Protocol

PROTOCOL = Protocol(
    decoder=ResponsesDecoder,
    encoder=ResponsesEncoder,
    recognises=wire.recognises,
    assemble=assemble,
    error_body=error_body,
    model_field=("model", "response"),
)
