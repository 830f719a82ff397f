"""Read YAML as plain data and within `Limits`. No tag can run code or make an object of its choice."""

from functools import cache
from typing import Any

from msgspec import Struct

from streamsig.errors import MalformedError, UsageError, redact
from streamsig.limits import Limits


class _Size(Struct):
    """How large a value is once its aliases are expanded."""

    values: int = 1
    characters: int = 0
    depth: int = 0


def load_documents(data: bytes, limits: Limits) -> list[Any]:
    try:
        import yaml
    except ImportError:
        raise UsageError('a YAML cassette needs the extra "yaml": in the checkout, run pip install ".[yaml]"') from None
    try:
        _check_size(yaml, data, limits)
        return list(yaml.load_all(data, _loader(yaml)))
    except yaml.MarkedYAMLError as error:  # its own message quotes the line, which may hold a key
        place = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise MalformedError(f"malformed YAML{place}: {error.problem}") from None
    except (yaml.YAMLError, ValueError, LookupError) as error:
        raise MalformedError(f"malformed YAML: {redact(str(error)).splitlines()[0][:200]}") from None


def _check_size(yaml: Any, data: bytes, limits: Limits) -> None:
    """Measure the YAML before it is built, which recurses. A few aliases can stand for gigabytes."""
    total = _Size()
    anchors: dict[str | None, _Size] = {}
    unclosed: list[tuple[str | None, _Size]] = [(None, _Size())]  # the totals at each start, and its members' depth
    for event in yaml.parse(data, _loader(yaml)):
        if isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, _Size(total.values, total.characters)))
            size = _Size()
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = unclosed.pop()
            anchors[anchor] = _Size(total.values - start.values, total.characters - start.characters, start.depth + 1)
            size = _Size(0, 0, start.depth + 1)
        elif isinstance(event, yaml.ScalarEvent):
            size = anchors[event.anchor] = _Size(1, len(event.value))
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise MalformedError(f"the alias at line {event.start_mark.line + 1} refers to no earlier value")
            size = anchors[event.anchor]
        else:
            continue
        total.values += size.values
        total.characters += size.characters
        parent = unclosed[-1][1]
        parent.depth = max(parent.depth, size.depth)
        if len(unclosed) - 1 + size.depth > limits.max_json_depth:
            raise limits.exceeded("max_json_depth", "the nesting of the YAML")
        if total.values > limits.max_json_values:
            raise limits.exceeded("max_json_values", "the number of values in the YAML, with its aliases expanded,")
        if total.characters > limits.max_request_bytes:
            raise limits.exceeded("max_request_bytes", "the YAML, with its aliases expanded,")


@cache
def _loader(yaml: Any) -> Any:
    base = getattr(yaml, "CSafeLoader", yaml.SafeLoader)

    def mapping(loader: Any, node: Any) -> Any:
        keys = [key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode)]
        if len(set(keys)) < len(keys):  # the usual result of joining two files, of which only the last would count
            raise MalformedError(f"the mapping at line {node.start_mark.line + 1} repeats a key")
        return base.construct_yaml_map(loader, node)

    def untagged(loader: Any, _tag: str, node: Any) -> Any:
        """vcrpy has written `!!python/unicode`, `!!python/tuple` and `!!python/object`. Only their content is read."""
        if isinstance(node, yaml.ScalarNode):
            return node.value
        return mapping(loader, node) if isinstance(node, yaml.MappingNode) else loader.construct_yaml_seq(node)

    def integer(loader: Any, node: Any) -> Any:
        """`12:30` stays text. YAML 1.1 reads it in base 60, in quadratic time."""
        return node.value if ":" in node.value else loader.construct_yaml_int(node)

    loader: Any = type("CassetteLoader", (base,), {})
    loader.add_multi_constructor("tag:yaml.org,2002:python/", untagged)
    loader.add_constructor("tag:yaml.org,2002:map", mapping)
    loader.add_constructor("tag:yaml.org,2002:int", integer)
    loader.add_constructor("tag:yaml.org,2002:timestamp", base.construct_yaml_str)
    for tag in ("tag:yaml.org,2002:python/bytes", "!binary"):
        loader.add_constructor(tag, base.construct_yaml_binary)
    return loader
