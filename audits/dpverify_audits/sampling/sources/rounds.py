"""A function's runs for betting: a few at a time, each round from a seed of its own."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from dpverify_audits.findings import Pair
from dpverify_audits.sampling.budget import Budget
from dpverify_audits.sampling.checkpoints import StoredBets
from dpverify_audits.sampling.experiment import Sample
from dpverify_audits.sampling.scores.features import Features, tabulate
from dpverify_audits.sampling.sources.calls import COSTLY_SECONDS, Caller
from dpverify_audits.sampling.sources.pilot import run_pilot

FIRST_SAMPLE = 1 << 21  # numbers that no other sample has
_AMPLE = 100_000


@dataclass
class FunctionRounds:
    """`full_pilot` makes the longer pilot, once, and moves the budget to where it may run."""

    budget: Budget
    callers: Sequence[Caller]
    full_pilot: Callable[[], dict[str, Any]]
    pace: float = 1e-4

    @property
    def pairs(self) -> list[Pair]:
        return [caller.pair for caller in self.callers]

    def pilot(self, bets: StoredBets) -> bool:
        is_ample = self.budget.seconds_left == math.inf and self.budget.trials_left >= _AMPLE
        if is_ample and self.callers[0].function.is_compiled:
            return False  # a few hundred single runs would take as long as the whole sample
        bets.facts = run_pilot(self.budget, self.callers[:1], brief=True)
        bets.returned, self.pace = bets.facts["returned"], 2 * bets.facts["paces"][0]
        return not self._is_doubtful(bets) or min(self.full_pilot()["sizes"], default=1) == 1

    def resume(self, bets: StoredBets | None) -> None:
        if bets and bets.facts:
            self.pace = 2 * bets.facts["paces"][0]
            if self._is_doubtful(bets):
                self.full_pilot()

    def _is_doubtful(self, bets: StoredBets) -> bool:
        """Whether workers may repeat each other, or a large batch may cost no more than one run."""
        is_slow = self.callers[0].function.takes_size and self.pace > 2 * COSTLY_SECONDS
        if bets.facts["stay_here"]:  # three runs that match by chance prove nothing
            bets.facts["notes"] = []
        return bool(is_slow or bets.facts["stay_here"])

    def draw(self, bets: StoredBets, pair: int, start: int, stop: int) -> tuple[Features, Features]:
        budget, caller = self.budget, self.callers[pair]
        seed, spent = budget.settings.seed, budget.spent - start
        sample = Sample(seed, FIRST_SAMPLE + pair, start, stop, 1, paired=True, spent=spent)
        a, b, logs = [], [], []
        with closing(budget.stream(self, caller.rounds, sample)) as results:
            for _, (on_a, on_b, log) in results:
                a += on_a
                b += on_b
                logs.append(log)
        for log in logs:
            bets.raised = dict(Counter(bets.raised) + log.raised)
            bets.returned |= log.returned
            bets.failure = bets.failure or log.failure
        return tabulate(a), tabulate(b)
