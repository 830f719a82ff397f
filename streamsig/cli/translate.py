"""Translate a request for an upstream of another protocol: the body on stdout, notes on stderr."""

import argparse

from streamsig import protocols
from streamsig.cli.terminal import read_input, report, write
from streamsig.translate.turn import translate_request


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a request's JSON, or - for standard input")
    parser.add_argument("--from", dest="source", required=True, choices=protocols.NAMES, help="the client's protocol")
    parser.add_argument("--to", required=True, choices=protocols.NAMES, help="the upstream's protocol")
    parser.add_argument("--model", help="the upstream's model; by default, the one in the request")
    parser.add_argument("--provider", metavar="NAME", help="apply this provider's dialect and envelope")
    parser.add_argument("--strict", action="store_true", help="fail if the request would lose something")
    parser.add_argument("--antigravity", action="store_true", help="short for --provider antigravity")


def run(options: argparse.Namespace) -> int:
    turn = translate_request(
        read_input(options.file),
        client=options.source,
        upstream=options.to,
        model=options.model,
        provider=options.provider,
        strict=options.strict,
        antigravity=options.antigravity,
    )
    write(turn.body if turn.body.endswith(b"\n") else turn.body + b"\n")
    for note in turn.notes:
        report(f"note: {note}")
    return 0
