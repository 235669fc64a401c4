"""Several learners, aggregators and epsilons, at one or several horizons."""

import math
from collections import Counter
from contextlib import AbstractContextManager, chdir
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
from numpy.random import SeedSequence

from dpverify.engine.cpu import child
from dpverify.engine.devices import open_engine
from dpverify.learners import catalogue, faults
from dpverify.learners.adversaries import Adaptive
from dpverify.learners.algorithm import Spec
from dpverify.options import rules
from dpverify.options.requests import RegretRequest
from dpverify.options.shared import LearnerOptions
from dpverify.regrets.afresh import measure_afresh
from dpverify.regrets.contestants import Contestant, contestant
from dpverify.regrets.engine import Regrets, interval, measure_regret, readings, regret_range
from dpverify.regrets.limits import Runs
from dpverify.regrets.problems import Problem, Source, listed, problems
from dpverify.reports.regret import RegretReport, RegretRow
from dpverify.subjects.losses import size_of, with_actions
from dpverify.subjects.resolve import is_built_in
from dpverify_audits.arrays import Floats
from dpverify_audits.errors import InputError
from dpverify_audits.jitted import learner_plays
from dpverify_audits.jitted.kinds import is_jitted
from dpverify_audits.runtime.pools import Deaths, Pool, open_pool

MOST_ROWS = 1000
# To confirm an excess, a gate may play this many rounds of a class, or rounds x dim in a kernel.
_PYTHON_ROUNDS, _JITTED_ROUNDS, _KERNEL_CELLS = 1 << 18, 1 << 23, 1 << 29
_FEWEST_RUNS, _MOST_RUNS = 256, 8192
_PLAIN, _PRIVATE, _FURTHER = 0, 1, 2  # streams of draws


def _field(request: RegretRequest) -> list[Contestant]:
    """Each learner, once for each aggregator if it takes one."""
    options, alone = request.given(LearnerOptions), len(request.learner) == 1
    options |= {"secure": True} if request.secure else {}
    size = (*size_of(request, request.losses), request.epsilon[0], request.delta)
    field, seen = [], Counter[str]()
    for learner in request.learner:
        who = contestant(learner, options, request.bandit, size, alone)
        seen[who.label] += 1
        if who.cls and seen[who.label] > 1:  # two lambdas, say
            who = replace(who, label=f"{who.label} {seen[who.label]}")
        kinds = [{"aggregator": each} for each in listed(who.options.get("aggregator", []))]
        field += [replace(who, options=who.options | each) for each in kinds or [{}]]
    return field


def _require_suited(who: Contestant, losses: Floats) -> None:
    allowed = who.domain(losses.shape[1]).losses
    try:
        allowed.require(losses)
    except InputError as error:
        raise InputError(
            f"{who.label} cannot take the first learner's losses, so run it apart ({error})"
        ) from None


