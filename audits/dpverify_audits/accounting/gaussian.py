"""Exact conversions between Gaussian DP and (epsilon, delta)."""

import math

import scipy
from scipy import special


def gaussian_delta(mu: float, epsilon: float) -> float:
    """The least delta for which mu-Gaussian DP gives (epsilon, delta) (Balle and Wang, 2018)."""
    if mu == 0:
        return 0.0
    first = special.log_ndtr(mu / 2 - epsilon / mu)
    second = epsilon + special.log_ndtr(-mu / 2 - epsilon / mu)
    return float(-math.exp(first) * math.expm1(min(0.0, second - first)))


def gaussian_epsilon(mu: float, delta: float) -> float:
    """The least epsilon for which mu-Gaussian DP gives (epsilon, delta)."""
    if mu == math.inf or (delta == 0 and mu > 0):
        return math.inf
    if gaussian_delta(mu, 0.0) <= delta:
        return 0.0
    high = mu * (mu / 2 - special.ndtri(delta)) + 1
    return float(
        scipy.optimize.brentq(lambda e: gaussian_delta(mu, e) - delta, 0, high, xtol=1e-14)
    )


def gaussian_mu(epsilon: float, delta: float) -> float:
    """The largest mu for which mu-Gaussian DP gives (epsilon, delta)."""
    if delta == 0:
        return 0.0
    high = 1.0
    while gaussian_delta(high, epsilon) < delta:
        high *= 2
    return float(
        scipy.optimize.brentq(lambda m: gaussian_delta(m, epsilon) - delta, 0, high, xtol=1e-15)
    )
