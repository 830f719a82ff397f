"""How a Gemini request spells what traits and mends change."""

from collections.abc import Iterable, Iterator

from streamsig.conversation import SAMPLING, Media
from streamsig.formats.access import object_at, objects, objects_at, text_at
from streamsig.formats.jsonio import JSONObject
from streamsig.models import EFFORTS, Effort, Traits
from streamsig.protocols.dialects import Fitter
from streamsig.protocols.draft import Attachment, with_text
from streamsig.protocols.gemini import native
from streamsig.protocols.gemini.spelling import call_of, camel_cased, unwrapped
from streamsig.requests import attachments, settings
from streamsig.requests.review import IdSlot
from streamsig.requests.schemas import camel_case

_CALLING = ("toolConfig", "functionCallingConfig")
_SCHEMAS = "generationConfig.responseJsonSchema generationConfig._responseJsonSchema generationConfig.responseSchema"
_THINKING = "generationConfig.thinkingConfig"
_OPTIONAL_FIELDS = {
    **{name: f"generationConfig.{camel_case(name)}" for name in SAMPLING},
    "stop": "generationConfig.stopSequences",
    "thinking": _THINKING,
    "reasoning_effort": f"{_THINKING}.thinkingLevel {_THINKING}.thinkingBudget",
    "safety_settings": "safetySettings",
    "summary": f"{_THINKING}.includeThoughts",
}
_KNOWN_KEYS = {
    "contents systemInstruction": "role parts",
    "contents.parts": """text thought inlineData fileData functionCall functionResponse executableCode
        codeExecutionResult toolCall toolResponse videoMetadata mediaResolution""",
    "contents.parts.inlineData": "mimeType data",
    "contents.parts.fileData": "mimeType fileUri",
    "contents.parts.functionCall": "id name args",
    "contents.parts.functionResponse": "id name response parts",
    "tools.functionDeclarations": "name description parameters parametersJsonSchema response responseJsonSchema",
}
_DEFAULTS: dict[str, object] = {
    "contents.parts.thought": False,
    "generationConfig.candidateCount": 1,
    "generationConfig.stopSequences safetySettings": [],
    "generationConfig.responseMimeType": "text/plain",
    "toolConfig": {"functionCallingConfig": {"mode": "AUTO"}},
}


