"""Play a learner many times on one sequence of losses, and measure its regret."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.random import SeedSequence
from scipy.special import stdtrit

from dpverify.engine.cpu import child, fill_plays, plain_state
from dpverify.engine.devices import open_engine
from dpverify.learners.algorithm import Spec
from dpverify.learners.domains import Domain
from dpverify.reports.words import abbreviate
from dpverify.subjects import declared
from dpverify_audits.arrays import Floats, Ints
from dpverify_audits.errors import InputError
from dpverify_audits.jitted.gain import Gain
from dpverify_audits.mechanisms import LearnerPlays
from dpverify_audits.runtime.pools import Pool
from dpverify_audits.runtime.progress import progress
from dpverify_audits.runtime.workers import HERE
from dpverify_kernels import sinks

_READINGS, _TIMED_ROUNDS = 64, 1024
_LOOP_CELLS = 1 << 18  # trials x rounds x dim in a task of a compiled class
TRIALS, PYTHON_TRIALS = 256, 32
Bound: TypeAlias = float | None
Batch: TypeAlias = tuple[Floats, Bound]  # of runs


@dataclass(frozen=True)
class Regrets:
    each: Floats  # each trial's, after the last round
    curve: Floats  # their mean, at each reading
    uniform: float  # that of uniform play
    bound: float | None  # the theorem's, or that which a user's learner declares
    notes: tuple[str, ...] = ()

    @property
    def trials(self) -> int:
        return len(self.each)

    @property
    def regret(self) -> float:
        return float(self.each.mean())

    @property
    def standard_error(self) -> float:
        return interval(self.each, 0.95)[1]


def readings(rounds: int) -> Ints:
    """The numbers of rounds after which the total is read; the last is all of them."""
    stride = -(-rounds // _READINGS)
    return np.minimum(rounds, np.arange(stride, rounds + stride, stride))


def interval(samples: Floats, confidence: float) -> tuple[float, float, tuple[float, float]]:
    """The mean, its standard error, and Student's interval."""
    mean = float(samples.mean())
    if len(samples) < 2:
        return mean, 0.0, (mean, mean)
    with np.errstate(invalid="ignore"):
        error = float(samples.std(ddof=1)) / math.sqrt(len(samples))
    reach = -float(stdtrit(len(samples) - 1, (1 - confidence) / 2)) * error
    return mean, error, (mean - reach, mean + reach)


def regret_range(domain: Domain, losses: Floats) -> tuple[float, float]:
    """The regrets of playing the cheapest decision in every round, and the costliest."""
    blocks = np.split(losses, range(65_536, len(losses), 65_536))
    best = domain.least_loss(losses.sum(axis=0)[None])[0]
    least, most = (s * sum(domain.least_loss(s * each).sum() for each in blocks) for s in (1, -1))
    return float(least - best), float(most - best)


def spent(plays: Floats, losses: Floats) -> Floats:
    """The total loss at each reading."""
    each_round = np.einsum("...ti,ti->...t", plays, losses)
    return np.asarray(each_round.cumsum(axis=-1)[..., readings(len(losses)) - 1])


def totals(losses: Floats) -> Floats:
    """The sum of the losses at each reading."""
    parts = np.split(losses, readings(len(losses))[:-1])
    return np.cumsum([part.sum(axis=0) for part in parts], axis=0)


def kernel_runs(
    spec: Spec, rows: Floats, lanes: int, device: str, task: tuple[int, SeedSequence]
) -> Batch:
    (count, seed), losses = task, np.broadcast_to(rows, (spec.rounds, spec.dim))
    engine, marks = open_engine(spec, device), readings(spec.rounds)
    if engine.calibration.domain.argmin:
        plays = np.empty((count, *losses.shape))
        fill_plays(engine, losses, lanes, seed, plays)
        return spent(plays, losses), engine.learner.bound
    out, state = np.empty((count, marks.size, 1)), plain_state(spec.rounds, int(marks[0]))
    engine.run(losses, count, lanes, seed, sinks.losses, state, out)
    return out[..., 0], engine.learner.bound


