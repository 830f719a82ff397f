"""Bring JSON close to a type: forgive the harmless slips of nearly compatible servers."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from streamsig.errors import MalformedError
from streamsig.formats.jsonio import JSONObject, complete_arguments
from streamsig.limits import Limits

T = TypeVar("T")

_describe: Callable[[Any], inspect.Type] = cache(inspect.type_info)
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


def convert(value: Any, shape: type[T]) -> T:
    """Return parsed JSON as the type `shape`, or raise MalformedError. A whole float is accepted as an integer."""
    try:
        try:
            return msgspec.convert(value, shape)
        except msgspec.ValidationError as error:
            if "got `float`" not in str(error):
                raise
            return msgspec.convert(with_whole_numbers(value, shape), shape)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise MalformedError(str(error)) from None


def convert_leniently(value: Any, shape: type[T], limits: Limits, report_count: Callable[[str], None]) -> T:
    """Return parsed JSON as `shape`. A usage field that cannot be read is left out, and its name is reported."""
    try:
        return convert(value, shape)
    except MalformedError:
        return convert(_Mender(limits, report_count).mend(value, _describe(shape), is_usage=False), shape)


class _Mender:
    def __init__(self, limits: Limits, report_count: Callable[[str], None]) -> None:
        self._limits, self._report_count = limits, report_count

    def mend(self, value: Any, shape: inspect.Type, is_usage: bool) -> Any:
        for option in _options(shape):
            match option, value:
                case inspect.StructType(), dict() if value.get(option.tag_field, option.tag) == option.tag:
                    return self._mend_object(value, option, is_usage)
                case inspect.ListType(), list():
                    items = [self.mend(item, option.item_type, is_usage) for item in value]
                    return [item for item in items if not is_usage or _fits(item, option.item_type)]
                case inspect.IntType(), str() | float() if not _fits(value, shape):
                    number = _WHOLE_NUMBER.fullmatch(str(value))
                    return int(number[1]) if number else value
                case inspect.DictType(), str() if not _fits(value, shape):
                    parsed = complete_arguments(value, self._limits)
                    return value if parsed is None else parsed
        return value

    def _mend_object(self, value: JSONObject, shape: inspect.StructType, is_usage: bool) -> JSONObject:
        mended = dict(value)
        for field in shape.fields:
            if (name := field.encode_name) not in value:
                continue
            holds_usage = is_usage or field.name.startswith("usage")
            member = mended[name] = self.mend(value[name], field.type, holds_usage)
            if _fits(member, field.type):
                continue
            if type(member) is int and field.name.rpartition("_")[2] == "id":
                mended[name] = str(member)
            elif member in (None, "", [], {}) and not field.required:
                del mended[name]
            elif holds_usage:
                del mended[name]
                self._report_count(name)
        return mended


def _options(shape: inspect.Type) -> tuple[inspect.Type, ...]:
    return shape.types if isinstance(shape, inspect.UnionType) else (shape,)


def _fits(value: object, shape: inspect.Type) -> bool:
    """Return True if `shape` takes this kind of JSON value, whatever is inside it."""
    return any(_PYTHON_TYPES.get(type(option), type(value)) is type(value) for option in _options(shape))


# Accept `8000.0` where a type declares an integer. Some languages write every number with a point.


def with_whole_numbers(value: Any, shape: Any) -> Any:
    """Return a copy of parsed JSON with whole floats as integers, only where `shape` asks for an integer."""
    return _mend(value, _describe(shape))


def _mend(value: Any, shape: inspect.Type) -> Any:
    match shape, value:
        case inspect.IntType(), float() if value.is_integer():
            return int(value)
        case inspect.UnionType(), _ if not any(isinstance(one, inspect.FloatType) for one in shape.types):
            for member in shape.types:
                value = _mend(value, member)
        case inspect.ListType(), list():
            return [_mend(item, shape.item_type) for item in value]
        case inspect.DictType(), dict():
            return {key: _mend(item, shape.value_type) for key, item in value.items()}
        case inspect.StructType(), dict() if value.get(shape.tag_field, shape.tag) == shape.tag:
            given = (field for field in shape.fields if field.encode_name in value)
            return value | {field.encode_name: _mend(value[field.encode_name], field.type) for field in given}
    return value