class Contest:
    """Reads the losses and refuses any bad option, before any long work."""

    def __init__(self, request: RegretRequest) -> None:
        self._started, first = monotonic(), request.learner[0]
        if request.fault and is_built_in(first):
            fixed = request.losses is not None and not isinstance(request.losses, str)
            request = faults.with_settings(catalogue.find(first), request, fixed)
        if request.epsilon is None:
            raise InputError("give at least one epsilon, such as 1")
        self.request = request = with_actions(request)
        with chdir("."):  # users' code may change the folder, and then count on that
            self.field = _field(request)
            self._their_folder = Path.cwd()
        if len(self.field) * len(request.epsilon) * len(listed(request.rounds)) > MOST_ROWS:
            raise InputError(f"a sweep has at most {MOST_ROWS:,} rows; shorten one of its lists")
        self._seed, self._notes = rules.seed_or_entropy(request.seed), list[str]()
        with chdir("."):
            self.problems = problems(request, lambda dim: self.field[0].domain(dim).losses)
        self._gains: dict[str, str] = {}  # what compiling would do for each Python class
        self._played: list[tuple[Contestant, Spec, Problem, str]] = []  # for each row
        for problem in self.problems:
            for make in problem.sources.values():
                source = make()
                for who in self.field[1:] if isinstance(source, np.ndarray) else ():
                    _require_suited(who, np.asarray(source))
            for who in self.field:
                for spec in self._specs(who, problem):
                    open_engine(spec, request.device)

    def _specs(self, who: Contestant, problem: Problem) -> list[Spec]:
        size, request = (problem.rounds, problem.dim), self.request
        return [
            catalogue.make_spec(who.built_in, *size, each, request.delta, **who.options)
            for each in request.epsilon
        ]

    def _open_pool(self) -> AbstractContextManager[Pool]:
        is_users = any(who.cls for who in self.field) or self._may_adapt(self.problems[0])
        deaths = Deaths(self._notes) if is_users else None
        return open_pool(self.request.jobs, self.request.scheduler, deaths=deaths)

    @staticmethod
    def _may_adapt(problem: Problem) -> bool:
        return isinstance(next(iter(problem.sources.values()))(), Adaptive)

    def _play(
        self, cls: Any, spec: Spec, source: Source, trials: int, stream: int, pool: Pool
    ) -> Regrets:
        request, root = self.request, SeedSequence(self._seed)
        plays = cls and learner_plays(cls, spec.epsilon, spec.delta, request.bandit)
        with chdir(self._their_folder):
            if isinstance(source, np.ndarray):
                seed = child(root, stream)
                return measure_regret(spec, source, trials, seed, pool, request.device, plays)
            seed = child(root, max(stream, _PRIVATE))  # non-private play meets the same losses
            return measure_afresh(spec, source, trials, seed, pool, plays, stream == _PLAIN)

    def _fresh(self, cls: Any, spec: Spec, source: Source, trials: int, batch: int) -> Floats:
        with self._open_pool() as pool:
            found = self._play(cls, spec, source, trials, _FURTHER + batch, pool)
        return np.resize(found.each, trials)

    def further_runs(self) -> list[Runs]:
        """For each row of the last report, runs on its losses that are independent of its own."""
        found = []
        for who, spec, problem, name in self._played:
            domain, source = who.domain(spec.dim), problem.sources[name]()
            if isinstance(source, np.ndarray):
                ends = regret_range(domain, source)
            else:  # the most by which two decisions' losses can differ
                swing = 1.0 if domain.weights else domain.radius * domain.losses.diameter(2)
                ends = (-swing * spec.rounds, swing * spec.rounds)
            in_python = who.cls or domain.argmin or isinstance(source, Adaptive)
            most = _PYTHON_ROUNDS if in_python else _KERNEL_CELLS // spec.dim
            if is_jitted(who.cls) and not isinstance(source, Adaptive):
                most = _JITTED_ROUNDS
            most //= spec.rounds
            most = max(_FEWEST_RUNS, min(most, _MOST_RUNS), 2 * int(self.request.trials or 0))
            found.append(Runs(partial(self._fresh, who.cls, spec, source), most, *ends))
        return found

    def _rows(self, who: Contestant, problem: Problem, pool: Pool) -> list[RegretRow]:
        """Every epsilon is played on the same draws, which makes their differences sharper.

        Of several sequences a row shows the worst. Their intervals are widened to hold together,
        so the largest of their limits hold for the largest regret.
        """
        specs, trials, rows = self._specs(who, problem), int(self.request.trials or 0), []
        confidence = self.request.confidence
        confidence += (1 - confidence) * (1 - 1 / len(problem.sources))
        bare = replace(specs[0], epsilon=math.inf, fault=None, batch=None)
        plain, private = [], [dict[str, Regrets]() for _ in specs]
        for name, make in problem.sources.items():
            source = make()
            plain.append(self._play(None, bare, source, trials, _PLAIN, pool))
            for spec, found in zip(specs, private, strict=True):
                found[name] = self._play(who.cls, spec, source, trials, _PRIVATE, pool)
        uniform = max(each.uniform for each in plain)
        for spec, found in zip(specs, private, strict=True):
            means = {name: each.regret for name, each in found.items()}
            name = list(means)[int(np.argmax(list(means.values())))]  # NaN counts as the worst
            limits = [interval(each.each, confidence)[2] for each in found.values()]
            worst, (low, high) = found[name], np.max(limits, axis=0).tolist()
            if gains := [note for each in found.values() for note in each.notes]:
                self._gains[who.label] = gains[0]
            self._played.append((who, spec, problem, name))
            rows.append(
                RegretRow(
                    who.label, float(spec.epsilon), spec.delta, worst.regret, (low, high),
                    worst.standard_error, max(each.regret for each in plain), worst.bound,
                    worst.trials, not high < uniform, tuple(worst.curve.tolist()),
                    rounds=spec.rounds, curve_rounds=tuple(readings(spec.rounds).tolist()),
                    regret_uniform=uniform,
                    aggregator=getattr(spec.aggregator, "name", spec.aggregator),
                    bound_declared=bool(who.cls) and worst.bound is not None,
                    bound_applies=not isinstance(source, Adaptive),
                    by_sequence=tuple(means.items()) if len(means) > 1 else (),
                )
            )  # fmt: skip
        return rows

    def run(self) -> RegretReport:
        self._played, first = [], self.problems[0]
        with self._open_pool() as pool:
            found = [self._rows(who, each, pool) for who in self.field for each in self.problems]
        rows = tuple(row for each in found for row in each)
        notes = [
            f"Non-private play for {who.label} is the built-in {who.built_in.name}."
            for who in self.field
            if who.cls
        ]
        notes += [f"For {label}: {note}." for label, note in self._gains.items()]
        return RegretReport(
            first.words, first.rounds, first.dim, self.request.confidence, self._seed,
            monotonic() - self._started, rows[0].regret_uniform, rows[0].curve_rounds, rows,
            (*first.notes, *notes, *self._notes),
        )  # fmt: skip
