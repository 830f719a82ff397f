"""Put what a decoder reports into the order that `events` describes.

One block is open at a time, and each is opened and closed once. Whatever arrives while a call's arguments are still
incomplete is queued until that call ends.
"""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

from msgspec.structs import replace

from streamsig import events as ev
from streamsig.errors import MalformedError, StreamsigError
from streamsig.provenance.carried import GEMINI_NEXT, UNSIGNED, Carried
from streamsig.streams.calls import CallLedger, StreamedCall
from streamsig.streams.context import RECORD_BYTES, Context
from streamsig.streams.search import Searches
from streamsig.streams.think_tags import ThinkTags


class Sink(Protocol):
    """Takes deltas as bare text, which saves 14%. Any other event goes to the method that its `kind` names."""

    def text(self, text: str) -> object: ...
    def reasoning(self, text: str) -> object: ...
    def arguments(self, text: str) -> object: ...


class EventSink:
    """Passes every event, deltas included, to one function."""

    def __init__(self, take: Callable[[ev.Event], object]) -> None:
        self._take = take

    def text(self, text: str) -> object:
        return self._take(ev.TextDelta(text))

    def reasoning(self, text: str) -> object:
        return self._take(ev.ReasoningDelta(text))

    def arguments(self, text: str) -> object:
        return self._take(ev.ArgumentsDelta(text))

    def __getattr__(self, kind: str) -> Callable[[ev.Event], object]:
        return self._take


