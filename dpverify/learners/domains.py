"""Decision sets, each with its regulariser and its losses."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, get_args

import numpy as np

from dpverify.learners.aggregators.base import NoisePlan
from dpverify.learners.geometry import leader, least_loss
from dpverify.options import rules
from dpverify.options.geometry import Geometry
from dpverify.options.shared import GeometryName
from dpverify_audits.arrays import Floats
from dpverify_audits.errors import InputError
from dpverify_audits.neighbours.losssets import LossSet, as_numbers
from dpverify_kernels.block import Stage
from dpverify_kernels.learners import leaders

NAMES = get_args(GeometryName)
MOST_ACTION_DIM = 256
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Domain:
    losses: LossSet
    centre: Floats  # uniform play
    least_loss: Callable[[Floats], Floats]  # the best fixed decision's, for each row of totals
    radius: float  # Euclidean
    spread: float  # the range of the 1-strongly convex regulariser
    lipschitz: float  # the losses' dual norm, once centred
    predict: Stage
    parameter: float = 0.0
    argmin: Callable[[Floats], Floats] | None = None  # applied in Python, after the kernel
    weights: bool = False  # decisions are weights that sum to 1
    whole_simplex: bool = False  # any such weights, so that entropy makes their log-odds linear
    holds_all: Callable[[Floats], bool] = lambda plays: False  # a quick test, which may miss

    @property
    def dim(self) -> int:
        return self.losses.dim

    def rate(self, rounds: int) -> float:
        return math.sqrt(2 * self.spread / rounds) / self.lipschitz

    def plain_bound(self, rounds: int) -> float:
        """The regret bound without noise."""
        return self.lipschitz * math.sqrt(2 * self.spread * rounds)

    @cached_property
    def _box(self) -> tuple[Floats, Floats]:
        """Each coordinate's least and greatest value. In a large named set they are all alike."""
        count = self.dim if self.argmin or self.dim <= MOST_ACTION_DIM else 1
        axes = (np.eye(1, self.dim, index) for index in range(count))
        ends = np.array([self.least_loss(np.vstack([axis, -axis])) for axis in axes])
        return ends[:, 0], -ends[:, 1]

    def holds(self, plays: Floats, slack: float = 1e-5) -> Any:
        """False for each row that some linear loss shows to lie outside the decision set."""
        if plays.size and self.holds_all(plays):
            return np.ones(len(plays), bool)
        (low, high), norm = self._box, self.losses.norm or 2
        sums = np.outer([1, -1], np.ones(self.dim))
        inside = ((low - slack <= plays) & (plays <= high + slack)).all(axis=1)
        inside &= (plays @ sums.T >= self.least_loss(sums) - slack).all(axis=1)
        if self.argmin:  # a solver for every row would be too slow
            return inside & (np.linalg.norm(plays, axis=1) <= self.radius + slack)
        with np.errstate(all="ignore"):
            inward = -np.sign(plays) * np.abs(plays) ** (1 / (norm - 1) if norm > 1 else 0)
            return inside & ((plays * inward).sum(axis=1) >= self.least_loss(inward) - slack)

    def noise_bound(self, noise: NoisePlan) -> float:
        """A bound on E max <Z, x>, which is all that padded noise Z adds to the regret."""
        if self.losses.norm is not None:
            return self.radius * noise.deviation * math.sqrt(self.dim)
        heavy_tail = noise.scale * math.log(self.dim) if noise.law == "laplace" else 0.0
        return noise.deviation * math.sqrt(2 * math.log(self.dim)) + heavy_tail


def _dual_loss(norm: float, totals: Floats) -> Floats:
    return np.asarray(-np.linalg.norm(totals, norm, axis=1))


def _capped_loss(cap: float, totals: Floats) -> Floats:
    return np.asarray(np.sort(totals) @ (1 - cap * np.arange(totals.shape[1])).clip(0, cap))


def _are_weights(cap: float, plays: Floats) -> bool:
    errors = np.abs(plays @ np.ones(plays.shape[1]) - 1)
    return bool(plays.min() >= 0 and plays.max() <= cap + _ROUNDING and errors.max() <= _ROUNDING)


def _are_in_ball(p: float, plays: Floats) -> bool:
    sizes = np.abs(plays) if p == math.inf else np.abs(plays) ** p @ np.ones(plays.shape[1])
    return bool(sizes.max() <= 1 + _ROUNDING)


