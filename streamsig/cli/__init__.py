"""The `streamsig` command."""

import argparse
import os
import sys
from collections.abc import Sequence

from streamsig import __version__
from streamsig.cli import check, inspect, replay, run, serve, translate
from streamsig.cli.terminal import report
from streamsig.errors import StreamsigError

_INTERRUPTED, _PIPE_CLOSED = 130, 141  # the exit statuses that a shell reports for SIGINT and SIGPIPE
# Each command's module, and the arguments of the example in its help.
_COMMANDS = {
    replay: "gemini-answer.sse --to claude --show",
    inspect: "request.json --for gemini",
    translate: "request.json --from claude --to gemini --model gemini-3.8-flash",
    serve: "--provider deepseek --model deepseek-v4-pro --port 8080",
    run: "claude --provider deepseek --model deepseek-v4-pro -- --continue",
    check: "--provider anthropic --model claude-sonnet-4-5",
}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    own_arguments, agent_arguments = _split(list(sys.argv[1:] if arguments is None else arguments))
    options, unknown = parser.parse_known_args(own_arguments, argparse.Namespace(agent_arguments=agent_arguments))
    if unknown:
        hint = "; put the agent's own arguments after --" if options.run is run.run else ""
        parser.error(f"unrecognized arguments: {' '.join(unknown)}{hint}")
    try:
        status: int = options.run(options)
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit would fail too
        return _PIPE_CLOSED
    except KeyboardInterrupt:
        return _INTERRUPTED
    except StreamsigError as error:
        report(error.message)
    except OSError as error:
        report(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    return 1


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="streamsig", description="Transcode LLM streams, and keep their signatures.")
    parser.add_argument("--version", action="version", version=f"streamsig {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command, example in _COMMANDS.items():
        name = command.__name__.rpartition(".")[2]
        subparser = commands.add_parser(
            name,
            help=command.__doc__,
            description=command.__doc__,
            epilog=f"example:\n  streamsig {name} {example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,  # a wrapped example could not be pasted
        )
        command.add_arguments(subparser)
        subparser.set_defaults(run=command.run)
    return parser


def _split(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Return our arguments and those after `run`'s `--`. argparse would drop a second `--` from the agent's."""
    if arguments[:1] != ["run"] or "--" not in arguments:
        return arguments, []
    end = arguments.index("--")
    return arguments[:end], arguments[end + 1 :]
