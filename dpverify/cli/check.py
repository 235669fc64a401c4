"""Run the gates declared under [tool.dpverify] in pyproject.toml."""

import argparse
import json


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
    add("--html", metavar="FILE", help="write a page with charts")
    add("--junit", metavar="FILE", help="write JUnit XML")
    add("--markdown", metavar="FILE", help="write a summary for a pull request")
    add("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> int:
    """Return 1 if a gate failed. If none did but one could not be judged, that is an error."""
    import contextlib
    import sys

    from dpverify.audits.errors import InputError
    from dpverify.gates import check

    names = "only seed time jobs update_baseline witness html junit markdown"
    with contextlib.redirect_stdout(sys.stderr):  # users' code may print
        report = check(args.config, **{name: getattr(args, name) for name in names.split()})
    print(json.dumps(report.to_json(), allow_nan=False) if args.json else report)
    if report.status == "error":
        gate = next(gate for gate in report.gates if gate.status == "error")
        raise InputError(f"{gate.name} could not be judged: {gate.reason.splitlines()[0]}")
    return int(not report.passed)
