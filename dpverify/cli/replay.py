"""Test a stored finding again, on fresh draws."""

import argparse

from dpverify.cli import flags
from dpverify.pytest_plugin import count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options of `dpverify replay`."""
    add = parser.add_argument
    add("file", metavar="WITNESS", help="a file written by --witness; the code it names is run")
    add("--trials", type=count, help="runs on each input (default: enough to find it again)")
    add("--time", type=float, metavar="SECONDS", help="a budget in time")
    add("--seed", type=int, help="default: a fresh one")
    add("--confidence", type=float, default=0.95, help="default: 0.95")
    add("--jobs", type=int, help="threads or worker processes")
    flags.add_output(parser)("--witness", metavar="FILE", help="write a witness of this run")


def run(args: argparse.Namespace) -> int:
    """Return 1 if the finding still stands."""
    from dpverify.witness import replay

    with flags.quiet_stdout():
        report = replay(args.file, **flags.keywords(args, "file", "witness", *flags.PAGES))
    flags.show(report, args)
    return int(report.refuted)
