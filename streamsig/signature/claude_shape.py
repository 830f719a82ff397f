"""Validate a Claude signature, and convert it between its forms."""

from streamsig.provenance.claude_shape import (
    ClaudeSignature,
    Depth,
    antigravity_form,
    parse,
    to_e_form,
    to_r_form,
    validate,
)

__all__ = ["ClaudeSignature", "Depth", "antigravity_form", "parse", "to_e_form", "to_r_form", "validate"]
