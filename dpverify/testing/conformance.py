"""`dpverify.check_learner`: what every private learner must do."""

from collections.abc import Callable
from dataclasses import field
from typing import Annotated, Any

import numpy as np
from numpy.random import SeedSequence

from dpverify.api.simulation import simulate
from dpverify.engine.streaming import Learner
from dpverify.learners.catalogue import make_spec
from dpverify.learners.sequences import sequence
from dpverify.options import rules, shared
from dpverify.options.base import Option, number, takes, whole
from dpverify.regrets.contestants import contestant
from dpverify.regrets.engine import measure_regret, users_plays
from dpverify.regrets.limits import over_their_bounds
from dpverify.testing.assertions import assert_not_refuted
from dpverify_audits.arrays import Floats
from dpverify_audits.jitted import learner_plays


class ConformanceRequest(shared.LearnerOptions):
    learner: Annotated[Any, Option("a class, a factory or a built-in")] = field(kw_only=False)
    rounds: Annotated[int, shared.ROUNDS] = 12
    dim: Annotated[int, shared.DIM] = 3
    epsilon: Annotated[float, number("the privacy budget", rules.positive)] = 1.0
    delta: shared.Delta = 0.0
    bandit: shared.Bandit = False
    trials: Annotated[float, whole("of the audit")] = 5000
    seed: shared.Seed = 0


@takes(ConformanceRequest)
def check_learner(request: ConformanceRequest) -> None:
    """Raise AssertionError, naming the check, unless `learner` behaves as a private learner must.

    Its plays lie in its decision set, follow from the seed, and do not depend on the current or a
    later loss. An audit does not refute its claim. A compiled learner also gives the same plays
    round by round, and keeps its regret bound. A sound learner fails about once in 30,000 seeds.

    >>> dpverify.check_learner("hedge", aggregator="kary")
    """
    __tracebackhide__ = True
    options, seed = request.given(shared.LearnerOptions), request.seed or 0
    budget: dict[str, Any] = {"epsilon": request.epsilon, "delta": request.delta}
    size = (request.rounds, request.dim, request.epsilon, request.delta)
    who = contestant(request.learner, options, request.bandit, size)
    domain, shape = who.domain(request.dim), (2, request.rounds, request.dim)
    losses, others = map(domain.losses.clip, np.random.default_rng(seed).uniform(-0.5, 1, shape))

    def play(table: Floats) -> Floats:
        if who.cls:
            code = learner_plays(who.cls, request.epsilon, request.delta, request.bandit)
            plays = np.empty((4, 1, *table.shape))
            for k, run in enumerate(plays):
                users_plays(code, table, SeedSequence([seed, k]), run)
            return plays[:, 0]
        return simulate(who.built_in, table, trials=8, seed=seed, **budget, **options)

    def require(holds: Any, problem: str) -> None:
        __tracebackhide__ = True
        if not holds:
            raise AssertionError(f"{who.label} fails the conformance suite: {problem}")

    plays = play(losses)
    require(domain.holds(np.vstack(list(plays))).all(), "a play is outside its decision set")
    require(np.array_equal(plays, play(losses)), "one seed gave two different runs; draw from rng")
    for t in range(min(request.rounds, 32)):
        changed = play(np.vstack([losses[:t], others[t:]]))
        same = np.array_equal(changed[:, : t + 1], plays[:, : t + 1])
        require(same, f"the play of round {t + 1} depends on that round's loss, or a later one")
    if not who.cls:
        _check_kernels(request, who.built_in, losses, require)
    assert_not_refuted(
        who.cls or who.built_in, rounds=min(request.rounds, 6), dim=request.dim, seed=seed,
        trials=request.trials, bandit=request.bandit, **budget, **options,
    )  # fmt: skip


def _check_kernels(
    request: ConformanceRequest, learner: Any, losses: Floats, require: Callable[[Any, str], None]
) -> None:
    options, seed = request.given(shared.LearnerOptions), request.seed or 0
    options |= {"epsilon": request.epsilon, "delta": request.delta}
    spec = make_spec(learner, request.rounds, request.dim, **options)
    stream, plays = Learner(spec, seed=seed), np.empty(losses.shape)
    for play, loss in zip(plays, losses, strict=True):
        play[:] = stream.predict()
        stream.update(float(play @ loss) if stream.bandit else loss)
    simulated = simulate(learner, losses, seed=seed, **options)[0]
    # With restarts, a stream seeds each epoch anew.
    same = spec.restarts or np.allclose(plays, simulated, rtol=0, atol=1e-9)
    require(same, "round by round, it plays otherwise than in a simulation")
    domain = learner.calibrate(spec).domain
    spec = make_spec(learner, request.rounds if domain.argmin else 2000, request.dim, **options)
    for name in ("gap", "switching", "alternating"):
        table = sequence(name, spec.rounds, domain.losses)
        found = measure_regret(spec, table, 32, SeedSequence(seed))
        require(not over_their_bounds([found]), f"its regret on {name} is over its bound")
