"""Regret on losses that each run makes afresh, against that run's best decision in hindsight."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator, SeedSequence

from dpverify.engine.cpu import child
from dpverify.engine.devices import open_engine
from dpverify.engine.streaming import Learner
from dpverify.learners.adversaries import Adaptive, Oblivious
from dpverify.learners.algorithm import Spec
from dpverify.learners.domains import Domain
from dpverify.regrets import engine
from dpverify.regrets.engine import Batch, Regrets
from dpverify.subjects import declared
from dpverify_audits.arrays import Floats
from dpverify_audits.errors import InputError
from dpverify_audits.mechanisms import LearnerPlays
from dpverify_audits.neighbours.losssets import as_numbers
from dpverify_audits.runtime.guards import WATCHDOG
from dpverify_audits.runtime.pools import Pool
from dpverify_audits.runtime.workers import HERE

_LOSSES, _LEARNER = 0, 1  # a run's two streams, so that all learners meet the same draws


def _converse(
    source: Adaptive, domain: Domain, rounds: int, rng: Generator, bandit: bool,
    predict: Callable[[Floats], None], update: Callable[[Any], None],
) -> tuple[Floats, Floats]:  # fmt: skip
    """The plays and losses of one run. The function sees only the plays of earlier rounds."""
    plays, losses = np.zeros((2, rounds, domain.dim))
    past = plays.view()
    past.flags.writeable = False
    try:
        for t, (play, loss) in enumerate(zip(plays, losses, strict=True)):
            chosen = as_numbers(f"the loss of round {t + 1}", source.choose(t, past[:t], rng), 1)
            if chosen.size != domain.dim:
                raise InputError(
                    f"the function gave {chosen.size} losses in round {t + 1}, but dim is "
                    f"{domain.dim}; give dim, and return that many"
                )
            loss[:] = domain.losses.clip(chosen[None])[0] if source.clip else chosen
            predict(play)
            update(float(play @ loss) if bandit else loss.copy())
            WATCHDOG.calls += 1  # a long run is not a hung one
    except Exception:
        domain.losses.require(losses)  # a loss outside its set would be the cause
        raise
    domain.losses.require(losses)
    return plays, losses


def _adaptive_run(
    spec: Spec, code: LearnerPlays | None, source: Adaptive, uniform: bool, seed: SeedSequence
) -> Batch:
    schedule = open_engine(spec).learner
    domain, rng = schedule.calibration.domain, np.random.default_rng(child(seed, _LOSSES))
    converse = partial(_converse, source, domain, spec.rounds, rng)

    def work(own: Generator) -> tuple[tuple[Floats, Floats], float | None]:
        if uniform:
            return converse(False, lambda out: np.copyto(out, domain.centre), lambda _: None), None
        if code:
            user, store = code.start(spec.rounds, spec.dim, own), code.store
            run = converse(code.bandit, lambda out: store(user.predict(), out), user.update)
            return run, declared.regret_bound(user)
        stream = Learner(spec, seed=int(own.integers(1 << 63)))
        run = converse(stream.bandit, lambda out: np.copyto(out, stream.predict()), stream.update)
        return run, schedule.bound

    who = "the learner or the function of losses" if code else "the function of losses"
    (plays, losses), bound = declared.guarded(work, child(seed, _LEARNER), who)
    if code:
        engine.require_legal(plays, domain)
    return (engine.spent(plays, losses) - domain.least_loss(engine.totals(losses)))[None], bound


def _oblivious_run(
    spec: Spec, code: LearnerPlays | None, source: Oblivious, uniform: bool, seed: SeedSequence
) -> Batch:
    domain, task = open_engine(spec).calibration.domain, (1, child(seed, _LEARNER))
    losses = source.draw(spec.rounds, np.random.default_rng(child(seed, _LOSSES)))
    domain.losses.require(losses)
    sums = engine.totals(losses)
    if uniform:
        spent, bound = (sums @ domain.centre)[None], None
    elif code:
        spent, bound = engine.users_runs(code, spec, losses, task)
    else:
        spent, bound = engine.kernel_runs(spec, losses, 1, "cpu", task)
    return spent - domain.least_loss(sums), bound


def measure_afresh(
    spec: Spec, source: Oblivious | Adaptive, trials: int | None, seed: SeedSequence, pool: Pool,
    code: LearnerPlays | None = None, uniform: bool = False,
) -> Regrets:  # fmt: skip
    """Play the learner of `spec`, or a user's `code`. Uniform play is run only if `uniform`."""
    is_oblivious, quiet = isinstance(source, Oblivious), pool is HERE
    in_python = not code.is_compiled if code else open_engine(spec).calibration.domain.argmin
    in_python = in_python or not is_oblivious
    count = trials or (engine.PYTHON_TRIALS if in_python else engine.TRIALS)
    run: Any = _oblivious_run if is_oblivious else _adaptive_run
    pool = HERE if in_python and not pool.remote else pool
    pool = engine.users_pool(code, pool) if code else pool

    def measure(is_uniform: bool) -> tuple[Floats, Floats, float | None]:
        seeds = (child(seed, trial) for trial in range(count))
        runs = pool.map(partial(run, spec, code, source, is_uniform), seeds)
        return engine.collect(runs, count, quiet)

    each, curve, bound = measure(False)
    return Regrets(each, curve, float(measure(True)[0].mean()) if uniform else np.nan, bound)
