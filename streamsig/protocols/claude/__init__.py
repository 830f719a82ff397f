"""Anthropic Messages."""

import re
from collections.abc import Mapping

from streamsig.formats.jsonio import JSONObject, present
from streamsig.models import Traits
from streamsig.protocols.claude import reader, wire, writer
from streamsig.protocols.claude.decoder import ClaudeDecoder
from streamsig.protocols.claude.encoder import ClaudeJoiner, encoder_for, error_body
from streamsig.protocols.claude.fitter import ClaudeFitter
from streamsig.protocols.claude.message import assemble
from streamsig.protocols.claude.native import BINDING_BETA, CARRIER_MARKS, betas_needed, review
from streamsig.protocols.endpoint import Betas, Counting, Endpoint, Operation, only, versioned
from streamsig.protocols.protocol import Protocol
from streamsig.provenance.carried import CLAUDE, CLAUDE_REDACTED
from streamsig.provenance.policy import SignatureSupport

_COUNTED = "model messages system tools tool_choice thinking output_config context_management mcp_servers"
_CACHE_MARKS = ("cache_control", "system.cache_control", "tools.cache_control", "messages.content.cache_control")
_BETA_FIELDS = {
    "context_management": "context-management-2025-06-27",
    "diagnostics": "cache-diagnosis-2026-04-07",
    "speed": "fast-mode-2026-02-01",
    "thinking.block_binding": BINDING_BETA,
    **{f"{mark}.scope": "prompt-caching-scope-2026-01-05" for mark in _CACHE_MARKS},
}
_TOOL_CHANGES = "messages.content.type=tool_addition messages.content.type=tool_removal"
_BETA_CONTENT = {
    "advisor-tool": "tools.type=advisor_",
    "code-execution": "tools.type=code_execution_",
    "files-api": "messages.content.source.file_id",
    "inline-tools": _TOOL_CHANGES,
    "mcp-client": "mcp_servers",
    "message-threads": "thread",
    "mid-conversation-output-config": "messages.output_config",
    "mid-conversation-system-clear-at": "messages.clear_at",
    "mid-conversation-tool-changes": _TOOL_CHANGES,
    "skills": "container.skills",
    "task-budgets": "output_config.task_budget",
}


def _url(base_url: str, model: str, operation: Operation) -> str:
    return versioned(base_url, "v1") + ("/messages/count_tokens" if operation == "count" else "/messages")


def _list_models(served: Mapping[str, Traits]) -> JSONObject:
    models = [
        {"type": "model", "id": name, "display_name": name, "created_at": "1970-01-01T00:00:00Z"}
        | present(max_input_tokens=traits.context_window, max_tokens=traits.max_output_tokens)
        for name, traits in served.items()
    ]
    names = list(served)
    first, last = (names[0], names[-1]) if names else (None, None)
    return {"data": models, "has_more": False, "first_id": first, "last_id": last}


ENDPOINT = Endpoint(
    key_header="x-api-key",
    headers={"anthropic-version": "2023-06-01"},
    relayed_headers=("anthropic-version", "anthropic-beta"),
    betas=Betas("anthropic-beta", _BETA_FIELDS, _BETA_CONTENT),
    url=_url,
    root=lambda base_url: versioned(base_url, "v1"),
    paths={"generate": re.compile(r"/v1/messages$"), "count": re.compile(r"/v1/messages/count_tokens$")},
    rank_client=lambda _path, _query, headers: 2 if "anthropic-version" in headers or "x-api-key" in headers else 0,
    counting=Counting(lambda request, _: only(request, _COUNTED), "input_tokens"),
    list_models=_list_models,
)


PROTOCOL = Protocol(
    decoder=ClaudeDecoder,
    encoder=encoder_for,
    recognises=wire.recognises,
    assemble=assemble,
    error_body=error_body,
    model_field=("model", "message"),
    joiner=ClaudeJoiner,
    history_field="messages",
    read=reader.read,
    needs_vendor=reader.needs_vendor,
    write=writer.write,
    signatures=SignatureSupport(
        prefixes=(CLAUDE, CLAUDE_REDACTED), bare_prefix=CLAUDE, vendor_family="claude", accepts_unsigned_reasoning=True
    ),
    fitter=ClaudeFitter,
    review=review,
    carrier_marks=CARRIER_MARKS,
    recognises_request=reader.recognises_request,
    betas_needed=betas_needed,
    endpoint=ENDPOINT,
)
