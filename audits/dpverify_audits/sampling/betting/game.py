"""One wealth for all pairs: where to bet next, and what the wealth proves.

Under a true claim the wealth is a supermartingale, so by Ville's inequality it ever reaches
1 / alpha with a chance of at most alpha.
"""

import math
from bisect import bisect
from collections.abc import Collection, Iterator
from functools import lru_cache, partial

import numpy as np
import scipy

from dpverify_audits.claims import Claim
from dpverify_audits.sampling.betting.bets import bets_for
from dpverify_audits.sampling.betting.bettor import Bettor, log_sum
from dpverify_audits.sampling.betting.lines import LARGEST, Lines
from dpverify_audits.sampling.bounds import Level
from dpverify_audits.sampling.experiment import Score
from dpverify_audits.sampling.scores.features import Features
from dpverify_audits.sampling.scores.fitting import propose

MOST_RUNS = 4000  # past this many, a fixed sample does as well for less work


class Game:
    """`runs` is about how long it may last, and a `score` is the first to be tried.

    `low_bits` says which scores may be used: those that read low bits, the others, or both.
    """

    def __init__(
        self, claim: Claim, alpha: float, runs: float, pairs: int = 1,
        low_bits: Collection[bool] = (False,), score: Score | None = None,
    ) -> None:  # fmt: skip
        self.claim, self.alpha, self.length = claim, alpha, runs
        self._lines, self._bets = Lines(claim), bets_for(runs)
        scores = partial(_scores, claim, low_bits)
        self.bettors = [Bettor(self._lines, self._bets, scores, score) for _ in range(pairs)]
        weights = 1 / np.sqrt(np.arange(1, pairs + 1))  # the most promising pairs come first
        self._priors = np.log(weights / weights.sum())

    @property
    def runs(self) -> int:
        return sum(each.runs for each in self.bettors)

    @property
    def wealth(self) -> float:
        """Its logarithm, against the claim."""
        return log_sum(self._priors + [each.wealth for each in self.bettors])

    @property
    def richest(self) -> int:
        wealths = [each.wealth if each.runs else -math.inf for each in self.bettors]
        return int(np.argmax(self._priors + wealths))

    @property
    def is_won(self) -> bool:
        return self.wealth > -math.log(self.alpha) and self.bound(self.claim) > self.claim.size

    def next_rounds(self) -> tuple[int, int]:
        """A pair, and how many rounds to play on it: fewer as the goal comes near."""
        wealths, runs = np.array([(each.wealth, each.runs) for each in self.bettors]).T
        pair = int(np.argmax(self._priors + wealths - 1.5 * np.log(runs + 2)))
        to_go = -math.log(self.alpha) - self.wealth
        share = 0.25 if to_go < 0 else min(0.35, to_go / 35 + 0.1 * (self.wealth < 0))
        least = 3 if len(runs) > 1 and self.wealth < 1 and runs[pair] else 1
        return pair, max(least, int(share * runs[pair]))

    def on_low_bits(self) -> "Game":
        """The same rounds, played again with the scores that read low bits."""
        game = Game(self.claim, self.alpha, self.length, len(self.bettors), (True,))
        for old, new in zip(self.bettors, game.bettors, strict=True):
            for start, stop in batches(old.runs):
                new.play(*(each.part(start, stop) for each in old.outputs()))
        return game

    def bound(self, unit: Claim) -> float:
        """The certified loss, in the claim's own unit or as a pure epsilon."""
        found = 0.0
        for _ in range(20):
            if self._surplus(found, found) <= 0 or self._surplus(LARGEST, found) >= 0:
                break
            size = (
                scipy.optimize.brentq(self._surplus, found, LARGEST, args=(found,), xtol=1e-9)
                - 1e-8
            )
            found, gained = max(found, size), size - found
            if gained < 1e-6 or not (self.claim.epsilon_delta or (0, 0))[1]:
                break
        return self._lines.beyond(found, unit)

    def _surplus(self, size: float, below: float) -> float:
        """A floor under the log wealth against all sizes from `below` to `size`, less the goal."""
        (slopes, deltas), (gentlest, _) = self._lines.at(size), self._lines.at(below)
        returns = self._bets.returns(1 / slopes, deltas / gentlest)
        wealths = [each.log_wealth(returns) for each in self.bettors]
        return log_sum(self._priors + wealths) + math.log(self.alpha)

    def ceiling(self, unit: Claim) -> float:
        """The bound that perfect separation would have given by now."""
        best = Game(self.claim, self.alpha, self.length)
        best.bettors[0].imagine_wins(self.runs, 1)
        return best.bound(unit)


def batches(runs: int) -> Iterator[tuple[int, int]]:
    """Where to pause and learn, in runs that are already made."""
    start = 0
    while start < runs:
        stop = min(runs, start + 1 + start // 4)
        yield start, stop
        start = stop


@lru_cache(maxsize=64)
def rounds_to_refute(claim: Claim, alpha: float, width: int = 1) -> int:
    """How many it takes if the inputs give two different constants; or more than `MOST_RUNS`."""
    game = Game(claim, alpha, 1)

    def wealth(runs: int) -> float:
        game.bettors[0].imagine_wins(runs, width)
        return game.wealth

    return 1 + bisect(range(1, MOST_RUNS + 1), -math.log(alpha), key=wealth)


def _scores(claim: Claim, low_bits: Collection[bool], a: Features, b: Features) -> list[Score]:
    return propose(a, b, claim, Level(0.05), patient=False, on_low_bits=low_bits)
