"""Decision sets in plain NumPy. Points lie along the last axis."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.linalg import norm
from scipy.special import softmax

import dpverify

SLACK = 1e-9
BOX = np.array([0.5, 1.0, 0.25])  # the half-widths of the custom geometries' set
_BOX = {"spread": BOX @ BOX / 2, "radius": norm(BOX), "loss_diameter": 3.0, "loss_norm": 2}
BOX_BY_ARGMIN = dpverify.Geometry(argmin=lambda v: np.clip(-v, -BOX, BOX), **_BOX)
BOX_BY_REGULARISER = dpverify.Geometry(
    regulariser=lambda x: x @ x / 2, bounds=[(-side, side) for side in BOX], **_BOX
)


@dataclass
class Set:
    dim: int
    argmin: Callable  # of <x, v> + R(x)
    holds: Callable
    best: Callable  # the least <x, totals>
    spread: float
    radius: float = 1.0
    loss_norm: float | None = 2  # None stands for [0, 1]^N
    loss_radius: float = 1.0

    @property
    def gradient(self):
        return 0.5 if self.loss_norm is None else self.loss_radius

    def diameter(self, p):
        """A norm ball's farthest points lie on an axis or on the diagonal."""
        ones = np.ones(self.dim)
        if self.loss_norm is None:
            return norm(ones, p)
        return 2 * self.loss_radius * max(1, norm(ones, p) / norm(ones, self.loss_norm))

    def losses(self, rounds, rng):
        """Random losses with a drift, many of them on the set's boundary."""
        raw = rng.normal(np.linspace(-0.5, 0.5, self.dim), 1, (rounds, self.dim))
        return self.onto(raw)

    def onto(self, raw):
        if self.loss_norm is None:
            return np.clip(raw + 0.5, 0, 1)
        sizes = norm(raw, self.loss_norm, axis=-1, keepdims=True)
        return self.loss_radius * raw / np.maximum(1, sizes)


def project(v, radius=1.0):
    return v / np.maximum(1, norm(v, axis=-1, keepdims=True) / radius)


def _within(p):
    return lambda x: norm(x, p, axis=-1) <= 1 + SLACK


def _simplex(dim, cap):
    def argmin(v):
        """Weights are min(cap, exp(level - v)); bisect for the level at which they sum to 1."""
        if cap == 1:
            return softmax(-v, axis=-1)
        low, high = v.min(-1, keepdims=True) - dim, v.max(-1, keepdims=True)
        for _ in range(70):
            level = (low + high) / 2
            weights = np.exp(np.minimum(math.log(cap), level - v))
            over = weights.sum(-1, keepdims=True) > 1
            low, high = np.where(over, low, level), np.where(over, level, high)
        return weights

    def holds(x):
        return (abs(x.sum(-1) - 1) < SLACK) & (x.min(-1) >= 0) & (x.max(-1) <= cap + SLACK)

    def best(totals):
        left, loss = 1.0, 0.0
        for total in sorted(totals):
            loss, left = loss + min(cap, left) * total, left - min(cap, left)
        return loss

    return Set(dim, argmin, holds, best, math.log(dim * cap), loss_norm=None)


def _p_ball(dim, p):
    q = p / (p - 1)

    def argmin(v):
        """Holder's equality case gives the direction; the length is a clipped parabola's."""
        size = norm(v, q, axis=-1, keepdims=True)
        direction = -np.sign(v) * (abs(v) / np.maximum(size, 1e-300)) ** (q - 1)
        return direction * np.minimum(1, (p - 1) * size)

    return Set(dim, argmin, _within(p), lambda v: -norm(v, q), 1 / (2 * (p - 1)), loss_norm=q)


def actions(table):
    def holds(x):
        return (abs(x[..., None, :] - table).max(-1) < SLACK).any(-1)

    return Set(
        table.shape[1], None, holds, lambda v: (table @ v).min(), 0, max(norm(table, axis=1))
    )


def find(geometry, dim):
    if isinstance(geometry, dpverify.Geometry):
        return Set(
            dim, lambda v: np.clip(-v, -BOX, BOX), lambda x: (abs(x) <= BOX + SLACK).all(-1),
            lambda v: -abs(v) @ BOX, BOX @ BOX / 2, norm(BOX), loss_radius=1.5,
        )  # fmt: skip
    name, _, number = geometry.partition(":")
    if name == "simplex":
        return _simplex(dim, 1)
    if name == "capped-simplex":
        return _simplex(dim, float(number or min(1, 2 / dim)))
    if name == "p-ball":
        return _p_ball(dim, float(number or 1.5))
    if name == "ball":
        return Set(dim, lambda v: project(-v), _within(2), lambda v: -norm(v), 0.5)
    assert name == "cube"
    return Set(
        dim, lambda v: np.clip(-v, -1, 1), _within(np.inf), lambda v: -norm(v, 1), dim / 2,
        math.sqrt(dim), loss_norm=1,
    )  # fmt: skip
