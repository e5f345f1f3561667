"""The ``beam-dataflow`` command."""

import argparse
import importlib.metadata
import os
import sys
import traceback
from collections.abc import Sequence

from beam_dataflow.pipelines.cli import batch_command, transcribe_command
from beam_dataflow.pipelines.cli.arguments import Parser
from beam_dataflow.pipelines.cli.beam_flags import split_flags
from beam_dataflow.pipelines.cli.console import PROGRAM, logging_for, say, silence_libraries
from beam_dataflow.pipelines.cli.flags import failing_in_flags
from beam_dataflow.pipelines.errors import CommandError

#: Each module has ``SUMMARY``, ``add_arguments(parser)`` and ``run(args, beam_flags) -> status``.
_SUBCOMMANDS = {"batch": batch_command, "transcribe": transcribe_command}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    verbose = "--verbose" in words
    if argv is None:  # The process is the command's own.
        # Beam starts worker processes with the first "python" on PATH, and waits for ever if
        # that one lacks Beam.
        os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
        if not verbose:
            silence_libraries()
    with logging_for(verbose):
        try:
            args, beam_flags = _parse(words)
            with failing_in_flags():
                return _SUBCOMMANDS[args.command].run(args, beam_flags)
        except (CommandError, OSError) as error:
            if verbose:
                traceback.print_exc()
            say("error", str(error))
            return error.status if isinstance(error, CommandError) else 1
        except KeyboardInterrupt:
            say("error", "interrupted, so the result is unfinished.")
            return 130


def _parse(words: list[str]) -> tuple[argparse.Namespace, list[str]]:
    top = Parser(
        prog=PROGRAM, description="Cut audio, video and tables into batches, on Apache Beam."
    )
    version = importlib.metadata.version("beam-dataflow")
    top.add_argument("--version", action="version", version=f"{PROGRAM} {version}")
    subparsers = top.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, module in _SUBCOMMANDS.items():
        module.add_arguments(
            subparsers.add_parser(name, help=module.SUMMARY, description=module.SUMMARY)
        )
    if not words or words[0] not in _SUBCOMMANDS:
        top.parse_args(words)
        top.error(f"the first word must be one of: {', '.join(_SUBCOMMANDS)}")
    parser = subparsers.choices[words[0]]
    own, beam_flags = split_flags(words[1:], parser)
    return parser.parse_intermixed_args(own, argparse.Namespace(command=words[0])), beam_flags
