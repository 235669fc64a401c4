"""Ways to look at a fitting sample: as it is, as log-odds, or with shared noise taken out."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dpverify_audits.arrays import Floats, Ints
from dpverify_audits.sampling.scores import steps
from dpverify_audits.sampling.scores.steps import Step, step
from dpverify_audits.sampling.scores.stored import capped, heaviest

GLANCE_CELLS = 150_000  # enough for quantiles
MOMENT_CELLS = 600_000  # enough for covariances
FEW_ATOMS = 16  # values of one feature, that each get a cell
QUANTILES = np.array([0.004, 0.03, 0.12, 0.3, 0.5, 0.7, 0.88, 0.97, 0.996])


@dataclass(frozen=True)
class View:
    """Features of the runs on each input, and the steps that give them. Run i shares its seed."""

    subject: str
    labels: list[str]
    program: list[Step]
    a: Floats
    b: Floats
    blur: Floats  # for each feature, the most that rounding could move it

    @property
    def width(self) -> int:
        return len(self.a)

    @property
    def runs(self) -> int:
        return int(self.a.shape[1])

    def head(self, cells: int, least: int = 0) -> tuple[Floats, Floats]:
        runs = max(least, cells // self.width)
        return self.a[:, :runs], self.b[:, :runs]

    def minus(self, subject: str, labels: list[str], rows: Any, others: Any, slopes: Any) -> "View":
        added = step(steps.subtract, rows=rows, others=others, slopes=slopes)
        a, b = (steps.run([added], side) for side in (self.a, self.b))
        blur = self.blur[rows] + np.abs(slopes) * self.blur[others]
        return View(subject, labels, [*self.program, added], a, b, blur)

    @cached_property
    def ordered(self) -> tuple[Floats, Floats]:
        a, b = self.head(GLANCE_CELLS, 1000)
        return np.sort(a[:, :20_000]), np.sort(b[:, :20_000])

    @cached_property
    def medians(self) -> tuple[Floats, Floats]:
        a, b = self.ordered
        return a[:, a.shape[1] // 2], b[:, b.shape[1] // 2]

    @cached_property
    def scale(self) -> Floats:
        """A spread that outliers do not inflate, and that is never zero."""
        a, b = self.ordered
        low, high = a.shape[1] // 6, -1 - a.shape[1] // 6
        spread = (a[:, high] - a[:, low] + b[:, high] - b[:, low]) / 4
        fallback = np.hstack([a, b]).std(axis=1)
        return np.asarray(np.maximum(np.where(spread > self.blur, spread, fallback), self.blur))

    @cached_property
    def cuts(self) -> list[tuple[Floats, Floats]]:
        """For each feature, edges that isolate its atoms, and those with quantiles added."""
        pooled = np.sort(np.hstack(self.ordered))
        blurs = np.maximum(self.blur, 1e-7 * self.scale)
        return [_cuts(values, blur) for values, blur in zip(pooled, blurs, strict=True)]

    @cached_property
    def cells(self) -> tuple[Any, Any]:
        edges = [fine for _, fine in self.cuts]
        return steps.cells(self.a, edges), steps.cells(self.b, edges)

    @cached_property
    def tallies(self) -> list[Ints]:
        """For each feature, the runs in each cell on each input."""
        return [
            np.array([np.bincount(side, minlength=len(fine) + 1) for side in (a, b)])
            for a, b, (_, fine) in zip(*self.cells, self.cuts, strict=True)
        ]

    @cached_property
    def ranking(self) -> Ints:
        """The features, from the one whose law differs most between the inputs."""
        evidence = [((a - b) ** 2 / (a + b + 1)).sum() for a, b in self.tallies]
        return np.argsort(-np.array(evidence), kind="stable")


def _cuts(values: Floats, blur: float) -> tuple[Floats, Floats]:
    apart = values[1:] - values[:-1] > 2 * blur
    if apart.all():  # the usual case, kept quick for outputs with thousands of features
        places = dict.fromkeys(np.ceil(QUANTILES * len(values)).astype(int).tolist())
        return values[:0], values[[place - 1 for place in places]] + blur
    ends = np.append(np.flatnonzero(apart), len(values) - 1)
    sizes = np.diff(ends, prepend=-1)
    if len(ends) == 1:
        around = np.array([values[0] - blur, values[-1] + blur])
        return around, around
    if len(ends) <= min(FEW_ATOMS, len(values) / 3):
        middles = (values[ends[:-1]] + values[ends[:-1] + 1]) / 2
        return middles, middles
    heavy = heaviest(sizes, 6)
    heavy = heavy[sizes[heavy] >= len(values) / 1000]
    atoms = np.sort(np.concatenate([values[ends[heavy]] - blur, values[ends[heavy]] + blur]))
    sizes[heavy] = 0
    places = np.searchsorted(sizes.cumsum(), QUANTILES * sizes.sum())
    return atoms, np.union1d(atoms, values[ends[places]] + blur)


def rounding(a: Floats, b: Floats) -> Floats:
    """For each feature, a generous multiple of its relative rounding error."""
    both = np.hstack([a[:, :200], b[:, :200]])
    with np.errstate(over="ignore"):
        single = (both == both.astype(np.float32)).all(axis=1)
    return np.where(single & (both * 256 % 1 != 0).any(axis=1), 2.0**-21, 2.0**-44)


def plain_view(names: list[str], a: Floats, b: Floats) -> View:
    sizes = np.maximum(np.abs(a[:, :200]), np.abs(b[:, :200]))
    typical = np.sort(sizes)[:, sizes.shape[1] * 9 // 10]
    relative = rounding(a, b)
    blur = np.where(relative > 2.0**-30, relative * typical, capped(relative * typical, typical))
    return View("the output's values", names, [], a, b, blur + 1e-300)


def log_odds_view(view: View) -> View | None:
    """Where rows of the output lie on the simplex, noise tends to be additive in their log-odds."""
    groups: dict[str, list[int]] = defaultdict(list)
    for row, label in enumerate(view.labels):
        groups[label.rpartition("[")[0]].append(row)
    glance = np.hstack([view.a[:, :200], view.b[:, :200]])
    rows: list[int] = []
    others: list[int] = []
    for members in groups.values():
        shares = glance[members]
        if shares.min() >= 0 and (shares > 0).mean() > 0.6 and np.allclose(shares.sum(axis=0), 1):
            rows += members[:-1]
            others += members[-1:] * (len(members) - 1)
    if not rows:
        return None
    labels = [
        f"log({view.labels[i]} / {view.labels[j]})" for i, j in zip(rows, others, strict=True)
    ]
    blur = 16 * rounding(view.a, view.b)
    logs = View("", [], [step(steps.log)], steps.log(view.a), steps.log(view.b), blur)
    return logs.minus("the output's log-odds", labels, rows, others, np.ones(len(rows)))


def residual_view(view: View) -> View | None:
    """Take from each feature the one it follows most closely: running sums, reused noise."""
    if view.width < 2 or view.runs < 5:
        return None
    everyone = view.width <= 1500
    rows = np.arange(view.width) if everyone else view.ranking[: 2_000_000 // view.width]
    best = np.zeros(len(rows))
    others, slopes = np.zeros(len(rows), int), np.zeros(len(rows))
    for side in view.head(MOMENT_CELLS, 400):
        centred = side - side.mean(axis=1, keepdims=True)
        spread = centred.std(axis=1)
        centred /= np.where(spread > view.blur, spread, np.inf)[:, None]
        correlation = centred[rows] @ centred.T / side.shape[1]
        # Looking only backwards keeps the features a change of coordinates: nothing is lost.
        correlation[np.arange(len(rows)), rows] = 0
        correlation = np.tril(correlation) if everyone else correlation
        partners = np.abs(correlation).argmax(axis=1)
        strength = correlation[np.arange(len(rows)), partners]
        better = np.abs(strength) > best
        slope = strength * spread[rows] / np.maximum(spread[partners], 1e-300)
        best[better], others[better] = np.abs(strength[better]), partners[better]
        slopes[better] = slope[better]
    slopes[best < np.clip(5 / np.sqrt(side.shape[1]), 0.3, 0.995)] = 0
    if not slopes.any():
        return None
    error = np.abs(slopes) * np.sqrt(np.maximum(1 - best**2, 0) / side.shape[1]) / (best + 1e-9)
    whole = (np.abs(np.abs(slopes) - 1) < 3 * error + 1e-9) & (slopes != 0)
    slopes[whole] = np.sign(slopes[whole])
    labels = [_difference(view, *each) for each in zip(rows, others, slopes, strict=True)]
    return view.minus(f"the differences between {view.subject}", labels, rows, others, slopes)


def pairs_view(view: View) -> View | None:
    """Every difference between two of the leading features; an equality shows as an atom at 0."""
    leading = np.sort(view.ranking[:6])
    if len(leading) < 2:
        return None
    rows, others = (leading[index] for index in np.tril_indices(len(leading), -1))
    labels = [_difference(view, row, other, 1) for row, other in zip(rows, others, strict=True)]
    a, b = view.head(MOMENT_CELLS // 4, 2000)
    smaller = View(view.subject, view.labels, view.program, a, b, view.blur)
    return smaller.minus("differences", labels, rows, others, np.ones(len(rows)))


def _difference(view: View, row: int, other: int, slope: float) -> str:
    if slope == 0:
        return view.labels[row]
    first, second = (f"({x})" if " " in x else x for x in (view.labels[row], view.labels[other]))
    factor = "" if abs(slope) == 1 else f"{abs(slope):.4g} * "
    return f"{first} {'+' if slope < 0 else '-'} {factor}{second}"
