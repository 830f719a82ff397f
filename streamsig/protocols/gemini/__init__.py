"""Gemini's generateContent, also inside the envelope of Antigravity and Code Assist."""

from streamsig.protocols.gemini.whole import assemble
from streamsig.protocols.gemini import wire
from streamsig.protocols.gemini.decoder import GeminiDecoder
from streamsig.protocols.gemini.encoder import GeminiEncoder, error_body
from streamsig.protocols.protocol import Protocol

PROTOCOL = Protocol(
    decoder=GeminiDecoder,
    encoder=GeminiEncoder,
    recognises=wire.recognises,
    assemble=assemble,
    error_body=error_body,
    model_field=("modelVersion", "response"),
)
