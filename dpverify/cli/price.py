"""Measure the paper's two tables and the later methods; write plots, CSV and JSON."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from dpverify.audits.errors import InputError
from dpverify.pytest_plugin import count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    length = parser.add_mutually_exclusive_group().add_argument
    length("--full", action="store_true", help="go to 2^22 rounds")
    length("--rounds", type=count, help="the longest horizon (default: 2^20)")
    add = parser.add_argument
    add("--trials", type=count, help="runs of each learner at each size (default: 32)")
    add("--seed", type=int, help="default: a fresh one, which is printed")
    add("--jobs", type=int, help="threads (default: all)")
    add("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")
    add("--out", metavar="FOLDER", type=Path, default="price", help="default: ./price")
    add("--json", action="store_true", help="print one JSON object")


def _prepare(folder: Path) -> None:
    """Find out before the work, not after it, that its results cannot be kept."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(
            f"cannot write in {folder}: {error.strerror}; give another folder as --out"
        ) from None


def run(args: argparse.Namespace) -> int:
    """Return 1 if a regret is not a number, or is plainly over its theorem's bound."""
    from dpverify import checks
    from dpverify.audits.files import write_atomically
    from dpverify.pricing.plots import plot_files
    from dpverify.pricing.records import data_files, study_json
    from dpverify.pricing.study import FULL_LONGEST, make_design, run_study
    from dpverify.pricing.text import study_text

    design = make_design(FULL_LONGEST if args.full else args.rounds, args.trials)
    seed, jobs = checks.seed_or_entropy(args.seed), checks.threads(args.jobs)
    _prepare(args.out)
    study = run_study(design, seed, jobs, args.scheduler)
    try:  # a reader that has gone, or a full disk, must not also cost the other copy
        for files in (data_files, plot_files):
            for name, text in files(study).items():
                write_atomically(args.out / name, text)
    finally:
        print(json.dumps(study_json(study), allow_nan=False) if args.json else study_text(study))
    if not args.json:
        print(f"Plots, CSV and JSON are in {args.out}")
    for point in study.over_bound:
        case = point.case
        print(
            f"dpverify: {case.method} has regret {point.value:.6g} against a bound of "
            f"{point.bound:.6g} at T = {case.rounds}, N = {case.dim}, epsilon {case.epsilon:g}",
            file=sys.stderr,
        )
    return int(bool(study.over_bound))
