"""Apply a model's traits to the JSON that is about to be sent to it.

A translated request is fitted to all of the model's traits. A request that keeps its protocol is fitted only to its
provider's dialect and to its mends. The JSON is edited in place, so that unknown fields survive.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import ClassVar, TypeAlias

from streamsig.conversation import SAMPLING
from streamsig.formats.access import object_at, objects_at, text_at
from streamsig.formats.jsonio import JSONObject
from streamsig.models import EFFORTS, Effort, Traits
from streamsig.notes import Notes
from streamsig.requests import attachments, settings
from streamsig.requests.names import CallIds, Rules
from streamsig.requests.review import IdSlot

Places: TypeAlias = Mapping[str, str]
"""Where a protocol has each name of `refused_fields`, as dotted paths with spaces between them.

A path passes through every member of a list. A name that is not listed is its own path.
"""

_USUAL = """stream_options store include metadata user context_management prompt_cache_key prompt_cache_retention
    safety_identifier logit_bias logprobs top_logprobs enable_thinking chat_template_kwargs temperature top_p top_k
    seed presence_penalty frequency_penalty stop verbosity parallel_tool_calls thinking reasoning reasoning_effort"""
USUAL_PLACES: Places = {name: name for name in _USUAL.split()}
"""The optional fields that hosts borrow from each other, at the top of a request."""

NO_RULES = Traits(efforts=EFFORTS)
"""The traits under which a fitter changes nothing."""
UNSEEN_IMAGE = attachments.unseen("an image")

_THINKING_FIELDS = ("thinking", "reasoning", "reasoning_effort")
# Hosts borrow each other's switches for thinking, so each of these counts in every protocol.
_SWITCHES = """thinking.type enable_thinking chat_template_kwargs.enable_thinking reasoning.enabled
    generationConfig.thinkingConfig.thinkingBudget"""
_OFF = ("disabled", False)  # a budget of 0 equals False


class Fitter(ABC):
    """Decides what each trait changes, and adds a note for it. Each protocol's subclass knows how to spell that."""

    optional_fields: ClassVar[Places]
    token_limits: ClassVar[str]
    """The paths of the fields that limit the output."""
    model_role: ClassVar[str] = "assistant"
    has_json_mode: ClassVar[bool] = True
    can_stop_thinking: ClassVar[bool] = True

    def __init__(self, request: JSONObject, history_field: str, dialect: Traits, model: Traits, notes: Notes) -> None:
        """`dialect` holds the rules to apply. `model` says in which form this model takes a new value."""
        self.request, self.history_field, self.notes = request, history_field, notes
        self.dialect, self.model = dialect, model

    def fit(self) -> bool:
        """Return True if the request changed."""
        dialect, notes_before = self.dialect, len(self.notes)
        if dialect == NO_RULES:
            return False
        self.prepare()
        if not (dialect.takes_json_schema and dialect.takes_json_with_tools) or dialect.refused_fields:
            self._fit_format()
        if not (dialect.takes_forced_tools and dialect.takes_forced_tools_while_thinking) and self.forces_tool():
            self._fit_forced_tool()
        if isinstance(history := self.request.get(self.history_field), list):
            self._fit_history(history)
        if dialect.max_output_tokens:
            self._cap_token_limit(dialect.max_output_tokens)
        self._fit_effort()
        self.fit_own_fields()
        self._drop_refused_fields()
        return len(self.notes) > notes_before

    @abstractmethod
    def id_slots(self) -> Iterable[IdSlot]:
        """Yield each place where the history names a call."""

    @abstractmethod
    def replace_tool_images(self, history: list[object]) -> bool:
        """Put `UNSEEN_IMAGE` in the place of each image in a tool's result. Return True if there was one."""

    @abstractmethod
    def instruct(self, sentence: str) -> None:
        """Add a sentence to the system's instructions."""

    @abstractmethod
    def output_schema(self) -> JSONObject | None:
        """Return the schema of the answer. It is empty for JSON of any shape, and None for text."""

    @abstractmethod
    def remove_format(self, keeps_json_mode: bool) -> None: ...

    @abstractmethod
    def write_effort(self, effort: Effort) -> None:
        """Ask for an effort in a request that names none. The effort "none" switches thinking off."""

    def prepare(self) -> None:
        """Bring the request to the spelling that the other methods read."""

    def forces_tool(self) -> bool:
        choice = self.request.get("tool_choice")
        mode = text_at(choice, "mode") or text_at(choice, "allowed_tools", "mode")
        return "required" in (choice, mode) or text_at(choice, "type") in ("function", "custom", "any", "tool")

    def relax_tool_choice(self) -> None:
        """Let the model choose whether to call a tool."""
        choice = object_at(self.request, "tool_choice")
        if "mode" in (allowed := object_at(choice, "allowed_tools") or choice):
            allowed["mode"] = "auto"
        else:
            self.request["tool_choice"] = "auto"

    def move_result_media(self, history: list[object]) -> bool:
        """Move the media inside results to a user message after them. Return True if there was any."""
        return False

    def fit_own_fields(self) -> None:
        """Apply the traits that concern only this protocol."""

    def fit_roles(self, history: list[object]) -> dict[str, str]:
        """Change the roles that the dialect rejects. Return the new role of each."""
        has_preamble = bool(self.request.get("system") or self.request.get("instructions"))
        changed: dict[str, str] = {}
        for index, message in enumerate(objects_at(history, ())):
            role = text_at(message, "role")
            if role in ("system", "developer") and (index or has_preamble) and not self.dialect.takes_later_system:
                message["role"] = changed[role] = "user"
            elif role == "developer" and not self.dialect.takes_developer_role:
                message["role"] = changed[role] = "system"
        return changed

    def is_answer(self, message: object) -> bool:
        """True if a history that ends with this message asks the model to continue its own answer."""
        return text_at(message, "role") == self.model_role

    def user_message(self, text: str) -> JSONObject:
        return {"role": "user", "content": text}

    def slots(self, paths: str) -> list[tuple[JSONObject, str]]:
        """Return the holder and the key of each value that the request has at these paths."""
        return [
            (holder, key)
            for first, parents, key in _split(paths)
            if first in self.request
            for holder in objects_at(self.request, parents)
            if key in holder
        ]

    def field(self, name: str) -> list[tuple[JSONObject, str]]:
        """Return the slots of an optional field, by its name in `refused_fields`."""
        return self.slots(self.optional_fields.get(name, name))

    def delete(self, slots: list[tuple[JSONObject, str]]) -> None:
        """Delete values, and each field of the request that this leaves empty."""
        for holder, key in slots:
            holder.pop(key, None)
        for key in [key for key, value in self.request.items() if value == {} and any(value is h for h, _ in slots)]:
            del self.request[key]

    def is_thinking_off(self) -> bool:
        switches = (*self.field("reasoning_effort"), *self.slots(_SWITCHES))
        return any(holder[key] in (*_OFF, "none") for holder, key in switches)

    def set_effort(self, effort: Effort | None) -> None:
        """Replace the effort and the switches. With None, the model's default holds."""
        self.delete(self.field("reasoning_effort") + self.slots(_SWITCHES))
        self.request.pop("thinking", None)
        if effort:
            self.write_effort(effort)

    def _fit_format(self) -> None:
        dialect, schema = self.dialect, self.output_schema()
        has_tools = self.request.get("tools") or "web_search_options" in self.request
        takes_json = "response_format" not in dialect.refused_fields and (
            dialect.takes_json_with_tools or not has_tools
        )
        if schema is None or (takes_json and (dialect.takes_json_schema or not schema)):
            return
        self.notes.add("setting_changed", "response_format", "the model cannot be held to it, and is asked in words")
        self.remove_format(keeps_json_mode=takes_json and self.has_json_mode and settings.is_object(schema))
        self.instruct(settings.json_in_words(schema))

    def _fit_forced_tool(self) -> None:
        """A forced tool is a requirement and thinking is a preference, so thinking gives way if that is enough."""
        is_thinking_the_obstacle = self.dialect.takes_forced_tools
        if is_thinking_the_obstacle and self.model.thinking == "none":
            return
        if not (is_thinking_the_obstacle and self.can_stop_thinking and "none" in self.model.efforts):
            self.notes.add("setting_changed", "tool_choice", "this model cannot be forced to call a tool; it chooses")
            self.relax_tool_choice()
        elif not self.is_thinking_off():
            self.notes.add("setting_changed", "reasoning", "it is off: this model cannot be forced while it thinks")
            self.set_effort("none")

    def _fit_history(self, history: list[object]) -> None:
        dialect, note, place = self.dialect, self.notes.add, self.history_field
        if not (dialect.takes_later_system and dialect.takes_developer_role):
            for old, new in self.fit_roles(history).items():
                note("content_moved", place, f"a {old} message became a {new} message")
        if history and not dialect.takes_prefill and self.is_answer(history[-1]):
            note("content_added", place, "this model needs the history to end with the user")
            history.append(self.user_message("(continue)"))
        if not dialect.takes_images and self.replace_tool_images(history):
            note("content_dropped", place, "the model is told that it cannot see a tool's image")
        if not dialect.takes_result_media and self.move_result_media(history):
            note("content_moved", place, "a result's media follows in a user message")
        if dialect.call_id_length:
            fit_ids(self.id_slots(), CallIds(Rules(), self.notes, dialect.call_id_length))

    def _cap_token_limit(self, most: int) -> None:
        for holder, key in self.slots(self.token_limits):
            if isinstance(limit := holder[key], int) and limit > most:
                holder[key] = most
                self.notes.add("setting_changed", key, f"the model does not take {limit}; it gets {most}", True)

    def _fit_effort(self) -> None:
        efforts = self.dialect.efforts
        for holder, key in self.field("reasoning_effort"):
            if isinstance(given := holder[key], str) and (wanted := given.lower()) not in efforts and wanted in EFFORTS:
                if nearest := settings.nearest_effort(wanted, efforts):
                    holder[key] = nearest.upper() if given.isupper() else nearest
                else:
                    self.delete([(holder, key)])
                self.notes.add("setting_changed", key, f"the model does not take {wanted}; it gets {nearest}")
        if "none" not in efforts and any(holder[key] in _OFF for holder, key in self.slots(_SWITCHES)):
            self.notes.add("setting_changed", "reasoning", "the model cannot stop thinking; it thinks the least it can")
            self.set_effort(settings.nearest_effort("none", efforts))

    def _drop_refused_fields(self) -> None:
        dialect = self.dialect
        names = dialect.refused_fields + (_THINKING_FIELDS if dialect.thinking == "none" else ())
        for name in names if dialect.takes_sampling else names + SAMPLING:
            if name != "response_format" and (slots := self.field(name)):
                is_routine = settings.is_usual_sampling(name, slots[0][0][slots[0][1]])
                self.notes.add("setting_dropped", name, "the upstream rejects it", is_routine)
                self.delete(slots)


