"""Price a shift of unit noise in the unit of a claim: epsilon, mu or rho."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from dpverify.audits.alignment.subject import Noise
from dpverify.audits.arrays import Floats
from dpverify.audits.claims import (
    ZCDP,
    ApproxDP,
    Claim,
    GaussianDP,
    PureDP,
    gaussian_epsilon,
    gaussian_mu,
)

_MEAN_LOSS = 40  # past this a distribution loses its digits, and plain bounds take over
_SIZES = 32  # distinct shifts that are composed exactly; more are rounded to this many


@dataclass(frozen=True)
class Bill:
    """What a shift moves: draws with density exp(-norm), each by a distance, and Gaussian draws."""

    distances: Floats
    mu: float
    laplace: bool = True  # the former are scalar, so that their whole loss distribution is known

    @classmethod
    def of(cls, noise: Noise, charges: Floats) -> "Bill":
        distances = charges[~noise.gaussian & (charges > 0)]
        return cls(distances, float(np.linalg.norm(charges[noise.gaussian])), noise.norm is None)

    def over(self, factor: float) -> "Bill":
        """The bill if all noise were wider by this factor."""
        return Bill(self.distances / factor, self.mu / factor, self.laplace)

    def is_numerical(self, claim: Claim) -> bool:
        """Whether the price takes a privacy-loss distribution, which is slow and has a margin."""
        several = len(self.distances) + (self.mu > 0) > 1
        return self.laplace and several and isinstance(claim, ApproxDP | GaussianDP)

    def price(self, claim: Claim, upper: bool = True) -> float:
        """The least claim of this kind that the shifted draws meet; a bound where numerical."""
        total = float(self.distances.sum())
        if isinstance(claim, PureDP):
            return math.inf if self.mu > 0 else total
        if isinstance(claim, ZCDP):
            # For both, the divergence of order alpha, over alpha, is largest as alpha falls to 1.
            each = self.distances
            rhos = each + np.expm1(-each) if self.laplace else each * np.tanh(each / 2)
            return float(rhos.sum()) + self.mu**2 / 2
        if self.is_numerical(claim):
            return self._from_distribution(claim, upper)
        if isinstance(claim, ApproxDP):
            if total == 0:
                return gaussian_epsilon(self.mu, claim.delta)
            return max(0.0, total + 2 * math.log1p(-claim.delta)) if self.laplace else total
        if total == 0:
            return self.mu
        # Both trade-off curves come nearest to a Gaussian one where their two errors are equal.
        log_error = -total / 2 - math.log(2) if self.laplace else special.log_expit(-total)
        return float(-2 * special.ndtri_exp(log_error))

    def _from_distribution(self, claim: ApproxDP | GaussianDP, upper: bool) -> float:
        if self.price(ZCDP(0)) > _MEAN_LOSS:
            if not upper:
                return self.over(1.5).price(claim, upper)
            sizes, counts = np.unique(self.distances, return_counts=True)
            parts = np.array([Bill(size[None], 0.0).price(claim) for size in sizes])
            gaussian = Bill(np.zeros(0), self.mu).price(claim)
            if isinstance(claim, ApproxDP):
                return float(self.distances.sum()) + gaussian
            return math.sqrt(counts @ parts**2 + gaussian**2)
        losses = self._distribution(upper)
        if isinstance(claim, ApproxDP):
            return float(losses.get_epsilon_for_delta(claim.delta))
        epsilons = np.linspace(0, losses.get_epsilon_for_delta(1e-9), 65)
        deltas = np.minimum(losses.get_delta_for_epsilon(epsilons), 1 - 1e-15)
        return max(gaussian_mu(e, max(0, d)) for e, d in zip(epsilons, deltas, strict=True))

    def _distribution(self, upper: bool) -> Any:
        from dp_accounting.pld import privacy_loss_distribution as pld

        sizes = np.array([float(f"{distance:.8g}") for distance in self.distances])
        if len(np.unique(sizes)) > _SIZES:
            grid = sizes.max() / _SIZES
            sizes = grid * (np.ceil if upper else np.floor)(sizes / grid)
        # Rounding losses down costs up to an interval a draw, so the lower bound needs more.
        points = 5e3 if upper else min(4e3 * (len(sizes) + 5), 4e5)
        spread = min(sizes.sum(), sizes @ sizes + 6 * np.linalg.norm(sizes))
        interval = (spread + self.mu * (5 + self.mu)) / points
        options = {
            "pessimistic_estimate": upper,
            "use_connect_dots": upper,
            "value_discretization_interval": interval,
        }
        losses = pld.identity(interval, upper)
        for size, count in Counter(sizes[sizes > 0]).items():
            one = pld.from_laplace_mechanism(1 / size, **options)
            losses = losses.compose(one.self_compose(count) if count > 1 else one)
        if self.mu > 0:
            losses = losses.compose(pld.from_gaussian_mechanism(1 / self.mu, **options))
        return losses
