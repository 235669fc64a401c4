"""Many independent runs of a built-in learner, with every play kept."""

from typing import Any

import numpy as np
from numpy.random import SeedSequence

from dpverify import checks
from dpverify.audits.arrays import Floats
from dpverify.audits.errors import InputError
from dpverify.audits.pools import open_pool
from dpverify.audits.progress import progress
from dpverify.kernels import sinks
from dpverify.learning.assembly import assemble, make_spec
from dpverify.learning.engine import Engine, child, plain_watch
from dpverify.learning.losssets import as_numbers

MOST_CELLS = 1 << 30  # 8 GiB of plays


def fill_plays(engine: Engine, losses: Floats, lanes: int, seed: SeedSequence, out: Floats) -> None:
    """Write one run's plays in each row of `out`."""
    engine.run(losses, len(out), lanes, seed, sinks.plays, plain_watch(len(losses)), out)
    argmin, epochs = engine.recipe.domain.argmin, engine.learner.epochs
    if argmin is not None:  # the kernel stopped at the noisy sums
        rates = np.repeat(epochs.constants[:, 0], np.diff(epochs.starts))[: len(losses)]
        out[:] = np.apply_along_axis(argmin, 2, rates[:, None] * out)


def simulate(
    learner: str,
    losses: Any,
    *,
    epsilon: float,
    delta: float = 0.0,
    trials: float = 1,
    seed: int | None = None,
    jobs: int | None = None,
    **options: Any,
) -> Floats:
    """Return the plays of `trials` runs on `losses`, shaped (trials, rounds, dim).

    A seed gives the same plays for any number of threads, `jobs`. `options` are the learner's:
    `aggregator`, `noise`, `geometry`, `actions`, `batch`, `restarts`, `eta`, `gamma`, `fault`.
    """
    table = as_numbers("losses", losses, 2)
    rounds, dim = table.shape
    engine = Engine(assemble(make_spec(learner, rounds, dim, epsilon, delta, **options)))
    engine.recipe.domain.losses.require(table)
    count, workers = checks.whole("trials", trials), checks.threads(jobs)
    if count * table.size > MOST_CELLS:
        raise InputError(
            f"{count:,} trials of {table.size:,} cells pass simulate's limit of {MOST_CELLS:,} "
            "cells; ask for fewer, or use audit or regret, which store no plays"
        )
    root = SeedSequence(None if seed is None else checks.seed_or_entropy(seed))
    lanes = engine.lanes(count)
    chunk, plays = engine.chunk(len(table), lanes), np.empty((count, *table.shape))

    def work(first: int) -> int:
        part = plays[first : first + chunk]
        fill_plays(engine, table, lanes, child(root, first // chunk), part)
        return len(part)

    engine.player(sinks.plays)
    with open_pool(workers) as pool, progress("simulating", count) as bar:
        for done in pool.map(work, range(0, count, chunk)):
            bar.update(done)
    return plays
