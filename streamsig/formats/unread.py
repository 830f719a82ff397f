"""Find the fields that a type does not read, so that output in them cannot vanish in silence."""

from collections.abc import Callable
from functools import cache
from typing import Any

from msgspec import inspect

from streamsig.formats.jsonio import Record

_describe = cache(inspect.type_info)


class Output(Record, forbid_unknown_fields=True):
    """An object that holds output. The parser rejects its unknown fields, which `without_unread` then reports."""


def without_unread(value: Any, shape: Any, report: Callable[[str], None]) -> Any:
    """Return parsed JSON with only the fields of `shape`, in either spelling. Report the others that hold output."""
    return _strip(value, _describe(shape), report)


def _strip(value: Any, shape: inspect.Type, report: Callable[[str], None]) -> Any:
    if not isinstance(value, list | dict):
        return value
    if isinstance(shape, inspect.UnionType):
        for member in shape.types:
            value = _strip(value, member, report)
    elif isinstance(shape, inspect.ListType) and isinstance(value, list):
        return [_strip(item, shape.item_type, report) for item in value]
    elif isinstance(shape, inspect.StructType) and isinstance(value, dict):
        return _strip_object(value, shape, report) if value.get(shape.tag_field, shape.tag) == shape.tag else value
    return value


def _strip_object(value: dict[str, Any], shape: inspect.StructType, report: Callable[[str], None]) -> dict[str, Any]:
    fields = {name: field for field in shape.fields for name in (field.name, field.encode_name)}
    kept = {shape.tag_field: shape.tag} if shape.tag_field else {}
    for name, member in value.items():
        if (field := fields.get(name)) and kept.get(field.encode_name) is None:
            kept[field.encode_name] = _strip(member, field.type, report)
        elif shape.forbid_unknown_fields and member and isinstance(member, str | list | dict):
            report(name)
    return kept
