"""The numbers behind Toeplitz noise: the exact square root, and its constant-memory fit."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from dpverify.audits.arrays import Floats

_DIRECT_ROUNDS = 2048  # up to here a matrix product is quick, and exactly causal


def _root_series(length: int) -> Floats:
    """The first column of the square root of the running-sum matrix."""
    return np.concatenate([[1.0], np.cumprod(1 - 0.5 / np.arange(1, length))])[:length]


def root_norm(length: int) -> float:
    """That column's squared norm. Past a million terms, c_k^2 = 1 / (pi (k + 1/4)) to 1e-13."""
    head = min(length, 1 << 20)
    tail = np.log((length - 0.25) / (head - 0.25)) / np.pi
    return float(np.square(_root_series(head)).sum() + tail)


def toeplitz_noise(draws: Floats, padded: bool) -> Floats:
    """Turn two normal vectors a round into each round's noise: one correlated, one to pad."""
    rounds = len(draws) // 2
    series = _root_series(rounds - 1)
    noise = np.zeros((rounds, draws[0].size))
    correlated = draws[2::2].reshape(rounds - 1, noise.shape[1])
    if rounds <= _DIRECT_ROUNDS:
        from scipy.linalg import toeplitz

        noise[1:] = np.tril(toeplitz(series)) @ correlated
    else:
        from scipy.signal import fftconvolve

        for column in range(0, noise.shape[1], 8):  # a few at a time, to bound the scratch memory
            part = correlated[:, column : column + 8]
            noise[1:, column : column + 8] = fftconvolve(part, series[:, None], axes=0)[
                : rounds - 1
            ]
    if padded:
        reached = np.concatenate([[0.0], np.cumsum(series**2)])
        noise += np.sqrt(max(1.0, reached[-1]) - reached)[:, None] * draws[1::2].reshape(
            noise.shape
        )
    return noise.reshape(rounds, *draws.shape[1:])


@dataclass(frozen=True)
class Buffers:
    """c_0 = 1 and c_k = sum of gain * decay^(k - 1). Any such series is private."""

    gains: tuple[float, ...]
    decays: tuple[float, ...]
    norm: float  # |c|^2, the squared sensitivity
    variance: float  # of the last running sum, for unit draws


def _squared_sum(weights: Floats, gaps: Floats, length: int) -> float:
    """The sum over k < length of (sum of weight * (1 - gap)^k)^2."""
    joint = gaps[:, None] + gaps - np.outer(gaps, gaps)
    sums = np.full_like(joint, length)
    np.divide(1 - (1 - joint) ** length, joint, out=sums, where=joint != 0)
    return float(weights @ sums @ weights)


def _buffers(gains: Floats, gaps: Floats, length: int) -> Buffers:
    # The inverse filter is again a sum of geometric series, whose gaps are these eigenvalues.
    roots = np.sqrt(gains)
    inverse_gaps, vectors = np.linalg.eigh(np.diag(gaps) + np.outer(roots, roots))
    parts = (roots @ vectors) ** 2 / inverse_gaps
    variance = _squared_sum(np.append(parts, 1 - parts.sum()), np.append(inverse_gaps, 0), length)
    norm = 1 + _squared_sum(gains, gaps, length - 1)
    return Buffers(tuple(gains), tuple(1 - gaps), norm, variance)


@lru_cache(maxsize=64)
def fit_buffers(length: int) -> Buffers:
    """Choose the buffers that minimise the largest variance of `length` running sums."""
    from scipy.optimize import minimize

    count = 4 if length <= 1 << 17 else 6
    gaps = np.geomspace(0.5, 0.5 / max(length, 16), count)
    start = np.log(np.concatenate([0.4 * np.sqrt(gaps), gaps]))

    def build(logs: Floats) -> Buffers:
        return _buffers(np.exp(logs[:count]), np.exp(logs[count:]), length)

    def cost(logs: Floats) -> float:
        fitted = build(logs)
        return float(np.log(fitted.norm * fitted.variance))

    floor = max(np.log(0.01 / max(length, 16)), -32.0)
    limits = [(floor, np.log(0.4))] * count + [(floor, np.log(0.8))] * count
    found = minimize(cost, start.clip(floor), bounds=limits, options={"eps": 1e-4, "maxiter": 60})
    return build(found.x)
