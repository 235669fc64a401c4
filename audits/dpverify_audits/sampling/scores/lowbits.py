"""A score on the last bits of a float, which can tell x + noise from x' + noise (Mironov, 2012)."""

from collections.abc import Iterator

import numpy as np

from dpverify_audits.arrays import Ints
from dpverify_audits.sampling.scores import steps
from dpverify_audits.sampling.scores.families import ratios
from dpverify_audits.sampling.scores.steps import step
from dpverify_audits.sampling.scores.stored import Draft
from dpverify_audits.sampling.scores.views import View, rounding

MOST_FEATURES = 48
MOST_RUNS = 30_000


def low_bits(view: View) -> Iterator[Draft]:
    """Try each value, and each step between neighbours, as a running sum hides its terms there."""
    glance = np.hstack([view.a[:, :200], view.b[:, :200]])
    fractional = (glance % 1 != 0).any(axis=1)
    single = rounding(view.a, view.b) > 2.0**-30
    # The first value that an input moves is often the only one whose own low bits show it.
    leading = view.ranking[: MOST_FEATURES // 2]
    order = [*leading, *np.setdiff1d(np.arange(view.width), leading)]
    best, draft = 3.0, None
    for row in [row for row in order if fractional[row]][:MOST_FEATURES]:
        bits = step(steps.bits, single=single[row])
        options = [(view.labels[row], [step(steps.take, rows=[row]), bits])]
        if row:
            change = step(steps.subtract, rows=[1], others=[0], slopes=[1.0])
            label = f"{view.labels[row]} - {view.labels[row - 1]}"
            options.append((label, [step(steps.take, rows=[row - 1, row]), change, bits]))
        for label, program in options:
            a, b = (steps.run(program, side[:, :MOST_RUNS])[0] for side in (view.a, view.b))
            evidence = _evidence(a, b)
            if evidence > best:
                best = evidence
                program = [*program, ratios(a, b)[0]]
                draft = Draft(f"the low bits of {label}", program, {"low_bits": True})
    if draft:
        yield draft


def _evidence(a: Ints, b: Ints) -> float:
    """How much the trailing zeros depend on the input, given the sign and the exponent."""
    counts = np.array([np.bincount(side, minlength=steps.BIT_CODES) for side in (a, b)])
    counts = counts.reshape(2, -1, 4)
    counts = counts[:, np.flatnonzero((counts @ np.ones(4, int)).min(axis=0))]
    by_side, by_ending = counts.sum(axis=2, keepdims=True), counts.sum(axis=0)
    expected = by_side * by_ending / by_side.sum(axis=0)
    chi_square = ((counts - expected) ** 2 / np.maximum(expected, 1)).sum(axis=(0, 2))
    freedom = (by_ending > 0).sum(axis=1) - 1
    # The leak may sit in a few exponents, so each is judged by itself.
    return float(np.maximum(chi_square - 3 * freedom, 0).sum())
