"""OpenAI Responses."""

import re

from streamsig.errors import MalformedError
from streamsig.events import Usage
from streamsig.formats.access import object_at
from streamsig.formats.conform import convert
from streamsig.formats.jsonio import JSONObject
from streamsig.protocols.endpoint import Counting, Endpoint, Operation, only
from streamsig.protocols.errors import raise_if_error
from streamsig.protocols.openai import api_root, error_body, list_models
from streamsig.protocols.protocol import Protocol
from streamsig.protocols.responses import compaction, reader, wire, writer
from streamsig.protocols.responses.decoder import ResponsesDecoder
from streamsig.protocols.responses.encoder import ResponsesEncoder, ResponsesJoiner, assemble
from streamsig.protocols.responses.fitter import ResponsesFitter
from streamsig.protocols.responses.native import review
from streamsig.protocols.responses.stored import ResponsesStorage
from streamsig.provenance.carried import QUOTED_PREFIXES, RESPONSES
from streamsig.provenance.policy import SignatureSupport

_PATHS: dict[Operation, str] = {
    "generate": "/responses",
    "count": "/responses/input_tokens",
    "compact": "/responses/compact",
}
_COUNTED = """model input instructions tools tool_choice parallel_tool_calls reasoning text truncation conversation
    previous_response_id"""


def _url(base_url: str, model: str, operation: Operation) -> str:
    return api_root(base_url) + _PATHS.get(operation, _PATHS["generate"])


def _read_compaction(answer: JSONObject) -> Usage | None:
    raise_if_error(answer)
    if not answer.get("output"):  # the client would replace its history by nothing
        raise MalformedError("the upstream's compaction has no output")
    return convert(answer["usage"], wire.Usage).neutral() if answer.get("usage") else None


ENDPOINT = Endpoint(
    key_header="authorization",
    key_prefix="Bearer ",
    relayed_headers=("openai-beta",),
    url=_url,
    root=api_root,
    paths={operation: re.compile(f"{path}$") for operation, path in _PATHS.items()},
    websocket_operation="generate",
    counting=Counting(lambda request, _: only(request, _COUNTED), "input_tokens", {"object": "response.input_tokens"}),
    read_compaction=_read_compaction,
    list_models=list_models,
)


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
    needs_vendor=reader.needs_vendor,
    write=writer.write,
    rules=lambda _: writer.RULES,
    signatures=SignatureSupport(prefixes=(RESPONSES,), bare_prefix=RESPONSES, vendor_family="gpt"),
    fitter=ResponsesFitter,
    review=review,
    carrier_marks=QUOTED_PREFIXES,
    recognises_request=lambda body: "input" in body,
    add_compaction_trigger=compaction.add_trigger,
    endpoint=ENDPOINT,
    storage=ResponsesStorage(),
)
