"""Chat Completions, as OpenAI and the many compatible hosts speak it."""

from streamsig.protocols.chat import reader, review, wire, writer
from streamsig.protocols.chat.decoder import ChatDecoder
from streamsig.protocols.chat.encoder import ChatEncoder
from streamsig.protocols.chat.endpoint import ENDPOINT
from streamsig.protocols.chat.fitter import ChatFitter
from streamsig.protocols.chat.joiner import ChatJoiner
from streamsig.protocols.chat.whole import assemble
from streamsig.protocols.openai_common import error_body
from streamsig.protocols.protocol import Protocol
from streamsig.provenance.carried import CHAT, CLAUDE, CLAUDE_REDACTED, GEMINI, GEMINI_NEXT, RESPONSES
from streamsig.provenance.policy import SignatureSupport

PROTOCOL = Protocol(
    decoder=ChatDecoder,
    encoder=ChatEncoder,
    recognises=wire.recognises,
    assemble=assemble,
    error_body=error_body,
    model_field=("model", ""),
    joiner=ChatJoiner,
    history_field="messages",
    read=reader.read,
    write=writer.write,
    rules=lambda _: writer.RULES,
    signatures=SignatureSupport(
        prefixes=(CHAT, CLAUDE, CLAUDE_REDACTED, GEMINI, GEMINI_NEXT, RESPONSES), accepts_unsigned_reasoning=True
    ),
    fitter=ChatFitter,
    review=review.review,
    carrier_marks=review.CARRIER_MARKS,
    recognises_request=lambda body: "messages" in body,
    endpoint=ENDPOINT,
)
