"""The command line. A command's module declares its flags, and imports heavy code only to run."""

import argparse
import gc
import importlib
import io
import os
import re
import sys
from collections.abc import Collection, Sequence
from typing import Any

from dpverify import __version__
from dpverify.cli import flags
from dpverify_audits.errors import InputError

_COMMANDS = {  # each one's module, and its summary
    "audit": ("audit", "Try to refute a privacy claim, from its outputs and from its noise."),
    "regret": ("regret", "Measure what privacy costs a learner on a sequence of losses."),
    "price": ("price", "Measure the paper's tables and later methods; write plots, CSV and JSON."),
    "plan": ("plan", "Rank the methods by their regret guarantee, from public values only."),
    "check": ("check", "Run the gates declared under [tool.dpverify] in pyproject.toml."),
    "init": ("init", "Write a first [tool.dpverify] section into pyproject.toml."),
    "replay": ("replay", "Test a stored finding again, on fresh draws."),
    "compare": ("compare", "Run the asv benchmarks on two commits, and fail if one got worse."),
    "list": ("listing", "List the learners, aggregators, loss sequences and planted faults."),
}
_RUN_USERS_CODE = ("audit", "regret", "check", "replay")
_EXITS = (
    "exit status: 0 nothing refuted; 1 a claim refuted or a gate failed; "
    "2 the work could not be done; 130 interrupted"
)


def _parser(wanted: Collection[str] = _COMMANDS) -> argparse.ArgumentParser:
    """Only the `wanted` commands get their flags, which keeps start-up quick."""
    parser = argparse.ArgumentParser(
        prog="dpverify",
        description="Try to refute differential-privacy claims, and measure what privacy costs.",
        epilog=_EXITS,
        allow_abbrev=False,  # a new flag must not break a script that shortened an old one
    )
    parser.add_argument("--version", action="version", version=f"dpverify {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, (file, summary) in _COMMANDS.items():
        command = commands.add_parser(
            name, help=summary, description=summary, epilog=_EXITS, allow_abbrev=False
        )
        if name in wanted:
            module = importlib.import_module(f"dpverify.cli.{file}")
            module.add_arguments(command)
            command._negative_number_matcher = re.compile(r"-(\.?\d|inf$)")  # -1e-05 is no flag
            command.add_argument("--json", action="store_true", help="print one JSON object")
            command.set_defaults(run=module.run)
    return parser


class _Stderr(io.FileIO):
    """Drops what nobody reads any more, so that a print in users' code does not end the work."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(data)


def console() -> int:
    """The program. Where it can, it runs users' code in a child process."""
    args = flags.parse(_parser(sys.argv[1:2]), sys.argv[1:])
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:  # stands in for a closed stream
        os.set_inheritable(spare, True)
    os.close(spare)
    sys.stdout = sys.stdout or io.TextIOWrapper(io.FileIO(1, "w", closefd=False))
    sys.stderr = io.TextIOWrapper(
        _Stderr(2, "w", closefd=False), sys.stdout.encoding, "backslashreplace", write_through=True
    )
    if sys.argv[1] in _RUN_USERS_CODE and hasattr(os, "fork"):
        from dpverify.cli.supervisor import supervise

        return supervise(lambda: _run_and_end(args))
    return _run_and_end(args)


def _run_and_end(args: argparse.Namespace) -> int:
    """Collections would walk through every imported library: often at first, and again at exit."""
    gc.set_threshold(50_000)
    status = _run(args)
    gc.freeze()
    return status


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command in this process, and return its exit status."""
    words = sys.argv[1:] if arguments is None else list(arguments)
    return _run(flags.parse(_parser(words[:1]), words))


def _run(args: argparse.Namespace) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # users' names may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = int(args.run(args))
        sys.stdout.flush()
        return status
    except InputError as error:
        problem = str(error)
    except KeyboardInterrupt:
        print("dpverify: interrupted", file=sys.stderr)
        return 130
    except MemoryError:
        problem = "out of memory; use fewer rounds, dimensions or jobs"
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 2
    except BaseException as error:  # Python's own status might be 0 or 1, which are verdicts here
        sys.excepthook(*sys.exc_info())
        problem = "this is a fault in dpverify, not a finding"
        if not isinstance(error, Exception):
            problem = f"the code under test raised {error!r}, so there is no result; fix it"
    print(f"dpverify: {problem}", file=sys.stderr)
    return 2
