"""Prove an upstream with a short tool loop from each client protocol. It makes a few paid requests."""

import argparse
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
from msgspec import Struct
from msgspec.structs import replace

from streamsig import __version__, protocols
from streamsig.cli.agents.choosing import with_subagent_route
from streamsig.cli.run import add_launch_arguments, logging_to
from streamsig.cli.sample_client import SampleClient
from streamsig.cli.serve import Source, settings_of, source_of
from streamsig.cli.terminal import say
from streamsig.cli.tracing import RecordedExchange, fates
from streamsig.errors import StreamsigError, UsageError, excerpt, redact
from streamsig.events import Usage
from streamsig.gateway.catalog import Catalog, ServedModel
from streamsig.gateway.config import Config
from streamsig.gateway.hooks import Report
from streamsig.gateway.upstreams import Upstream
from streamsig.http.probing import probe
from streamsig.http.transports import Transport
from streamsig.protocols import ProtocolName
from streamsig.testing.files import files_in, load

_COLUMNS = "{:<14}{:<11}{:<15}{:<7}{:>11}{:>12}"
_SHORTENED = re.compile(r"\S{0,8}\.\.\.\(\d+ chars\)")  # what `redact` leaves of a key or a signature
_LONGEST_REMARK = 400


class _Row(Struct):
    """How the tool loop of one client protocol went."""

    client: ProtocolName
    failure: str = ""
    was_forced: bool = False
    issued: list[str] = []
    returned: int | None = None
    """How many of the issued signatures the upstream took back unchanged. It is None if the loop ended before that."""
    reports: list[Report] = []

    @property
    def usage(self) -> Usage:
        return sum((report.usage for report in self.reports if report.usage), Usage())

    @property
    def refusals(self) -> list[str]:
        """The upstream's words in each refusal that a later attempt got past."""
        answered = (report for report in self.reports if not report.error)
        return list(dict.fromkeys(failure.error.message for report in answered for failure in report.failures))

    def __str__(self) -> str:
        signatures = f"{self.returned or 0} of {len(self.issued)} home" if self.issued else "none issued"
        cells = "FAILED" if self.failure else "ok", "-" if self.returned is None else signatures, len(self.refusals)
        return _COLUMNS.format(self.client, *cells, f"{self.usage.input_tokens:,}", f"{self.usage.output_tokens:,}")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_launch_arguments(parser)


def run(options: argparse.Namespace) -> int:
    only = options.model if options.config else None
    source = source_of(argparse.Namespace(**vars(options) | {"model": None}) if only else options)
    config = with_subagent_route(source.config, options.subagent_model)
    models, unnamed = _targets(config, only)
    if not models:
        raise UsageError(f"no upstream serves {excerpt(only)}" if only else "give --model: the check needs its name")
    wanted = {} if source.transport or options.no_probe else {model.upstream: [model.name] for model in models}
    problems = {upstream: health.problem for upstream, health in probe(wanted).items()}

    least = 2 * len(protocols.NAMES) * len(models)
    say(f"streamsig {__version__} now makes about {least} short paid requests with your key.")
    logging.getLogger("streamsig").addHandler(logging.NullHandler())  # the table tells what the warnings would
    with logging_to(options.log, options.verbose) if options.log else nullcontext():
        passed = [_check(model, problems.get(model.upstream), source, options) for model in models]
    for upstream in unnamed:
        say(f"Not checked: {upstream.name} names no model. Give --model with a name that it serves.")
    return 0 if all(passed) else 1


def _targets(config: Config, only: str | None) -> tuple[list[ServedModel], list[Upstream]]:
    """Return each model at an upstream that stands alone, so that no fallback hides its faults; and the nameless."""
    models, unnamed = [], []
    if only:
        names = [(model.upstream, model.name) for model in Catalog.of(config.upstreams).serving(only)]
    else:
        names = [(one, one.model or next(iter(Catalog.of([one]).named()), "")) for one in config.upstreams]
    for upstream, name in names:
        alone = replace(upstream, model=name or None, small_model=None, match=("*",), pool=None)
        alone = replace(alone, fallback=False, search=False)
        if not name:
            unnamed.append(upstream)
        elif (model := Catalog.of([alone], config.traits).serving(name)[0]) not in models:
            models.append(model)
    return models, unnamed


