"""Each trial's total loss, and their mean at a few rounds along the way."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import SeedSequence

from dpverify.audits.arrays import Floats, Ints
from dpverify.audits.errors import InputError
from dpverify.audits.pools import Pool, stop_if_abandoned
from dpverify.audits.progress import progress
from dpverify.kernels import sinks
from dpverify.learning.devices import open_engine
from dpverify.learning.engine import child, plain_watch
from dpverify.learning.recipe import Spec
from dpverify.simulation import fill_plays

_READINGS = 64


@dataclass(frozen=True)
class Spending:
    totals: Floats  # each trial's, after the last round
    curve: Floats  # their mean, at each reading


def readings(rounds: int) -> Ints:
    """The numbers of rounds after which the total is read; the last is all of them."""
    stride = -(-rounds // _READINGS)
    return np.minimum(rounds, np.arange(stride, rounds + stride, stride))


def _spent(plays: Floats, losses: Floats) -> Floats:
    each_round = np.einsum("...ti,ti->...t", plays, losses)
    return np.asarray(each_round.cumsum(axis=-1)[..., readings(len(losses)) - 1])


@dataclass(frozen=True)
class _Table:
    """Losses on their way to a worker. A constant sequence travels as one row."""

    rows: Floats
    rounds: int

    @classmethod
    def of(cls, losses: Floats) -> "_Table":
        return cls(losses[:1] if losses.strides[0] == 0 else losses, len(losses))

    def losses(self) -> Floats:
        return np.broadcast_to(self.rows, (self.rounds, self.rows.shape[1]))


@dataclass(frozen=True)
class _KernelRuns:
    spec: Spec
    table: _Table
    lanes: int
    device: str

    def __call__(self, task: tuple[int, SeedSequence]) -> Floats:
        (count, seed), losses = task, self.table.losses()
        engine, marks = open_engine(self.spec, self.device), readings(len(losses))
        if engine.recipe.domain.argmin:
            plays = np.empty((count, *losses.shape))
            fill_plays(engine, losses, self.lanes, seed, plays)
            return _spent(plays, losses)
        out, watch = np.empty((count, marks.size, 1)), plain_watch(len(losses), int(marks[0]))
        engine.run(losses, count, self.lanes, seed, sinks.losses, watch, out)
        return out[..., 0]


@dataclass(frozen=True)
class _UsersRun:
    plays: Callable[[Floats, Any], Floats]
    table: _Table

    def __call__(self, task: tuple[int, SeedSequence]) -> Floats:
        stop_if_abandoned()
        losses = self.table.losses()
        np.random.seed(child(task[1], 1).generate_state(4))  # noqa: NPY002 (code may draw from it)
        try:
            return _spent(self.plays(losses, np.random.default_rng(task[1])), losses)[None]
        except InputError:
            raise
        except Exception as error:
            import traceback

            frames = "".join(traceback.format_exception(error, limit=-2))
            raise InputError(
                f"the learner raised an exception; fix it and run again:\n{frames}"
            ) from None


def _gather(
    run: Callable[[Any], Floats], trials: int, chunk: int, seed: SeedSequence, pool: Pool | None
) -> Spending:
    starts = range(0, trials, chunk)
    tasks = ((min(chunk, trials - first), child(seed, first // chunk)) for first in starts)
    totals: list[Floats] = []
    summed: Any = 0.0
    with progress("playing", trials) as bar:
        for part in pool.map(run, tasks) if pool else map(run, tasks):
            totals.append(part[:, -1].copy())
            summed = summed + part.sum(axis=0)
            bar.update(len(part))
    return Spending(np.concatenate(totals), summed / trials)


def kernel_spending(
    spec: Spec, losses: Floats, trials: int, seed: SeedSequence, pool: Pool, device: str = "cpu"
) -> Spending:
    """Play a built-in."""
    engine = open_engine(spec, device)
    lanes = 1 if engine.recipe.domain.argmin else engine.lanes(trials)
    chunk = 1 if engine.recipe.domain.argmin else engine.chunk(len(losses), lanes)
    engine.player(sinks.losses)
    return _gather(_KernelRuns(spec, _Table.of(losses), lanes, device), trials, chunk, seed, pool)


def users_spending(
    plays: Callable[[Floats, Any], Floats],
    losses: Floats,
    trials: int,
    seed: SeedSequence,
    pool: Pool,
) -> Spending:
    """Play Python code, which runs in this thread unless there is a cluster."""
    state = np.random.get_state()  # noqa: NPY002
    try:
        return _gather(
            _UsersRun(plays, _Table.of(losses)), trials, 1, seed, pool if pool.remote else None
        )
    finally:
        np.random.set_state(state)  # noqa: NPY002
