"""Bandit feedback: the reduction of Agarwal and Singh (2017), around EXP3, EXP2 and SCRiBLe.

The inner learner sees each loss once, with Laplace noise, so all that it does is post-processing.
"""

import math
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

import numpy as np

from dpverify.learners import domains, faults
from dpverify.learners.aggregators.base import NoisePlan, independent
from dpverify.learners.algorithm import Algorithm, Calibration, Fault, Spec
from dpverify.learners.domains import Domain
from dpverify.learners.faults import divided, harming_regret, parts
from dpverify.options import rules
from dpverify_audits.arrays import Floats
from dpverify_kernels import faults as faulty
from dpverify_kernels.block import Stage
from dpverify_kernels.learners import exp2, exp3, reduction, scrible
from dpverify_kernels.random import noise as samplers

Form: TypeAlias = Literal["scalar", "vector"]
_BEST_BATCH = 1.63  # times 1 / epsilon, this minimises EXP3's bound


@dataclass(frozen=True)
class Channel:
    noise: NoisePlan
    forward: Stage
    hold: int
    steps: int  # values forwarded
    size: float  # the scale of a Laplace draw that dominates the noise on each


def batch_size(batch: int | str | None, epsilon: float) -> int:
    if batch == "auto":
        return max(1, round(_BEST_BATCH / epsilon))
    return int(batch or 1)


def noisy_channel(spec: Spec, domain: Domain, swing: float) -> Channel:
    """`swing` is the most by which two losses can differ on one play.

    Vector noise is covered by the play's largest coordinate alone, so it needs the losses' l1
    diameter; on arms, where the play is one-hot, the two forms coincide.
    """
    hold = min(spec.rounds, batch_size(spec.batch, spec.epsilon))
    steps = -(-spec.rounds // hold)
    if rules.one_of("bandit noise", spec.noise or "scalar", get_args(Form)) == "scalar":
        noise = independent("laplace", 1, swing, 1, spec.epsilon, 0)
        return Channel(noise, reduction.scalar_noise, hold, steps, noise.scale / hold)
    diameter = swing if domain.weights else domain.losses.diameter(1)
    noise = independent("laplace", spec.dim, diameter, 1, spec.epsilon, 0)
    return Channel(noise, reduction.vector_noise, hold, steps, noise.scale * domain.radius / hold)


class Exp3(Algorithm):
    """Exploration keeps eta / chance * lam at most 1/2, so unbounded noise is harmless."""

    name, summary = "exp3", "multi-armed bandits: losses in [0, 1]"
    options = ("noise", "batch", "restarts", "eta", "gamma")
    secure = private_channel = True
    faults = (
        faults.HALF, faults.THIN, faults.DEVIATION,
        Fault("late-noise", "noise is added after importance weighting",
              parts(forward=faulty.noise_after_weighting)),
        Fault("batch-sum", "a batch's sum is forwarded with the noise meant for its mean",
              divided(lambda made, spec: made.hold), {"batch": 4}),
        harming_regret("clipped-feedback", "the noisy loss is clipped to [0, 1]",
                       parts(forward=faulty.clipped_feedback),
                       losses="uneven", rounds=1 << 21, epsilon=1.0),
        harming_regret("unweighted", "feedback is not divided by the arm's chance",
                       parts(learn=faulty.unweighted_estimate),
                       losses="arms", rounds=1 << 16, epsilon=1.0),
    )  # fmt: skip

    def calibrate(self, spec: Spec) -> Calibration:
        domain, n = domains.simplex(spec.dim), spec.dim
        channel = noisy_channel(spec, domain, 1.0)
        lam = channel.size
        moment = n * (0.5 + 2 * lam + 4 * lam**2 / 3)
        eta = math.sqrt(math.log(n) / (moment * channel.steps))
        bound = 2 * channel.hold * math.log(n) / eta
        return Calibration(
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


def _finite(spec: Spec) -> Calibration:
    domain, actions = domains.action_set(spec.dim, spec.actions)
    channel, (count, n) = noisy_channel(spec, domain, 2 * domain.radius), actions.shape
    lam, (weights, leverage) = channel.size, _design(actions)
    moment = n * (1 + 2 * lam**2) + 4 * leverage * (1 + lam)
    eta = math.sqrt(math.log(count) / (moment * channel.steps))
    constants = (eta, min(1.0, 2 * eta * leverage * (1 + lam)))
    return Calibration(
        domain, channel.noise, exp2.predict, constants, 2 * channel.hold * math.log(count) / eta, 1,
        memory=n + count, work=2 + count + n * n + n, coins=1, hold=channel.hold,
        table=np.column_stack([actions, weights]), forward=channel.forward, learn=exp2.learn,
    )  # fmt: skip


def _barrier(spec: Spec) -> Calibration:
    """SCRiBLe. The bound conditions on all noise staying within 2 lam ln T."""
    rules.unused("SCRiBLe", gamma=spec.gamma)
    name = rules.one_of("geometry for bandit-linear", spec.geometry, ("ball", "cube"))
    domain, n = domains.find(name, spec.dim), spec.dim
    channel = noisy_channel(spec, domain, 2.0)
    lam, steps, logarithm = channel.size, channel.steps, math.log(max(2, channel.steps))
    barrier, moment = (1 if name == "ball" else n) * logarithm, n * n * (1 + 2 * lam**2)
    eta = min(math.sqrt(barrier / (moment * steps)), 1 / (2 * n * (1 + 2 * lam * logarithm)))
    bound = channel.hold * (barrier / eta + eta * moment * steps + 3)
    predict = scrible.predict_ball if name == "ball" else scrible.predict_cube
    return Calibration(
        domain, channel.noise, predict, (eta,), bound, 1, memory=2 * n, work=5, coins=n,
        draw_coins=samplers.gaussian, hold=channel.hold, forward=channel.forward,
        learn=scrible.learn,
    )  # fmt: skip


class LinearBandit(Algorithm):
    """EXP2 on finitely many actions, or SCRiBLe if a geometry is named."""

    name = "bandit-linear"
    summary = "linear bandits: EXP2 on a set of actions, SCRiBLe on the ball or cube"
    options = (*Exp3.options, "geometry", "actions")
    secure = private_channel = True
    faults = (
        faults.HALF, faults.THIN, faults.RADIUS,
        Fault("unit-vector-noise", "the poster's Lap(1/epsilon) on the ball",
              divided(lambda made, spec: made.noise.diameter),
              {"geometry": "ball", "noise": "vector"}),
        harming_regret("swapped-roots", "SCRiBLe's estimate uses H^(-1/2) for H^(1/2)",
                       parts(learn=faulty.swapped_scrible),
                       losses="gap", rounds=1 << 20, epsilon=10.0, geometry="cube"),
    )  # fmt: skip

    def calibrate(self, spec: Spec) -> Calibration:
        if spec.geometry is None:
            return _finite(spec)
        rules.unused("bandit-linear on the ball or cube", actions=spec.actions)
        return _barrier(spec)
