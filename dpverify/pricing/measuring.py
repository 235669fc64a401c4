"""Run the real kernels on many small cases, a case to a task."""

import hashlib
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.random import SeedSequence

from dpverify.audits.arrays import Floats
from dpverify.audits.pools import Pool
from dpverify.audits.progress import progress
from dpverify.kernels import sinks
from dpverify.learning.assembly import assemble
from dpverify.learning.engine import Engine, child, plain_watch
from dpverify.learning.sequences import sequence
from dpverify.pricing.methods import Method
from dpverify.regrets import interval

CONFIDENCE = 0.95
FAINT = 0.1  # the faint sequence is the gap sequence times this
ERROR = "error"  # in place of a sequence: measure the error of running sums, not regret
_PLAYS_AT_ONCE = 1 << 22  # cells


@dataclass(frozen=True)
class Case:
    method: Method
    losses: str
    rounds: int
    dim: int
    epsilon: float
    trials: int

    def engine(self) -> Engine:
        return Engine(assemble(self.method.spec(self.rounds, self.dim, self.epsilon)))

    def stream(self, seed: int) -> SeedSequence:
        """Named by the case alone: cases are independent, and no result depends on the others."""
        name = f"{self.method} {self.losses} {self.rounds} {self.dim} {float(self.epsilon)}"
        return SeedSequence(seed, spawn_key=tuple(hashlib.sha256(name.encode()).digest()[:8]))


@dataclass(frozen=True)
class Point:
    """A mean regret, or the root-mean-square error of running sums."""

    case: Case
    value: float
    standard_error: float
    interval: tuple[float, float]
    trials: int  # 1 if nothing is random
    bound: float | None  # the theorem's; for an error, the padded noise's standard deviation
    uniform: float = math.inf  # the regret of uniform play


def trial_regrets(engine: Engine, losses: Floats, trials: int, seed: SeedSequence) -> Floats:
    """Each trial's regret at the last round."""
    spent, lanes = np.empty((trials, 1, 1)), engine.lanes(trials)
    watch = plain_watch(len(losses), len(losses))
    for first in range(0, trials, lanes):
        part = spent[first : first + lanes]
        engine.run(losses, len(part), lanes, child(seed, first), sinks.losses, watch, part)
    return spent.ravel() - float(engine.recipe.domain.least_loss(losses.sum(axis=0)[None])[0])


def _regret(case: Case, seed: SeedSequence) -> Point:
    engine = case.engine()
    domain = engine.recipe.domain
    if case.losses == "faint":
        row = FAINT * sequence("gap", 1, domain.losses)
        losses = np.broadcast_to(row, (case.rounds, case.dim))
    else:
        losses = sequence(case.losses, case.rounds, domain.losses)
    trials = case.trials if case.epsilon < math.inf or engine.recipe.coins else 1
    summary = interval(trial_regrets(engine, losses, trials, seed), CONFIDENCE)
    totals = losses.sum(axis=0)
    uniform = float(totals @ domain.centre - domain.least_loss(totals[None])[0])
    return Point(case, *summary, trials, engine.learner.bound, uniform)


def _error(case: Case, seed: SeedSequence) -> Point:
    """The sums of zeros are their own error. A run's rounds share noise, so runs are the sample."""
    engine, squares = case.engine(), np.empty(case.trials)
    zeros, watch = np.broadcast_to(0.0, (case.rounds, case.dim)), plain_watch(case.rounds)
    lanes = max(1, min(engine.lanes(case.trials), _PLAYS_AT_ONCE // zeros.size))
    for first in range(0, case.trials, lanes):
        sums = np.empty((min(lanes, case.trials - first), *zeros.shape))
        engine.run(zeros, len(sums), lanes, child(seed, first), sinks.plays, watch, sums)
        squares[first : first + lanes] = np.square(sums[:, 1:]).mean(axis=(1, 2))
    mean, error, (low, high) = interval(squares, CONFIDENCE)
    root, limits = math.sqrt(mean), (math.sqrt(max(0.0, low)), math.sqrt(high))
    return Point(case, root, error / (2 * root), limits, case.trials, engine.recipe.noise.deviation)


def measure(seed: int, case: Case) -> Point:
    return (_error if case.losses == ERROR else _regret)(case, case.stream(seed))


def measure_all(cases: Iterable[Case], seed: int, pool: Pool) -> dict[Case, Point]:
    # The longest go first, so that no worker is left alone with one at the end.
    distinct = sorted(dict.fromkeys(cases), key=lambda case: -case.rounds * case.dim)

    def compiled() -> Iterator[Case]:
        """Compile in this thread, where Ctrl-C is heard, while the workers play earlier cases."""
        for case in distinct:
            if not pool.remote:
                case.engine().player(sinks.plays if case.losses == ERROR else sinks.losses)
            yield case

    points = {}
    with progress("pricing", sum(case.rounds for case in distinct), "rounds") as bar:
        for point in pool.map(partial(measure, seed), compiled()):
            points[point.case] = point
            bar.update(point.case.rounds)
    return points
