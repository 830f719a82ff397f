"""Chat Completions, as OpenAI and the many compatible hosts speak it."""

import re

from streamsig.protocols.chat import reader, wire, writer
from streamsig.protocols.chat.decoder import ChatDecoder
from streamsig.protocols.chat.encoder import ChatEncoder, ChatJoiner, assemble
from streamsig.protocols.chat.fitter import ChatFitter
from streamsig.protocols.chat.native import CARRIER_MARKS, review
from streamsig.protocols.endpoint import Endpoint
from streamsig.protocols.openai import api_root, error_body, list_models
from streamsig.protocols.protocol import Protocol
from streamsig.provenance.carried import CHAT, CLAUDE, CLAUDE_REDACTED, GEMINI, GEMINI_NEXT, RESPONSES
from streamsig.provenance.policy import SignatureSupport

ENDPOINT = Endpoint(
    key_header="authorization",
    key_prefix="Bearer ",
    url=lambda base_url, _model, _operation: f"{api_root(base_url)}/chat/completions",
    root=api_root,
    paths={"generate": re.compile(r"/chat/completions$")},
    rank_client=lambda _path, _query, _headers: 1,  # the default, for a client that shows no sign of another protocol
    list_models=list_models,
)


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
    review=review,
    carrier_marks=CARRIER_MARKS,
    recognises_request=lambda body: "messages" in body,
    endpoint=ENDPOINT,
)
