"""Chat Completions, as OpenAI and the many compatible hosts speak it."""

from streamsig.protocols.openai_errors import error_body
from streamsig.protocols.chat.whole import assemble
from streamsig.protocols.chat import wire
from streamsig.protocols.chat.decoder import ChatDecoder
from streamsig.protocols.chat.encoder import ChatEncoder
from streamsig.protocols.protocol import Protocol

PROTOCOL = Protocol(
    decoder=ChatDecoder,
    encoder=ChatEncoder,
    recognises=wire.recognises,
    assemble=assemble,
    error_body=error_body,
    model_field=("model", ""),
)
