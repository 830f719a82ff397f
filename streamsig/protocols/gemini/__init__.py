"""Gemini's generateContent, also inside the envelope of Antigravity and Code Assist."""

from streamsig.protocols.gemini import reader, review, spelling, validation, wire, writer
from streamsig.protocols.gemini.decoder import GeminiDecoder
from streamsig.protocols.gemini.encoder import GeminiEncoder, error_body
from streamsig.protocols.gemini.endpoint import ENDPOINT
from streamsig.protocols.gemini.fitter import GeminiFitter
from streamsig.protocols.gemini.joiner import GeminiJoiner
from streamsig.protocols.gemini.whole import assemble
from streamsig.protocols.protocol import Protocol
from streamsig.provenance.carried import GEMINI, GEMINI_NEXT
from streamsig.provenance.policy import SignatureSupport

PROTOCOL = Protocol(
    decoder=GeminiDecoder,
    encoder=GeminiEncoder,
    recognises=wire.recognises,
    assemble=assemble,
    error_body=error_body,
    model_field=("modelVersion", "response"),
    joiner=GeminiJoiner,
    history_field="contents",
    read=reader.read,
    write=writer.write,
    rules=lambda target: writer.CLAUDE_RULES if target.is_antigravity_claude else writer.RULES,
    signatures=SignatureSupport(
        prefixes=(GEMINI, GEMINI_NEXT),
        bare_prefix=GEMINI_NEXT,
        vendor_family="gemini",
        signs_parts=True,
        served_by_antigravity=True,
    ),
    fitter=GeminiFitter,
    review=review.review,
    carrier_marks=review.CARRIER_MARKS,
    recognises_request=lambda body: "contents" in spelling.unwrapped(body)[0],
    endpoint=ENDPOINT,
    check_history=validation.check_history,
    has_model_in_url=True,
)