def users_plays(code: LearnerPlays, losses: Floats, seed: SeedSequence, plays: Floats) -> Any:
    """Write a run's plays in each row of `plays`, and return the last learner."""
    return code.runs(losses, seed, plays, partial(declared.blame, "the learner"))


def users_chunk(code: LearnerPlays, losses: Floats) -> int:
    """Trials in one task."""
    return max(1, _LOOP_CELLS // losses.size) if code.is_compiled else 1


def users_pool(code: LearnerPlays, pool: Pool) -> Pool:
    return pool if pool.remote or code.is_reentrant else HERE


def require_legal(plays: Floats, domain: Domain) -> None:
    """Of one run's plays, or of several runs'."""
    rows = plays.reshape(-1, domain.dim)
    with np.errstate(all="ignore"):
        legal = domain.holds(rows)
    if not legal.all():
        play, index = rows[legal.argmin()], int(legal.argmin()) % plays.shape[-2]
        problem = "is not finite; fix predict()"
        if np.isfinite(play).all():
            problem = (
                "is outside the decision set; fix predict(), or name the set that it plays in as "
                "geometry, or as its attribute decision_set (by default the simplex: "
                "weights that sum to 1)"
            )
        raise InputError(f"the learner's play in round {index + 1}, {abbreviate(play)}, {problem}")


def users_runs(
    code: LearnerPlays, spec: Spec, rows: Floats, task: tuple[int, SeedSequence]
) -> Batch:
    losses = np.broadcast_to(rows, (spec.rounds, spec.dim))
    plays = np.empty((task[0], *losses.shape))
    learner = users_plays(code, losses, task[1], plays)
    require_legal(plays, open_engine(spec).calibration.domain)
    return spent(plays, losses), declared.final_bound(learner)


def collect(
    batches: Iterable[Batch],
    trials: int,
    quiet: bool,
    on_progress: Callable[[], None] = lambda: None,
) -> tuple[Floats, Floats, Bound]:
    """Each trial's last reading, the mean of each reading, and the bound."""
    last, summed, bound = [], np.zeros(1), None
    with progress("playing", trials, quiet=quiet) as bar:
        for part, each in batches:
            last.append(part[:, -1].copy())
            summed, bound = summed + part.sum(axis=0), each
            bar.update(len(part))
            on_progress()
    return np.concatenate(last), summed / trials, bound


def measure_regret(
    spec: Spec, losses: Floats, trials: int | None, seed: SeedSequence, pool: Pool = HERE,
    device: str = "cpu", code: LearnerPlays | None = None,
) -> Regrets:  # fmt: skip
    """Play the learner of `spec` or, on its decision set, a user's `code`."""
    engine = open_engine(spec, device)
    domain, quiet = engine.calibration.domain, pool is HERE
    rows = losses[:1] if losses.strides[0] == 0 else losses  # a constant sequence travels as a row
    in_python = not code.is_compiled if code else bool(domain.argmin)
    trials = trials or (PYTHON_TRIALS if in_python else TRIALS)
    if not code and spec.epsilon == math.inf and not engine.calibration.coins:
        trials = 1  # nothing is random
    lanes = 1 if in_python else engine.lanes(trials)
    chunk = 1 if in_python else engine.chunk(spec.rounds, lanes)
    if code:
        run, pool = partial(users_runs, code, spec, rows), users_pool(code, pool)
        chunk = users_chunk(code, losses)
    else:
        run = partial(kernel_runs, spec, rows, lanes, device)
        engine.runner(sinks.losses)
    tasks = ((min(chunk, trials - at), child(seed, at // chunk)) for at in range(0, trials, chunk))
    with Gain(code if in_python else None, lambda: np.array(losses[:_TIMED_ROUNDS])) as gain:
        last, mean, bound = collect(pool.map(run, tasks), trials, quiet, gain.poll)
        notes = tuple(gain.notes())
    sums = totals(losses)
    best = domain.least_loss(sums)
    uniform = float(sums[-1] @ domain.centre - best[-1])
    return Regrets(last - best[-1], mean - best, uniform, bound, notes)
