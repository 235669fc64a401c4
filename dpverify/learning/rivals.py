"""The paper's "previous best" column. These are our versions, for linear losses."""

import math
from dataclasses import replace

from dpverify import checks
from dpverify.kernels import noise as samplers
from dpverify.kernels.learners import rivals, sampled
from dpverify.learning import domains
from dpverify.learning.aggregation import Noise, aggregate, independent, silence
from dpverify.learning.domains import Domain
from dpverify.learning.losssets import LossSet
from dpverify.learning.recipe import Recipe, Spec


def dr14(spec: Spec) -> Recipe:
    """Each draw is 2 eta-DP and, having bounded range, eta^2 / 2-zCDP; the rounds compose."""
    domain, rounds = domains.simplex(spec.dim), spec.rounds
    eta = spec.epsilon / (2 * max(1, rounds - 1))
    if spec.delta > 0:
        tail = math.log(1 / spec.delta)
        eta = max(eta, math.sqrt(2 / rounds) * (math.sqrt(tail + spec.epsilon) - math.sqrt(tail)))
    eta = min(eta, domain.rate(rounds))
    bound = math.log(spec.dim) / eta + eta * rounds / 8
    return Recipe(domain, silence(0), sampled.dr14, (eta,), bound, 0, coins=1)


def _approximate_leader(
    domain: Domain, noise: Noise, rounds: int, gradient: float
) -> tuple[float, float]:
    """1 / H, for the added curvature H that balances its bias against the noise; and the bound."""
    width, logarithm, r = domain.noise_bound(noise), 1 + math.log(rounds), domain.radius
    curvature = math.sqrt((gradient**2 + 2 * width) * logarithm / rounds) / r
    stability = ((gradient + curvature * r) ** 2 / 2 + width) * logarithm / curvature
    return 1 / curvature, curvature * rounds * r * r / 2 + stability


def _tree(spec: Spec, domain: Domain, summands: LossSet) -> Noise:
    return aggregate(
        spec.aggregator or "tree", spec.noise, spec.rounds, summands, spec.epsilon, spec.delta,
        domain.noise_bound, default="l2",
    )  # fmt: skip


def st13(spec: Spec) -> Recipe:
    name = checks.one_of("geometry for st13", spec.geometry or "ball", ("ball", "cube"))
    domain = domains.find(name, spec.dim)
    noise = _tree(spec, domain, domain.losses)
    rate, bound = _approximate_leader(domain, noise, spec.rounds, 1.0)
    predict = rivals.st13_ball if name == "ball" else rivals.st13_cube
    return Recipe(domain, noise, predict, (rate,), bound, spec.dim)


def jkt12(spec: Spec) -> Recipe:
    """One loss moves every later round's value by at most 2, and the rounds compose."""
    domain, uses = domains.ball(spec.dim), max(1, spec.rounds - 1)
    noise = independent(
        "gaussian" if spec.delta else "l2", spec.dim, 2, uses, spec.epsilon, spec.delta
    )
    rate, bound = _approximate_leader(domain, noise, spec.rounds, 1.0)
    return Recipe(domain, noise, rivals.jkt12, (rate,), bound, spec.dim)


def st13_bandit(spec: Spec) -> Recipe:
    domain, n = domains.ball(spec.dim), spec.dim
    beta = min(0.5, math.sqrt(n) / spec.rounds**0.25)
    noise = _tree(spec, domain, LossSet(n, 2, n / beta))
    rate, bound = _approximate_leader(domain, noise, spec.rounds, n / beta)
    return Recipe(
        domain, noise, rivals.st13_bandit_predict, (rate, beta), bound + beta * spec.rounds, n,
        memory=n, coins=n, toss=samplers.gaussian, learn=rivals.st13_bandit_learn,
    )  # fmt: skip


def st13_arms(spec: Spec) -> Recipe:
    """An estimate has one non-zero coordinate, of at most dim / gamma."""
    domain, n, rounds = domains.simplex(spec.dim), spec.dim, spec.rounds
    unit = aggregate(
        "tree", "laplace", rounds, LossSet(n, 1, n / 2), spec.epsilon, 0, domain.noise_bound
    )
    size = n + domain.noise_bound(unit)
    gamma = min(1.0, (size * math.log(n) / (2 * rounds)) ** (1 / 3))
    eta = math.sqrt(2 * gamma * math.log(n) / (size * rounds))
    bound = 3 * (size * math.log(n) / 2) ** (1 / 3) * rounds ** (2 / 3)
    noise = replace(unit, scale=unit.scale / gamma, diameter=n / gamma)
    return Recipe(
        domain, noise, rivals.st13_arms_predict, (eta, gamma), bound, n, memory=n + 1, work=2 + n,
        coins=1, learn=rivals.st13_arms_learn,
    )  # fmt: skip
