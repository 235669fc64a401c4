"""Try to refute a privacy claim, by sampling and by aligning the noise."""

import argparse
from pathlib import Path

from dpverify.cli import flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("subject", nargs="?", help="a built-in, file.py:name or module:name")
    add = parser.add_argument_group("the claim").add_argument
    add("--epsilon", type=float)
    add("--delta", type=float, default=0.0)
    add("--mu", type=float, help="a claim of Gaussian DP")
    add("--rho", type=float, help="a claim of zCDP")
    add = parser.add_argument_group("inputs").add_argument
    add("--inputs", nargs=2, type=Path, metavar=("A", "B"), help="two neighbouring inputs")
    add("--around", type=Path, metavar="FILE", help="search for a pair near this input")
    add("--neighbours", help="l1, linf, replace or add-remove")
    add("--bounds", nargs=2, type=float, metavar=("LOW", "HIGH"), help="of a record's values")
    add("--special-values", action="store_true", help="try NaN and infinity too")
    add("--losses", metavar="FILE", help="for a learner: try neighbours of these losses")
    add("--samples", nargs=2, metavar=("A", "B"), help="outputs made elsewhere, one a row")
    flags.add_learner(parser)
    add = flags.add_running(parser, "runs on each input, those that choose the test included")
    add("--time", type=float, metavar="SECONDS", help="a budget in time")
    add("--method", default="all", help="sampling, alignment or all (default)")
    add("--float-bits", action="store_true", help="let a leak in the low bits refute the claim")
    add("--secure", action="store_true", help="audit a built-in's deployment mode")
    add("--no-stop-early", dest="stop_early", action="store_false", help="spend the whole budget")
    add("--checkpoint", metavar="FILE", help="keep counts here, and resume from them")
    flags.add_output(parser)("--witness", metavar="FILE", help="store the finding for replay")


def run(args: argparse.Namespace) -> int:
    from dpverify.auditing import audit

    with flags.quiet_stdout():
        given = flags.keywords(args, "subject", "inputs", "witness", *flags.PAGES)
        report = audit(args.subject, *args.inputs or (), **given)
    flags.show(report, args)
    return int(report.refuted)
