"""Bring JSON close to a type. A slip is a harmless fault of type, such as a count that is sent as a string."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import inspect

from streamsig.errors import MalformedError
from streamsig.formats.jsonio import JSONObject, complete_arguments
from streamsig.limits import Limits

T = TypeVar("T")

_WHOLE_NUMBER = re.compile(r"\s*(-?[0-9]{1,18})(?:\.0*)?\s*")
_PYTHON_TYPES: dict[type, type] = {
    inspect.NoneType: type(None),
    inspect.BoolType: bool,
    inspect.IntType: int,
    inspect.FloatType: float,
    inspect.StrType: str,
    inspect.ListType: list,
    inspect.DictType: dict,
    inspect.StructType: dict,
}
_describe: Callable[[Any], inspect.Type] = cache(inspect.type_info)


class Slips(NamedTuple):
    """What it takes to forgive an upstream's slips: a place to report each thing that is left out."""

    limits: Limits
    report_unread: Callable[[type, str, object], None]
    """It is given the struct, the name and the value of a field that the struct forbids."""
    report_count: Callable[[str], None]
    """It is given the name of a usage field that cannot be read."""


def convert(value: Any, shape: type[T], slips: Slips | None = None) -> T:
    """Return parsed JSON as `shape`, or raise MalformedError.

    `8000.0` is an integer, because some languages write every number with a point. Other slips, unknown fields and
    fields in their other spelling are forgiven only with `slips`.
    """
    try:
        try:
            return msgspec.convert(value, shape)
        except (msgspec.ValidationError, UnicodeError) as error:
            if not slips and "got `float`" not in str(error):
                raise
            return msgspec.convert(_conformed(value, _describe(shape), slips, is_usage=False), shape)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise MalformedError(str(error)) from None


def _conformed(value: Any, shape: inspect.Type, slips: Slips | None, is_usage: bool) -> Any:
    for option in _options(shape):
        match option, value:
            case inspect.StructType(), dict() if value.get(option.tag_field, option.tag) == option.tag:
                return _conformed_object(value, option, slips, is_usage)
            case inspect.ListType(), list():
                items = [_conformed(item, option.item_type, slips, is_usage) for item in value]
                return [item for item in items if not is_usage or _fits(item, option.item_type)]
            case inspect.DictType(), dict() if not isinstance(option.value_type, inspect.AnyType):
                return {key: _conformed(item, option.value_type, slips, is_usage) for key, item in value.items()}
            case inspect.IntType(), float() if value.is_integer() and not _fits(value, shape):
                return int(value)
            case inspect.IntType(), str() if slips and not _fits(value, shape):
                number = _WHOLE_NUMBER.fullmatch(value)
                return int(number[1]) if number else value
            case inspect.DictType(), str() if slips and not _fits(value, shape):
                parsed = complete_arguments(value, slips.limits)
                return value if parsed is None else parsed
    return value


def _conformed_object(value: JSONObject, shape: inspect.StructType, slips: Slips | None, is_usage: bool) -> JSONObject:
    fields = _fields_by_either_name(shape.cls)
    if not slips:
        return {k: _conformed(v, fields[k].type, None, False) if k in fields else v for k, v in value.items()}
    kept = {shape.tag_field: shape.tag} if shape.tag_field else {}
    for name, given in value.items():
        field = fields.get(name)
        if field is None or kept.get(field.encode_name) is not None:
            if shape.forbid_unknown_fields and name != shape.tag_field:
                slips.report_unread(shape.cls, name, given)
            continue
        holds_usage = is_usage or field.name.startswith("usage")
        member = _conformed(given, field.type, slips, holds_usage)
        if _fits(member, field.type):
            kept[field.encode_name] = member
        elif type(member) is int and field.name.rpartition("_")[2] == "id":
            kept[field.encode_name] = str(member)
        elif member in (None, "", [], {}) and not field.required:
            continue
        elif holds_usage:
            slips.report_count(field.encode_name)
        else:
            kept[field.encode_name] = member  # msgspec words the error
    return kept


@cache
def _fields_by_either_name(struct: type) -> dict[str, inspect.Field]:
    shape = _describe(struct)
    assert isinstance(shape, inspect.StructType)
    return {name: field for field in shape.fields for name in (field.name, field.encode_name)}


def _options(shape: inspect.Type) -> tuple[inspect.Type, ...]:
    return shape.types if type(shape) is inspect.UnionType else (shape,)


def _fits(value: object, shape: inspect.Type) -> bool:
    """Return True if `shape` takes this kind of JSON value, whatever is inside it."""
    return any(_PYTHON_TYPES.get(type(option), type(value)) is type(value) for option in _options(shape))
