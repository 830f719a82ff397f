"""A request's JSON on its way to an upstream, and where each protocol keeps the things that may need an edit.

Nothing here decides on an edit: `dialects.py` and `spellings.py` do. The JSON is the client's own between equal
protocols, so every method must bear any shape.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import groupby
from typing import ClassVar, TypeAlias

from msgspec import Struct

from streamsig.conversation import Media
from streamsig.formats.access import object_at, objects_at, text_at
from streamsig.formats.jsonio import JSONObject
from streamsig.formats.media import split_data_url
from streamsig.models import Effort, Traits
from streamsig.notes import Notes
from streamsig.provenance.call_ids import FOREIGN_MARK
from streamsig.requests import attachments
from streamsig.requests.names import CallIds, Rules
from streamsig.requests.review import IdSlot

Paths: TypeAlias = str
"""Dotted paths with spaces between them. A path passes through every member of a list.

One that ends with a colon and a word leads only to the objects of that `type`, or the messages of that `role`. A bare
colon leads to those that have neither.
"""
Slot: TypeAlias = tuple[JSONObject, str]
"""An object, and a key that it has."""

CONTINUE, NOTED = "(continue)", "(noted)"
"""The texts of the messages that are added for a host that insists on an order of roles."""

# Hosts borrow each other's switches for thinking, so each of these counts in every protocol.
_SWITCHES = """thinking.type enable_thinking chat_template_kwargs.enable_thinking reasoning.enabled
    generationConfig.thinkingConfig.thinkingBudget"""
_SHARED_FIELDS = {"reasoning_switches": "reasoning enable_thinking chat_template_kwargs.enable_thinking"}
_PLAINEST_ID_LENGTH = 9  # Mistral takes no other, and every other host takes this one
_OFF = ("disabled", False)  # a budget of 0 equals False
_MEDIA_TYPES = {  # for each type of part, the media type to assume
    **dict.fromkeys(("image", "image_url", "input_image"), "image/*"),
    **dict.fromkeys(("audio", "audio_url", "input_audio"), "audio/*"),
    **dict.fromkeys(("video", "video_url", "input_video"), "video/*"),
    **dict.fromkeys(("document", "file", "input_file"), "application/pdf"),
}
_SOURCES = ("source", "file", "image_url", "audio_url", "video_url", "input_audio")
_URLS = ("url", "uri", "image_url", "file_url", "file_data")


class Attachment(Struct):
    """An image or a file in the history."""

    media: Media
    """Its `at` is its index in the history."""
    part: JSONObject
    holder: JSONObject
    """The message or the result that holds the part."""
    is_result: bool
    text: str | None = None
    """The text of a text file."""


class Draft(ABC):
    """A subclass fills in the tables. The methods that are not abstract suit most protocols."""

    history_field: ClassVar[str]
    optional_fields: ClassVar[Mapping[str, Paths]]
    """Where each name of `refused_fields` is. A name that is not listed is its own path."""
    token_limits: ClassVar[Paths]
    functions: ClassVar[Paths]
    """The declarations of the client's functions."""
    schema_keys: ClassVar[tuple[str, ...]] = ("parameters",)
    """The keys under which a function may have its schema. The first is the oldest."""
    needs_schema: ClassVar[bool] = True
    """False if some hosts reject the schema of a function that has no arguments."""
    calls: ClassVar[Paths]
    arguments_key: ClassVar[str] = "arguments"
    has_text_arguments: ClassVar[bool] = False
    chosen_names: ClassVar[Paths]
    """The names in the choice of tools. A slot may hold a list of them."""
    other_names: ClassVar[Paths] = ""
    """The other places that name a function."""
    contents: ClassVar[Paths]
    """Each place that holds a text or a list of parts."""
    parts_keys: ClassVar[tuple[str, ...]] = ("content",)
    """The keys under which a member of the history has parts."""
    text_type: ClassVar[str] = "text"
    known_keys: ClassVar[Mapping[Paths, str]]
    """The keys that every host takes in these objects, or that change what the model does."""
    plain_types: ClassVar[Mapping[Paths, str]] = {}
    """The types that every host knows in these places."""
    labels: ClassVar[Paths] = ""
    """The fields that neither the model nor the bill depends on."""
    defaults: ClassVar[Mapping[Paths, object]] = {}
    """The values that mean the same as leaving their field out."""
    has_string_contents: ClassVar[bool] = True
    """True if a string may stand for a list of text parts."""
    has_marks_on_messages: ClassVar[bool] = False
    may_store: ClassVar[bool] = False
    """True if the upstream keeps an answer unless it is told not to."""
    has_json_mode: ClassVar[bool] = True
    can_stop_thinking: ClassVar[bool] = True

    def __init__(self, request: JSONObject, model: Traits) -> None:
        """`model` says in which form this model takes a new value."""
        self.request, self.model = request, model

    # Any field.

    def prepare(self, is_thorough: bool) -> None:
        """Bring the request to the spelling that the other methods read: its settings, or all of it."""

    def slots(self, paths: Paths) -> list[Slot]:
        request, found = self.request, []
        for first, parents, key in _split(paths):
            if first not in request:
                continue
            if parents:
                found += [(holder, key) for holder in _walk(request, parents) if key in holder]
            else:
                found.append((request, key))
        return found

    def objects(self, paths: Paths) -> list[JSONObject]:
        found: list[JSONObject] = []
        for _, parents, last in _split(paths):
            key, colon, kind = last.partition(":")
            members = _walk(self.request, (*parents, key))
            found += [each for each in members if _kind_of(each) == kind] if colon else members
        return found

    def field(self, name: str) -> list[Slot]:
        """Return the slots of an optional field, by its name in `refused_fields`."""
        return self.slots(self.optional_fields.get(name, _SHARED_FIELDS.get(name, name)))

    def values(self, name: str) -> list[object]:
        return [holder[key] for holder, key in self.field(name) if holder[key] is not None]

    def delete(self, slots: list[Slot]) -> None:
        """Delete values, and each field of the request that this leaves empty."""
        for holder, key in slots:
            holder.pop(key, None)
        emptied = {id(holder) for holder, _ in slots if not holder}
        for key in [key for key, value in self.request.items() if id(value) in emptied]:
            del self.request[key]

    # The history.

    @property
    def history(self) -> list[object]:
        history = self.request.get(self.history_field)
        return history if isinstance(history, list) else []

    @abstractmethod
    def id_slots(self) -> Iterable[IdSlot]:
        """Yield each place where the history names a call by its id."""

    @abstractmethod
    def has_call(self, member: JSONObject) -> bool: ...

    @abstractmethod
    def instruct(self, sentence: str) -> None:
        """Add a sentence to the system's instructions."""

    def is_answer(self, member: object) -> bool:
        """True for a message of the model's."""
        return text_at(member, "role") == "assistant"

    def is_from_model(self, member: object) -> bool:
        """True for its messages, and for its reasoning and calls where those stand alone."""
        return self.is_answer(member)

    def is_result(self, holder: JSONObject) -> bool:
        kind = text_at(holder, "type")
        return (
            holder.get("role") == "tool" or kind in ("tool_result", "function_result") or kind.endswith("_call_output")
        )

    def user_message(self, text: str, media: Iterable[JSONObject] = ()) -> JSONObject:
        return {"role": "user", "content": [{"type": self.text_type, "text": text}, *media] if media else text}

    def respell_ids(self) -> bool:
        """Give each call an id that every host takes. Return True if one changed."""
        slots = (slot for slot in self.id_slots() if FOREIGN_MARK not in text_at(slot.holder, slot.key))
        return fit_ids(slots, CallIds(Rules(), Notes(), _PLAINEST_ID_LENGTH))

    def respell_own_keys(self) -> bool:
        """Make the lossless edits of items that `known_keys` cannot express. Return True if there was one."""
        return False

    def holds_text(self, holder: JSONObject) -> bool:
        """True if this holder of `contents` is a message or a result, whose text may be respelt."""
        return True

    def is_plain(self) -> bool:
        """True if each call has its result, and each tool and item is of a type that every host knows."""
        slots = list(self.id_slots()) if self.plain_types else []
        calls, results = ({text_at(s.holder, s.key) for s in slots if s.is_call is side} for side in (True, False))
        typed = ((each, known) for paths, known in self.plain_types.items() for each in self.objects(paths))
        return calls == results and all(text_at(each, "type") in ("", *known.split()) for each, known in typed)

    def first_unanswered(self) -> int:
        """Return where the history goes on after the model's last answer that made no call."""
        is_final_answer: list[bool] = []
        history = self.history[:-1] if self.history[-1:] == [self.user_message(CONTINUE)] else self.history
        for is_models, members in groupby(history, self.is_from_model):
            step = list(members)
            is_answer = is_models and text_at(step[0], "content") != NOTED
            is_final = is_answer and not any(map(self.has_call, objects_at(step, ())))
            is_final_answer += [*[False] * (len(step) - 1), is_final]
        return attachments.fresh_from(is_final_answer)

    def attachments(self) -> list[Attachment]:
        found: list[Attachment] = []
        for at, member in enumerate(self.history):
            for key in self.parts_keys:
                if type(member) is dict and type(member.get(key)) is list:
                    self._add_attachments(at, member, member[key], found)
        return found

    def _add_attachments(self, at: int, holder: JSONObject, parts: list[object], found: list[Attachment]) -> None:
        for part in parts:
            if type(part) is not dict or type(kind := part.get("type")) is not str:
                continue
            if kind in _MEDIA_TYPES:
                media, text = _read_media(at, part, _MEDIA_TYPES[kind])
                found.append(Attachment(media, part, holder, self.is_result(holder), text))
            elif kind == "tool_result" and type(part.get("content")) is list:
                self._add_attachments(at, part, part["content"], found)

    def is_users_own(self, attachment: Attachment) -> bool:
        """False for the media of a tool or of the model, also where it was moved into a user message."""
        if attachment.is_result or self.is_from_model(attachment.holder):
            return False
        parts = (part for key in self.parts_keys for part in objects_at(attachment.holder, (key,)))
        return not text_at(next(parts, None), "text").startswith(attachments.MOVED_MEDIA)

    def fresh_media(self) -> list[Media]:
        """Return the media that the user has sent since the model's last answer that made no call."""
        first = self.first_unanswered()
        return [each.media for each in self.attachments() if each.media.at >= first and self.is_users_own(each)]

    def replace_attachment(self, attachment: Attachment, text: str) -> None:
        marks = {key: value for key, value in attachment.part.items() if "cache" in key}
        attachment.part.clear()
        attachment.part.update(type=self.text_type, text=text, **marks)

    def take_out(self, attachment: Attachment) -> None:
        """Remove media from the result that holds it."""
        holder = attachment.holder
        for key in self.parts_keys:
            if isinstance(parts := holder.get(key), list):
                holder[key] = [part for part in parts if part is not attachment.part] or "(the result follows)"

    # Tools.

    def names_at(self, paths: Paths) -> list[str]:
        listed = (holder[key] if isinstance(holder[key], list) else [holder[key]] for holder, key in self.slots(paths))
        return [name for names in listed for name in names if isinstance(name, str)]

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

    # The answer.

    @abstractmethod
    def output_schema(self) -> JSONObject | None:
        """Return the schema of the answer. It is empty for JSON of any shape, and None for text."""

    @abstractmethod
    def remove_format(self, keeps_json_mode: bool) -> None: ...

    def has_strict_format(self) -> bool:
        return any(holder[key] for holder, key in self.slots("response_format.json_schema.strict text.format.strict"))

    def ask_for_usage(self) -> bool:
        """Ask a stream for its token counts. Return False if it has them anyway."""
        return False

    # Thinking.

    @abstractmethod
    def write_effort(self, effort: Effort) -> None:
        """Ask for an effort in a request that names none. The effort "none" switches thinking off."""

    def is_switched_off(self) -> bool:
        return any(holder[key] in _OFF for holder, key in self.slots(_SWITCHES))

    def is_thinking_off(self) -> bool:
        return self.is_switched_off() or "none" in self.values("reasoning_effort")

    def set_effort(self, effort: Effort | None) -> None:
        """Replace the effort and the switches. With None, the model's default holds."""
        self.delete(self.field("reasoning_effort") + self.slots(f"{_SWITCHES} thinking"))
        if effort:
            self.write_effort(effort)