def simplex(dim: int) -> Domain:
    if dim < 2:
        raise InputError("experts and arms need a dim of 2 or more")
    least, centre = partial(_capped_loss, 1.0), np.full(dim, 1 / dim)
    domain = Domain(LossSet(dim), centre, least, 1.0, math.log(dim), 0.5, leaders.hedge)
    return replace(domain, weights=True, whole_simplex=True, holds_all=partial(_are_weights, 1.0))


def ball(dim: int) -> Domain:
    least = partial(_dual_loss, 2)
    domain = Domain(LossSet(dim, 2), np.zeros(dim), least, 1.0, 0.5, 1.0, leaders.sphere)
    return replace(domain, holds_all=partial(_are_in_ball, 2))


def cube(dim: int) -> Domain:
    least, radius = partial(_dual_loss, 1), math.sqrt(dim)
    domain = Domain(LossSet(dim, 1), np.zeros(dim), least, radius, dim / 2, 1.0, leaders.cube)
    return replace(domain, holds_all=partial(_are_in_ball, math.inf))


def p_ball(dim: int, p: float = 1.5) -> Domain:
    if not 1.05 <= p <= 2:
        raise InputError(f"p-ball takes a p from 1.05 to 2, as in p-ball:1.5; got {p:g}")
    q = p / (p - 1)
    return replace(
        ball(dim), losses=LossSet(dim, q), least_loss=partial(_dual_loss, q),
        spread=1 / (2 * (p - 1)), predict=leaders.p_ball, parameter=p,
        holds_all=partial(_are_in_ball, p),
    )  # fmt: skip


def capped_simplex(dim: int, cap: float | None = None) -> Domain:
    cap = min(1.0, 2 / dim) if cap is None else cap
    if not (cap <= 1 and cap * dim > 1 + 1e-9):
        raise InputError(f"the cap must be above 1/dim = {1 / dim:g} and at most 1; got {cap:g}")
    return replace(
        simplex(dim), whole_simplex=False, least_loss=partial(_capped_loss, cap),
        spread=math.log(dim * cap), predict=leaders.capped_simplex, parameter=cap,
        holds_all=partial(_are_weights, cap),
    )  # fmt: skip


def action_set(dim: int, actions: object) -> tuple[Domain, Floats]:
    """Finitely many actions in the unit ball; by default the axes and their opposites."""
    if dim > MOST_ACTION_DIM:
        raise InputError(
            f"EXP2 solves a dim x dim system every round, and takes a dim of at most "
            f"{MOST_ACTION_DIM}; for more, use the geometry ball or cube"
        )
    table = np.vstack([np.eye(dim), -np.eye(dim)]) if actions is None else actions
    table = as_numbers("actions", table, 2)
    if table.shape[1] != dim or len(table) < 2 or not LossSet(dim, 2).holds(table).all():
        raise InputError(f"actions must be 2 or more rows of {dim} numbers, each of norm at most 1")
    if np.linalg.matrix_rank(table, tol=1e-6) < dim:
        raise InputError(f"the actions must span all {dim} dimensions; drop the unused ones")
    domain = replace(
        ball(dim), centre=table.mean(axis=0), holds_all=lambda plays: False,
        least_loss=lambda totals: (totals @ table.T).min(axis=1),
        radius=float(np.linalg.norm(table, axis=1).max()),
    )  # fmt: skip
    return domain, table


def find(geometry: str | Geometry, dim: int) -> Domain:
    """The domain of a `Geometry`, or of a name such as `ball` or `p-ball:1.5`."""
    if isinstance(geometry, Geometry):
        losses = LossSet(dim, geometry.loss_norm, geometry.loss_diameter / 2)
        argmin = partial(leader, geometry)
        return Domain(
            losses, argmin(np.zeros(dim)), partial(least_loss, geometry), geometry.radius,
            geometry.spread, losses.radius, leaders.sums, argmin=argmin,
        )  # fmt: skip
    name, _, number = str(geometry).partition(":")
    rules.one_of("geometry", name, NAMES)
    if not number:
        plain: list[Callable[[int], Domain]] = [simplex, ball, cube, p_ball, capped_simplex]
        return plain[NAMES.index(name)](dim)
    try:
        build, value = (p_ball, capped_simplex)[NAMES[3:].index(name)], float(number)
    except ValueError:
        raise InputError(
            f"cannot read {geometry!r}; write p-ball:1.5 or capped-simplex:0.25"
        ) from None
    return build(dim, value)
