"""Bandit feedback: the reduction, around EXP3, EXP2 and SCRiBLe, each tuned for its noise."""

import math
from dataclasses import dataclass

import numpy as np

from dpverify import checks
from dpverify.audits.arrays import Floats
from dpverify.kernels import noise as samplers
from dpverify.kernels.block import Stage
from dpverify.kernels.learners import exp2, exp3, reduction, scrible
from dpverify.learning import domains
from dpverify.learning.aggregation import Noise, independent
from dpverify.learning.domains import Domain
from dpverify.learning.recipe import Recipe, Spec

FORMS = ("scalar", "vector")
_BEST_BATCH = 1.63  # times 1 / epsilon, this minimises EXP3's bound


@dataclass(frozen=True)
class _Channel:
    noise: Noise
    forward: Stage
    hold: int
    steps: int  # values forwarded
    size: float  # the scale of a Laplace draw that dominates the noise on each


def batch_size(batch: int | str | None, epsilon: float) -> int:
    if batch == "auto":
        return max(1, round(_BEST_BATCH / epsilon))
    return 1 if batch is None else checks.whole("batch, unless it is 'auto',", batch)


def _channel(spec: Spec, domain: Domain, swing: float) -> _Channel:
    """`swing` is the most by which two losses can differ on one play.

    Vector noise is covered by the play's largest coordinate alone, so it needs the losses' l1
    diameter; on arms, where the play is one-hot, the two forms coincide.
    """
    hold = min(spec.rounds, batch_size(spec.batch, spec.epsilon))
    steps = -(-spec.rounds // hold)
    if checks.one_of("bandit noise", spec.noise or "scalar", FORMS) == "scalar":
        noise = independent("laplace", 1, swing, 1, spec.epsilon, 0)
        return _Channel(noise, reduction.scalar_noise, hold, steps, noise.scale / hold)
    diameter = swing if domain.name == "simplex" else domain.losses.diameter(1)
    noise = independent("laplace", spec.dim, diameter, 1, spec.epsilon, 0)
    return _Channel(noise, reduction.vector_noise, hold, steps, noise.scale * domain.radius / hold)


def arms(spec: Spec) -> Recipe:
    """EXP3. Exploration keeps eta / chance * lam at most 1/2, so unbounded noise is harmless."""
    domain, n = domains.simplex(spec.dim), spec.dim
    channel = _channel(spec, domain, 1.0)
    lam = channel.size
    moment = n * (0.5 + 2 * lam + 4 * lam**2 / 3)
    eta = math.sqrt(math.log(n) / (moment * channel.steps))
    bound = 2 * channel.hold * math.log(n) / eta
    return Recipe(
        domain, channel.noise, exp3.predict, (eta, min(1.0, 2 * eta * n * lam)), bound, 1,
        memory=n + 1, work=2 + n, coins=1, hold=channel.hold, forward=channel.forward,
        learn=exp3.learn,
    )  # fmt: skip


def _design(actions: Floats) -> tuple[Floats, float]:
    """Kiefer and Wolfowitz's exploration weights, to within 1%, and the largest leverage."""
    count, dim = actions.shape
    weights = np.full(count, 1 / count)
    while True:
        moment = actions.T @ (weights[:, None] * actions)
        leverage = (actions * np.linalg.solve(moment, actions.T).T).sum(axis=1)
        if leverage.max() <= 1.01 * dim:
            return weights, float(leverage.max())
        weights = weights * leverage / (weights @ leverage)


def _finite(spec: Spec) -> Recipe:
    domain, actions = domains.action_set(spec.dim, spec.actions)
    channel, (count, n) = _channel(spec, domain, 2 * domain.radius), actions.shape
    lam, (weights, leverage) = channel.size, _design(actions)
    moment = n * (1 + 2 * lam**2) + 4 * leverage * (1 + lam)
    eta = math.sqrt(math.log(count) / (moment * channel.steps))
    constants = (eta, min(1.0, 2 * eta * leverage * (1 + lam)))
    return Recipe(
        domain, channel.noise, exp2.predict, constants, 2 * channel.hold * math.log(count) / eta, 1,
        memory=n + count, work=2 + count + n * n + n, coins=1, hold=channel.hold,
        table=np.column_stack([actions, weights]), forward=channel.forward, learn=exp2.learn,
    )  # fmt: skip


def _barrier(spec: Spec) -> Recipe:
    """SCRiBLe. The bound conditions on all noise staying within 2 lam ln T."""
    name = checks.one_of("geometry for bandit-linear", spec.geometry, ("ball", "cube"))
    domain, n = domains.find(name, spec.dim), spec.dim
    channel = _channel(spec, domain, 2.0)
    lam, steps, logarithm = channel.size, channel.steps, math.log(max(2, channel.steps))
    barrier, moment = (1 if name == "ball" else n) * logarithm, n * n * (1 + 2 * lam**2)
    eta = min(math.sqrt(barrier / (moment * steps)), 1 / (2 * n * (1 + 2 * lam * logarithm)))
    bound = channel.hold * (barrier / eta + eta * moment * steps + 3)
    predict = scrible.predict_ball if name == "ball" else scrible.predict_cube
    return Recipe(
        domain, channel.noise, predict, (eta,), bound, 1, memory=2 * n, work=5, coins=n,
        toss=samplers.gaussian, hold=channel.hold, forward=channel.forward, learn=scrible.learn,
    )  # fmt: skip


def linear(spec: Spec) -> Recipe:
    """EXP2 on finitely many actions, or SCRiBLe if a geometry is named."""
    if spec.geometry is None:
        return _finite(spec)
    checks.unused("bandit-linear on the ball or cube", actions=spec.actions)
    return _barrier(spec)
