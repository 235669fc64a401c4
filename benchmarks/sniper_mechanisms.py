"""The 20 mechanisms of DP-Sniper's benchmark (Bichsel et al., 2021), with its published bounds.

Each takes `size` and returns that many outputs. They work with trials on the last axis, which is
the faster way round for NumPy.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

BLOOM_BITS = {0: [0, 11, 18], 1: [3, 10, 13], 2: [7, 10, 11, 19]}


def laplace_noise(rng, scale, shape):
    """The difference of two exponentials, which NumPy draws faster than one Laplace."""
    return scale * (rng.standard_exponential(shape) - rng.standard_exponential(shape))


def noisy(data, rng, size, scale, one_sided=False):
    shape = (len(data), size)
    noise = rng.exponential(scale, shape) if one_sided else laplace_noise(rng, scale, shape)
    return (noise + np.asarray(data)[:, None]).T


def truncated_geometric(data, rng, size):
    noise = rng.geometric(1 / 9, size) - rng.geometric(1 / 9, size)
    return np.clip(data[0] + noise, 0, 5)


def noisy_argmax(data, rng, size, one_sided):
    return noisy(data, rng, size, 20, one_sided).argmax(axis=1)


def noisy_max(data, rng, size, one_sided):
    return noisy(data, rng, size, 20, one_sided).max(axis=1)


def sparse_vector(data, rng, size, threshold_scale, query_scale, threshold, most_hits):
    """The noisy queries, which of them hit, and which come after the last hit allowed."""
    level = threshold + laplace_noise(rng, threshold_scale, size)
    queries = noisy(data, rng, size, query_scale).T if query_scale else np.asarray(data)[:, None]
    hit = queries >= level
    stopped = np.zeros_like(hit)
    hits = np.zeros(size, np.int8)
    for index in range(len(data)):
        stopped[index] = hits >= most_hits
        hits += hit[index]
    return queries, hit, stopped


def svt_flags(data, rng, size, settings):
    _, hit, stopped = sparse_vector(data, rng, size, *settings)
    return ((hit & ~stopped).astype(np.int8) - stopped).T


def svt_values(data, rng, size, settings):
    queries, hit, stopped = sparse_vector(data, rng, size, *settings)
    return np.where(stopped, -2000, np.where(hit, queries, -1000)).T


def svt34_parallel(data, rng, size):
    values = svt_values(data, rng, size, (20, 40, 1, 2))
    return np.vstack([values.T, svt_flags(data, rng, size, (40, 40 / 3, 1, 2)).T]).T


def numerical_svt(data, rng, size):
    _, hit, stopped = sparse_vector(data, rng, size, 30, 120, 1, 2)
    return np.where(stopped, -1000, np.where(hit, noisy(data, rng, size, 60).T, 0)).T


def rappor(data, rng, size, chance):
    chances = np.full((20, 1), 1 - chance)
    chances[BLOOM_BITS[int(data[0])]] = chance
    return (rng.random((20, size)) < chances).T


def laplace_parallel(data, rng, size):
    return noisy(np.repeat(data, 20), rng, size, 200)


def prefix_sum(data, rng, size):
    return noisy(data, rng, size, 10).T.cumsum(axis=0).T


@dataclass(frozen=True)
class Row:
    name: str
    mechanism: Callable
    length: int  # of the all-ones input that the search starts from
    relation: str
    epsilon: str  # the truth; "~" marks the most over the pairs that DP-Sniper tries
    sniper: float
    statdp: float | None


def _flags(*settings):
    return partial(svt_flags, settings=settings)


NEVER = 127  # more hits than there are queries

# SVT2 redraws its threshold after a hit, but it stops at the first, so the redraw is never used.
# fmt: off
ROWS = [
    Row("Laplace", partial(noisy, scale=10), 1, "l1", "0.1", 0.0976, 0.0998),
    Row("TruncatedGeometric", truncated_geometric, 1, "l1", "0.1178", 0.1156, 0.1169),
    Row("NoisyHist1", partial(noisy, scale=10), 5, "l1", "0.1", 0.0978, 0.0994),
    Row("NoisyHist2", partial(noisy, scale=0.1), 5, "l1", "10", 4.602, 9.717),
    Row("ReportNoisyMax1", partial(noisy_argmax, one_sided=False), 5, "linf", "~0.0946", 0.0925, 0.0921),  # noqa: E501
    Row("ReportNoisyMax2", partial(noisy_argmax, one_sided=True), 5, "linf", "0.1", 0.0979, 0.0997),
    Row("ReportNoisyMax3", partial(noisy_max, one_sided=False), 5, "linf", "0.25", 0.2488, 0.1991),
    Row("ReportNoisyMax4", partial(noisy_max, one_sided=True), 5, "linf", "inf", 0.3534, 0.1988),
    Row("SVT1", _flags(20, 40, 0.5, 1), 10, "linf", "~0.0885", 0.0858, 0.0298),
    Row("SVT2", _flags(20, 40, 1, 1), 10, "linf", "~0.0882", 0.0859, 0.0407),
    Row("SVT3", partial(svt_values, settings=(20, 20, 1, 1)), 10, "linf", "0.5", 0.1822, 0.1793),
    Row("SVT4", _flags(40, 40 / 3, 1, 1), 10, "linf", "~0.1725", 0.1696, 0.1719),
    Row("SVT5", _flags(20, 0, 1, NEVER), 10, "linf", "inf", 1.761, 14.31),
    Row("SVT6", _flags(20, 20, 1, NEVER), 10, "linf", "~0.42", 0.2720, 0.3220),
    Row("RAPPOR", partial(rappor, chance=0.5125), 1, "l1", "~0.3001", 0.2930, 0.2416),
    Row("OneTimeRAPPOR", partial(rappor, chance=0.525), 1, "l1", "~0.6005", 0.5999, 0.4706),
    Row("LaplaceParallel", laplace_parallel, 1, "l1", "0.1", 0.0350, 0.0135),
    Row("SVT34Parallel", svt34_parallel, 10, "linf", "<=0.575", 0.2616, 0.1963),
    Row("PrefixSum", prefix_sum, 10, "linf", "1", 0.5774, 0.3516),
    Row("NumericalSVT", numerical_svt, 10, "linf", "<=0.1", 0.0345, None),
]
# fmt: on
