"""Show a stream to a person: each block, the signature that came in, and the carrier that it left in."""

from collections.abc import Iterator
from typing import assert_never

from msgspec import Struct

from streamsig import events as ev
from streamsig.errors import shorten
from streamsig.formats.jsonio import load_object
from streamsig.formats.sse import OutputReader
from streamsig.limits import UNLIMITED
from streamsig.provenance.carried import Carried
from streamsig.provenance.packing import is_pack, unpack
from streamsig.translate.transcoder import Transcoder

_WIDTH = 88
_CARRYING_FIELDS = ("signature", "encrypted_content", "thoughtSignature", "data")
_OTHER_DATA = ("args", "input", "arguments", "inlineData")


class _Row(Struct):
    label: str
    text: str = ""
    size: int = 0
    carried: Carried | None = None


class Timeline:
    def __init__(self) -> None:
        self._rows: list[_Row] = []
        self._block = _Row("")
        self._output = OutputReader()
        self._carriers: dict[str, str] = {}  # by signature, or by the prefix of an unsigned block

    def add(self, event: ev.Event) -> None:
        match event:
            case ev.Start():
                self._rows.append(_Row("start", event.model))
            case ev.TextStart() | ev.ReasoningStart() | ev.CallStart():
                name = f"{event.name} " if isinstance(event, ev.CallStart) else ""
                self._block = _Row(event.kind.removesuffix("_start"), name)
                self._rows.append(self._block)
            case ev.TextDelta(text) | ev.ReasoningDelta(text) | ev.ArgumentsDelta(text):
                self._block.size += len(text)
                self._block.text = (self._block.text + text)[: _WIDTH + 1]
            case ev.ReasoningEnd():
                self._block.carried = event.carried
            case ev.PartSignature():
                self._rows.append(_Row("signature", f"signs: {event.signs.replace('_', ' ')}", carried=event.carried))
            case ev.Citation():
                self._rows.append(_Row("citation", event.url))
            case ev.Image():
                self._rows.append(_Row("image", f"{event.media_type}, {len(event.data)} characters of base64"))
            case ev.Search():
                found = event.error or ", ".join(source.url for source in event.sources)
                label = "fetch" if event.is_fetch else "search"
                self._rows.append(_Row(label, " -> ".join(filter(None, ("; ".join(event.queries), found)))))
            case ev.Finish():
                self._rows.append(_Row("finish", f"{event.reason} ({event.raw_reason or 'no reason given'})"))
            case ev.Failure():
                self._rows.append(_Row("error", f"{event.error.kind}: {event.error}"))
            case ev.TextEnd() | ev.CallEnd() | ev.KeepAlive():
                pass
            case _:
                assert_never(event)

    def add_output(self, output: bytes) -> None:
        """Find the carriers in the bytes that the client is really sent."""
        for data in self._output.payloads(output):
            self._find_carriers(load_object(data, UNLIMITED))

    def lines(self, transcoder: Transcoder) -> Iterator[str]:
        yield f"{transcoder.upstream} -> {transcoder.client}"
        for row in self._rows:
            is_cut = len(row.text) > _WIDTH and row.size
            text = f"{row.text[:_WIDTH]}... ({row.size} chars)" if is_cut else row.text
            yield f"{row.label:10} {text or '(no text)'}"
            if carried := row.carried:
                yield f"{'':10}   in:  {shorten(carried.signature) if carried.signature else 'unsigned'}"
                left_in = self._carriers.get(carried.signature or carried.prefix, "no carrier")
                yield f"{'':10}   out: {'unchanged' if transcoder.is_native else left_in}"
        for note in transcoder.notes:
            yield f"{'note':10} {note}"
        if usage := transcoder.usage:
            cache = f"{usage.cache_read_tokens} read from cache, {usage.cache_write_tokens} written"
            output = f"{usage.output_tokens} out ({usage.reasoning_tokens} reasoning)"
            searches = f", web searches: {usage.web_searches}" if usage.web_searches else ""
            yield f"{'usage':10} {usage.input_tokens} in ({cache}), {output}{searches}"

    def _find_carriers(self, value: object) -> None:
        if isinstance(value, list):
            for member in value:
                self._find_carriers(member)
        elif isinstance(value, dict):
            for field, member in value.items():
                if field in _CARRYING_FIELDS and isinstance(member, str) and member:
                    source = value.get("format")
                    self._add_carrier(f"reasoning_details[{source}].{field}" if source else field, member)
                elif field not in _OTHER_DATA:
                    self._find_carriers(member)

    def _add_carrier(self, field: str, value: str) -> None:
        packed = [carried for carried, _ in unpack(value)] if is_pack(value) else []
        for carried in packed or [Carried.parse(value) or Carried("", value)]:
            shown = carried.prefix + (f"{carried.item_id}:" if carried.item_id else "")
            shown += shorten(carried.signature) if carried.signature else ""
            self._carriers[carried.signature or carried.prefix] = f"{field} = {'a pack of ' if packed else ''}{shown}"
