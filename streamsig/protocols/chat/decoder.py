"""Decode a Chat Completions stream: chunks of deltas, then a finish reason, perhaps usage, and `[DONE]`."""

from collections.abc import Iterator
from operator import attrgetter

import msgspec
from msgspec.structs import replace

from streamsig import events as ev
from streamsig.errors import TruncatedError
from streamsig.formats.access import object_at, objects_at, text_at
from streamsig.formats.jsonio import DECODE_ERRORS, JSONObject, dump_text
from streamsig.formats.media import split_data_url
from streamsig.formats.unread import has_content
from streamsig.protocols.chat import wire
from streamsig.protocols.chat.calls import CallDecoder, signature_of
from streamsig.protocols.chat.details import SIGNATURE_FIELDS
from streamsig.protocols.chat.reasoning import ReasoningDecoder
from streamsig.protocols.errors import raise_if_error, upstream_error
from streamsig.provenance.call_ids import split_foreign
from streamsig.provenance.carried import GEMINI
from streamsig.streams.blocks import Blocks
from streamsig.streams.codec import WireDecoder, meaning_of
from streamsig.streams.context import RECORD_BYTES
from streamsig.streams.renaming import ArgumentsForm, CallPlace

_PLAIN_REASONING = ("reasoning_content", "reasoning", "reasoning_text")
_SIGNED_REASONING = ("reasoning_details", "thinking_blocks", "thinking", "reasoning_items")
_RARE_FIELDS = ("refusal", "annotations", "images", "audio")
_ARGUMENTS_IN: dict[str, ArgumentsForm] = {"delta": "fragment", "message": "whole"}
_output_fields = attrgetter(*set(wire.Delta.__struct_fields__) - {"role", "provider_specific_fields"})
_parse_usual = msgspec.json.Decoder(wire.UsualChunk).decode


