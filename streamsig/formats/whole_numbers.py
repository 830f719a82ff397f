"""Accept `8000.0` where a type declares an integer. Some languages write every number with a point."""

from functools import cache
from typing import Any

from msgspec import inspect

_describe = cache(inspect.type_info)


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
