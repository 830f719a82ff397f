"""Search for a plainer form of a refused request that its upstream accepts.

An accepted request is billed and becomes the answer, so it may lose only what the upstream refused. That is why steps
are tried one at a time, and a step is kept only if it changes the complaint. `Turn.mended` drives the search.
"""

import re
import sys
from collections.abc import Iterator
from typing import TypeGuard

from msgspec import Struct
from msgspec.structs import replace

from streamsig.errors import FailedStopError, StreamsigError, UpstreamError
from streamsig.models import Traits
from streamsig.protocols.causes import is_final
from streamsig.translate.mends import NO_COMPACTION, Mend, mends_for
from streamsig.translate.steps import RESPELLING, Complaint, Refused, Step, names_anything, steps_for

MOST_SENDS = 13
UNCHANGED = Mend("nothing that it named")
"""The same request once more, so that a chance refusal costs and teaches nothing."""

_EVERYWHERE = sys.maxsize
_UNSUPPORTED = r"(?i)support|unknown|unrecogni|unexpected|deprecated|not (allowed|permitted)|cannot both"
# Hosts have no common wording for a path or an item that they do not know, so the status decides.
_NO_COMPACTION_STATUSES = (400, 404, 405, 422, 501)
# llama.cpp reports a template's objection as a server error, and OpenRouter a missing feature as not found.
_REFUSING_STATUSES = {
    "invalid_request": (400, 422),
    "context_overflow": (400, 413, 422),
    "server": (500,),
    "not_found": (404,),
}


class Advice(Struct, frozen=True):
    """What earlier searches found, as the `refused` of mends. That changes only the order of the steps."""

    cured: tuple[str, ...] = ()
    failed: frozenset[str] = frozenset()
    may_guess: bool = True
    """False allows only the mend for a known wording, or for something that the error calls unsupported."""


class Climb(Struct, frozen=True, kw_only=True):
    """How far one request's search has come."""

    complaints: tuple[Complaint, ...]
    """Every different one so far. The last is the one to cure."""
    request: Refused
    """The request that had the last complaint, with the kept mends and without a step that failed."""
    kept: tuple[Mend, ...]
    """The mends on top of which each step is tried."""
    sent: tuple[bytes, ...]
    """The fingerprint of each request that was sent."""
    trial: Step | None = None
    """The step that the latest request took."""
    tried: tuple[Mend, ...] = ()
    """The mends that did not change the complaint, or the request."""

    def after(self, complaint: Complaint, request: Refused) -> "Climb":
        """Return the state once the latest request has been refused too."""
        assert self.trial
        mend, is_new = self.trial.mend, all(complaint.gist != earlier.gist for earlier in self.complaints)
        # An error that begins to name the step that was just taken objects to that step.
        is_objection = self.trial.is_named(complaint) and not self.trial.is_named(self.complaints[-1])
        if is_new and not is_objection:
            tried = (UNCHANGED,) if mend is UNCHANGED or UNCHANGED in self.tried else ()
            complaints = (*self.complaints, complaint)
            return replace(self, complaints=complaints, request=request, kept=self.with_mend(mend), tried=tried)
        if mend is RESPELLING:  # it loses nothing, so it stays under every later step
            return replace(self, request=request, kept=self.with_mend(mend))
        return replace(self, tried=(*self.tried, mend))

    def with_mend(self, mend: Mend) -> tuple[Mend, ...]:
        if mend is UNCHANGED:
            return self.kept
        return (*(earlier for earlier in self.kept if earlier.refused != mend.refused), mend)

    def next_steps(self, error: UpstreamError, advice: Advice) -> Iterator[Step]:
        """Yield what to try after the latest error, best first."""
        history_length = self.request.history_length
        for step in self._in_order(error, advice):
            mend = step.mend
            if mend.subject:  # it covers the refused history, and new items only after a second refusal
                earlier = next((kept.reach for kept in self.kept if kept.subject == mend.subject), None)
                reach = history_length if earlier is None else _EVERYWHERE if earlier < history_length else earlier
                mend = replace(mend, reach=reach)
            if mend not in self.tried and mend not in self.kept:
                yield replace(step, mend=mend)

    def _in_order(self, error: UpstreamError, advice: Advice) -> Iterator[Step]:
        draft = self.request.draft
        if draft.model.compacts and _may_refuse_compaction(error):
            yield Step(NO_COMPACTION)
        if not _has_refusing_status(error):
            return
        yield from map(Step, rows := list(mends_for(error, draft.model)))
        if error.kind == "context_overflow":
            return
        complaint = self.complaints[-1]
        steps = list(steps_for(complaint, self.request))
        named = [step for step in steps if step.is_named(complaint)]
        if not advice.may_guess:
            yield from named if re.search(_UNSUPPORTED, complaint.text) else ()
            return
        blamed = [at for at in complaint.indexes if at < len(draft.history)]
        named += [step for step in steps if step not in named and any(step.is_about(draft, at) for at in blamed)]
        is_named = bool(rows or named or complaint.names_a_place)
        may_guess = error.kind == "invalid_request"
        if not (is_named or may_guess):
            return
        if not is_named:
            yield Step(UNCHANGED)
        guesses = [step for step in steps if step not in named and step.may_guess(draft)] if may_guess else []
        guesses.sort(key=lambda step: (step.mend.refused not in advice.cured, step.mend.refused in advice.failed))
        named.sort(key=lambda step: step.mend.refused not in advice.cured)
        subjects = {mend.subject for mend in self.kept} - {None}
        # A respelling cannot cure a setting, or what an earlier mend already had to remove from this history.
        yield from (step for step in named if step.is_setting)
        yield from (step for step in named or guesses if step.mend.subject in subjects)
        yield Step(RESPELLING)
        yield from named + guesses


def may_be_cured(error: StreamsigError, traits: Traits) -> TypeGuard[UpstreamError]:
    """False for an error that is not about the request's form, such as a rate limit, a key or a policy."""
    if not isinstance(error, UpstreamError) or isinstance(error, FailedStopError):
        return False
    has_status = _has_refusing_status(error) or (traits.compacts and _may_refuse_compaction(error))
    return has_status and not is_final(error.codes, error.message)


def is_refusal(error: StreamsigError) -> TypeGuard[UpstreamError]:
    """True if the error objects to the request's form, as far as can be told. An overflow does not."""
    if not (may_be_cured(error, Traits()) and error.kind != "context_overflow"):
        return False
    return error.kind == "invalid_request" or names_anything(Complaint(error))


def _may_refuse_compaction(error: UpstreamError) -> bool:
    return error.status in _NO_COMPACTION_STATUSES and error.kind in ("invalid_request", "not_found", "server")


def _has_refusing_status(error: UpstreamError) -> bool:
    return error.status in _REFUSING_STATUSES.get(error.kind, ())
