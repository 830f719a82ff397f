"""Change the JSON in an input and keep it valid.

The JSON parser is written in C, so the fuzzer gets no coverage from it, and changed bytes seldom get past it.
"""

import json
from copy import deepcopy

ODD_VALUES = [None, True, False, 0, 1, -1, 10**30, 0.5, "", " ", "\ud83d", "\u2028", "$.a[1].b", [], {}, [None], [{}]]
ODD_VALUES += ["gemini:", "gemini-next:QQ==", "claude:x", "claude-redacted:", "responses:a:b", "chat:", "chat:e30="]


def mutate(data, random):
    """Return the input with one change, or None if it holds no JSON."""
    lines = [data] if parsed(data) is not None else data.splitlines(keepends=True)
    events = {at: value for at, line in enumerate(lines) if (value := parsed(line.removeprefix(b"data:"))) is not None}
    if not events:
        return None
    at = random.choice(list(events))
    if len(lines) > 1 and random.random() < 0.2:
        lines.insert(random.choice(list(events)), (lines.pop(at) if random.random() < 0.5 else lines[at]) + b"\n")
        return b"".join(lines)
    everywhere = [place for event in events.values() for place in places(event)]
    holder, key = random.choice(list(places(events[at])))
    donor, donor_key = random.choice(everywhere)
    match random.randrange(4):
        case 0:
            del holder[key]
        case 1:
            holder[key] = deepcopy(random.choice(ODD_VALUES))
        case 2:
            holder[key] = deepcopy(donor[donor_key])
        case _ if isinstance(holder, list):
            holder.insert(key, deepcopy(donor[donor_key]))
        case _:
            holder[str(donor_key)] = deepcopy(donor[donor_key])
    lines[at] = b"data: " * lines[at].startswith(b"data:") + json.dumps(events[at]).encode() + b"\n"
    return b"".join(lines)


def parsed(data):
    try:
        value = json.loads(data)
    except (ValueError, RecursionError):
        return None
    return value if value and isinstance(value, dict | list) else None


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])