class ChatDecoder(WireDecoder[wire.Chunk]):
    parser = msgspec.json.Decoder(wire.Chunk)

    def __init__(self, blocks: Blocks) -> None:
        super().__init__(blocks)
        self._reasoning = ReasoningDecoder(blocks)
        self._calls = CallDecoder(blocks, self._reasoning.signatures)
        self._sources = _Sources(blocks)
        self._has_output = False
        self._streamed: set[str] = set()  # the fields that deltas have brought, other than plain text and calls
        self._content_size = 0
        self._hides_usage = bool(self.context.request_facts and self.context.request_facts.hides_usage)

    def decode(self, data: bytes) -> None:
        if self.expects_usual:  # saves 23% of a stream
            try:
                choice = _parse_usual(data).choices[0]
            except DECODE_ERRORS:
                pass
            else:
                delta = choice.delta
                if not self.reads_content:
                    return
                if not (plain := delta.reasoning_content or delta.reasoning):
                    if content := delta.content:
                        self._content_size += len(content)
                    self.blocks.text(content or choice.text or "")
                    return
                if not (delta.content or choice.text or (delta.reasoning_content and delta.reasoning)):
                    self._reasoning.add_plain(plain)
                    return
            self.expects_usual = False
        super().decode(data)

    def handle_untyped(self, payload: JSONObject) -> None:
        match payload.get("choices"):
            case [{"delta": {"error": error}}, *_] if error:
                raise upstream_error(error)
            case None | []:
                raise_if_error(payload)
        if payload.get("type") != "ping":
            _restore_text(payload)
            super().handle_untyped({"choices": None} | payload)

    def handle(self, event: wire.Chunk) -> None:
        if usage := event.usage or (event.x_groq and event.x_groq.usage):
            self._count(usage)
            self.withholds_frame = self._hides_usage and self._holds_only_usage(event)
        if event.error:
            raise upstream_error(event.error)
        if event.base_resp:
            raise_if_error({"base_resp": event.base_resp})
        if event.citations or event.search_results or event.web_search:
            self._sources.update(event.citations, event.search_results or event.web_search)
        if not event.choices:
            raise_if_error({"object": event.object})
            return
        if not self._has_output:
            self.start(event.id, event.model)
            if len(event.choices) > 1:
                _continue_first_message(event.choices)
        for choice in event.choices:
            if choice.index:
                self.leave_out("choices", "a further choice")
                continue
            if delta := choice.delta:
                if not self._has_output:
                    self._has_output = _has_output(delta)
                if self.reads_content:
                    self._delta(delta)
                elif delta.tool_calls or delta.function_call:  # they decide whether a relayed stream has ended well
                    self._calls.add_all(delta)
                if (delta.content or delta.reasoning_content or delta.reasoning) and not self._calls.latest:
                    self.expect_usual()
            has_ending = choice.finish_reason or choice.native_finish_reason or choice.error or choice.usage
            if has_ending or choice.message or choice.text:
                self._rest_of_choice(choice)

    def _rest_of_choice(self, choice: wire.Choice) -> None:
        delta = choice.delta
        if choice.message and (choice.finish_reason or not (delta and _has_output(delta))):
            self._message(choice.message, is_repeat=self._has_output and bool(delta or choice.finish_reason))
        elif choice.text and not (choice.message or (delta and delta.content)):
            self._has_output = True
            self.blocks.text(choice.text)
        if choice.usage:
            self._count(choice.usage)
        if choice.error:
            raise upstream_error(choice.error)
        if meaning_of(native := choice.native_finish_reason or "") not in (None, "end"):
            self.record_stop(native)
        if choice.finish_reason and self.record_stop(choice.finish_reason):
            self._calls.end(is_cut=False)

    @staticmethod
    def call_places(payload: JSONObject) -> Iterator[CallPlace]:
        for choice in objects_at(payload, ("choices",)):
            for field, form in _ARGUMENTS_IN.items():
                message = object_at(choice, field)
                yield CallPlace(object_at(message, "function_call"), "arguments", form, choice.get("index"))
                for call in objects_at(message, ("tool_calls",)):
                    holder = object_at(call, "function") or object_at(call, "custom")
                    yield CallPlace(holder, "arguments", form, (choice.get("index"), call.get("index")))

    def may_be_whole(self, data: bytes) -> bool:
        return b'"message"' in data

    def is_whole(self, payload: JSONObject) -> bool:
        match payload.get("choices"):
            case [{"message": dict()} as choice, *_]:
                return choice.get("delta") is None or bool(choice.get("finish_reason"))
        return False

    def done(self) -> None:
        self._calls.begin_latest()
        if not (self.raw_reason or self.was_whole or (self._has_output and self.blocks.has_complete_calls())):
            raise TruncatedError("the upstream sent [DONE] before the response was complete")
        self.start(None, None)
        self._calls.end(is_cut=not self.record_stop(self.raw_reason))
        self._sources.end()
        self._reasoning.end()
        for signature in self._calls.late_signatures:
            self.blocks.sign_next(signature)
        self.finish()

    def end_of_input(self) -> None:
        if self.raw_reason or self.was_whole:
            self.done()

    def _holds_only_usage(self, chunk: wire.Chunk) -> bool:
        """OpenAI's chunk for the usage has no choice. Routers give it an empty one, after the finish reason."""
        if chunk.citations or chunk.search_results or chunk.web_search:
            return False
        return all(
            self.raw_reason and not (one.finish_reason or one.message or (one.delta and _has_output(one.delta)))
            for one in chunk.choices or ()
        )

    def _count(self, usage: wire.Usage) -> None:
        if self.counts is None or usage.prompt_tokens or usage.neutral().total_tokens:  # some hosts end with zeros
            self.counts = usage

    def _message(self, message: wire.Delta, is_repeat: bool) -> None:
        """Read a `message`. If it repeats what deltas have brought, only the rest is sent."""
        for index, call in enumerate(message.tool_calls or ()):
            call.index = index
        self._calls.drop_mirror(message)
        if is_repeat:
            message.function_call = None if self._calls.has_legacy_call else message.function_call
            streamed = self._streamed.union(_PLAIN_REASONING if self._reasoning.has_text else ())
            message = replace(message, **dict.fromkeys(streamed))
            message.tool_calls = (message.tool_calls or [])[self._calls.count :]
            if self._content_size:
                message.content = message.content[self._content_size :] if isinstance(message.content, str) else None
        self._has_output = self._has_output or _has_output(message)
        if self.reads_content:
            self._delta(message)

    def _delta(self, delta: wire.Delta) -> None:
        plain = delta.reasoning_content or delta.reasoning or delta.reasoning_text
        has_signatures = delta.extra_content or delta.provider_specific_fields or delta.thought_signature
        signatures = self._signatures_of_message(delta) if has_signatures or delta.thoughtSignature else ()
        if delta.reasoning_details:
            self._streamed.update(_SIGNED_REASONING)
            first_call_id = delta.tool_calls[0].id if delta.tool_calls else None
            self._reasoning.add_entries(delta.reasoning_details, plain, first_call_id)
            if delta.thinking_blocks or delta.thinking or delta.reasoning_items:
                self.unread.note("thinking")
        elif delta.thinking_blocks or delta.thinking or delta.reasoning_items:
            self._streamed.update(_SIGNED_REASONING)
            self._reasoning.add_thinking(delta, plain)
        elif plain:
            self._reasoning.add_plain(plain)
            if (other := delta.reasoning_text or delta.reasoning) and other != plain:
                self.unread.note("reasoning")
        if delta.reasoning_opaque or delta.encrypted_content:
            fields = {name: value for name in SIGNATURE_FIELDS if (value := getattr(delta, name))}
            self._reasoning.add_signature_fields(fields)
        for signature in signatures:
            self.blocks.sign_next(signature)
        if content := delta.content:
            if self._calls.latest:
                self._calls.begin_latest()
            if isinstance(content, str):
                self._content_size += len(content)
                self.blocks.text(content)
            else:
                self._content_parts(content)
        if delta.refusal or delta.annotations or delta.images or delta.audio:
            self._rare_fields(delta)
        if delta.tool_calls or delta.function_call:
            self._calls.add_all(delta)

    def _signatures_of_message(self, delta: wire.Delta) -> list[str]:
        """Return Gemini's signatures that stand on the message alone. LiteLLM also lists those of its parts there."""
        for name, value in (delta.provider_specific_fields or {}).items():
            if has_content(value) and name not in wire.SIGNATURE_KEYS and not getattr(delta, name, None):
                self.unread.note(name)
        known, listed, calls = self._calls.known_signatures, dict.fromkeys(delta.signatures), delta.tool_calls or []
        of_calls = [signature_of(call) or split_foreign(call.id or "")[1] for call in calls]
        placed = {*of_calls, *(signature for image in delta.images or () for signature in image.signatures)}
        placed.update(text_at(entry, key) for entry in delta.reasoning_details or () for key in ("signature", "data"))
        for block in delta.thinking_blocks or ():
            if (signature := text_at(block, "signature")) in listed:  # so it is not Claude's, whatever its shape
                block["signature"] = GEMINI + signature
                placed.add(signature)
        unplaced = [signature for signature in listed if signature not in placed and signature not in known]
        self.context.budget.hold(sum(RECORD_BYTES + len(signature) for signature in listed if signature not in known))
        known.update(listed)
        if unplaced and calls and not of_calls[0]:  # Google's endpoint may put the first call's signature here
            calls[0].thought_signature = unplaced.pop()
        return unplaced

    def _content_parts(self, parts: list[wire.ContentPart]) -> None:
        self._streamed.update(("content", *_PLAIN_REASONING))
        for part in parts:
            if isinstance(part.thinking, list):
                self.blocks.reasoning("".join(piece.text or "" for piece in part.thinking))
            elif part.thinking is not None:
                self.blocks.reasoning(part.thinking)
            if part.text is not None or part.refusal:
                self.blocks.text((part.text or "") + (part.refusal or ""))
            elif part.thinking is None:
                self.leave_out("content", part.type)

    def _rare_fields(self, delta: wire.Delta) -> None:
        self._streamed.update(name for name in _RARE_FIELDS if getattr(delta, name))
        self.blocks.text(delta.refusal or "")
        for annotation in delta.annotations or ():
            if annotation.url_citation:
                self._sources.cite(annotation.url_citation)
            else:
                self.leave_out("annotations", annotation.type)
        for image in delta.images or ():
            if inline := split_data_url(image.image_url.url):
                if signature := self._reasoning.signatures.pop(image.id or "", None) or next(
                    iter(image.signatures), ""
                ):
                    self.blocks.sign_next(signature)
                self.blocks.image(ev.Image(*inline))
            else:
                self.leave_out("images", "an image by URL")
        if delta.audio and (delta.audio.data or delta.audio.transcript):
            self.leave_out("audio", "audio")


