"""Run the gates declared under [tool.dpverify] in pyproject.toml."""

import argparse

from dpverify.audits.errors import InputError
from dpverify.cli import flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options of `dpverify check`."""
    add = parser.add_argument
    add("--config", metavar="FILE", help="a TOML file (default: the nearest pyproject.toml)")
    add("--only", metavar="NAME", action="append", default=[], help="run this gate; may repeat")
    add("--update-baseline", action="store_true", help="measure and store regret baselines first")
    add("--seed", type=int, help="default: the configuration's, or a fresh one")
    add("--time", type=float, metavar="SECONDS", help="the budget of all gates together")
    add("--jobs", type=int, help="threads or worker processes")
    add("--witness", metavar="FOLDER", help="write a witness for each failed privacy gate here")
    flags.add_output(parser)


def run(args: argparse.Namespace) -> int:
    """Return 1 if a gate failed. If none did but one could not be judged, that is an error."""
    from dpverify.gates import check

    with flags.quiet_stdout():
        report = check(**flags.keywords(args, *flags.PAGES))
    args.witness = None  # those are written already, one a gate
    flags.show(report, args)
    if report.status == "error":
        gate = next(gate for gate in report.gates if gate.status == "error")
        raise InputError(f"{gate.name} could not be judged: {gate.reason.splitlines()[0]}")
    return int(not report.passed)
