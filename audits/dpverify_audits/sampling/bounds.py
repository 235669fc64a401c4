"""From the counts of one event to a lower bound on the privacy loss."""

from bisect import bisect
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import pairwise
from typing import TypeAlias

import numpy as np
from scipy import special

from dpverify_audits.claims import Claim, PureDP

MOST_TRIALS = 10**15
BANDS = 5
ROOM = 1 - 1e-5  # asking for slightly less than alpha leaves room for rounding in the inverse
Source: TypeAlias = Callable[[int, int, float, bool], float]


def _from_scipy(hits: int, trials: int, alpha: float, upper: bool) -> float:
    if upper:
        return float(special.betainccinv(hits + 1, trials - hits, alpha))
    return float(special.betaincinv(hits, trials - hits + 1, alpha))


def _from_statsmodels(hits: int, trials: int, alpha: float, upper: bool) -> float:
    """The same limit. Importing it takes longer than all the rest of a small audit."""
    from statsmodels.stats.proportion import proportion_confint

    return float(proportion_confint(hits, trials, 2 * alpha, method="beta")[upper])


def lower_limit(hits: int, trials: int, alpha: float, source: Source = _from_scipy) -> float:
    """The Clopper-Pearson limit that exceeds the true chance with probability at most `alpha`."""
    return _limit(hits, trials, alpha, False, source)


def upper_limit(hits: int, trials: int, alpha: float, source: Source = _from_scipy) -> float:
    """The Clopper-Pearson limit that the true chance exceeds with probability at most `alpha`."""
    return _limit(hits, trials, alpha, True, source)


@lru_cache(maxsize=256)
def _limit(hits: int, trials: int, alpha: float, upper: bool, source: Source) -> float:
    # scipy's inverse of the beta law is wrong at some counts (999 and 1000 of 10^9), so each limit
    # is checked against the binomial tail. A count further out gives a looser, valid limit.
    step, tail = (1, special.betaincc) if upper else (-1, special.betainc)
    count = hits
    while count < trials if upper else count > 0:
        limit = source(count, trials, alpha * ROOM, upper)
        for p in (limit, float(np.nextafter(limit, float(upper)))):
            if alpha / 2 <= tail(count + upper, trials - count + (not upper), p) <= alpha:
                return p
        count += step
        step *= 2
    return float(upper)


def in_epsilon(claim: Claim) -> Claim:
    """The claim whose delta, or whose order, a bound on epsilon is stated at."""
    return claim if claim.unit == "epsilon" else PureDP(0.0)


@dataclass(frozen=True)
class Level:
    """An error rate, and how it is spent on the two chances of an event."""

    alpha: float
    independent: bool = True  # the runs on one input are independent of those on the other

    def part(self, share: float) -> "Level":
        return Level(share * self.alpha, self.independent)

    def splits(self) -> list[tuple[float, float]]:
        """Pairs of levels, for the floor under one chance and the cap on the other.

        But for `alpha`, some pair's limits both hold. Half of alpha covers the cap failing at
        level alpha / 2. The rest is shared among bands of the cap's p-value: independent samples
        are seldom both extreme, so where the cap is nearly breached the floor can be tight.
        """
        if not self.independent:
            return [(self.alpha / 2, self.alpha / 2)]
        edges = [(self.alpha / 2) ** (1 - band / BANDS) for band in range(BANDS + 1)]
        share = self.alpha / 2 / BANDS
        return [(min(0.5, share / (high - low)), min(0.5, low)) for low, high in pairwise(edges)]

    def bound(
        self, claim: Claim, hits: tuple[int, int], trials: int, source: Source = _from_scipy
    ) -> float:
        """A floor under the loss in the claim's unit, from the hits on the likelier side first."""
        floors = [lower_limit(hits[0], trials, level, source) for level, _ in self.splits()]
        caps = [upper_limit(hits[1], trials, level, source) for _, level in self.splits()]
        return max(0.0, float(claim.loss(floors, caps).min()))

    def certified(self, claim: Claim, hits: tuple[int, int], trials: int) -> float:
        """The bound to report. One that refutes the claim is computed again, by statsmodels."""
        found = self.bound(claim, hits, trials)
        return self.bound(claim, hits, trials, _from_statsmodels) if found > claim.size else found

    def ceiling(self, claim: Claim, trials: int) -> float:
        """The bound that perfect separation would give."""
        missed = -np.expm1(np.log(np.array(self.splits()) * ROOM) / trials)
        return max(0.0, float(claim.loss(1 - missed[:, 0], missed[:, 1]).min()))

    def trials_to_refute(self, claim: Claim) -> int:
        """The smallest certifying sample that could refute the claim, or `MOST_TRIALS`."""
        size = claim.size
        return 1 + bisect(range(1, MOST_TRIALS), size, key=partial(self.ceiling, claim))