def _check(model: ServedModel, problem: str | None, source: Source, options: argparse.Namespace) -> bool:
    """Print one model's table, a row at a time, and return True if every row passed."""
    say("")
    say(f"{model.name} at {model.upstream.name}, over {model.upstream.protocol}")
    if problem:
        say(f"FAILED: {_public(problem, ())}")
        return False
    say(_COLUMNS.format("client", "tool loop", "signatures", "mends", "tokens in", "tokens out"))
    rows = []
    for client in protocols.NAMES:
        rows.append(_run_loop(client, model, source, options))
        say(str(rows[-1]))
    signatures = [signature for row in rows for signature in row.issued]
    for remark in _remarks(rows):
        say(_public(remark, signatures))
    spent, failed = sum((row.usage for row in rows), Usage()), sum(bool(row.failure) for row in rows)
    outcome = f"{failed} of {len(rows)} failed" if failed else f"All {len(rows)} passed"
    say(f"{outcome}. They spent {spent.input_tokens:,} tokens in and {spent.output_tokens:,} out.")
    return not failed


def _run_loop(client: ProtocolName, model: ServedModel, source: Source, options: argparse.Namespace) -> _Row:
    """Signatures are judged by recordings of what the upstream was sent, since a mend may drop them for an answer."""
    row = _Row(client)
    with TemporaryDirectory(prefix="streamsig-") as temporary:
        folder = Path(options.record or temporary)
        settings = settings_of(options, source)
        settings |= {"record": folder, "on_finish": row.reports.append}
        transport = Transport(model.upstream, transport=source.transport, **settings)
        with httpx.Client(transport=transport, timeout=httpx.Timeout(options.timeout, connect=10)) as http:
            try:
                _converse(row, model, http, folder)
            except StreamsigError as error:
                row.failure = error.message
    return row


def _converse(row: _Row, model: ServedModel, http: httpx.Client, folder: Path) -> None:
    def last_exchange(number: int) -> RecordedExchange:
        return RecordedExchange(number, load(files_in(folder)[-1])[-1], model.upstream.protocol)

    # A forced call may switch thinking off, and with it the signatures. So the model is first left to choose.
    for row.was_forced in False, True:
        sample = SampleClient(row.client, model, http, forces_call=row.was_forced)
        if sample.ask():
            break
    else:
        raise StreamsigError("the model made no call, even when it was told to")
    call = last_exchange(1)
    row.issued, row.returned = [one.carried.signature for one in call.issued], 0
    sample.ask()
    answer = last_exchange(2)
    row.returned = sum(fate.verdict == "unchanged" for fate in fates(call, [call, answer]))
    if row.returned < len(row.issued):
        report = row.reports[-1]
        reason = next((f": {note.message}" for note in report.notes if note.code == "signature_dropped"), "")
        raise StreamsigError(
            "the upstream answered only without its signatures" if report.failures else f"a signature was lost{reason}"
        )
    if not answer.block_count:
        raise StreamsigError("the answer to the tool's result is empty")


def _remarks(rows: Sequence[_Row]) -> Iterator[str]:
    """Yield each failure and mend once, with the clients that met it."""
    clients: dict[str, list[str]] = {}
    for row in rows:
        notes = dict.fromkeys(note for report in row.reports for note in report.notes if note.code == "mended")
        remarks = [f"Refused at first: {words}" for words in row.refusals]
        remarks += [f"Mended at {note.place}: {note.message}" for note in notes]
        remarks += [f"FAILED: {row.failure}"] * bool(row.failure)
        remarks += ["The model made its call only when forced."] * (row.was_forced and row.returned is not None)
        for remark in remarks:
            clients.setdefault(remark, []).append(row.client)
    yield from (f"[{', '.join(names)}] {remark}" for remark, names in clients.items())
    if not any(row.issued or row.failure for row in rows):
        yield "The model issued no signature, so none could be followed."


def _public(words: str, signatures: Sequence[str]) -> str:
    """Return an upstream's words without any part of a key or a signature, for a bug report."""
    for signature in signatures:
        words = words.replace(signature, "(hidden)")
    return " ".join(_SHORTENED.sub("(hidden)", redact(words)).split())[:_LONGEST_REMARK]
