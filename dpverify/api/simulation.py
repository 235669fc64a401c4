"""Many independent runs of a learner, with every play kept."""

from contextlib import chdir
from dataclasses import field, replace
from typing import Annotated, Any

import numpy as np
from numpy.random import SeedSequence

from dpverify.engine.cpu import child, fill_plays
from dpverify.engine.devices import open_engine
from dpverify.inputs.code import is_reference, load
from dpverify.learners.catalogue import make_spec
from dpverify.options import rules, shared
from dpverify.options.base import Option, takes, whole
from dpverify.regrets.contestants import contestant
from dpverify.regrets.engine import require_legal, users_chunk, users_plays, users_pool
from dpverify.subjects.resolve import is_built_in
from dpverify_audits.arrays import Floats
from dpverify_audits.errors import InputError
from dpverify_audits.jitted import learner_plays
from dpverify_audits.mechanisms import unwrapped
from dpverify_audits.neighbours.losssets import as_numbers
from dpverify_audits.runtime.pools import open_pool
from dpverify_audits.runtime.progress import progress
from dpverify_kernels import sinks
from dpverify_kernels.jit import aligned

MOST_CELLS = 1 << 30  # 8 GiB of plays


class SimulateRequest(shared.LearnerOptions):
    learner: Annotated[Any, Option("a built-in's name, a class, a factory or file.py:name")] = (
        field(kw_only=False)
    )
    losses: Annotated[Any, Option("shaped (rounds, dim)")] = field(kw_only=False)
    epsilon: Annotated[float, shared.EPSILON]
    delta: shared.Delta = 0.0
    trials: Annotated[float, whole("runs of the learner")] = 1
    bandit: shared.Bandit = False
    seed: shared.Seed = None
    jobs: shared.Jobs = None


@takes(SimulateRequest)
def simulate(request: SimulateRequest) -> Floats:
    """Return the plays of `trials` runs of `learner` on `losses`, shaped (trials, rounds, dim).

    A seed gives the same plays for any number of threads, `jobs`.

    >>> dpverify.simulate("hedge", [[0, 1], [0, 1], [1, 0]], epsilon=1, trials=5).shape
    (5, 3, 2)
    """
    table, count = as_numbers("losses", request.losses, 2), int(request.trials)
    options = request.given(shared.LearnerOptions)
    sizes = (len(table), table.shape[1], request.epsilon, request.delta)
    if count * table.size > MOST_CELLS:
        raise InputError(
            f"{count:,} trials of {table.size:,} cells pass simulate's limit of {MOST_CELLS:,} "
            "cells; ask for fewer, or use audit or regret, which store no plays"
        )
    root = SeedSequence(request.seed)
    with chdir("."):  # users' code may change the folder, and then count on that
        learner = load(request.learner) if is_reference(request.learner) else request.learner
        if not is_built_in(unwrapped(learner)):
            return _simulate_users(replace(request, learner=learner), table, root)
    rules.unused("a built-in", bandit=request.bandit)
    engine = open_engine(make_spec(unwrapped(learner), *sizes, **options))
    engine.calibration.domain.losses.require(table)
    lanes = engine.lanes(count)
    chunk, plays = engine.chunk(len(table), lanes), aligned(count, *table.shape, make=np.empty)

    def work(first: int) -> int:
        part = plays[first : first + chunk]
        fill_plays(engine, table, lanes, child(root, first // chunk), part)
        return len(part)

    engine.runner(sinks.plays)
    with open_pool(request.jobs) as pool, progress("simulating", count) as bar:
        for done in pool.map(work, range(0, count, chunk)):
            bar.update(done)
    return plays


def _simulate_users(request: SimulateRequest, table: Floats, root: SeedSequence) -> Floats:
    size, count = (len(table), table.shape[1], request.epsilon, request.delta), int(request.trials)
    with progress("simulating", count) as bar:
        who = contestant(
            request.learner, request.given(shared.LearnerOptions), request.bandit, size
        )
        code, domain = learner_plays(who.cls, *size[2:], request.bandit), who.domain(size[1])
        domain.losses.require(table)
        plays, chunk = np.empty((count, *table.shape)), users_chunk(code, table)

        def work(first: int) -> int:
            part = plays[first : first + chunk]
            users_plays(code, table, child(root, first // chunk), part)
            require_legal(part, domain)
            return len(part)

        with open_pool(request.jobs) as pool:
            for done in users_pool(code, pool).map(work, range(0, count, chunk)):
                bar.update(done)
    return plays
