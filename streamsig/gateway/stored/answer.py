"""Follow an answer on its way to the client: give it our ids, collect it, and hold its ending until it is saved."""

from collections.abc import Sequence

from msgspec.structs import replace

from streamsig.errors import StreamsigError
from streamsig.formats.access import object_at, text_at
from streamsig.formats.jsonio import JSONObject, dumps, load_object
from streamsig.formats.sse import Framer
from streamsig.gateway.attempt import Attempt
from streamsig.gateway.replies import Output, Reply, UpstreamResponse
from streamsig.gateway.stored.turns import is_ours, our_id
from streamsig.limits import UNLIMITED, Limits
from streamsig.protocols.protocol import Protocol
from streamsig.streams.context import Context, Stamps


class KeptAnswer:
    """Set the public attributes before the first output. They say what the client asked for."""

    def __init__(self, protocol: Protocol, limits: Limits) -> None:
        assert protocol.storage
        self.is_for_store = False
        self.is_for_lane = False
        self.has_only_upstream = False
        """True if no other upstream could ever be asked to continue the answer, so that one copy of it is enough."""
        self.expanded_id = ""
        """The earlier answer that the request named, and the upstream was not told of."""
        self.is_too_large = False
        self._protocol, self._storage, self._limits = protocol, protocol.storage, limits
        self._transcript = protocol.storage.transcript()
        self._framer = Framer(UNLIMITED)
        self._has_begun = False
        self._source: UpstreamResponse | None = None
        self._stem = ""  # the random part of our id, if the answer has one
        self._ending: list[tuple[JSONObject | None, bytes, bytes | Reply]] = []  # each payload, its JSON, and its frame

    @property
    def is_idle(self) -> bool:
        """True if there is nothing to edit or collect."""
        is_edited = self._transcript.members if self._has_begun else self.expanded_id
        return not (self.is_for_store or self.is_for_lane or is_edited or self._ending)

    def pass_on(self, outputs: Sequence[Output], attempt: Attempt | None) -> list[Output]:
        """Return the outputs that may leave now."""
        passed: list[Output] = []
        transcript = self._transcript
        if attempt and attempt.answer is not self._source and self._has_begun:
            self._follow(attempt)
        for output in outputs:
            if isinstance(output, bytes):
                passed += self._pass_frames(output, attempt)
            elif isinstance(output, Reply) and output.status == 200 and (answer := _parse(output.body)):
                self._begin(answer, attempt)
                transcript.take_whole(answer)
                self._ending.append((answer, output.body, output))
            else:
                passed.append(output)
        if transcript.size > self._limits.max_held_bytes:
            transcript.forget()
            self.is_too_large = True
        return passed

    def result(self) -> JSONObject | None:
        """Return the answer as the client has seen it, or None if it has seen none."""
        answer = self._transcript.result() if self._has_begun and not self.is_too_large else {}
        return answer if text_at(answer, "id") else None

    def issued_ids(self) -> dict[str, str]:
        return self._transcript.issued_ids()

    def release(self, is_saved: bool) -> list[Output]:
        """Return the ending that was held."""
        ending, self._ending = self._ending, []
        field = self._storage.saved_field
        outputs: list[Output] = []
        for payload, data, frame in ending:
            answer = payload if isinstance(frame, Reply) else object_at(payload, self._storage.noun)
            if answer and self._stem and field:
                answer[field] = is_saved
            if isinstance(frame, Reply):
                outputs.append(replace(frame, body=dumps(payload)) if self._transcript.members else frame)
            else:
                outputs.append(self._edited(payload, data, frame))
        return outputs

    def _pass_frames(self, output: bytes, attempt: Attempt | None) -> list[bytes]:
        transcript, frames = self._transcript, []
        for data, raw in self._framer.feed(output):
            event = _parse(data)
            if event and (self._has_begun or self._begins(event, attempt)):
                transcript.take(event, len(data or b""))
            if transcript.has_ended:
                self._ending.append((event, data or b"", raw or b""))
            else:
                frames.append(self._edited(event, data or b"", raw or b""))
        return [joined] if (joined := b"".join(frames)) else []

    def _begins(self, event: JSONObject, attempt: Attempt | None) -> bool:
        """Begin with this event, unless it is only a sign of life that comes before the answer's object."""
        answer = object_at(event, self._storage.noun)
        if answer or not self._protocol.joiner().is_prelude(event):
            self._begin(answer, attempt)
        return self._has_begun

    def _begin(self, answer: JSONObject, attempt: Attempt | None) -> None:
        """Decide whose ids the answer has, now that the upstream has said whether it stores it."""
        storage, transcript, stored_id = self._storage, self._transcript, _stored_id(attempt)
        members: JSONObject = {storage.previous_field: self.expanded_id} if self.expanded_id else {}
        if stored_id:
            self.is_for_store &= not self.has_only_upstream
            truth = {"id": stored_id} | ({storage.saved_field: True} if storage.saved_field else {})
            members |= {key: value for key, value in truth.items() if answer.get(key) != value}  # if it was re-encoded
        elif self.is_for_store or self.is_for_lane:
            self._stem = ((attempt and attempt.stamps) or Stamps()).id_for(text_at(answer, "id"))
            members["id"] = our_id(storage, self._stem)
            members |= {storage.saved_field: self.is_for_store} if storage.saved_field else {}
        transcript.members, self._has_begun = members, True
        if attempt:
            self._follow(attempt)

    def _follow(self, attempt: Attempt) -> None:
        """Decide whose ids the items have. A fallback may continue an answer that another upstream has opened."""
        if attempt.answer and attempt.answer.transcoder.started:
            self._source = attempt.answer
            self._transcript.item_stem = self._stem if self.is_for_store and not _stored_id(attempt) else ""
            self._transcript.is_native = attempt.turn.upstream == attempt.turn.client

    def _edited(self, event: JSONObject | None, data: bytes, frame: bytes) -> bytes:
        if frame and not (event and self._transcript.members):
            return frame
        head, found, tail = frame.partition(data) if data else (b"", b"", b"")
        if found:
            return head + dumps(event) + tail
        return self._protocol.encoder(Context()).frame(dumps(event)) if event else b""  # its data had several lines


def _stored_id(attempt: Attempt | None) -> str:
    """Return the id under which the upstream keeps the answer for this client, or "" if it does not.

    Another streamsig's id would later be taken for one of ours, so it counts as none.
    """
    if not (attempt and attempt.answer and attempt.turn.upstream == attempt.turn.client):
        return ""
    transcoder = attempt.answer.transcoder
    given = transcoder.response_id or ""
    return given if transcoder.is_stored and not is_ours(given) else ""


def _parse(data: bytes | None) -> JSONObject | None:
    try:
        return load_object(data, UNLIMITED) if data else None
    except StreamsigError:
        return None
