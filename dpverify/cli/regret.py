"""Measure what privacy costs a learner on a sequence of losses."""

import argparse

from dpverify.audits.errors import InputError
from dpverify.cli import flags

_STANDARD_ERRORS = 4  # by which regret must pass the theorem's bound to count as over it


def numbers(text: str) -> list[float]:
    return [float(word) for word in text.split(",")]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("learner", help="a built-in or file.py:Class; several, with commas between")
    add("file", nargs="?", metavar="losses", help="a file or a named sequence (default: CO2 data)")
    add("--losses", help="the same, as a flag")
    add(
        "--epsilon", type=numbers, nargs="+", action="extend", help="one or several; inf is allowed"
    )
    add("--delta", type=float, default=0.0)
    flags.add_learner(parser)
    flags.add_running(parser, "runs of the learner (default: 256, or 32 of Python code)")
    flags.add_output(parser)


def run(args: argparse.Namespace) -> int:
    """Return 1 if regret is not a number, or is plainly over the theorem's bound."""
    import math
    import sys

    from dpverify.regrets import regret

    if args.file and args.losses:
        raise InputError("the losses are named twice; give them once")
    with flags.quiet_stdout():
        given = flags.keywords(args, "learner", "file", "losses", "epsilon", *flags.PAGES)
        epsilons = args.epsilon and [value for group in args.epsilon for value in group]
        report = regret(
            args.learner.split(","), args.file or args.losses, epsilon=epsilons, **given
        )
    flags.show(report, args)
    failed = [
        row
        for row in report.rows
        if not row.regret - _STANDARD_ERRORS * row.standard_error <= (row.bound or math.inf)
    ]
    for row in failed:
        cause = "is not a number" if math.isnan(row.regret) else "is over the theorem's bound"
        print(
            f"dpverify: {row.learner}'s regret at epsilon {row.epsilon:g} {cause}", file=sys.stderr
        )
    return int(bool(failed))