class Blocks:
    def __init__(self, context: Context, sink: Sink, wants_content: bool = True) -> None:
        self.context = context
        self.out: list[Any] = []  # what the sink has returned for each event
        self.started: ev.Start | None = None
        self.over = False
        self.response_id: str | None = None  # the upstream's own
        self.stop_reason: ev.StopReason | None = None
        self.has_unread_calls = False  # a decoder that reads no content has passed over a call
        self.wants_content = wants_content  # if not, arguments are only checked, which saves 18% of relaying them
        self.characters = 0  # of text so far, as the upstream counts them: with any <think> tag
        self.unsigned: Carried | Callable[[], Carried] = UNSIGNED
        """The carrier for reasoning that the upstream did not sign, or a function that makes it."""
        self.next_prefix = GEMINI_NEXT  # the prefix for the signatures of parts

        self._sink = sink
        self._text_is_open = False
        self._text_continues = False  # the next text can go straight to the sink
        self._reasoning_is_open = False
        self._call: StreamedCall | None = None
        self._waiting: deque[tuple[Callable[[], None], int]] = deque()
        self._signatures: list[Carried] = []  # for the next part
        self._citations: deque[ev.Citation] = deque()  # for the next text
        self._searches = Searches(context)
        self._think_tags = ThinkTags()
        self._ledger = CallLedger(context)
        self._is_cut = False  # the turn was cut, so a call without arguments may have lost them
        self._has_cut_call = False
        self._first_call: tuple[str, bool] | None = None  # its id, and whether it was signed

    def emit(self, event: ev.Event) -> None:
        self.out.append(getattr(self._sink, event.kind)(event))

    def start(self, response_id: str | None, model: str | None, usage: ev.Usage | None) -> None:
        self.response_id = response_id or None
        if not response_id or self.context.makes_up_id:
            response_id = self.context.stamps.new_id()
        self.started = ev.Start(response_id, model or "", usage)
        self.emit(self.started)

    def text(self, text: str) -> None:
        self.characters += len(text)
        if self._text_continues and text:  # the usual case, without the call to `_answer`
            self.out.append(self._sink.text(text))
        elif self._think_tags.is_over or not text:
            self._answer(text)
        else:
            reasoning, answer = self._think_tags.split(text)
            self.reasoning(reasoning)
            if answer:
                self._answer(answer)

    def _end_think_tags(self) -> None:
        if not self._think_tags.is_over:
            reasoning, answer = self._think_tags.end()
            self.reasoning(reasoning)
            self._answer(answer)

    def _answer(self, text: str) -> None:
        if not text:
            return
        if self._signatures or not self._text_is_open:
            if self._postpone(len(text), self._answer, text):
                return
            self._begin_part("text")
            self._text_is_open = True
            self.emit(ev.TextStart())
            while self._citations:
                self.emit(self._citations.popleft())
        self._text_continues = self._think_tags.is_over
        self.out.append(self._sink.text(text))

    def cite(self, citation: ev.Citation) -> None:
        """Send a citation whose offsets are counted as `characters` is."""
        if shift := self._think_tags.characters_removed:
            citation = replace(citation, start=max(citation.start - shift, 0), end=max(citation.end - shift, 0))
        # Most clients' protocols make us keep citations, and one long source can be cited any number of times.
        self.context.budget.hold(RECORD_BYTES + len(citation.url) + len(citation.title) + len(citation.quote))
        self._searches.cite(citation.url, citation.title)
        if self._text_is_open:
            self.emit(citation)
        else:
            self._citations.append(citation)

    def end_text(self, phase: ev.Phase | None = None) -> None:
        if self._text_is_open:
            self._text_is_open = self._text_continues = False
            self.emit(ev.TextEnd(phase))

    def reasoning(self, text: str, item_id: str = "") -> None:
        if not text:
            return
        if not self._reasoning_is_open:
            if self._postpone(len(text) + len(item_id), self.reasoning, text, item_id):
                return
            self._open_reasoning(item_id)
        self.out.append(self._sink.reasoning(text))

    def sign(self, carried: Carried) -> None:
        """Close the open reasoning with its signature. If none is open, the signature is a block without text."""
        if self._postpone(len(carried.signature) + len(carried.item_id), self.sign, carried):
            return
        if not self._reasoning_is_open:
            self._open_reasoning(carried.item_id)
        self._reasoning_is_open = False
        self.emit(ev.ReasoningEnd(carried))

    def end_reasoning(self) -> None:
        if self._reasoning_is_open:
            self._reasoning_is_open = False
            self.emit(ev.ReasoningEnd(self.unsigned() if callable(self.unsigned) else self.unsigned))
        elif self._waiting:
            self._postpone(0, self.end_reasoning)

    def sign_next(self, signature: str) -> None:
        """Hold a Gemini signature for whichever part comes next."""
        if not (self._waiting and self._postpone(len(signature), self.sign_next, signature)):
            self._hold_signature(signature)

    def _hold_signature(self, signature: str) -> None:
        self.end_reasoning()
        self.context.budget.hold(RECORD_BYTES + len(signature))
        self._signatures.append(Carried(self.next_prefix, signature))
        self._text_continues = False

    def image(self, image: ev.Image) -> None:
        self._end_think_tags()
        if not self._postpone(len(image.data) + len(image.media_type), self.image, image):
            self._begin_part("image")
            self.emit(image)

    def search(self, search: ev.Search, is_late: bool = False) -> None:
        """Report a hosted search. One that `is_late` follows the answer, so that it cannot split the text."""
        self._searches.add(search, is_late)
        if not is_late:
            self._end_think_tags()
            self._send_search(search)

    def _send_search(self, search: ev.Search) -> None:
        if not self._postpone(0, self._send_search, search):
            self._begin_part("empty")
            self.emit(search)

    def call(self, call_id: str | None, name: str) -> StreamedCall:
        call = StreamedCall(self.context.limits)
        self.name_call(call, ev.CallStart(call_id or "", name))
        return call

    def name_call(self, call: StreamedCall, start: ev.CallStart, signature: str = "") -> None:
        """Begin a call, which may have arguments already. One whose id repeats waits until it can be compared."""
        self._end_think_tags()
        self.context.budget.hold(2 * RECORD_BYTES + len(start.id + start.name + start.namespace) + len(signature))
        call.start, call.signature = start, signature
        if self._ledger.admit(call):
            self._queue_call(call)

    def arguments(self, call: StreamedCall, text: str) -> None:
        """Send a fragment of a call's arguments, or keep it until the call opens."""
        # Only a first fragment, or one that starts an object again, can show that the arguments need a repair.
        if text and (not call.size or text[0] == "{" or call.repair):
            text = call.tidied(text, self.context)
        if not text:
            return
        if call is self._call:
            call.add(text)
            if self.wants_content:
                self.out.append(self._sink.arguments(text))
            if self._waiting:  # this fragment may have completed the call that they wait for
                self._resume()
        elif call.waiting is not None:  # it has no name yet, repeats an id, or stands behind the open call
            self.context.budget.hold(RECORD_BYTES + len(text))
            call.add(text)
            call.waiting.append(text)
            if call in self._ledger.repeats and call.is_balanced():
                self._judge_repeat(call)
        elif not text.isspace():
            raise MalformedError("arguments arrived for a call that had ended")

    def end_call(self, call: StreamedCall) -> None:
        call.ended = True
        if call in self._ledger.repeats:
            self._judge_repeat(call)
        # A call with incomplete or no arguments stays open, so that it does not look finished if a cut follows.
        if call is self._call and (call.settle_if_complete() if call.size else call.has_lone_braces):
            self._close_call(call)
        self._resume()

    def cut_call(self, call: StreamedCall) -> None:
        """End a call whose arguments the upstream announced and never finished."""
        call.was_cut = True
        self.end_call(call)

    @property
    def has_calls(self) -> bool:
        return self._first_call is not None

    def has_complete_calls(self) -> bool:
        """Return True if every call so far has a JSON object as its arguments."""
        return not self._has_cut_call and all(call.has_object() for call in self._ledger.unclosed)

    def finish(self, reason: ev.StopReason, raw_reason: str, usage: ev.Usage | None, stop_sequence: str = "") -> None:
        if self.context.silent_cuts and usage:
            reason = self.context.silent_cuts.check(reason, usage)
        self._is_cut = reason != "end"
        self._end_think_tags()
        for call in list(self._ledger.repeats):
            self._judge_repeat(call)
        while self._call:
            self._close_call(self._call)
            self._resume()
        if self._has_cut_call and reason == "end":
            self.context.note("ending", "stop reason", "a call's arguments are not a JSON object, so the turn is cut")
            reason = "length"
        if reason == "end" and not self._first_call:
            self.end_text("final_answer")
        first_id, is_signed = self._first_call or ("", True)
        self._begin_part("nothing" if is_signed else "first_call", "" if is_signed else first_id)
        if self._citations:
            self.context.note("content_dropped", "citations", "no text came for them to cite")
        for search in self._searches.after_answer():
            self.emit(search)
        self.stop_reason = "tool_calls" if reason == "end" and (self._first_call or self.has_unread_calls) else reason
        self.emit(ev.Finish(self.stop_reason, usage, raw_reason, stop_sequence))
        self.over = True

    def fail(self, error: StreamsigError) -> None:
        with suppress(StreamsigError):  # a limit or a hook must not keep the failure from the client
            self._end_think_tags()
            if self._signatures and not self._call:
                self._begin_part("nothing")
        self.over = True
        self.emit(ev.Failure(error))

    def _begin_part(self, signs: ev.SignedPart, call_id: str = "") -> None:
        """Close what is open, and send the signatures that were waiting. Only the last one signs this part."""
        self.end_text("commentary" if signs == "call" else None)
        if self._reasoning_is_open:
            self.end_reasoning()
        if self._signatures:
            signatures, self._signatures = self._signatures, []
            is_ending = signs in ("first_call", "nothing")
            for carried in signatures[:-1]:
                self.emit(ev.PartSignature(carried, "nothing" if is_ending else "empty"))
            self.emit(ev.PartSignature(signatures[-1], signs, call_id))
            for carried in signatures:
                self.context.budget.release(RECORD_BYTES + len(carried.signature))

    def _open_reasoning(self, item_id: str) -> None:
        self._begin_part("empty")
        self._reasoning_is_open = True
        self.emit(ev.ReasoningStart(item_id))

    def _judge_repeat(self, call: StreamedCall) -> None:
        if self._ledger.admit_repeat(call):
            self._queue_call(call)
        elif call.signature:
            self.sign_next(call.signature)

    def _queue_call(self, call: StreamedCall) -> None:
        if not self._postpone(0, self._open_call, call):
            self._open_call(call)

    def _open_call(self, call: StreamedCall) -> None:
        if call.signature:
            self._hold_signature(call.signature)
        self._first_call = self._first_call or (call.start.id, bool(self._signatures))
        self._begin_part("call", call.start.id)
        self.emit(call.start)
        for text in call.waiting or ():
            self.context.budget.release(RECORD_BYTES + len(text))
            self.out.append(self._sink.arguments(text))
        call.waiting = None
        self._call = call

    def _close_call(self, call: StreamedCall) -> None:
        """End the open call: send what a repair still holds, and tell the client if the arguments are complete."""
        if held := call.end_repair(self._is_cut or call.was_cut):
            call.add(held)
            self.out.append(self._sink.arguments(held))
        is_complete = call.settle() and (call.size > 0 or self._takes_no_arguments(call))
        self._call = None
        self._ledger.unclosed.discard(call)
        if is_complete and not call.size:
            self.out.append(self._sink.arguments("{}"))
        self._has_cut_call |= not is_complete
        self.emit(ev.CallEnd(is_complete))

    def _takes_no_arguments(self, call: StreamedCall) -> bool:
        """Return True if a call that got no arguments has none, and False if a cut may have taken them."""
        if call.was_cut:
            return False
        # In a turn that was cut, the upstream must have ended the call, and then given `{}` or gone on to other output.
        return not self._is_cut or (call.ended and (call.has_lone_braces or bool(self._waiting)))

    def _close_finished_call(self) -> bool:
        """Close the open call if it has ended or its JSON is complete. Return True if no call is open now."""
        if self._call and (self._call.ended or self._call.is_balanced()):
            self._close_call(self._call)
        return self._call is None

    def _postpone(self, size: int, step: Callable[..., None], *arguments: object) -> bool:
        """If a call is still open, queue `step` until it ends and return True."""
        if self._call is None or self._close_finished_call():
            return False
        self.context.budget.hold(RECORD_BYTES + size)
        self._waiting.append((partial(step, *arguments), RECORD_BYTES + size))
        return True

    def _resume(self) -> None:
        while self._waiting and self._close_finished_call():
            step, size = self._waiting.popleft()
            self.context.budget.release(size)
            step()
