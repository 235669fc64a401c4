"""`dpverify.regret`: what privacy costs on a loss sequence."""

import math
from dataclasses import dataclass, replace
from time import monotonic
from typing import Any

import numpy as np
from numpy.random import SeedSequence
from scipy.special import stdtrit

from dpverify import checks, loading
from dpverify.audits.arrays import Floats
from dpverify.audits.errors import InputError
from dpverify.audits.pools import Pool, open_pool
from dpverify.learning import faults
from dpverify.learning.assembly import OPTIONS, assemble, make_spec
from dpverify.learning.catalogue import LEARNERS
from dpverify.learning.devices import open_engine
from dpverify.learning.domains import Domain
from dpverify.learning.engine import child
from dpverify.learning.recipe import Spec
from dpverify.learning.spending import Spending, kernel_spending, readings, users_spending
from dpverify.losses import gather
from dpverify.results import RegretReport, RegretRow
from dpverify.subjects.users import LearnerPlays

_TRIALS, _PYTHON_TRIALS, _MOST_TRIALS = 256, 32, 1_000_000


@dataclass(frozen=True)
class _Contestant:
    """A built-in; or a user's class, with the built-in that stands for non-private play."""

    label: str
    built_in: str
    options: dict[str, Any]
    code: Any = None
    bandit: bool = False

    def spec(self, rounds: int, dim: int, epsilon: float, delta: float) -> Spec:
        return make_spec(self.built_in, rounds, dim, epsilon, delta, **self.options)

    def domain(self, dim: int) -> Domain:
        plain = {key: self.options[key] for key in ("geometry", "actions") if key in self.options}
        return assemble(make_spec(self.built_in, 2, dim, math.inf, **plain)).recipe.domain


def _contestant(learner: Any, bandit: bool, options: dict[str, Any], alone: bool) -> _Contestant:
    """In a table of several learners, each takes the options that apply to it."""
    if isinstance(learner, str) and not loading.is_reference(learner):
        taken = (*LEARNERS[checks.one_of("learner", learner, LEARNERS)].options, "fault")
        if alone:
            checks.unused(f"the built-in {learner}", bandit=bandit)
        return _Contestant(
            learner, learner, {k: v for k, v in options.items() if alone or k in taken}
        )
    code = loading.load(learner) if isinstance(learner, str) else learner
    if not loading.is_learner(code):
        raise InputError(f"{learner!r} is not a learner; give a built-in's name or a class")
    if alone:
        checks.unused("a learner class", **{k: v for k, v in options.items() if k != "geometry"})
    label = learner if isinstance(learner, str) else code.__name__
    if options.get("geometry") in (None, "simplex"):
        return _Contestant(label, "exp3" if bandit else "hedge", {}, code, bandit)
    reference = "bandit-linear" if bandit else "ftrl"
    return _Contestant(label, reference, {"geometry": options["geometry"]}, code, bandit)


def _totals_at_readings(losses: Floats) -> Floats:
    marks = readings(len(losses))
    spans = zip([0, *marks], marks, strict=False)
    return np.cumsum([losses[start:stop].sum(axis=0) for start, stop in spans], axis=0)


def interval(samples: Floats, confidence: float) -> tuple[float, float, tuple[float, float]]:
    """The mean, its standard error, and Student's interval."""
    mean = float(samples.mean())
    if len(samples) < 2:
        return mean, 0.0, (mean, mean)
    with np.errstate(invalid="ignore"):
        error = float(samples.std(ddof=1)) / math.sqrt(len(samples))
    reach = -float(stdtrit(len(samples) - 1, (1 - confidence) / 2)) * error
    return mean, error, (mean - reach, mean + reach)


