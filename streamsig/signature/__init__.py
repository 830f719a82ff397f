"""Signatures: their carriers, their shapes, and the policy on where each may go."""

from typing import TYPE_CHECKING

from streamsig.lazy import exports

if TYPE_CHECKING:
    from streamsig.failures import is_signature_refusal
    from streamsig.signature.carried import (
        CHAT,
        CLAUDE,
        CLAUDE_REDACTED,
        GEMINI,
        GEMINI_NEXT,
        RESPONSES,
        Carried,
        claude,
        gemini_next,
        gemini_thought,
        is_carried,
        is_gemini,
    )
    from streamsig.signature.gemini_shape import SENTINEL, SENTINELS
    from streamsig.signature.history import check_history, signatures_in
    from streamsig.signature.inspection import Inspection, inspect_signature
    from streamsig.signature.policy import Decision, Target, decide
    from streamsig.signature.review import Finding, Found
    from streamsig.signature.stripping import sanitise, without_carried_reasoning, without_reasoning
else:
    __getattr__ = exports(
        __name__,
        {
            "streamsig.failures": "is_signature_refusal",
            "streamsig.signature.carried": (
                "CHAT CLAUDE CLAUDE_REDACTED GEMINI GEMINI_NEXT RESPONSES Carried claude "
                "gemini_next gemini_thought is_carried is_gemini"
            ),
            "streamsig.signature.gemini_shape": "SENTINEL SENTINELS",
            "streamsig.signature.history": "check_history signatures_in",
            "streamsig.signature.inspection": "Inspection inspect_signature",
            "streamsig.signature.policy": "Decision Target decide",
            "streamsig.signature.review": "Finding Found",
            "streamsig.signature.stripping": "sanitise without_carried_reasoning without_reasoning",
        },
    )

__all__ = [
    "CHAT",
    "CLAUDE",
    "CLAUDE_REDACTED",
    "GEMINI",
    "GEMINI_NEXT",
    "RESPONSES",
    "SENTINEL",
    "SENTINELS",
    "Carried",
    "Decision",
    "Finding",
    "Found",
    "Inspection",
    "Target",
    "check_history",
    "claude",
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
