"""Run the design, and gather its points into series."""

from dataclasses import dataclass
from time import monotonic
from typing import Any

from dpverify import checks
from dpverify.audits.pools import open_pool
from dpverify.pricing.design import PLAIN, ROWS, SUMS, Design, Line, Row
from dpverify.pricing.estimates import Estimate, Growth, growth, over_bound, price
from dpverify.pricing.measuring import ERROR, Case, Point, measure_all
from dpverify.pricing.methods import Method

LONGEST, FULL_LONGEST, TRIALS = 1 << 20, 1 << 22, 32
Prices = list[tuple[Point, Estimate | None]]


@dataclass(frozen=True)
class Series:
    """All that was measured of one learner in one row."""

    row: Row
    line: Line
    centre: Point
    faint: Point
    sweeps: dict[str, list[Point]]
    growth: dict[str, Growth]
    prices: Prices  # by horizon; empty for non-private play


@dataclass(frozen=True)
class Study:
    design: Design
    seed: int
    seconds: float
    series: list[Series]
    boundary: Prices
    errors: dict[Method, tuple[list[Point], Growth]]
    over_bound: list[Point]

    def of(self, row: Row) -> list[Series]:
        return [series for series in self.series if series.row == row]


def _prices(design: Design, row: Row, cases: list[Case], points: dict[Case, Point]) -> Prices:
    plain = design.sweeps(row, row.plain)["rounds"]
    pairs = zip(cases, plain, strict=True)
    return [(points[case], price(points[case], points[other])) for case, other in pairs]


def _series(design: Design, row: Row, line: Line, points: dict[Case, Point]) -> Series:
    cases = design.sweeps(row, line)
    sweeps = {axis: [points[case] for case in sweep] for axis, sweep in cases.items()}
    # The claims are about large T, so only the three longest horizons are fitted.
    fits = {
        axis: growth(sweep[-3:] if axis == "rounds" else sweep, axis)
        for axis, sweep in sweeps.items()
    }
    prices = [] if line.role == PLAIN else _prices(design, row, cases["rounds"], points)
    centre, faint = points[design.centre(row, line)], points[design.faint(row, line)]
    return Series(row, line, centre, faint, sweeps, fits, prices)


def make_design(longest: int | None, trials: int | None) -> Design:
    return Design(
        checks.whole("rounds", LONGEST if longest is None else longest, 1 << 10, FULL_LONGEST),
        checks.whole("trials", TRIALS if trials is None else trials, 2, 100_000),
    )


def run_study(design: Design, seed: int, jobs: int | None = None, scheduler: Any = None) -> Study:
    """A seed gives the same figures for any number of workers."""
    started, lines = monotonic(), [(row, line) for row in ROWS for line in row.lines]
    cases = [case for each in lines for sweep in design.sweeps(*each).values() for case in sweep]
    cases += [design.faint(*each) for each in lines] + design.boundary()
    cases += [case for method in SUMS for case in design.errors(method)]
    with open_pool(jobs, scheduler) as pool:
        points = measure_all(cases, seed, pool)
    errors = {method: [points[case] for case in design.errors(method)] for method in SUMS}
    return Study(
        design, seed, monotonic() - started, [_series(design, *each, points) for each in lines],
        _prices(design, ROWS[0], design.boundary(), points),
        {method: (sweep, growth(sweep, "log_rounds")) for method, sweep in errors.items()},
        over_bound([point for case, point in points.items() if case.losses != ERROR]),
    )  # fmt: skip