@dataclass(frozen=True)
class _Contest:
    losses: Floats
    totals: Floats
    trials: int | None
    confidence: float
    seed: SeedSequence
    pool: Pool
    device: str

    def uniform(self, domain: Domain) -> float:
        return float(self.totals[-1] @ domain.centre - domain.least_loss(self.totals[-1:])[0])

    def _kernel(self, spec: Spec, seed: SeedSequence) -> Spending:
        recipe = assemble(spec).recipe
        count = self.trials or (_PYTHON_TRIALS if recipe.domain.argmin else _TRIALS)
        if spec.epsilon == math.inf and not recipe.coins:
            count = 1  # nothing is random
        return kernel_spending(spec, self.losses, count, seed, self.pool, self.device)

    def rows(self, who: _Contestant, epsilons: list[float], delta: float) -> list[RegretRow]:
        """Every epsilon is played on the same draws, which makes their differences sharper."""
        domain, rows = who.domain(self.losses.shape[1]), []
        best, uniform = domain.least_loss(self.totals), self.uniform(domain)
        specs = [who.spec(len(self.losses), domain.dim, epsilon, delta) for epsilon in epsilons]
        plain = replace(specs[0], epsilon=math.inf, fault=None, batch=None)
        nonprivate = float(self._kernel(plain, child(self.seed, 0)).totals.mean() - best[-1])
        for spec in specs:
            if who.code is None:
                spent, bound = self._kernel(spec, child(self.seed, 1)), assemble(spec).bound
            else:
                plays, bound = LearnerPlays(who.code, spec.epsilon, delta, who.bandit), None
                count = self.trials or _PYTHON_TRIALS
                spent = users_spending(plays, self.losses, count, child(self.seed, 1), self.pool)
            mean, error, limits = interval(spent.totals - best[-1], self.confidence)
            curve = tuple((spent.curve - best).tolist())
            rows.append(
                RegretRow(
                    who.label, spec.epsilon, delta, mean, limits, error, nonprivate, bound,
                    len(spent.totals), not limits[1] < uniform, curve,
                )
            )  # fmt: skip
        return rows


def _as_list(name: str, value: Any) -> list[Any]:
    values = list(value) if isinstance(value, list | tuple | np.ndarray) else [value]
    if not values or value is None:
        raise InputError(f"give at least one {name}")
    return values


def regret(
    learner: Any,
    losses: Any = None,
    *,
    epsilon: Any = None,
    delta: float = 0.0,
    rounds: int | None = None,
    dim: int | None = None,
    trials: float | None = None,
    seed: int | None = None,
    confidence: float = 0.95,
    jobs: int | None = None,
    bandit: bool = False,
    target: str | None = None,
    error_cap: float | None = None,
    clip: bool = False,
    scheduler: Any = None,
    device: str = "cpu",
    **options: Any,
) -> RegretReport:
    """Run the real learner, and set its regret beside non-private play, uniform play and the bound.

    `learner` is a built-in's name, a class or `file.py:Class`; it and `epsilon` may be lists.
    `losses` is an array, a file, or a sequence's name with `rounds` and `dim`. Without it, a real
    series bundled with statsmodels is used. `options` are those of `simulate`.
    """
    started, learners = monotonic(), _as_list("learner", learner)
    options = {checks.one_of("option", key, OPTIONS): value for key, value in options.items()}
    run = {"losses": losses, "epsilon": epsilon, "delta": delta, "trials": trials}
    run |= {"rounds": rounds, "dim": dim}
    if isinstance(learners[0], str) and learners[0] in LEARNERS:
        options = faults.with_settings(learners[0], options | run)
        if losses is not None and not isinstance(losses, str):
            options |= {"rounds": rounds, "dim": dim}
        run = {key: options.pop(key) for key in run}
    options = {key: value for key, value in options.items() if value is not None}
    epsilons, seed = _as_list("epsilon, such as 1", run["epsilon"]), checks.seed_or_entropy(seed)
    count = (
        None if run["trials"] is None else checks.whole("trials", run["trials"], 2, _MOST_TRIALS)
    )
    confidence = checks.fraction("confidence", confidence, 0.95)
    field = [_contestant(each, bandit, options, len(learners) == 1) for each in learners]
    if run["dim"] is None and np.ndim(options.get("actions", 0)) == 2:
        run["dim"] = np.shape(options["actions"])[1]
    found = gather(
        run["losses"], lambda size: field[0].domain(size).losses, rounds=run["rounds"],
        dim=run["dim"], target=target, error_cap=error_cap, clip=clip,
    )  # fmt: skip
    table, notes = found.values, list(found.notes)
    for who in field[1:]:
        who.domain(table.shape[1]).losses.require(table)
    notes += [
        f"Non-private play for {who.label} is the built-in {who.built_in}."
        for who in field
        if who.code
    ]
    for who in field:  # refuse a bad option before any long work
        for each in epsilons:
            open_engine(who.spec(len(table), table.shape[1], each, run["delta"]), device)
    with open_pool(checks.threads(jobs), scheduler) as pool:
        totals = _totals_at_readings(table)
        contest = _Contest(table, totals, count, confidence, SeedSequence(seed), pool, device)
        rows = [row for who in field for row in contest.rows(who, epsilons, run["delta"])]
    return RegretReport(
        found.source, len(table), table.shape[1], confidence, seed, monotonic() - started,
        contest.uniform(field[0].domain(table.shape[1])), tuple(readings(len(table)).tolist()),
        tuple(rows), tuple(notes),
    )  # fmt: skip
