"""The fields that a type does not read. Output in them must not vanish in silence, nor slow the parser."""

import operator
import re
from functools import cache, lru_cache, reduce
from itertools import compress
from types import UnionType
from typing import Any, ClassVar, NamedTuple, Union, get_args, get_origin

import msgspec
from msgspec.structs import astuple

from streamsig.formats.jsonio import Record

_fields_of = cache(msgspec.structs.fields)
_PLAIN_NAME = re.compile(r"[\w.-]{1,64}", re.ASCII)
_LABEL = re.compile(r"(?!\w+://)\S{0,100}", re.ASCII)  # an id, a state or padding, but no sentence, link or data
_NAME_OF_OUTPUT = re.compile("call|content|text|message|delta|response|answer|output|signature|thought|think", re.I)


class Output(Record, forbid_unknown_fields=True):
    """An object that holds output. The parser rejects its unknown fields, which `conform.convert` then reports."""


class Envelope(Output):
    """An object around the output, such as an event. Hosts add their own bookkeeping to it."""

    is_envelope: ClassVar[bool] = True


class UnreadField(NamedTuple):
    owner: type
    name: str
    has_content: bool


def has_content(value: object) -> bool:
    """Return True for a string, list or object that is not empty."""
    return bool(value) and isinstance(value, str | list | dict)


def is_bookkeeping(owner: type, name: str, value: object) -> bool:
    """Return True if an unknown field is most likely no output: it is beside the output, and holds only labels."""
    return getattr(owner, "is_envelope", False) and not _NAME_OF_OUTPUT.search(name) and _holds_only_labels(value)


def _holds_only_labels(value: object) -> bool:
    if isinstance(value, dict | list):
        return all(map(_holds_only_labels, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, str) or bool(_LABEL.fullmatch(value))


@lru_cache(maxsize=64)
def parser_that_skips(shape: Any, unread: frozenset[UnreadField]) -> msgspec.json.Decoder[Any]:
    """Return a parser that accepts these fields too. It still rejects content in a field that has had none."""
    return msgspec.json.Decoder(_widen(shape, unread, ()))


def fields_with_values(record: msgspec.Struct) -> list[str]:
    """Return the names of a record's fields that hold something, less those that `parser_that_skips` added."""
    return [name for name in compress(record.__struct_fields__, astuple(record)) if not name.startswith("_")]


def _widen(shape: Any, unread: frozenset[UnreadField], enclosing: tuple[type, ...]) -> Any:
    """Return `shape` with each struct that needs further fields replaced by a subclass that has them."""
    if get_origin(shape) in (Union, UnionType):
        return reduce(operator.or_, [_widen(member, unread, enclosing) for member in get_args(shape)])
    if get_origin(shape) is list:
        return list.__class_getitem__(_widen(get_args(shape)[0], unread, enclosing))
    if not (isinstance(shape, type) and issubclass(shape, msgspec.Struct)) or shape in enclosing:
        return shape

    fields: list[tuple[str, Any, Any]] = []
    for field in _fields_of(shape):
        if (wider := _widen(field.type, unread, (*enclosing, shape))) != field.type:
            default = msgspec.field(default=field.default, name=field.encode_name)
            fields.append((field.name, wider, default))
    for number, name in enumerate(_further_names(shape, unread)):
        accepted = Any if UnreadField(shape, name, True) in unread else float | bool | None
        fields.append((f"_unread_{number}", accepted, msgspec.field(default=None, name=name)))
    tag = shape.__struct_config__.tag
    return msgspec.defstruct(shape.__name__, fields, bases=(shape,), tag=tag, kw_only=True) if fields else shape


def _further_names(shape: type[msgspec.Struct], unread: frozenset[UnreadField]) -> list[str]:
    known = {name for field in _fields_of(shape) for name in (field.name, field.encode_name)}
    names = {field.name for field in unread if field.owner is shape} - known
    return sorted(filter(_PLAIN_NAME.fullmatch, names))
