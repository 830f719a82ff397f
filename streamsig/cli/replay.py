"""Transcode recorded answers for a client of another protocol."""

import argparse
import os
from collections.abc import Iterator

from streamsig import protocols
from streamsig.cli.terminal import chosen, failure_of, open_input, report, say, with_protocol, write
from streamsig.cli.timeline import Timeline
from streamsig.errors import MalformedError, StreamsigError
from streamsig.streams.context import RepeatableStamps
from streamsig.testing.files import RecordingFile, load
from streamsig.testing.recordings import Recording
from streamsig.translate.transcoder import Transcoder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="PATH", help="a saved stream, a cassette, a HAR file, a folder, or - for standard input"
    )
    parser.add_argument("--to", required=True, choices=protocols.NAMES, help="the client's protocol")
    parser.add_argument(
        "--from", dest="source", choices=protocols.NAMES, help="the upstream's protocol (default: detect)"
    )
    parser.add_argument("--model", help="the model name to report to the client")
    parser.add_argument("--exchange", type=int, metavar="N", help="replay only this answer, counted from 1")
    parser.add_argument("--show", action="store_true", help="print a readable timeline instead of the stream")


def run(options: argparse.Namespace) -> int:
    file = None if os.path.isdir(options.file) else RecordingFile(open_input(options.file))
    is_stream = file is not None and not file.is_archive
    has_failed = was_refused = False
    for number, recording in chosen(file or load(options.file), options.exchange):
        label = "" if is_stream and number == 1 else f"exchange {number}: "
        transcoder = _replay(recording, number, label, options)
        was_refused = bool(recording.status) and not recording.is_success  # a later answer shows that it was retried
        for note in () if options.show or transcoder.error else transcoder.notes:
            report(f"{label}note: {note}")
        if error := transcoder.error:
            place = f" at line {file.lines.number}" if file and is_stream and isinstance(error, MalformedError) else ""
            report(f"{label}the stream failed{place}: {error}")
            has_failed |= not was_refused
    for doubt in file.notes if file else ():
        report(f"note: {doubt}")
    return int(has_failed or was_refused)


def _replay(recording: Recording, number: int, label: str, options: argparse.Namespace) -> Transcoder:
    chunks: Iterator[bytes] = iter(())
    upstream = options.source or recording.protocol or options.to
    if recording.is_success:
        upstream, chunks = with_protocol(recording, options.source)
    timeline = Timeline() if options.show else None
    watch, stamps = timeline.add if timeline else None, RepeatableStamps(b"%d" % number)
    transcoder = Transcoder(upstream, options.to, model=options.model, watch=watch, stamps=stamps)
    for piece in _output(transcoder, chunks, failure_of(recording)):
        (timeline.add_output if timeline else write)(piece)
    if timeline:
        heading, *lines = timeline.lines(transcoder)
        for line in (label + heading, *lines):
            say(line)
    return transcoder


def _output(transcoder: Transcoder, chunks: Iterator[bytes], failure: StreamsigError | None) -> Iterator[bytes]:
    """Yield the client's stream. If the file cannot be read further, end the stream with that error and raise it."""
    try:
        for chunk in chunks:
            yield transcoder.feed(chunk)
            if transcoder.is_spent:
                break
    except StreamsigError as error:
        yield transcoder.close(error)
        raise
    yield transcoder.close(failure)
