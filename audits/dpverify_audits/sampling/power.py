"""How thin a noise this audit would refute, from small audits of the mechanism with thinned noise.

They only foresee a result, so they spend none of the error rate.
"""

import math
import time
from contextlib import closing

import numpy as np

from dpverify_audits.sampling.budget import Budget
from dpverify_audits.sampling.events import best_cut
from dpverify_audits.sampling.experiment import Experiment, reads_low_bits

SHARE = 0.12  # of the budget
LEAST_RUNS, MOST_RUNS = 40, 20_000  # at one factor
MOST_FACTORS = 4
SLOW_RUNS = 600  # in all, that are made however much slower a thinned run is
_FIRST_SAMPLE = 1 << 20  # numbers that no other sample has


def measure_power(budget: Budget, source: Experiment, promise: float) -> tuple[float | None, int]:
    """The least factor found at which a refutation is all but sure, and the runs spent on it.

    `promise` is the bound that the search expects with the noise as it is.
    """
    claim, wanted = budget.claim, budget.settings.must_catch
    total = min(budget.trials_left, budget.seconds_left / budget.pace(source))
    spare = min(SHARE * total, budget.trials_left - budget.needed)
    spare = min(spare, max(spare / source.slowdown, SLOW_RUNS))
    least = max(LEAST_RUNS, 2 * min(source.sizes or [1]))
    factors = int(np.clip(spare // (3 * least), spare >= least, MOST_FACTORS))
    final, deadline = (total - spare) / 2, time.monotonic() + SHARE * budget.seconds_left
    if not claim.size or not (factors or wanted):
        return None, 0
    scalable, spent = source.is_scalable()
    if not scalable:
        return None, spent
    factor, missed, caught = 1.0, 1.0, math.inf
    for index in range(factors):
        guess = 1.15 * factor * (claim.size / max(promise, 1e-9)) ** (1 / claim.exponent)
        if caught == math.inf:
            factor = float(np.clip(guess, 1.25 * factor, 8 * factor))
        else:
            factor = float(np.clip(guess, *(missed * (caught / missed) ** np.array([0.3, 0.7]))))
        factor = math.ceil(100 * factor) / 100
        runs = int(min(MOST_RUNS, (spare - spent) / (factors - index)))
        promise, used = _foresee(budget, source.thinned(factor), index, runs, final)
        missed, caught = (missed, factor) if promise > claim.size else (factor, caught)
        spent += used
        if time.monotonic() > deadline or caught < 1.05 * missed:
            break
    if wanted and caught > wanted:  # a larger sample may show it, and is made beyond the budget
        started, runs = (
            time.monotonic(),
            int(max(least, total / 4 / source.slowdown, min(total / 4, MOST_RUNS))),
        )
        promise, _ = _foresee(budget, source.thinned(wanted), factors, runs, final)
        budget.checkpoint.excuse(time.monotonic() - started)
        caught = wanted if promise > claim.size else caught
    return caught if caught < math.inf else None, spent


def _foresee(
    budget: Budget, source: Experiment, index: int, runs: int, final: float
) -> tuple[float, int]:
    """A cautious guess at the bound that `final` certifying runs would give, and the runs spent."""
    number = _FIRST_SAMPLE + 2 * index
    sample = budget.sample(source, runs // 4, 2, paired=True, number=number)
    scores, spent = source.fit(sample, budget.seconds_left * SHARE / MOST_FACTORS, final=False)
    scores = [each for each in scores if not reads_low_bits(each)]
    sample = budget.sample(source, runs - spent, 2, paired=True, number=number + 1)
    with closing(budget.stream(source, source.counter(scores), sample)) as results:
        parts = [counts for _, (counts, _) in results]
    cuts = (
        best_cut(np.sum(counts, axis=0), budget.claim, max(1, final), budget.level)
        for counts in zip(*parts, strict=True)
    )
    return max(cut.promise for cut in cuts), spent + sample.size
