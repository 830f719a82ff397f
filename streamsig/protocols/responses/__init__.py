"""OpenAI Responses."""

from streamsig.protocols.openai_common import error_body
from streamsig.protocols.openings import object_at
from streamsig.protocols.protocol import Protocol
from streamsig.protocols.responses import compaction, reader, review, wire, writer
from streamsig.protocols.responses.decoder import ResponsesDecoder
from streamsig.protocols.responses.encoder import ResponsesEncoder, assemble
from streamsig.protocols.responses.endpoint import ENDPOINT
from streamsig.protocols.responses.fitter import ResponsesFitter
from streamsig.protocols.responses.joiner import ResponsesJoiner
from streamsig.provenance.carried import QUOTED_PREFIXES, RESPONSES
from streamsig.provenance.policy import SignatureSupport

PROTOCOL = Protocol(
    decoder=ResponsesDecoder,
    encoder=ResponsesEncoder,
    recognises=wire.recognises,
    assemble=assemble,
    error_body=error_body,
    holds_error=lambda payload: bool(payload.get("error") or object_at(payload, "response").get("error")),
    error_types=("error", "response.failed"),
    success_types=("response.completed",),
    model_field=("model", "response"),
    joiner=ResponsesJoiner,
    history_field="input",
    read=reader.read,
    write=writer.write,
    rules=lambda _: writer.RULES,
    signatures=SignatureSupport(prefixes=(RESPONSES,), bare_prefix=RESPONSES, vendor_family="gpt"),
    fitter=ResponsesFitter,
    review=review.review,
    carrier_marks=QUOTED_PREFIXES,
    recognises_request=lambda body: "input" in body,
    add_compaction_trigger=compaction.add_trigger,
    endpoint=ENDPOINT,
)
