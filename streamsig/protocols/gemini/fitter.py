"""Fit a Gemini request, in place, to a dialect."""

from streamsig.conversation import SAMPLING
from streamsig.formats.jsonio import JSONObject
from streamsig.protocols.dialects import UNSEEN_IMAGE, Fitter
from streamsig.protocols.optional_fields import objects_at
from streamsig.requests.review import text_at
from streamsig.requests.schemas import camel_case

_THINKING = "generationConfig.thinkingConfig"
_OPTIONAL_FIELDS = {
    **{name: f"generationConfig.{camel_case(name)}" for name in SAMPLING},
    "stop": "generationConfig.stopSequences",
    "thinking": _THINKING,
    "reasoning_effort": f"{_THINKING}.thinkingLevel {_THINKING}.thinkingBudget",
    "summary": f"{_THINKING}.includeThoughts",
}


class GeminiFitter(Fitter):
    optional_fields = _OPTIONAL_FIELDS
    token_limits = ("generationConfig.maxOutputTokens",)
    model_role = "model"

    def user_message(self, text: str) -> JSONObject:
        return {"role": "user", "parts": [{"text": text}]}

    def replace_tool_images(self, history: list[object]) -> bool:
        is_changed = False
        for result in objects_at(history, ("parts", "functionResponse")):
            parts = list(objects_at(result, ("parts",)))
            others = [part for part in parts if not text_at(part, "inlineData", "mimeType").startswith("image/")]
            if len(others) < len(parts) and isinstance(result.get("response"), dict):
                is_changed = True
                result["parts"], result["response"]["note"] = others, UNSEEN_IMAGE  # its parts cannot be text
        return is_changed

    def relax_tool_choice(self) -> bool:
        if is_forced := text_at(self.request, "toolConfig", "functionCallingConfig", "mode") == "ANY":
            self.request["toolConfig"]["functionCallingConfig"]["mode"] = "VALIDATED"  # it keeps the allowed names
        return is_forced
