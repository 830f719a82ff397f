"""Fit an Interactions request, in place, to a dialect."""

from streamsig.formats.jsonio import JSONObject
from streamsig.protocols.dialects import Fitter, replace_images
from streamsig.protocols.openings import object_at
from streamsig.protocols.optional_fields import objects_at
from streamsig.requests.review import text_at

_OPTIONAL_FIELDS = {
    **{name: f"generation_config.{name}" for name in ("temperature", "top_p", "seed")},
    "stop": "generation_config.stop_sequences",
    "reasoning_effort": "generation_config.thinking_level",
    "summary": "generation_config.thinking_summaries",
    "thinking": "generation_config.thinking_level generation_config.thinking_summaries",
    "store": "",  # without `store: false`, the upstream would keep the conversation
}


class InteractionsFitter(Fitter):
    optional_fields = _OPTIONAL_FIELDS
    token_limits = ("generation_config.max_output_tokens",)

    def fit_roles(self, history: list[object]) -> dict[str, str]:
        steps = () if self.dialect.takes_later_system else objects_at(history, ())
        messages = [step for step in steps if step.get("type") == "system_input" and step.keys() <= {"type", "content"}]
        for step in messages:
            step["type"] = "user_input"
        return {"system": "user"} if messages else {}

    def is_answer(self, message: object) -> bool:
        return text_at(message, "type") == "model_output"

    def user_message(self, text: str) -> JSONObject:
        return {"type": "user_input", "content": [{"type": "text", "text": text}]}

    def replace_tool_images(self, history: list[object]) -> bool:
        return replace_images(objects_at(history, ()), "function_result", "result")

    def relax_tool_choice(self) -> bool:
        config = object_at(self.request, "generation_config")
        if text_at(config, "tool_choice") == "any":
            config["tool_choice"] = "auto"
        elif text_at(config, "tool_choice", "allowed_tools", "mode") == "any":
            config["tool_choice"]["allowed_tools"]["mode"] = "validated"  # it keeps the allowed names
        else:
            return False
        return True