class _Sources:
    """The web sources of an answer. They come as annotations, or as lists that each chunk repeats."""

    def __init__(self, blocks: Blocks) -> None:
        self._blocks = blocks
        self._cited_urls: set[str] = set()
        self._citations: object = None
        self._search_results: object = None

    def cite(self, source: wire.UrlCitation) -> None:
        span = source.start_index or 0, source.end_index or 0
        self._blocks.cite(ev.Citation(source.url, source.title or "", *span, source.content or ""))
        self._cited_urls.add(source.url)

    def update(self, citations: object, search_results: object) -> None:
        """Keep the latest of each list, because a list may grow until the last chunk."""
        self._citations = citations or self._citations
        self._search_results = search_results or self._search_results

    def end(self) -> None:
        """Cite the listed sources in their order, which the answer's marks such as [1] refer to."""
        if not (self._citations or self._search_results):
            return
        by_url = {source.url: source for source in self._read(self._citations) + self._read(self._search_results)}
        for url, source in by_url.items():
            if url not in self._cited_urls:
                self.cite(source)

    def _read(self, listed: object) -> list[wire.UrlCitation]:
        sources = []
        for entry in listed if isinstance(listed, list) else filter(None, [listed]):
            match entry:
                case {"url": str(url), "title": str(title)} | {"link": str(url), "title": str(title)} if url:
                    quote = text_at(entry, "snippet") or text_at(entry, "content")
                    sources.append(wire.UrlCitation(url, title, content=quote))
                case {"url": str(url)} | {"link": str(url)} | str(url) if url.startswith(("http://", "https://")):
                    sources.append(wire.UrlCitation(url))
                case _:
                    self._blocks.context.note("content_dropped", "citations", "a source is not a web page")
        return sources


