"""Test a stored finding again, on fresh draws."""

import argparse
import json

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
    add("--witness", metavar="FILE", help="write a witness with the new counts")
    add("--html", metavar="FILE", help="write a page with charts")
    add("--junit", metavar="FILE", help="write JUnit XML")
    add("--markdown", metavar="FILE", help="write a summary for a pull request")
    add("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> int:
    """Return 1 if the finding still stands."""
    import contextlib
    import sys

    from dpverify.reports import write_reports
    from dpverify.witness import replay, write_witness

    names = ("trials", "time", "seed", "confidence", "jobs")
    with contextlib.redirect_stdout(sys.stderr):  # users' code may print
        report = replay(args.file, **{name: getattr(args, name) for name in names})
    print(json.dumps(report.to_json(), allow_nan=False) if args.json else report)
    if args.witness:
        write_witness(report, args.witness)
    write_reports(report, html=args.html, junit=args.junit, markdown=args.markdown)
    return int(report.refuted)
