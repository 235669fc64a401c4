"""The command line. A command's module declares its flags, and imports heavy code only to run."""

import argparse
import importlib
import io
import os
import sys
import traceback
from collections.abc import Sequence

from dpverify import __version__
from dpverify.audits.errors import InputError

_COMMANDS = {
    "audit": "audit",
    "regret": "regret",
    "price": "price",
    "plan": "plan",
    "check": "check",
    "init": "init",
    "replay": "replay",
    "compare": "compare",
    "list": "listing",
}
_EXITS = (
    "exit status: 0 nothing refuted; 1 a claim refuted or a gate failed; "
    "2 the work could not be done; 130 interrupted"
)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="dpverify",
        description="Try to refute differential-privacy claims, and measure what privacy costs.",
        epilog=_EXITS,
        allow_abbrev=False,  # a new flag must not break a script that shortened an old one
    )
    parser.add_argument("--version", action="version", version=f"dpverify {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, file in _COMMANDS.items():
        module = importlib.import_module(f"dpverify.cli.{file}")
        summary = str(module.__doc__).splitlines()[0]
        command = commands.add_parser(
            name, help=summary, description=summary, epilog=_EXITS, allow_abbrev=False
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # users' names may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        args = _parser().parse_args(arguments)
        status = int(args.run(args))
        sys.stdout.flush()
    except InputError as error:
        print(f"dpverify: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("dpverify: interrupted", file=sys.stderr)
        return 130
    except MemoryError:
        print("dpverify: out of memory; use fewer rounds, dimensions or jobs", file=sys.stderr)
        return 2
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 2
    except Exception:  # Python's own status would be 1, which here means a refuted claim
        traceback.print_exc()
        print("dpverify: this is a fault in dpverify, not a finding", file=sys.stderr)
        return 2
    return status
