"""What an aggregator is, and how much noise of each law a claim needs.

If one loss moves `uses` noisy values, each by one diameter, then noise of density
exp(-norm / scale) costs uses * diameter / scale. Normal noise is Gaussian DP, with
mu = sqrt(uses) * diameter / scale. Discrete normal noise has the same zCDP, mu^2 / 2, but not the
same exact curve (Canonne, Kamath and Steinke, 2020).
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias

import numpy as np

from dpverify_audits.accounting.gaussian import gaussian_mu
from dpverify_audits.errors import InputError
from dpverify_audits.interfaces import Law
from dpverify_kernels import aggregators
from dpverify_kernels.aggregators import Aggregate
from dpverify_kernels.convolution import CausalFilter
from dpverify_kernels.random import noise, norms
from dpverify_kernels.random.noise import Sampler

LAWS: dict[Law, tuple[Sampler, float]] = {  # the sampler, and the norm that it pays in
    "laplace": (noise.laplace, 1),
    "l2": (norms.l2_norm, 2),
    "max": (norms.max_norm, math.inf),
    "gaussian": (noise.gaussian, 2),
}
SECURE_LAWS: tuple[Law, ...] = ("laplace", "gaussian")  # those with an exact discrete sampler
Paying: TypeAlias = Callable[[float], "NoisePlan"]  # fresh noise that pays for so many uses


class Aggregator(ABC):
    """A way to noise running sums. Its docstring gives the privacy argument and the source."""

    name: str
    summary: str
    laws: tuple[Law, ...] = tuple(LAWS)
    is_own = False  # a user's, so its noise may be neither linear nor of one law in every round
    alias = False  # another aggregator with its law fixed, which `auto` need not try
    whole_weights = False  # draws are added with weight 1, as the secure mode needs
    centres = False  # where plays ignore a shift common to all experts, it does not pay for one
    restarts = True  # it can be calibrated afresh for each epoch
    most_cells = most_padded_cells = math.inf  # rounds x dim
    # If set, all of a run's noise is made before it starts. It takes the rounds, and `padded`.
    premix: Callable[[int, bool], CausalFilter] | None = None

    @abstractmethod
    def calibrate(self, sums: int, law: Law, paying: Paying) -> "NoisePlan":
        """The plan for this many running sums."""

    def plans(self, sums: int, law: Law, paying: Paying) -> list["NoisePlan"]:
        """Those that may suit some learner best. Its regret bound chooses among them."""
        return [self.calibrate(sums, law, paying)]


@dataclass(frozen=True)
class NoisePlan:
    """An aggregator with its law and scale."""

    kernel: Aggregate
    law: Law
    draw: Sampler
    width: int
    scale: float = 0.0
    diameter: float = 0.0  # the sensitivity that the scale pays for
    levels: int = 1
    variance: float = 1.0  # of a round's padded noise, in draws
    most_terms: int = 1  # in any one sum of draws
    registers: int = 1
    extra: tuple[float, ...] = ()
    padded: bool = True
    phases: int = 1  # a run starts at one of so many, chosen at random
    discrete: bool = False  # the scale holds for the law's discrete form
    aggregator: Aggregator | None = None  # None for a fresh draw each round, or no noise

    @property
    def name(self) -> str | None:
        return self.aggregator.name if self.aggregator else None

    @property
    def is_own(self) -> bool:
        return bool(self.aggregator and self.aggregator.is_own)

    @property
    def premix(self) -> Callable[[int, bool], CausalFilter] | None:
        return self.aggregator.premix if self.aggregator else None

    @property
    def can_be_exact(self) -> bool:
        """Whether discrete draws at this scale keep the claim, and stay on their grid."""
        is_discrete = self.law in SECURE_LAWS and (self.law != "gaussian" or self.discrete)
        return is_discrete and (self.aggregator is None or self.aggregator.whole_weights)

    @property
    def shape(self) -> tuple[float, ...]:
        """The numbers that the kernel reads."""
        return (self.scale, self.levels, self.padded, *self.extra)

    @property
    def deviation(self) -> float:
        """The standard deviation of one coordinate of a round's padded noise."""
        n = self.width
        unit = {"laplace": 2, "l2": n + 1, "max": (n + 1) * (n + 2) / 3, "gaussian": 1}[self.law]
        return self.scale * math.sqrt(self.variance * unit)


def silence(width: int) -> NoisePlan:
    return NoisePlan(aggregators.silent, "laplace", noise.laplace, width)


@lru_cache(maxsize=256)
def discrete_mu(epsilon: float, delta: float) -> float:
    """A mu whose zCDP gives (epsilon, delta). Each Renyi order gives one; take the largest."""
    order = 1 + np.geomspace(1e-6, 1e12, 4000)
    slack = math.log(delta) + np.log(order - 1) - order * np.log1p(-1 / order)
    return math.sqrt(2 * ((epsilon + slack / (order - 1)) / order).max())


def independent(
    law: Law, width: int, diameter: float, uses: float, epsilon: float, delta: float,
    discrete: bool = False,
) -> NoisePlan:  # fmt: skip
    """A fresh draw each round, for a value that one loss moves `uses` times by `diameter`."""
    if epsilon == math.inf:
        return silence(width)
    if law == "gaussian" and delta == 0:
        raise InputError("Gaussian noise, which toeplitz and blt use, needs a delta, such as 1e-6")
    mu = discrete_mu if discrete else gaussian_mu
    per_diameter = math.sqrt(uses) / mu(epsilon, delta) if law == "gaussian" else uses / epsilon
    return NoisePlan(
        aggregators.fresh, law, LAWS[law][0], width, per_diameter * diameter, diameter,
        discrete=discrete,
    )  # fmt: skip