@lru_cache(maxsize=256)
def _split(paths: str) -> list[tuple[str, list[str], str]]:
    """Return the first key, the parents and the last key of each path."""
    return [(keys[0], keys[:-1], keys[-1]) for keys in (path.split(".") for path in paths.split())]


def fit_ids(slots: Iterable[IdSlot], ids: CallIds) -> None:
    """Give each call an id that the upstream accepts, and each result the id of its call."""
    for slot in slots:
        if not slot.is_call:
            ids.update_result(slot.holder, slot.key)
        elif slot.key in slot.holder:
            slot.holder[slot.key] = ids.for_call(text_at(slot.holder, slot.key), f"{slot.path}.{slot.key}")


def with_text(content: object, sentence: str) -> object:
    """Return a string, or a list of typed parts, with a sentence added at its end."""
    if isinstance(content, list):
        return [*content, {"type": "text", "text": sentence}]
    return f"{content}\n\n{sentence}" if content else sentence


def replace_images(holders: Iterable[JSONObject], kind: str, parts_key: str, text_type: str = "text") -> bool:
    """Replace the images among the typed parts of each holder whose role or type is `kind`. Return True if any was."""
    results = [holder for holder in holders if kind in (holder.get("role"), holder.get("type"))]
    parts = objects_at(results, (parts_key,))
    images = [part for part in parts if text_at(part, "type") in ("image", "image_url", "input_image")]
    for image in images:
        image.clear()
        image.update(type=text_type, text=UNSEEN_IMAGE)
    return bool(images)
