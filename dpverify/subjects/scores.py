"""Fit a likelihood-ratio score to a learner's per-round summaries.

Under a binary tree the likelihood ratio factors over the rounds [2^k, 2^(k+1)). Each such group
is reduced by generalised least squares, and then bent by a fitted curve, since Laplace noise
makes the ratio level off. The two inputs are run on the same draws while fitting, so the shift
between them is known almost exactly from a small sample. Any score gives a valid audit; a good
one gives a tight bound.
"""

from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from dpverify_audits.arrays import Floats
from dpverify_kernels.sinks import BINS, CELLS, GAIN, OFFSET, SinkState

KIND = "learner-1"  # the constants below are part of this stored form
_WIDTHS = np.array([0.25, 0.5, 1.0, 2.0, 4.0])  # of the curves' parts, in standard deviations
_REACH, _CURVE_CELLS = 8.0, 512


def _groups(rounds: int) -> list[slice]:
    starts = [0, *(1 << k for k in range((rounds - 1).bit_length())), rounds]
    return [slice(*ends) for ends in pairwise(starts)]


def _parts(standard: Floats) -> Floats:
    """Odd parts see a shift, and even parts a change of scale."""
    bent = np.tanh(standard[:, None] / _WIDTHS)
    return np.hstack([bent, bent[:, 1::2] ** 2])


def _discriminant(a: Floats, b: Floats, ridge: float) -> Floats:
    """Fisher's weights. The ridge is relative to each column's spread over both samples."""
    shift = a.mean(axis=0) - b.mean(axis=0)
    within = np.atleast_2d(np.cov(a.T) + np.cov(b.T)) / 2
    spread = np.sqrt(within.diagonal() + shift**2) + 1e-12
    scaled = within / np.outer(spread, spread) + ridge * np.eye(shift.size)
    return np.asarray(np.linalg.solve(scaled, shift / spread) / spread)


@dataclass(frozen=True)
class PlayScore:
    """Strict JSON in every field."""

    direction: list[float]
    logarithmic: bool
    linear: list[float]  # a weight for each round
    grouped: list[float]  # each round's weight in its group
    curves: list[list[float]]  # for each group: its centre, its spread, then its parts' weights
    low: float
    high: float  # the range that the bins cover

    def to_json(self) -> dict[str, Any]:
        return {"kind": KIND, **asdict(self)}

    def edge(self, index: int) -> float:
        return self.low + (self.high - self.low) * index / BINS

    def sink_state(self) -> SinkState:
        """The tables that the scoring kernel reads."""
        rounds = len(self.linear)
        ends = np.full(rounds, -1.0)
        tables = np.zeros((len(self.curves) + 1, CELLS + _CURVE_CELLS))
        parts = _parts(_REACH * ((2 * np.arange(_CURVE_CELLS) + 1) / _CURVE_CELLS - 1))
        for index, (group, curve) in enumerate(zip(_groups(rounds), self.curves, strict=True)):
            centre, spread, *weights = curve
            ends[group.stop - 1] = index
            tables[index, OFFSET] = centre - _REACH * spread
            tables[index, GAIN] = _CURVE_CELLS / (2 * _REACH * spread)
            tables[index, CELLS:] = parts @ weights
        tables[-1, OFFSET], tables[-1, GAIN] = self.low, BINS / (self.high - self.low)
        weights_by_round = np.column_stack([self.linear, self.grouped, ends]).astype(np.float64)
        direction = np.array(self.direction, dtype=np.float64)
        return SinkState(1, bool(self.logarithmic), direction, weights_by_round, tables)


def fit_score(a: Floats, b: Floats, direction: Floats, logarithmic: bool) -> PlayScore:
    """`a` and `b` are summaries shaped (trials, rounds), from the same draws."""
    both, half = np.nan_to_num(np.vstack([a, b]), posinf=0, neginf=0), len(a)
    a, b = both[:half], both[half:]
    linear, grouped = _discriminant(a, b, 1e-9), np.zeros(a.shape[1])
    columns, frames = [both @ linear[:, None]], []
    for group in _groups(a.shape[1]):
        weights = _discriminant(a[:, group], b[:, group], 1e-9)
        grouped[group] = weights / np.abs(weights).sum() if weights.any() else 1.0
        values = both[:, group] @ grouped[group]
        frames.append([float(values.mean()), float(values.std()) + 1e-9])
        columns.append(_parts((values - frames[-1][0]) / frames[-1][1]))
    features = np.hstack(columns)
    weights = _discriminant(features[:half], features[half:], 1e-3)
    scores, parts = features @ weights, weights[1:].reshape(len(frames), -1).tolist()
    margin = 0.25 * float(np.ptp(scores)) + 1e-6
    return PlayScore(
        direction.tolist(), logarithmic, (weights[0] * linear).tolist(), grouped.tolist(),
        [frame + part for frame, part in zip(frames, parts, strict=True)],
        float(scores.min()) - margin, float(scores.max()) + margin,
    )  # fmt: skip
