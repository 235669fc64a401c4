"""A bound from both tails of a score at once, for stored rows.

Where one tail favours each input, the claim binds the average of the two events, which has twice
the counts. A row of each file makes a round. A *win* is an output in the tail that favours its
input, and a *loss* is one in the other tail.
"""

import math
from dataclasses import dataclass

import numpy as np
import scipy
from scipy import special

from dpverify_audits.arrays import Floats, Ints
from dpverify_audits.claims import Claim
from dpverify_audits.sampling.divergences import log_ratios

SHARE = 0.8  # of the fixed sample's error rate; its one event keeps the rest
FOR_WINS = 0.2  # of that. There are many more wins than losses, so they need less


@dataclass(frozen=True)
class Tails:
    """Bins below `low`, and bins from `high` on, which favour input `side`."""

    low: int
    high: int
    side: int

    def hits(self, bins: Ints) -> tuple[int, int] | None:
        """The rounds with a win and those with a loss; None if some round has two losses."""
        first, second = bins[[self.side, 1 - self.side]]
        losses = 1 * (first < self.low) + (second >= self.high)
        wins = (first >= self.high) | (second < self.low)
        return None if (losses == 2).any() else (int(wins.sum()), int(losses.sum()))


def bound(claim: Claim, hits: tuple[float, float], rounds: int, alpha: float) -> float:
    """It holds if the files are independent, or if the rounds are. Poisson limits cover both."""
    wins, losses = hits
    floor = special.gammaincinv(wins, FOR_WINS * alpha) if wins else 0.0
    level = (1 - FOR_WINS) * alpha
    singles = special.gammainccinv(losses + 1, level)

    def with_doubles(mean: float) -> float:
        """Rounds with two losses may be unseen, as far as the level that is left allows."""
        so_few = special.gammaincc(losses + 1, mean)
        if mean < losses + 1 < rounds:  # here the binomial law's tail may be the larger
            so_few = max(so_few, special.betaincc(losses + 1, rounds - losses, mean / rounds))
        return -mean - 2 * math.log(so_few / level)

    most = -scipy.optimize.minimize_scalar(with_doubles, bounds=(0, singles)).fun
    cap = max(singles, most, -with_doubles(0)) + 1e-4
    return max(0.0, float(claim.loss(floor / (2 * rounds), cap / (2 * rounds))))


def best_tails(counts: Ints, claim: Claim, final: int, alpha: float) -> tuple[Tails, float] | None:
    """The two tails of equal mass that promise the best bound, if a line fits the log ratios."""
    pooled = counts.sum(axis=0)
    chances = special.expit(log_ratios(counts.astype(float), width=10))
    if _misfit(counts[0], pooled, chances) > 3.5:
        return None
    expected = np.array([chances, 1 - chances]) * pooled * final / counts[0].sum()
    below, options = np.pad(expected.cumsum(axis=1), ((0, 0), (1, 0))), []
    above, side = below[:, -1:] - below, int(chances[-1] < chances[0])
    for high in range(len(pooled) - 1, 0, -1):
        low = int(below.sum(axis=0).searchsorted(above[:, high].sum()))
        wins, lost = (
            above[side, high] + below[1 - side, low],
            (above[1 - side, high], below[side, low]),
        )
        if low > high or lost[0] * lost[1] > 0.05 * final:  # two losses would meet by chance
            break
        if wins >= 30:
            options.append((Tails(low, high, side), bound(claim, (wins, sum(lost)), final, alpha)))
    return max(options, key=lambda option: option[1], default=None)


def _misfit(hits: Ints, pooled: Ints, chances: Floats) -> float:
    """The most standard errors by which a tail's count strays from what the chances give."""
    errors, variances = hits - pooled * chances, pooled * chances * (1 - chances)
    return max(
        float((np.abs(errors[::way].cumsum()) / np.sqrt(variances[::way].cumsum() + 2)).max())
        for way in (1, -1)
    )
