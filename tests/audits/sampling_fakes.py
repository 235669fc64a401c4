"""A Candidate in plain NumPy, whose true epsilon is known."""

import time
from dataclasses import dataclass

import numpy as np

from dpverify.audits.findings import Pair

EDGES = np.linspace(-4, 5, 73)


@dataclass(frozen=True)
class LaplaceCandidate:
    """Laplace noise on 1 against 0. It is its own probe."""

    epsilon: float
    chunk: int = 20_000
    pause: float = 0.0
    bins = len(EDGES) + 1

    @property
    def pair(self):
        return Pair(1.0, 0.0, f"epsilon {self.epsilon}")

    def fit(self, trials, seed):
        return self, 0

    def restore(self, score):
        return self

    def count(self, side, trials, seed):
        time.sleep(self.pause)
        outputs = np.random.default_rng(seed).laplace(1 - side, 1 / self.epsilon, trials)
        return np.bincount(np.searchsorted(EDGES, outputs), minlength=self.bins)

    def describe(self, low, high):
        return f"bins {low} to {high - 1}"

    def to_json(self):
        return {"kind": "test"}