@lru_cache(maxsize=256)
def _split(paths: Paths) -> list[tuple[str, list[str], str]]:
    """Return the first key, the parents and the last key of each path."""
    return [(keys[0], keys[:-1], keys[-1]) for keys in (path.split(".") for path in paths.split())]


def _kind_of(item: JSONObject) -> object:
    kind = item.get("type") or ""
    return item.get("role", kind) if kind in ("", "message") else kind


def _walk(request: JSONObject, keys: Iterable[str]) -> list[JSONObject]:
    """Return what `objects_at` yields, in a third of the time. Every translated request comes through here."""
    level = [request]
    for key in keys:
        inner = []
        for holder in level:
            if type(value := holder.get(key)) is dict:
                inner.append(value)
            elif type(value) is list:
                inner += [member for member in value if type(member) is dict]
        level = inner
    return level


def _read_media(at: int, part: JSONObject, usual_type: str) -> tuple[Media, str | None]:
    """Return a typed part's media, and its text if it is a text file."""
    source = next((part[key] for key in _SOURCES if isinstance(part.get(key), dict)), part)
    media = Media(at, text_at(source, "media_type") or text_at(source, "mime_type") or usual_type)
    if source.get("type") in ("text", "content"):  # Claude's plain documents
        texts = [text_at(source, "data") or text_at(source, "content")]
        texts += (text_at(block, "text") for block in objects_at(source, ("content",)))
        return Media(at, "text/plain"), "\n\n".join(filter(None, texts))
    url = next(filter(None, (text_at(source, key) for key in _URLS)), "")
    if inline := split_data_url(url):
        media.media_type, media.data = inline[0] or usual_type, inline[1]
    elif "://" in url[:12]:
        media.url = url
    else:
        media.data = text_at(source, "data")
    if usual_type == "image/*":
        media.media_type = usual_type  # whatever its label says
    return media, attachments.as_text(media)


def fit_ids(slots: Iterable[IdSlot], ids: CallIds) -> bool:
    """Give each call an id that the upstream accepts, and each result its call's id. Return True if one changed."""
    is_changed = False
    for slot in slots:
        if not slot.is_call:
            ids.update_result(slot.holder, slot.key)
        elif slot.key in slot.holder:
            given = text_at(slot.holder, slot.key)
            slot.holder[slot.key] = ids.for_call(given, f"{slot.path}.{slot.key}")
            is_changed |= slot.holder[slot.key] != given
    return is_changed


def with_text(content: object, sentence: str) -> object:
    """Return a string, or a list of typed parts, with a sentence added at its end."""
    if isinstance(content, list):
        return [*content, {"type": "text", "text": sentence}]
    return f"{content}\n\n{sentence}" if content else sentence
