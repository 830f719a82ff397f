"""Fit a request that keeps its protocol to a provider's dialect, or mend it after a refusal.

The request is edited in place, so that unknown fields survive. Every change adds a note.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import ClassVar, TypeAlias

from streamsig.conversation import SAMPLING
from streamsig.formats.access import objects_at, text_at
from streamsig.formats.jsonio import JSONObject
from streamsig.models import Traits, with_changes
from streamsig.notes import Notes
from streamsig.requests import attachments, settings
from streamsig.requests.history import CONTINUE

Places: TypeAlias = Mapping[str, str]
"""Where a protocol has each name of `refused_fields`, as dotted paths with spaces between them.

A path passes through every member of a list. A name that is not listed is its own path.
"""

_USUAL = """stream_options store include metadata user context_management prompt_cache_key prompt_cache_retention
    safety_identifier logit_bias logprobs top_logprobs enable_thinking chat_template_kwargs temperature top_p top_k
    seed presence_penalty frequency_penalty stop verbosity parallel_tool_calls thinking reasoning reasoning_effort"""
USUAL_PLACES: Places = {name: name for name in _USUAL.split()}
"""The optional fields that hosts borrow from each other, at the top of a request."""


def drop_refused(request: JSONObject, places: Places, traits: Traits, notes: Notes) -> JSONObject:
    """Remove the fields that the upstream rejects, with a note for each, and return the same request."""
    for name in traits.refused_fields:
        is_dropped = False
        for path in places.get(name, name).split():
            *parents, key = path.split(".")
            for holder in objects_at(request, parents):
                if key in holder:
                    del holder[key]
                    is_dropped = True
            if is_dropped and len(parents) == 1 and request.get(parents[0]) == {}:
                del request[parents[0]]
        if is_dropped:
            notes.add("setting_dropped", name, "the upstream rejects it")
    return request


UNSEEN_IMAGE = attachments.unseen("an image")

_THINKING_FIELDS = ("thinking", "reasoning", "reasoning_effort")
_NO_CHANGES = Traits()


class Fitter(ABC):
    """Decides what a dialect changes. Each protocol's subclass knows how its requests spell that."""

    optional_fields: ClassVar[Places]
    token_limits: ClassVar[tuple[str, ...]]
    """The dotted path of each field that limits the output."""
    model_role: ClassVar[str] = "assistant"

    def __init__(self, request: JSONObject, history_field: str, dialect: Traits, notes: Notes) -> None:
        self.request, self.history_field, self.dialect, self.notes = request, history_field, dialect, notes

    def fit(self) -> bool:
        """Apply the traits in which the dialect differs from the defaults. Return True if the request changed."""
        dialect, notes = self.dialect, self.notes
        if dialect == _NO_CHANGES:
            return False
        notes_before = len(notes)
        if isinstance(history := self.request.get(self.history_field), list):
            self._fit_history(history)
        if dialect.max_output_tokens:
            self._cap_token_limit(dialect.max_output_tokens)
        if not self._may_force_tools() and self.relax_tool_choice():
            notes.add("setting_changed", "tool_choice", settings.CANNOT_BE_FORCED)
        self.fit_own_fields()
        refused: tuple[str, ...] = _THINKING_FIELDS if dialect.thinking == "none" else ()
        refused += () if dialect.takes_sampling else SAMPLING
        drop_refused(self.request, self.optional_fields, with_changes(dialect, {"refused_fields": refused}), notes)
        return len(notes) > notes_before

    @abstractmethod
    def replace_tool_images(self, history: list[object]) -> bool:
        """Put `UNSEEN_IMAGE` in the place of each image in a tool's result. Return True if there was one."""

    @abstractmethod
    def relax_tool_choice(self) -> bool:
        """Let the model choose whether to call a tool. Return True if it was forced to."""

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

    def _fit_history(self, history: list[object]) -> None:
        note, place = self.notes.add, self.history_field
        for old, new in self.fit_roles(history).items():
            note("content_moved", place, f"a {old} message became a {new} message")
        if history and not self.dialect.takes_prefill and self.is_answer(history[-1]):
            note("content_added", place, "this model needs the history to end with the user")
            history.append(self.user_message(CONTINUE))
        if not self.dialect.takes_images and self.replace_tool_images(history):
            note("content_dropped", place, "the model is told that it cannot see a tool's image")

    def _cap_token_limit(self, most: int) -> None:
        for path in self.token_limits:
            *parents, key = path.split(".")
            for holder in objects_at(self.request, parents):
                if isinstance(limit := holder.get(key), int) and limit > most:
                    self.notes.add("setting_changed", path, f"the model does not take {limit}; it gets {most}")
                    holder[key] = most

    def _may_force_tools(self) -> bool:
        request, dialect = self.request, self.dialect
        is_thinking_off = (  # hosts borrow each other's switches, so every one counts in every protocol
            "none" in (request.get("reasoning_effort"), text_at(request, "reasoning", "effort"))
            or text_at(request, "thinking", "type") == "disabled"
            or request.get("enable_thinking") is False
        )
        return dialect.takes_forced_tools and (dialect.takes_forced_tools_while_thinking or is_thinking_off)


def replace_images(holders: Iterable[JSONObject], kind: str, parts_key: str, text_type: str = "text") -> bool:
    """Replace the images among the typed parts of each holder whose role or type is `kind`. Return True if any was."""
    results = [holder for holder in holders if kind in (holder.get("role"), holder.get("type"))]
    parts = objects_at(results, (parts_key,))
    images = [part for part in parts if text_at(part, "type") in ("image", "image_url", "input_image")]
    for image in images:
        image.clear()
        image.update(type=text_type, text=UNSEEN_IMAGE)
    return bool(images)
