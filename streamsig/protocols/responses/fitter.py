"""Fit a Responses request, in place, to a dialect."""

from streamsig.protocols.dialects import Fitter, replace_images
from streamsig.protocols.openai_requests import relax_tool_choice
from streamsig.protocols.optional_fields import objects_at

_OPTIONAL_FIELDS = {
    "verbosity": "text.verbosity",
    "strict": "tools.strict text.format.strict",
    "reasoning_effort": "reasoning_effort reasoning.effort",
    "summary": "reasoning.summary",
    "phase": "input.phase",
}


class ResponsesFitter(Fitter):
    optional_fields = _OPTIONAL_FIELDS
    token_limits = ("max_output_tokens",)

    def replace_tool_images(self, history: list[object]) -> bool:
        return replace_images(objects_at(history, ()), "function_call_output", "output", "input_text")

    def relax_tool_choice(self) -> bool:
        return relax_tool_choice(self.request)
