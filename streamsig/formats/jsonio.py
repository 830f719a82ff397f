"""Read and write JSON with msgspec, and fall back to `json` for lone surrogates.

An emoji split over two deltas arrives as two lone surrogate escapes. msgspec rejects those; `json` keeps them.
"""

import gc
import json
import json.encoder
import math
import sys
from typing import Any, TypeAlias

import msgspec

from streamsig.errors import InvalidJSONError, MalformedError
from streamsig.formats.nesting import Nesting
from streamsig.limits import DEFAULT_LIMITS, Limits

JSONObject: TypeAlias = dict[str, Any]

DECODE_ERRORS = (msgspec.DecodeError, UnicodeDecodeError)

quote = json.encoder.encode_basestring
"""Return a string as JSON. Use it for text that will itself go inside a JSON string."""
quote_ascii = json.encoder.encode_basestring_ascii
"""Return a string as JSON that is safe in any frame. It is faster than `dumps`; use it for deltas."""

_NOT_BEFORE_A_VALUE = bytes(set(range(256)) - set(b"[{,"))
_SAFE_RECURSION_LIMIT = 5000  # under a higher one, the parser could run out of C stack before Python stops it
_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder().encode
# Legal in JSON, but some clients end a line at them.
_LINE_BREAKS = [(one.encode()[-1], one.encode(), b"\\u%04x" % ord(one)) for one in "\x85\u2028\u2029"]


class Record(msgspec.Struct, gc=False):
    """The base of types that are made in great numbers. They hold no cycles; skipping the collector saves 4%."""


def check_shape(data: bytes, limits: Limits) -> None:
    """Raise LimitError if the JSON is too deep or has too many values. Call it before parsing, which recurses."""
    size, most = len(data), limits.max_json_depth + 1
    may_have_too_many = size > limits.max_json_values
    # JSON with few brackets cannot be deep. `replace` counts them faster than `count`, because it uses memchr.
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


def dump_body(value: Any) -> bytes:
    """Return compact JSON. Unlike `dumps`, it does not search it for line breaks, which can take as long again."""
    try:
        return _encode(value)
    except UnicodeEncodeError:
        return json.dumps(value, separators=(",", ":")).encode()


def dumps(value: Any) -> bytes:
    """Return one line of compact JSON that is safe inside any frame."""
    try:
        data = _encode(value)
    except UnicodeEncodeError:
        return dump_body(value)
    if not data.isascii():
        for last_byte, raw, escaped in _LINE_BREAKS:
            if last_byte in data:  # one byte is found many times faster than three
                data = data.replace(raw, escaped)
    return data


def dump_text(value: Any) -> str:
    return dumps(value).decode()


def present(**fields: Any) -> JSONObject:
    """Return an object of the fields that are not None."""
    return {name: value for name, value in fields.items() if value is not None}


def count_punctuation(data: bytes) -> int:
    """Count the bytes that can come before a value. It is a quick bound on the number of values."""
    return len(data.translate(None, _NOT_BEFORE_A_VALUE))


def _is_safe_to_parse(data: bytes, limits: Limits) -> bool:
    """Return True if parsing cannot exhaust memory or the stack. Checking depth afterwards is ten times cheaper."""
    most = limits.max_json_values
    has_few_values = len(data) <= most or count_punctuation(data) <= most
    return has_few_values and sys.getrecursionlimit() <= _SAFE_RECURSION_LIMIT


def _is_deeper(value: object, depth: int) -> bool:
    level = [value]
    for _ in range(depth):
        if not (level := gc.get_referents(*level)):  # the members of all its lists and objects, in one C call
            return False
    return any(isinstance(member, list | dict) for member in level)


def _load_slowly(data: bytes) -> Any:
    try:
        return json.loads(data.decode("utf-8-sig", "surrogatepass"), parse_constant=_finite, parse_float=_finite)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}" if "\n" in error.doc else f"character {error.colno}"
        raise InvalidJSONError(f"malformed JSON at {place}: {error.msg.removesuffix(' at')}") from None
    except ValueError as error:
        raise InvalidJSONError(f"malformed JSON: {error}") from None


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError("a number is not finite")
    return number


def arguments_text(value: object) -> str:
    """Return a call's arguments as text, whether they came as text or parsed. Empty ones are no text."""
    if not value:
        return ""
    return value if isinstance(value, str) else dump_text(value)


def complete_arguments(text: str, limits: Limits = DEFAULT_LIMITS) -> JSONObject | None:
    """Return a call's arguments as an object, or None if they are incomplete or not an object."""
    try:
        return load_object(text, limits)
    except MalformedError:
        return None
