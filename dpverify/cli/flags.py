"""Flags that several commands share, and how their results are printed."""

import argparse
import contextlib
import json
import os
import sys
from collections.abc import Iterator
from typing import Any

from dpverify.pytest_plugin import count

PAGES = ("html", "junit", "markdown")


def batch(text: str) -> int | str:
    return text if text == "auto" else count(text)


def add_learner(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("learners").add_argument
    add("--rounds", type=count, help="the horizon")
    add("--dim", type=count, help="experts, arms or coordinates")
    add("--aggregator", help="tree (default), kary, max-norm, honaker, toeplitz, blt or auto")
    add("--noise", help="laplace, l2, max or gaussian; for a bandit, scalar or vector")
    add("--geometry", help="simplex, ball, cube, p-ball[:P] or capped-simplex[:CAP]")
    add("--actions", metavar="FILE", help="for bandit-linear: one action a row")
    add("--batch", type=batch, help="rounds for which a bandit holds its play, or auto")
    add("--restarts", action="store_true", help="play as if the horizon were unknown")
    add("--eta", type=float, help="a learning rate in place of the theorem's")
    add("--gamma", type=float, help="an exploration rate in place of the theorem's")
    add("--fault", help="plant a fault; see dpverify list")
    add("--bandit", action="store_true", help="your class is given only the loss it suffers")
    add = parser.add_argument_group("files of losses").add_argument
    add("--target", metavar="COLUMN", help="the other columns are forecasts of this one")
    add("--error-cap", type=float, metavar="CAP", help="the error that counts as a loss of 1")
    add("--clip", action="store_true", help="clip losses that are out of range")


def add_running(parser: argparse.ArgumentParser, trials: str) -> Any:
    add = parser.add_argument_group("running").add_argument
    add("--trials", type=count, help=trials)
    add("--seed", type=int, help="default: a fresh one, which is printed")
    add("--confidence", type=float, default=0.95, help="default: 0.95")
    add("--jobs", type=int, help="threads for kernels (default: all), processes for your code")
    add("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")
    add("--device", default="cpu", help="cpu or cuda")
    return add


def add_output(parser: argparse.ArgumentParser) -> Any:
    add = parser.add_argument_group("output").add_argument
    add("--json", action="store_true", help="print one JSON object")
    add("--html", metavar="FILE", help="write a page with charts")
    add("--junit", metavar="FILE", help="write JUnit XML")
    add("--markdown", metavar="FILE", help="write a summary for a pull request")
    return add


def keywords(args: argparse.Namespace, *without: str) -> dict[str, Any]:
    """The flags as Python keywords."""
    given = {
        key: value for key, value in vars(args).items() if key not in ("run", "json", *without)
    }
    if given.get("actions"):
        from dpverify.readers import read_input

        given["actions"] = read_input(given["actions"])
    return given


@contextlib.contextmanager
def quiet_stdout() -> Iterator[None]:
    """Send what users' code prints, from Python or from C, to stderr."""
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)


def show(result: Any, args: argparse.Namespace) -> None:
    """Print first, so that a file that cannot be written loses nothing."""
    print(json.dumps(result.to_json(), allow_nan=False) if args.json else result)
    if getattr(args, "witness", None):
        from dpverify.witness import write_witness

        write_witness(result, args.witness)
    if any(getattr(args, page, None) for page in PAGES):
        from dpverify.reports import write_reports

        write_reports(result, **{page: getattr(args, page) for page in PAGES})
