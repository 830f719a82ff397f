"""JSON in and out through msgspec, with the one slow path that lone surrogates need.

An emoji split over two deltas arrives as two lone surrogate escapes. msgspec refuses those; `json` keeps them.
"""

import gc
import json
import json.encoder
import sys
from typing import Any, NoReturn, TypeAlias, TypeVar

import msgspec

from streamsig.errors import InvalidJSONError, MalformedError
from streamsig.formats.nesting import Nesting
from streamsig.limits import DEFAULT_LIMITS, Limits

JSONObject: TypeAlias = dict[str, Any]
T = TypeVar("T")

DECODE_ERRORS = (msgspec.DecodeError, UnicodeDecodeError)

quote = json.encoder.encode_basestring
"""A string as JSON, for text that will itself go inside a JSON string."""
quote_ascii = json.encoder.encode_basestring_ascii
"""A string as JSON that is safe in any frame, in one C call. For deltas, where `dumps` would show."""

_BRING_NO_VALUE = bytes(set(range(256)) - set(b"[{,"))
_SAFE_RECURSION_LIMIT = 5000  # under a higher one, the parser could run out of C stack before Python stops it
_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder().encode
# Legal in JSON, but some clients end a line at them.
_LINE_BREAKS = [(one.encode()[-1], one.encode(), b"\\u%04x" % ord(one)) for one in "\x85\u2028\u2029"]


class Record(msgspec.Struct, gc=False):
    """The base of types that are made in great numbers. They hold no cycles; skipping the collector saves 4%."""


def check_shape(data: bytes, limits: Limits) -> None:
    """Call before parsing: the parsers recurse, and build every value."""
    size, most = len(data), limits.max_json_depth + 1
    may_have_too_many = size > limits.max_json_values
    # Deleting a byte is the quickest way to count it: that skips ahead with memchr, where `count` looks at each.
    if not may_have_too_many and size - len(data.replace(b"{", b"", most).replace(b"[", b"", most)) < most:
        return
    nesting = Nesting(counts_values=may_have_too_many)
    nesting.follow(data)
    if nesting.deepest > limits.max_json_depth:
        raise limits.too_deep()
    if nesting.values > limits.max_json_values:
        raise limits.too_many_values()


def loads(data: bytes | str, limits: Limits = DEFAULT_LIMITS) -> Any:
    if isinstance(data, str):
        data = data.encode("utf-8", "surrogatepass")
    may_be_deep = len(data) > limits.max_json_depth
    if may_be_deep and not _is_safe_to_parse(data, limits):
        check_shape(data, limits)
    try:
        value = _decode(data)
    except (*DECODE_ERRORS, RecursionError):
        check_shape(data, limits)
        return _load_slowly(data)
    if may_be_deep and _is_deeper(value, limits.max_json_depth):
        raise limits.too_deep()
    return value


def load_object(data: bytes | str, limits: Limits = DEFAULT_LIMITS) -> JSONObject:
    value = loads(data, limits)
    if not isinstance(value, dict):
        raise MalformedError("the JSON is not an object")
    return value


def convert(value: Any, shape: type[T]) -> T:
    """Check parsed JSON against a type."""
    try:
        return msgspec.convert(value, shape)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise MalformedError(str(error)) from None


def dumps(value: Any) -> bytes:
    """One line of compact JSON, safe inside any frame."""
    try:
        data = _encode(value)
    except UnicodeEncodeError:
        return json.dumps(value, separators=(",", ":")).encode()
    if not data.isascii():
        for last_byte, raw, escaped in _LINE_BREAKS:
            if last_byte in data:  # one byte is found many times faster than three
                data = data.replace(raw, escaped)
    return data


def dump_text(value: Any) -> str:
    return dumps(value).decode()


def present(**fields: Any) -> JSONObject:
    """An object of the fields that are not None."""
    return {name: value for name, value in fields.items() if value is not None}


def _is_safe_to_parse(data: bytes, limits: Limits) -> bool:
    """Then its depth can be measured afterwards, which on a long history costs a tenth of `check_shape`."""
    most = limits.max_json_values
    has_few_values = len(data) <= most or len(data.translate(None, _BRING_NO_VALUE)) <= most
    return has_few_values and sys.getrecursionlimit() <= _SAFE_RECURSION_LIMIT


def _is_deeper(value: object, depth: int) -> bool:
    level = [value]
    for _ in range(depth):
        if not (level := gc.get_referents(*level)):  # the members of all its lists and objects, in one C call
            return False
    return any(isinstance(member, list | dict) for member in level)


def _load_slowly(data: bytes) -> Any:
    try:
        return json.loads(data.decode("utf-8-sig", "surrogatepass"), parse_constant=_refuse_number, parse_float=_finite)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}" if "\n" in error.doc else f"character {error.colno}"
        raise InvalidJSONError(f"malformed JSON at {place}: {error.msg.removesuffix(' at')}") from None
    except ValueError as error:
        raise InvalidJSONError(f"malformed JSON: {error}") from None


def _refuse_number(text: str) -> NoReturn:
    raise ValueError("a number is not finite")


def _finite(text: str) -> float:
    number = float(text)
    return number if abs(number) != float("inf") else _refuse_number(text)


def complete_arguments(text: str, limits: Limits = DEFAULT_LIMITS) -> JSONObject | None:
    """A call's arguments as an object. None if they were cut short, or are no object."""
    try:
        return load_object(text, limits)
    except MalformedError:
        return None
