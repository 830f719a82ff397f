"""The steps of one request: what to send upstream, whether to try again, and what the client gets.

`Exchange._run` lists the steps. It does no I/O: a driver in `http/` carries out each step that it yields.
"""

import time
from collections.abc import Generator, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, TypeAlias, TypeVar

from streamsig.errors import RequestError, StreamsigError, UpstreamError
from streamsig.formats.jsonio import dumps
from streamsig.gateway.attempt import Attempt, ClientRequest
from streamsig.gateway.candidates import Candidates, Failed, is_upstreams_fault
from streamsig.gateway.client_stream import ClientStream
from streamsig.gateway.hooks import FailedAttempt, Report, RunHook
from streamsig.gateway.incoming import ENDPOINTS, Incoming
from streamsig.gateway.recorder import OriginalRequest, Recorder
from streamsig.gateway.replies import Authorize, End, Output, Progress, Reply, Send, UpstreamResponse, error_reply
from streamsig.gateway.routing import Route, Routes, listed
from streamsig.gateway.secrets import Secrets
from streamsig.gateway.settings import Setup
from streamsig.gateway.stored.keeper import keeper_for
from streamsig.gateway.stored.lanes import SocketTurn
from streamsig.gateway.upstreams import has_changing_credentials, name_in_error
from streamsig.protocols.openings import may_be_stored
from streamsig.requests.parsing import ParsedRequest

_Result = TypeVar("_Result")
Steps: TypeAlias = Generator[Send | Authorize | RunHook, Any, _Result]

_CLIENT_WENT_AWAY = 499
_LONGEST_MODEL_NAME = 256
_NO_PROGRESS = Progress()