class GeminiFitter(Fitter):
    history_field = "contents"
    review = native.review
    optional_fields = _OPTIONAL_FIELDS
    token_limits = "generationConfig.maxOutputTokens"
    functions = "tools.functionDeclarations"
    schema_keys = ("parameters", "parametersJsonSchema")
    needs_schema = False
    calls = "contents.parts.functionCall"
    arguments_key = "args"
    chosen_names = "toolConfig.functionCallingConfig.allowedFunctionNames"
    other_names = "contents.parts.functionResponse.name"
    contents = "contents.parts"
    parts_keys = ("parts",)
    has_string_contents = False
    known_keys = _KNOWN_KEYS
    labels = "labels"
    defaults = _DEFAULTS

    def __init__(self, request: JSONObject, model: Traits) -> None:
        super().__init__(unwrapped(request)[0], model)

    def prepare(self, is_thorough: bool) -> None:
        if is_thorough:
            camel_cased(self.request)
            return
        for key in ("generation_config", "tool_config", "system_instruction"):
            if key in self.request:
                self.request.setdefault(camel_case(key), self.request.pop(key))
        camel_cased(object_at(self.request, "generationConfig"))
        camel_cased(object_at(self.request, "toolConfig"))

    def id_slots(self) -> Iterator[IdSlot]:
        return native.id_slots_of(native.runs_of(self.request))

    def has_call(self, member: JSONObject) -> bool:
        return any(call_of(part) for _, part in objects(member, "parts"))

    def instruct(self, sentence: str) -> None:
        system = self.request["systemInstruction"] = object_at(self.request, "systemInstruction")
        system["parts"] = [*objects_at(system, ("parts",)), {"text": sentence}]

    def is_answer(self, member: object) -> bool:
        return text_at(member, "role") == "model"

    def user_message(self, text: str, media: Iterable[JSONObject] = ()) -> JSONObject:
        return {"role": "user", "parts": [{"text": text}, *media]}

    def respell_ids(self) -> bool:
        """Gemini needs no ids while the results are in the order of their calls, and some hosts reject them."""
        slots = list(self.id_slots())
        calls, results = ([slot.holder.get("id") for slot in slots if slot.is_call is side] for side in (True, False))
        if self.model.family == "claude" or calls != results:
            return super().respell_ids()
        self.delete([(slot.holder, "id") for slot in slots])
        return any(calls)

    def attachments(self) -> list[Attachment]:
        found: list[Attachment] = []
        for at, content in enumerate(self.history):
            if isinstance(content, dict):
                _add_attachments(at, content, False, found)
        return found

    def replace_attachment(self, attachment: Attachment, text: str) -> None:
        part, holder = attachment.part, attachment.holder
        if attachment.is_result:  # its parts cannot be text
            self.take_out(attachment)
            response = holder["response"] = object_at(holder, "response")
            response["note"] = with_text(text_at(response, "note"), text)
        else:
            for key in part.keys() - {"thought", "thoughtSignature"}:
                del part[key]
            part["text"] = text

    def take_out(self, attachment: Attachment) -> None:
        result = attachment.holder
        result["parts"] = [part for part in result["parts"] if part is not attachment.part]
        if not result["parts"]:
            del result["parts"]

    def forces_tool(self) -> bool:
        return text_at(self.request, *_CALLING, "mode") == "ANY"

    def relax_tool_choice(self) -> None:
        calling = object_at(self.request, *_CALLING)
        calling["mode"] = "VALIDATED"  # it keeps the allowed names

    def output_schema(self) -> JSONObject | None:
        is_json = text_at(self.request, "generationConfig", "responseMimeType") == "application/json"
        return next((object_at(holder, key) for holder, key in self.slots(_SCHEMAS)), {}) if is_json else None

    def remove_format(self, keeps_json_mode: bool) -> None:
        self.delete(self.slots(_SCHEMAS if keeps_json_mode else f"{_SCHEMAS} generationConfig.responseMimeType"))

    def write_effort(self, effort: Effort) -> None:
        config = self.request["generationConfig"] = object_at(self.request, "generationConfig")
        thinking = config["thinkingConfig"] = object_at(config, "thinkingConfig")
        if effort == "none":
            thinking |= {"includeThoughts": False, "thinkingBudget": 0}
        elif self.model.thinking == "level":
            thinking["thinkingLevel"] = effort.upper()
        else:
            thinking["thinkingBudget"] = min(
                settings.BUDGETS[effort], self.model.most_budget or settings.BUDGETS["max"]
            )

    def fit_own_fields(self) -> None:
        """Ask for thinking by a level or by a budget, whichever the model takes."""
        thinking = object_at(self.request, "generationConfig", "thinkingConfig")
        level, budget = text_at(thinking, "thinkingLevel").lower(), thinking.get("thinkingBudget")
        if self.dialect.thinking == "budget" and level in EFFORTS:
            self.set_effort(level)
        elif self.dialect.thinking == "level" and isinstance(budget, int):
            wanted = settings.effort_of_budget(budget)
            self.set_effort(settings.nearest_effort(wanted, self.model.efforts) if budget >= 0 else None)
        else:
            return
        self.note("setting_changed", _THINKING, "it was put in the form that this model accepts", is_routine=True)


def _add_attachments(at: int, holder: JSONObject, is_result: bool, found: list[Attachment]) -> None:
    parts = holder.get("parts")
    for part in parts if type(parts) is list else ():
        if type(part) is not dict or "text" in part:
            continue
        if type(file := part.get("inlineData") or part.get("fileData")) is dict:
            media = Media(at, text_at(file, "mimeType"), text_at(file, "data"), text_at(file, "fileUri"))
            found.append(Attachment(media, part, holder, is_result, attachments.as_text(media)))
        elif type(result := part.get("functionResponse")) is dict and "parts" in result:
            _add_attachments(at, result, True, found)
