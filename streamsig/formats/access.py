"""Read and edit parsed JSON whose shape has not been checked."""

from collections.abc import Iterator, Sequence

from streamsig.formats.jsonio import JSONObject


def text_at(holder: object, *keys: str) -> str:
    """Return the string at a path of keys, or "" if there is none."""
    for key in keys:
        holder = holder.get(key) if isinstance(holder, dict) else None
    return holder if isinstance(holder, str) else ""


def object_at(holder: object, *keys: str) -> JSONObject:
    """Return the object at a path of keys, or an empty one if there is none."""
    for key in keys:
        holder = holder.get(key) if isinstance(holder, dict) else None
    return holder if isinstance(holder, dict) else {}


def objects(holder: JSONObject, key: str) -> Iterator[tuple[int, JSONObject]]:
    """Yield each object in a list with its index. Anything else is skipped, and left for the upstream to reject."""
    members = holder.get(key)
    if isinstance(members, list):
        for index, member in enumerate(members):
            if isinstance(member, dict):
                yield index, member


def objects_at(value: object, keys: Sequence[str]) -> Iterator[JSONObject]:
    """Yield every object at a path of keys, passing through the members of each list on the way."""
    for member in value if isinstance(value, list) else (value,):
        if isinstance(member, dict):
            yield from objects_at(member.get(keys[0]), keys[1:]) if keys else (member,)


def insert(holder: JSONObject, key: str, additions: dict[int, list[JSONObject]]) -> None:
    """Add members to a list. They are keyed by the identity of the member that they go before."""
    if additions and isinstance(holder.get(key), list):
        holder[key] = [each for member in holder[key] for each in (*additions.get(id(member), ()), member)]


def remove(holder: JSONObject, key: str, indexes: set[int]) -> None:
    if indexes:
        holder[key] = [member for index, member in enumerate(holder[key]) if index not in indexes]
