"""Transcode a recorded stream for a client of another protocol."""

import argparse

from streamsig import protocols
from streamsig.cli.terminal import open_input, repaired, report, say, write
from streamsig.cli.timeline import Timeline
from streamsig.errors import MalformedError
from streamsig.testing import recordings
from streamsig.translate.transcoder import Transcoder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a recording, or - for standard input")
    parser.add_argument("--to", required=True, choices=protocols.NAMES, help="the client's protocol")
    parser.add_argument(
        "--from", dest="source", choices=protocols.NAMES, help="the upstream's protocol (default: detect)"
    )
    parser.add_argument("--model", help="the model name to report to the client")
    parser.add_argument("--show", action="store_true", help="print a readable timeline instead of the stream")


def run(options: argparse.Namespace) -> int:
    lines = recordings.Lines(open_input(options.file))
    body = recordings.body_of(repaired(lines))
    upstream, chunks = (options.source, body) if options.source else recordings.identify(body)
    timeline = Timeline() if options.show else None
    transcoder = Transcoder(upstream, options.to, model=options.model, watch=timeline.add if timeline else None)
    for piece in transcoder.stream(chunks):
        (timeline.add_output if timeline else write)(piece)
    if timeline:
        for line in timeline.lines(transcoder):
            say(line)
    if transcoder.error:
        place = f" at line {lines.number}" if isinstance(transcoder.error, MalformedError) else ""
        report(f"the stream failed{place}: {transcoder.error}")
        return 1
    for note in () if timeline else transcoder.notes:
        report(f"note: {note}")
    return 0
