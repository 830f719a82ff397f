"""Signatures: their carriers, their shapes, and the policy on where each may go."""

from streamsig.protocols.errors import is_signature_refusal
from streamsig.provenance.carried import (
    CHAT,
    CLAUDE,
    CLAUDE_REDACTED,
    GEMINI,
    GEMINI_NEXT,
    HOSTED,
    INTERACTIONS,
    INTERACTIONS_NEXT,
    RESPONSES,
    Carried,
    claude,
    gemini_next,
    gemini_thought,
    is_carried,
    is_gemini,
)
from streamsig.provenance.gemini_shape import SENTINEL, SENTINELS
from streamsig.provenance.inspection import Inspection, Issuer, inspect_signature
from streamsig.provenance.policy import Action, Decision, SignatureSupport
from streamsig.requests.review import Finding, LocatedSignature
from streamsig.signature import claude_shape
from streamsig.signature.checking import Target, check_history, decide, signatures_in
from streamsig.signature.stripping import sanitise, without_carried_reasoning, without_reasoning

__all__ = [
    "CHAT",
    "CLAUDE",
    "CLAUDE_REDACTED",
    "GEMINI",
    "GEMINI_NEXT",
    "HOSTED",
    "INTERACTIONS",
    "INTERACTIONS_NEXT",
    "RESPONSES",
    "SENTINEL",
    "SENTINELS",
    "Action",
    "Carried",
    "Decision",
    "Finding",
    "Inspection",
    "Issuer",
    "LocatedSignature",
    "SignatureSupport",
    "Target",
    "check_history",
    "claude",
    "claude_shape",
    "decide",
    "gemini_next",
    "gemini_thought",
    "inspect_signature",
    "is_carried",
    "is_gemini",
    "is_signature_refusal",
    "sanitise",
    "signatures_in",
    "without_carried_reasoning",
    "without_reasoning",
]