class Exchange:
    """Set `body`, and call `next_step` with the outcome of the last step until it returns `End`. Then call `close`.

    After each `Send`, pass the response's status and headers to `begin_answer`. Then pass its body to `feed`, until
    the body ends or `progress.is_done`. Write all that these methods return to the client.
    """

    def __init__(self, setup: Setup, incoming: Incoming, socket_turn: SocketTurn | None = None) -> None:
        self.body, self.needs_thread, self.progress = b"", setup.needs_thread, _NO_PROGRESS
        self._setup, self._incoming = setup, incoming
        self._stream = ClientStream(incoming.client, incoming.wants_array)
        self._keeper = keeper_for(setup, incoming, socket_turn)
        self._steps = self._run()
        self._model = ""
        self._attempt: Attempt | None = None
        self._answer: UpstreamResponse | None = None
        self._recorder: Recorder | None = None
        self._original: OriginalRequest | None = None
        self._has_fallback = self._met_stale_connection = self._is_closed = False
        self._sends = self._silences = 0
        self._failures: list[FailedAttempt] = []
        self._status: int | None = None
        self._error: StreamsigError | None = None
        self._start_time = time.monotonic()

    def next_step(self, outcome: object = None) -> Send | Authorize | RunHook | End:
        if self._is_closed:
            return self.interrupt(StreamsigError("the response was closed before its end"))
        try:
            return self._steps.send(outcome)
        except StopIteration as end:
            return End(end.value)
        except StreamsigError as error:
            return self.interrupt(error)

    def _run(self) -> Steps[list[Output]]:
        self.check()
        request = self._read()
        routes = yield from self._choose_routes()
        serving = routes.serving(request.model)
        if keeper := self._keeper:
            request = yield from keeper.expand(request, serving, self._is_only(routes))
        try:
            outputs = self._warm_up() or (yield from self._try_routes(request, serving))
        except StreamsigError as error:
            outputs = self._break_off(error)
        return (yield from keeper.save(outputs, self._attempt)) if keeper else outputs

    def check(self) -> None:
        """Raise if the method and path are not served. A driver may call this before it reads the body."""
        self._incoming.check(self._setup.relay)

    def _read(self) -> ClientRequest:
        incoming, limits = self._incoming, self._setup.limits
        parsed = ParsedRequest(self.body, limits)
        model = incoming.model or parsed.model
        if len(model) > _LONGEST_MODEL_NAME or not model.isprintable():
            raise RequestError("model", "is not the name of a model")
        self._model = model
        if incoming.operation == "count" and (counting := ENDPOINTS[incoming.client].counting):
            inner = parsed.take_fields().get(counting.wrapper_field)
            parsed = ParsedRequest(dumps(inner), limits) if isinstance(inner, dict) else parsed
        return ClientRequest(incoming, parsed, model)

    def _choose_routes(self) -> Steps[Routes]:
        if isinstance(routes := self._setup.routes, Routes):
            return routes
        chosen = yield RunHook("choose", routes, self._incoming.for_hooks(self._model))
        if isinstance(chosen, StreamsigError):
            raise chosen
        return self._setup.routes_of(listed(chosen))

    def _is_only(self, routes: Routes) -> bool:
        """True if every request goes to one upstream. A function may choose another the next time."""
        return routes is self._setup.routes and len(routes.all) == 1

    def _warm_up(self) -> list[Output]:
        """Return the whole answer if the client wants only an id for its input, as a websocket's may."""
        if outputs := self._keeper.warm_up() if self._keeper else []:
            self._status = 200
        return outputs

    def _try_routes(self, request: ClientRequest, routes: Sequence[Route]) -> Steps[list[Output]]:
        candidates = Candidates(routes, request, self._setup.rests)
        for choice in candidates:
            self._has_fallback = candidates.has_more
            try:
                start = choice if isinstance(choice, Failed) else Attempt(self._setup, request, choice)
                result = yield from self._send_and_mend(start, candidates)
            except StreamsigError as error:
                candidates.pass_over(error)
                continue
            if not isinstance(result, Failed):
                candidates.succeed()
                return result
            candidates.fail(result)
        return self._give_up(candidates.most_useful_failure())

    def _send_and_mend(self, state: Attempt | Failed, candidates: Candidates) -> Steps[list[Output] | Failed]:
        """Begin with a new attempt, or with the mend of a failure that was put off."""
        while True:
            if isinstance(state, Failed):
                if not (mended := state.attempt.mended(state.error, state.reply)):
                    return Failed(*state.attempt.last_word(state.error, state.reply))
                state = mended
            self._attempt, self._answer = state, None
            self._stream.restart()
            result = yield from self._send_and_resume(state)
            if not isinstance(result, Failed):
                return result
            self._note_failure(state, result.error)
            if candidates.puts_off_mending(result):
                return result
            state = result

    def _send_and_resume(self, attempt: Attempt) -> Steps[list[Output] | Failed]:
        """Send the request, and another each time that the upstream pauses the turn."""
        while True:
            failure = yield from self._send(attempt)
            if failure and self._met_stale_connection and not attempt.answer:
                failure = yield from self._send(attempt, needs_new_connection=True)
            result = self._conclude(attempt, failure)
            if isinstance(result, Failed) and self._stream.content_time:  # the request after a pause has failed
                return self._break_off(result.error)
            if result is not None:
                return result
            attempt.resume()

    def _send(self, attempt: Attempt, needs_new_connection: bool = False) -> Steps[StreamsigError | None]:
        self._met_stale_connection = False
        if has_changing_credentials(attempt.route.upstream) and not self._setup.is_replay:
            credentials = yield Authorize(attempt.route.upstream, attempt.url, attempt.body)
            if isinstance(credentials, StreamsigError):
                return name_in_error(attempt.route.upstream, credentials)
            attempt.add_credentials(credentials)
        self._start_recording("POST", attempt.url, attempt.body, attempt.secrets)
        timeout = attempt.route.upstream.timeout
        step = Send(attempt.url, attempt.headers, attempt.body, needs_new_connection, timeout, self._original)
        self._sends += 1
        failure: StreamsigError | None = yield step
        self._stop_recording(failure)
        return failure and name_in_error(attempt.route.upstream, failure)

    def report_stale_connection(self) -> None:
        """Say that the connection was a reused one, and closed. If no answer came, the request is sent once more."""
        self._met_stale_connection = True

    def report_exception(self, error: Exception) -> None:
        """Say that an exception is leaving the driver, so that the request is not reported as abandoned."""
        self._error = StreamsigError(f"the request ended with an unexpected {type(error).__name__}")
        self._status = 200 if self._stream.has_head else 500
        self._stop_recording(self._error)

    def interrupt(self, error: StreamsigError) -> End:
        """Return the last step now. Unless its answer is complete, the client is told `error`."""
        outputs = [] if self._status else self._break_off(error)
        return End(self._keeper.interrupt(outputs, self._attempt) if self._keeper else outputs)

    def begin_answer(self, status: int, headers: Mapping[str, str]) -> list[Output]:
        assert self._attempt
        answer = self._answer = self.progress = self._attempt.begin_answer(status, headers)
        if self._recorder:
            self._recorder.begin(status, headers)
        may_be_replaced = self._has_fallback and not self._stream.content_time
        return self._stream.release(answer.headers) if answer.is_stream and not may_be_replaced else []

    def feed(self, chunk: bytes) -> Sequence[Output]:
        answer, stream = self._answer, self._stream
        assert answer
        if self._recorder:
            self._recorder.write(chunk)
        pieces = answer.feed(chunk)
        if not pieces or (stream.is_direct and not (self._keeper and self._keeper.is_following)):
            return pieces
        if stream.is_direct:
            return self._kept(pieces)
        self._hold(pieces)
        may_be_replaced = not stream.content_time and (answer.transcoder.error or self._has_fallback)
        return [] if may_be_replaced else self._kept(stream.release(answer.headers))

    def keepalive(self) -> Sequence[Output]:
        """Return a sign of life for a client that waits for a stream. Call this after each interval of silence."""
        attempt, answer, stream = self._attempt, self._answer, self._stream
        self._silences += 1
        if self._status or self.has_ended or not (attempt and attempt.turn.stream):
            return []
        if self._silences == 1 and not stream.has_head:  # sending status 200 now would hide a slow refusal's status
            return []
        if answer and answer.transcoder.started and not attempt.hooks.holds_opening:
            stream.hold(answer.keepalive())
            return self._kept(stream.release(answer.headers))
        # No answer has begun. Opening the stream makes up an id, which an upstream that stores would not know later.
        needs_real_id = attempt.turn.client == attempt.turn.upstream and may_be_stored(self.body)
        return self._kept(stream.early_keepalive(self._model, may_open=not needs_real_id))

    @property
    def has_ended(self) -> bool:
        return self._answer is not None and self._answer.has_ended

    @property
    def backlog(self) -> int:
        """How many bytes of the answer, the request and its history `next_step` may have to translate or save."""
        keeper, size = self._keeper, self.progress.backlog
        if self._stream.content_time and not (keeper and keeper.is_following):
            return size
        return size + len(self.body) + (keeper.backlog if keeper else 0)

    def close(self) -> Iterable[RunHook]:
        """Return the last calls, once. A request that has not ended is saved and reported as abandoned."""
        if self._is_closed:
            return []
        self._is_closed = True
        del self._steps  # unfinished, it forms a cycle that keeps the request in memory until the next collection
        self._stop_recording(None)
        report = self._report()
        hooks = [RunHook("on_finish", hook, report) for hook in self._setup.on_finish]
        return chain(self._keeper.close(), hooks) if self._keeper else hooks

    def _conclude(self, attempt: Attempt, failure: StreamsigError | None) -> list[Output] | Failed | None:
        """Return the client's last outputs, a failure that it has not been told of, or None if the turn is paused."""
        answer = attempt.answer
        if answer is None:
            assert failure
            attempt.secrets.hide_in_error(failure)
            return Failed(attempt, failure, error_reply(failure, self._incoming.client))
        if answer.is_stream:
            self._hold(answer.end_stream(failure))
            if answer.error and not self._stream.content_time:
                return Failed(attempt, answer.error, answer.error_reply(answer.error))
            return None if answer.is_paused else self._end_stream(answer)
        reply = answer.reply(failure)
        if answer.error and (reply.status != 200 or isinstance(answer.error, UpstreamError)):
            return Failed(attempt, answer.error, reply)
        attempt.remember_mends()
        return None if answer.is_paused else self._reply(reply)

    def _hold(self, pieces: list[bytes]) -> None:
        """Add an answer's pieces to the client's stream. Its first content shows that the mends worked."""
        had_content = self._stream.content_time
        self._stream.hold(pieces)
        if self._attempt and self._stream.content_time and not had_content:
            self._attempt.remember_mends()

    def _kept(self, outputs: Sequence[Output]) -> Sequence[Output]:
        """Return the outputs that may leave now. An answer that is to be saved gets our ids, and its ending waits."""
        return self._keeper.pass_on(outputs, self._attempt) if self._keeper else outputs

    def _break_off(self, error: StreamsigError) -> list[Output]:
        self._stop_recording(error)
        if self._answer and self._stream.content_time:
            self._stream.hold(self._answer.end_stream(error))
            return self._end_stream(self._answer)
        return self._fail(error, error_reply(error, self._incoming.client))

    def _give_up(self, failed: Failed) -> list[Output]:
        answer, is_latest = failed.attempt.answer, failed.attempt is self._attempt
        self._attempt, self._answer = failed.attempt, answer
        failed.attempt.hooks.show_failure()
        if is_latest and answer and answer.is_stream and answer.error is failed.error and self._stream.has_head:
            return self._end_stream(answer)  # its own error event is what is held
        return self._fail(failed.error, failed.reply)

    def _fail(self, error: StreamsigError, reply: Reply) -> list[Output]:
        """Return `reply`, unless the client's stream has started. Then the error can only be sent as an event."""
        self._error = error
        if not self._stream.has_head:
            return self._reply(reply)
        self._status = 200
        stamps = self._attempt.stamps if self._attempt else None
        return self._stream.fail(error, self._model, stamps) + self._stream.close()

    def _reply(self, reply: Reply) -> list[Output]:
        self._status = reply.status
        return [reply]

    def _end_stream(self, answer: UpstreamResponse) -> list[Output]:
        self._status = 200
        return self._stream.release(answer.headers) + self._stream.close()

    def _start_recording(self, method: str, url: str, body: bytes, secrets: Secrets) -> None:
        if (folder := self._setup.record_folder) or self._setup.is_replay:
            self._original = self._original or OriginalRequest(self._incoming, self._model, self.body)
            if folder:
                self._recorder = Recorder(folder, url, body, secrets, self._original, method)

    def _stop_recording(self, failure: StreamsigError | None) -> None:
        recorder, self._recorder = self._recorder, None
        if recorder:
            recorder.close(None if self.has_ended else failure)

    def _note_failure(self, attempt: Attempt, error: StreamsigError) -> None:
        if all(error is not earlier.error for earlier in self._failures):
            self._failures.append(FailedAttempt(attempt.route.given, attempt.turn.model, error))

    def _report(self) -> Report:
        attempt, answer, content_time = self._attempt, self._answer, self._stream.content_time
        if attempt and answer and answer.error and is_upstreams_fault(answer.error):
            self._note_failure(attempt, answer.error)
        return Report(
            request=self._incoming.for_hooks(self._model),
            status=self._status or (200 if content_time and self.has_ended else _CLIENT_WENT_AWAY),
            error=self._error or (answer.error if answer else None),
            upstream=attempt.route.given if attempt else None,
            model=attempt.turn.model if attempt else None,
            usage=attempt.usage if attempt else None,
            notes=[
                *(attempt.notes if attempt else ()),
                *(answer.transcoder.notes if answer else ()),
                *(attempt.usage_notes() if attempt else ()),
            ],
            attempts=self._sends,
            seconds=time.monotonic() - self._start_time,
            seconds_to_content=content_time - self._start_time if content_time else None,
            stop_reason=answer.transcoder.stop_reason if answer else None,
            response_id=answer.transcoder.response_id if answer else None,
            request_id=answer.headers.get("x-request-id") if answer else None,
            failures=self._failures,
        )
