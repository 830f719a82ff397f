"""Report the steps of a hosted search or fetch: a call, and later its result."""

from streamsig import events as ev
from streamsig.formats.access import objects_at, text_at
from streamsig.formats.jsonio import JSONObject, dumps, present
from streamsig.protocols.interactions import wire
from streamsig.streams.blocks import Blocks
from streamsig.streams.carriers import Sealed
from streamsig.streams.context import RECORD_BYTES

_FIELDS = ("type", "id", "call_id", "search_type", "arguments", "result", "is_error")


class WebSteps:
    def __init__(self, blocks: Blocks) -> None:
        self.query_count = 0
        self._blocks, self._sealed = blocks, Sealed(blocks, "interactions")
        self._searches: dict[str, JSONObject] = {}  # by id, each call merged with its result
        self._is_late = False

    def add(self, step: wire.Step) -> None:
        fields = present(**{name: getattr(step, name) for name in _FIELDS}, signature=step.signature or None)
        self._blocks.context.budget.hold(RECORD_BYTES + len(dumps(step.arguments)))
        is_call = step.type in (wire.SEARCH_CALL, wire.FETCH_CALL)
        call_id = (step.id if is_call else step.call_id) or ""
        # Gemini 2.5 reports its searches after the answer, and does not sign them. They need no carrier.
        self._is_late = (self._is_late or not self._searches) and self._blocks.characters > 0 and not step.signature
        self._searches.setdefault(call_id, {}).update(fields)
        if not self._is_late:
            (self._sealed.add_call if is_call else self._sealed.add_result)(call_id, fields)
        if not (is_call or self._sealed.held):
            self.flush()

    def flush(self) -> None:
        """Send what is held. Call it before any other output, and at the end of the turn."""
        self._sealed.flush()
        for search in map(_neutral, self._searches.values()):
            self.query_count += len(search.queries)
            self._blocks.search(search, self._is_late)
        self._searches.clear()


def _neutral(search: JSONObject) -> ev.Search:
    results = list(objects_at(search, ("result",)))
    titles = dict.fromkeys(_arguments(search, "urls"), "")
    titles |= {url: text_at(result, "title") for result in results if (url := text_at(result, "url"))}
    statuses = [text_at(result, "status") for result in results]
    has_failed = search.get("is_error") or (any(statuses) and "success" not in statuses)
    return ev.Search(
        queries=tuple(_arguments(search, "queries")),
        sources=tuple(ev.Source(url, title) for url, title in titles.items()),
        error=next(filter(None, statuses), "unavailable") if has_failed else "",
        is_fetch=search["type"] in (wire.FETCH_CALL, wire.FETCH_RESULT),
    )


def _arguments(search: JSONObject, key: str) -> list[str]:
    values = next(objects_at(search, ("arguments",)), {}).get(key)
    return [value for value in values if isinstance(value, str)] if isinstance(values, list) else []