def _has_output(delta: wire.Delta) -> bool:
    return bool(delta.content) or any(_output_fields(delta))


def _continue_first_message(choices: list[wire.Choice]) -> None:
    """Make further messages without an index deltas of the first. Copilot gives its text and each call a choice."""
    parts = [choice for choice in choices if choice.message and not (choice.index or choice.delta)]
    for index, call in enumerate(call for one in parts if one.message for call in one.message.tool_calls or ()):
        call.index = index
    for choice in parts[1:]:
        choice.delta, choice.message = choice.message, None


def _restore_text(chunk: JSONObject) -> None:
    """Turn text that the host has parsed as JSON back into text. Cloudflare parses whole answers, and single tokens."""
    for field in "delta", "message":
        for message in objects_at(chunk, ("choices", field)):
            for name in _PLAIN_REASONING:
                if isinstance(token := message.get(name), int | float) and token is not False:
                    message[name] = dump_text(token)
            content = message.get("content")
            if content in (None, []) or isinstance(content, str) or (content == {} and field == "delta"):
                continue
            if _is_part(content, usual_type=""):
                message["content"] = [content]
            elif not (isinstance(content, list) and any(_is_part(member, usual_type="text") for member in content)):
                message["content"] = dump_text(content)


def _is_part(member: object, usual_type: str) -> bool:
    """A part holds its data in a field that is named after its type, such as `image_url` or `reference_ids`."""
    if not isinstance(member, dict) or not (kind := (text_at(member, "type") or usual_type).removeprefix("output_")):
        return False
    return member.keys() == {"type"} or any(field.startswith(kind) for field in member)
