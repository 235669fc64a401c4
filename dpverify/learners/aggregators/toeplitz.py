"""The exact square root of the running-sum matrix."""

from dataclasses import replace

import numpy as np

from dpverify.learners.aggregators.base import Aggregator, NoisePlan, Paying
from dpverify_audits.arrays import Floats
from dpverify_audits.interfaces import Law
from dpverify_kernels.convolution import CausalFilter


def _root_series(length: int) -> Floats:
    """The first column of the square root of the running-sum matrix."""
    return np.concatenate([[1.0], np.cumprod(1 - 0.5 / np.arange(1, length))])[:length]


def root_norm(length: int) -> float:
    """That column's squared norm. Past a million terms, c_k^2 = 1 / (pi (k + 1/4)) to 1e-13."""
    head = min(length, 1 << 20)
    tail = np.log((length - 0.25) / (head - 0.25)) / np.pi
    return float(np.square(_root_series(head)).sum() + tail)


def toeplitz_premix(rounds: int, padded: bool) -> CausalFilter:
    """Of each round's two normal vectors, the first is filtered and the second pads."""
    series = _root_series(rounds - 1)
    reached = np.concatenate([[0.0], np.cumsum(series**2)])
    return CausalFilter(series, np.sqrt(max(1.0, reached[-1]) - reached) * padded)


class Toeplitz(Aggregator):
    """Fichtenberger, Henzinger and Upadhyay (2023).

    The sums are A x = C (C x + noise), for the square root C of A. One loss moves C x by a column
    of C, and the first is the longest.
    """

    name = "toeplitz"
    summary = "the Toeplitz square root; needs delta, and memory linear in the rounds"
    laws, restarts, most_cells = ("gaussian",), False, 1 << 25
    premix = staticmethod(toeplitz_premix)

    def calibrate(self, sums: int, law: Law, paying: Paying) -> NoisePlan:
        norm = root_norm(sums)
        return replace(paying(norm), variance=norm)
