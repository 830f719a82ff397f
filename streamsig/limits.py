"""Bounds on what input can make streamsig hold."""

from msgspec import Struct

from streamsig.errors import LimitError, UsageError

_MIB = 1024 * 1024
_DEEPEST = 400  # the JSON libraries recurse, and Python's stack is 1,000 frames


class Limits(Struct, frozen=True, kw_only=True):
    max_event_bytes: int = 64 * _MIB
    """The size of one event, a response that is not streamed, or a run of comments between two events."""
    max_held_bytes: int = 64 * _MIB
    """The size of all output kept back because the client's protocol cannot take it yet, or needs it repeated."""
    max_request_bytes: int = 64 * _MIB
    max_json_depth: int = 200
    max_json_values: int = 4_000_000
    """The number of values in one event or request. A value of two bytes can take a hundred once it is parsed."""

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            if getattr(self, name) < 1:
                raise UsageError(f"Limits.{name} must be positive")
        if self.max_json_depth > _DEEPEST:
            raise UsageError(f"Limits.max_json_depth can be at most {_DEEPEST}")

    def exceeded(self, name: str, what: str) -> LimitError:
        return LimitError(f"{what} exceeds the limit {name}={getattr(self, name)}")

    def too_deep(self) -> LimitError:
        return self.exceeded("max_json_depth", "the nesting of the JSON")

    def too_many_values(self) -> LimitError:
        return self.exceeded("max_json_values", "the number of values in the JSON")


DEFAULT_LIMITS = Limits()
UNLIMITED = Limits(**dict.fromkeys(Limits.__struct_fields__, 2**62) | {"max_json_depth": _DEEPEST})
"""The limits for reading our own output, which only wraps and repeats input that has been checked."""
