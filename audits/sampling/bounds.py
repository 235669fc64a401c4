"""From the counts of one event to a lower bound on the privacy loss."""

import math
from typing import Any

import numpy as np
from scipy import special

from dpverify.audits.arrays import Floats
from dpverify.audits.claims import ZCDP, ApproxDP, Claim, GaussianDP, PureDP

# Every order gives a valid bound on rho, so the grid affects power only.
RENYI_ORDERS = 1 + np.geomspace(1e-3, 1e3, 43)
MOST_TRIALS = 10**15


def lower_limit(hits: int, trials: int, alpha: float) -> float:
    """The Clopper-Pearson limit that exceeds the true chance with probability at most `alpha`."""
    return _limit(hits, trials, alpha, upper=False)


def upper_limit(hits: int, trials: int, alpha: float) -> float:
    """The Clopper-Pearson limit that the true chance exceeds with probability at most `alpha`."""
    return _limit(hits, trials, alpha, upper=True)


def _limit(hits: int, trials: int, alpha: float, upper: bool) -> float:
    from scipy.stats import binom
    from statsmodels.stats.proportion import proportion_confint

    # scipy's inverse of the beta law is wrong at some counts (999 and 1000 of 10^9), so each limit
    # is checked against the binomial tail. A count further out gives a looser, valid limit.
    step = 1 if upper else -1
    count = hits
    while count < trials if upper else count > 0:
        # Asking for slightly less than alpha leaves room for rounding in the inverse.
        limits = proportion_confint(count, trials, 2 * alpha * (1 - 1e-5), method="beta")
        limit = float(limits[upper])
        for chance in (limit, float(np.nextafter(limit, float(upper)))):
            tail = binom.cdf(hits, trials, chance) if upper else binom.sf(hits - 1, trials, chance)
            own = binom.cdf(count, trials, chance) if upper else binom.sf(count - 1, trials, chance)
            if tail <= alpha and own >= alpha / 2:
                return chance
        count += step
        step *= 2
    return float(upper)


def limits(hits: int, other_hits: int, trials: int, alpha: float) -> tuple[float, float]:
    """A floor under the first chance and a cap on the second; both hold but for `alpha`."""
    return lower_limit(hits, trials, alpha / 2), upper_limit(other_hits, trials, alpha / 2)


def claimed(claim: Claim) -> tuple[str, float]:
    """The claim's own unit, and its size in that unit."""
    if isinstance(claim, GaussianDP):
        return "mu", claim.mu
    if isinstance(claim, ZCDP):
        return "rho", claim.rho
    return "epsilon", claim.epsilon


def in_epsilon(claim: Claim) -> PureDP | ApproxDP:
    """The claim whose delta a bound on epsilon is stated at."""
    return claim if isinstance(claim, PureDP | ApproxDP) else PureDP(0.0)


def loss(claim: Claim, often: Any, rarely: Any) -> Floats:
    """The least claim, in `claim`'s unit, under which one event can have these two chances.

    It rises with `often` and falls with `rarely`, so limits on the chances give a limit on it.
    It is negative where `often` is the smaller, which lets a search rank hopeless events.
    """
    p = np.clip(often, 1e-300, 1 - 1e-16)
    q = np.clip(rarely, 1e-300, 1 - 1e-16)
    if isinstance(claim, GaussianDP):
        return np.asarray(special.ndtri(p) - special.ndtri(q))
    if isinstance(claim, ZCDP):
        rho = np.maximum(_renyi_rate(p, q), _renyi_rate(q, p))
        return np.where(p > q, rho, p - q)
    return np.asarray(np.log(np.maximum(p - claim.delta, 1e-12 * p)) - np.log(q))


def _renyi_rate(p: Floats, q: Floats) -> Floats:
    """The largest Renyi divergence between two coins, over its order. No event can raise it."""
    order = RENYI_ORDERS.reshape(-1, *[1] * np.ndim(p))
    heads = order * np.log(p) + (1 - order) * np.log(q)
    tails = order * np.log1p(-p) + (1 - order) * np.log1p(-q)
    return np.asarray((np.logaddexp(heads, tails) / (order * (order - 1))).max(axis=0))


def bound(claim: Claim, hits: int, other_hits: int, trials: int, alpha: float) -> float:
    """The certified loss in the claim's unit. It passes the truth with chance at most `alpha`."""
    return max(0.0, float(loss(claim, *limits(hits, other_hits, trials, alpha))))


def ceiling(claim: Claim, trials: int, alpha: float) -> float:
    """The bound that perfect separation would give."""
    missed = -math.expm1(math.log(alpha / 2 * (1 - 1e-5)) / trials)
    return max(0.0, float(loss(claim, 1 - missed, missed)))


def trials_to_refute(claim: Claim, alpha: float) -> int:
    """The smallest certifying sample that could refute the claim, or `MOST_TRIALS`."""
    low, high = 0, MOST_TRIALS
    while high - low > 1:
        middle = (low + high) // 2
        if ceiling(claim, middle, alpha) > claimed(claim)[1]:
            high = middle
        else:
            low = middle
    return high
