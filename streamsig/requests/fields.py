"""Account for every field of a request.

A reader declares the fields that it translates in a `Shape`. `Fields.read` notes any other field, at any depth, or
rejects the request if that field is a requirement or holds something that a user or a tool wrote.
"""

import re
from functools import cache
from typing import Any, TypeAlias, TypeVar, get_args

import msgspec

from streamsig.errors import RequestError, UnsupportedContentError, excerpt
from streamsig.formats.jsonio import JSONObject
from streamsig.notes import Note, NoteCode, Notes
from streamsig.requests import requirements
from streamsig.requests.parsing import typed

T = TypeVar("T")

Inert: TypeAlias = Any
"""The type of a field that means nothing to a model, such as an item's `status`. It is skipped without a note."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These values ask for what every upstream does anyway.
_DEFAULTS = {"detail": "auto", "n": 1, "candidateCount": 1, "store": False, "logprobs": False, "background": False}
_DEFAULTS |= {"truncation": "disabled", "speed": "standard"}
# The names under which protocols hold a prompt, and the content of a message.
_PROMPTS = _names("messages contents input prompt instructions system systemInstruction documents")
_CONTENT = _PROMPTS | _names("""text content parts message refusal data source url image images image_url imageUrl
    audio input_audio audio_url video video_url file files file_id file_data file_url fileData inlineData attachments
    tool_calls function_call functionCall functionResponse arguments args output result response""")
# A field with such a name describes or repeats content, so it may quote words without adding any.
_ABOUT_CONTENT = re.compile(
    "citations|annotations|logprobs|reasoning|thinking|metadata|provider|parsed|cache|safety|name$|title$", re.I
)
_THREE_WORDS = re.compile(r"[^\W\d_] [^\W\d_]+ [^\W\d_]")
_INDEX = re.compile(r"\[\d+\]")


class Shape(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """The fields of one kind of object. Declare a field only if the reader translates it, or as `Inert`."""


class ContentShape(Shape):
    """An object in the history, where an unknown field may hold a user's words."""


class MediaShape(ContentShape, kw_only=True):
    range_at: str = ""
    """`Fields.read` sets it to the place of a field that selects only some of the media's pages, cells or seconds."""


class Fields:
    def __init__(self, upstream: str, notes: Notes) -> None:
        self._reason = f"has no counterpart in {upstream}"
        self._notes = notes
        self._noted: set[tuple[str, str]] = set()
        self.unmet: RequestError | None = None  # it waits for a writer, because a history may be read only to check it

    def read(self, value: object, shape: type[T], place: str) -> T:
        """Return `value` as `shape`, and account for the fields that `shape` lacks."""
        try:
            return msgspec.convert(value, shape)  # most objects have no other field, and then need no walk
        except (msgspec.ValidationError, UnicodeError):
            return typed(self.known_part(value, _struct_in(shape), place), shape, place)

    def known_part(self, value: object, shape: type[msgspec.Struct] | None, place: str) -> object:
        """Return a copy of `value` with only the fields of `shape`, and account for the others."""
        if shape and isinstance(value, list):
            return [self.known_part(member, shape, f"{place}[{index}]") for index, member in enumerate(value)]
        if not (shape and isinstance(value, dict)):
            return value
        if not place:  # a request of another protocol has unknown fields too, but its missing history shows the cause
            _check_required(value, shape)
        declared, known = _fields_of(shape), {}
        for key, member in value.items():
            if key in declared:
                inner = declared[key]
                known[key] = self.known_part(member, inner, _join(place, key)) if inner else member
            elif member not in (None, "", [], {}):
                self._leave_out(place, key, member, issubclass(shape, ContentShape))
                if "range_at" in declared and requirements.is_range(member):
                    known["range_at"] = _join(place, key)
        return known

    def first_of(self, choices: dict[str, T | None]) -> T | None:
        """Return the first of several spellings of a setting, given by place. Note the others that disagree."""
        first = None
        for place, value in choices.items():
            if first is None:
                first = value
            elif value is not None and value != first:
                self.note_once("setting_dropped", place, "another field of the request overrides it")
        return first

    def drop(self, place: str, is_routine: bool = False) -> None:
        self.note_once("setting_dropped", place, self._reason, is_routine or requirements.is_routine(place))

    def require(self, place: str, kind: requirements.Kind) -> None:
        """Refuse to translate the request. If a part of its history is stored elsewhere, refuse to read it too."""
        if kind == "history":
            raise requirements.unmet(place, kind)
        self.unmet = self.unmet or requirements.unmet(place, kind)

    def note_once(self, code: NoteCode, place: str, message: str, is_routine: bool = False) -> None:
        """Add a note, unless the same was said of the same field in an earlier message, part or tool."""
        kind = _INDEX.sub("", place), message
        if kind not in self._noted:
            self._noted.add(kind)
            self._notes.append(Note(code, place, message, is_routine))

    def _leave_out(self, place: str, key: str, value: object, is_in_history: bool) -> None:
        if _DEFAULTS.get(key) == value or (is_in_history and value is False):
            return
        here = _join(place, key)
        kind = requirements.kind_of(here, value)
        if holds_content({key: value}) if is_in_history else not place and key in _PROMPTS:
            raise UnsupportedContentError(here, "holds content that cannot be given to another upstream here")
        if kind in (None, "routine", "preference"):
            self.drop(here, kind == "routine")
        else:
            self.require(here, kind)


def holds_content(value: object) -> bool:
    """True if JSON of an unknown kind seems to hold words, media, a call or a result."""
    if isinstance(value, str):
        return bool(_THREE_WORDS.search(value))
    if isinstance(value, list):
        return any(map(holds_content, value))
    if not isinstance(value, dict):
        return False
    others = (key for key in value if not requirements.is_routine(key) and not _ABOUT_CONTENT.search(key))
    return any((key in _CONTENT and value[key]) or holds_content(value[key]) for key in others)


def _check_required(request: JSONObject, shape: type[msgspec.Struct]) -> None:
    for key in _required_in(shape):
        if key not in request:
            raise RequestError(key, "is required")


@cache
def _required_in(shape: type[msgspec.Struct]) -> list[str]:
    return [field.encode_name for field in msgspec.structs.fields(shape) if field.required]


def _join(place: str, key: str) -> str:
    name = key if key.isidentifier() and len(key) < 48 else excerpt(key)
    return f"{place}.{name}" if place else name


@cache
def _fields_of(shape: type[msgspec.Struct]) -> dict[str, type[msgspec.Struct] | None]:
    """Return each field's key, with the shape of the objects that it holds."""
    fields = {field.encode_name: _struct_in(field.type) for field in msgspec.structs.fields(shape)}
    return fields | {tag: None} if (tag := shape.__struct_config__.tag_field) else fields


def _struct_in(annotation: object) -> type[msgspec.Struct] | None:
    if isinstance(annotation, type) and issubclass(annotation, msgspec.Struct):
        return annotation
    return next(filter(None, map(_struct_in, get_args(annotation))), None)
