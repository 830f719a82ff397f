"""Find the recording that answers a request, or say how the nearest one differs.

A gateway may send several requests for one of its client's: to mend it, to resume a turn, or to fall back. Together
they are a run. The client's request chooses the run, because it stays the same when an upgrade translates differently.
The upstream's request then chooses among the run's answers.
"""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from weakref import WeakKeyDictionary

import httpx

from streamsig.errors import StreamsigError
from streamsig.gateway.recorder import ORIGINAL_EXTENSION, OriginalRequest
from streamsig.gateway.secrets import Secrets
from streamsig.testing.comparing import Request
from streamsig.testing.recordings import Recording

log = logging.getLogger("streamsig")


class NotRecordedError(StreamsigError, AssertionError):
    """A request matches no recording. A gateway passes it on as an error that clients do not retry."""

    kind = "invalid_request"


@dataclass(eq=False)
class _Run:
    """A recording without the client's request is a run of its own."""

    client: Request | None
    sends: dict[int, Request] = field(default_factory=dict)
    """The upstream's requests, by the index of their recording."""
    is_used: bool = False

    def sends_to_same_model(self, sent: Request) -> list[int]:
        return [index for index, request in self.sends.items() if request.addressee == sent.addressee]

    def is_like(self, sent: Request, client: Request | None) -> bool:
        return any(request.is_like(sent, client) for request in self.sends.values())


@dataclass
class _Progress:
    """The run that answers one request of a client, and the recordings that it has served."""

    run: _Run
    served: list[int] = field(default_factory=list)


class Matcher:
    def __init__(self, recordings: Sequence[Recording], ignore: list[re.Pattern[str]]) -> None:
        self._ignore = ignore
        self._without_request = [index for index, one in enumerate(recordings) if one.request is None]
        runs: dict[str | int, _Run] = {}
        for index, recording in enumerate(recordings):
            if recording.request is not None:
                client = recording.client
                run = _Run(Request.of_client(client, ignore) if client else None)
                run = runs.setdefault(client.id if client else index, run)
                run.sends[index] = Request.to_upstream(recording.method, recording.url, recording.request, ignore)
        self._runs = list(runs.values())
        self._progress: WeakKeyDictionary[OriginalRequest, _Progress] = WeakKeyDictionary()
        self._runs_by = cache(self._index)

    def find(self, request: httpx.Request, *, takes_any: bool = True) -> tuple[int, bool]:
        """Return the index of the recording, and whether it was made for this very request to the upstream.

        With `takes_any`, a request that matches none takes the next recording that has no request.
        """
        url, original = str(request.url), request.extensions.get(ORIGINAL_EXTENSION)
        hide = Secrets(url, request.headers).hide_in_request  # as the recorder did
        sent, client = Request.to_upstream(request.method, url, hide(request.content), self._ignore), None
        if original:
            client = Request.of_client(original.saved._replace(body=hide(original.saved.body)), self._ignore)
        progress = self._progress.get(original) if original else None
        if not (progress and progress.run.client and progress.run.sends_to_same_model(sent)):
            if run := self._choose_run(sent, client):
                progress = _Progress(run)
            elif takes_any and self._without_request:
                return self._without_request.pop(0), False
            elif not (
                progress and progress.run.sends_to_same_model(sent)
            ):  # a mend that was never tried is refused again
                raise self._not_recorded(sent, client)
        if original:
            self._progress[original] = progress
        return self._serve(progress, sent)

    def _choose_run(self, sent: Request, client: Request | None) -> _Run | None:
        """Of the best matches, return the first that is unused, or else the last."""
        for matches in self._matches(sent, client):
            if runs := [run for run in matches if run.sends_to_same_model(sent)]:
                return next((run for run in runs if not run.is_used), runs[-1])
        return None

    def _matches(self, sent: Request, client: Request | None) -> Iterator[list[_Run]]:
        """Yield the runs that match, from the strictest comparison to the loosest."""
        own_runs = self._runs_by(_client_keys).get(client.key, []) if client else []
        yield own_runs
        yield self._runs_by(_upstream_keys).get(sent.key_without_ids, [])
        if client and not own_runs:
            runs = self._runs_by(_client_keys_without_ids).get(client.key_without_ids, [])
            # Without its ids, a request that names a stored answer does not say which conversation it belongs to.
            yield [run for run in runs if run.is_like(sent, client)] or runs
        # If both have a client's request, it has changed, and the test must hear of that.
        alike = self._runs_by(_words).get(sent.gist.words, []) if sent.gist else []
        alike = [run for run in alike if not (client and run.client) and run.is_like(sent, client)]
        distances = [min(request.distance_to(sent) for request in run.sends.values()) for run in alike]
        least = min(distances, default=None)
        yield [run for run, distance in zip(alike, distances, strict=True) if distance == least]

    def _index(self, keys_of: Callable[[_Run], set[str]]) -> dict[str, list[_Run]]:
        index = defaultdict(list)
        for run in self._runs:
            for key in keys_of(run):
                index[key].append(run)
        return index

    def _serve(self, progress: _Progress, sent: Request) -> tuple[int, bool]:
        """Serve the nearest request that is left in the run. One that is sent once too often is answered again."""
        run, served = progress.run, progress.served
        candidates = run.sends_to_same_model(sent)
        equal = [index for index in candidates if run.sends[index].key_without_ids == sent.key_without_ids]
        if left := [index for index in equal or candidates if index not in served]:
            index = left[0] if equal else min(left, key=lambda index: run.sends[index].distance_to(sent))
        else:
            index = equal[-1] if equal else next(index for index in reversed(served) if index in candidates)
        if not equal and index not in served:
            difference = run.sends[index].describe_difference(sent)
            log.warning("the upstream's request differs from the recorded one at %s", difference)
        run.is_used = True
        served.append(index)
        return index, bool(equal)

    def _not_recorded(self, sent: Request, client: Request | None) -> NotRecordedError:
        """Name the difference in the client's own terms, unless its request is unchanged."""
        own_runs = self._runs_by(_client_keys_without_ids).get(client.key_without_ids, []) if client else []
        pairs = [(run.client, client) for run in self._runs if run.client and client and not own_runs]
        pairs = pairs or [(request, sent) for run in own_runs or self._runs for request in run.sends.values()]
        if not pairs:
            return NotRecordedError("this request came after the last recording")
        nearest, ours = min(pairs, key=lambda pair: pair[0].distance_to(pair[1]))
        message = f"this request was not recorded; the nearest differs at {nearest.describe_difference(ours)}"
        # If another upstream answered it, as when this one was resting, this kind lets the gateway go on to that one.
        return NotRecordedError(message, kind="server" if own_runs else None, status=400)


def _client_keys(run: _Run) -> set[str]:
    return {run.client.key} if run.client else set()


def _client_keys_without_ids(run: _Run) -> set[str]:
    return {run.client.key_without_ids} if run.client else set()


def _upstream_keys(run: _Run) -> set[str]:
    return {request.key_without_ids for request in run.sends.values()}


def _words(run: _Run) -> set[str]:
    return {request.gist.words for request in run.sends.values() if request.gist}
