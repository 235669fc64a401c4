"""Audit a function, in Python or compiled by Numba."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np

from dpverify_audits.arrays import Ints
from dpverify_audits.claims import Claim
from dpverify_audits.errors import InputError
from dpverify_audits.findings import Event, Pair, SamplingFinding
from dpverify_audits.interfaces import Settings
from dpverify_audits.jitted.agreement import disagreement
from dpverify_audits.mechanisms import Function
from dpverify_audits.runtime.runner import hang_limit
from dpverify_audits.runtime.workers import HERE, open_workers
from dpverify_audits.sampling.betting.opening import bet, fewest_trials
from dpverify_audits.sampling.budget import Budget, open_budget, require_budget
from dpverify_audits.sampling.certify import certify
from dpverify_audits.sampling.experiment import Sample, Score, resized
from dpverify_audits.sampling.scores import stored
from dpverify_audits.sampling.scores.features import join
from dpverify_audits.sampling.scores.fitting import fitting_runs, propose
from dpverify_audits.sampling.search import Choice, search
from dpverify_audits.sampling.sources.calls import GRAIN, Caller, CallLog
from dpverify_audits.sampling.sources.pilot import run_pilot
from dpverify_audits.sampling.sources.rounds import FIRST_SAMPLE, FunctionRounds

BLOCK_CELLS = 2**17  # so that a block stays in cache
# Enough to hide a block's Python. A power of 2 would put a run's cells in one set of the cache.
LOOP_RUNS, LOOP_CELLS = 100_008, 500_040
MOST_DIGESTS = 20_000
SOURCE_SLOWDOWN = 2000  # how much longer a thinned run from the source may take than a compiled one
_EXITS = {"SystemExit", "CancelledError", "GeneratorExit"}


def audit_function(
    code: Any, pairs: Sequence[Pair], claim: Claim, settings: Settings,
    event: Event | None = None,
) -> SamplingFinding:  # fmt: skip
    """Bet, and then certify the most promising event or a stored one, under one error rate."""
    if event:
        stored.check(event.score)
    require_budget(claim, settings, by_betting=fewest_trials(claim, settings, event))
    function = code if isinstance(code, Function) else Function(code)
    limit = hang_limit(settings.seconds)
    if function.is_compiled:  # for every input, before the clock starts
        function.guarded(
            lambda: None, limit, *(data for pair in pairs for data in (pair.a, pair.b))
        )
    callers = [Caller(function, pair, limit) for pair in pairs]
    with (
        open_budget(claim, settings, HERE, pairs) as budget,
        open_workers(settings, budget.notes, function.is_reentrant) as pool,
    ):
        budget.pool = pool

        @cache
        def pilot() -> dict[str, Any]:
            facts = budget.checkpoint.step(partial(run_pilot, budget, callers))
            budget.spent += facts["runs"]
            budget.notes += facts["notes"]
            budget.pool = HERE if facts["stay_here"] else pool
            return facts

        @cache
        def record() -> _Record:
            """It starts from what the bets saw, so it is made once they have ended."""
            bets = budget.checkpoint.stored.bets
            return _Record(bets.returned, bets.failure) if bets else _Record(False)

        rounds = FunctionRounds(budget, callers, pilot)
        rounds.resume(budget.checkpoint.stored.bets)
        finding = bet(
            budget, rounds, event,
            lambda: _count_a_fixed_sample(budget, callers, pilot(), record(), event),
        )  # fmt: skip
        if finding.test == "betting":
            _require_a_return(record().only_failure)
            finding = _checked_for_replays(finding, rounds, record())
        if not finding.refuted and (exits := _EXITS & finding.raised.keys()):
            raise InputError(
                f"the mechanism raised {min(exits)}, which cuts a run short and may hide a leak; "
                f"return a value, or raise an ordinary exception\n{record().failure or ''}".rstrip()
            )
        return finding


def _count_a_fixed_sample(
    budget: Budget, callers: list[Caller], facts: dict[str, Any], record: "_Record",
    event: Event | None,
) -> SamplingFinding:  # fmt: skip
    record.returned |= facts["returned"]
    sources = []
    for caller, width, pace in zip(callers, facts["widths"], facts["paces"], strict=True):
        is_batched = caller.function.takes_size
        chunk = min(2**16 if is_batched else 2048, max(4, BLOCK_CELLS // width))
        if caller.function.is_compiled and not is_batched:
            chunk = max(4, min(LOOP_RUNS, LOOP_CELLS // width))
        if is_batched:  # one call makes a whole block
            caller = replace(caller, limit=caller.limit + 5 * chunk * pace)
        # Both inputs are run, and scoring takes time too.
        pace, sizes = 2 * pace + 4e-8 * width, facts.get("sizes", ())
        sources.append(_Calls(budget, caller, width, chunk, sizes, pace, record))

    def choose() -> Choice:
        choice = search(budget, sources, event)
        # After a resume the record has missed earlier calls, so the answer is a step.
        _require_a_return(budget.checkpoint.step(lambda: record.only_failure))
        return choice

    finding = certify(budget, sources, choose)
    _require_a_return(record.only_failure if event else None)
    return finding


def _checked_for_replays(
    finding: SamplingFinding, rounds: FunctionRounds, record: "_Record"
) -> SamplingFinding:
    """A batched function with a fixed seed gives constants one at a time. Two batches show it."""
    budget, callers = rounds.budget, rounds.callers
    caller = next(each for each in callers if each.pair is finding.pair)
    is_constant = max(map(np.count_nonzero, (finding.histogram_a, finding.histogram_b))) == 1
    runs, spare = 2 * GRAIN**2, min(budget.trials_left, budget.seconds_left / budget.pace(rounds))
    if not (finding.refuted and is_constant and caller.function.takes_size) or spare < runs:
        return finding
    source = _Calls(budget, caller, 1, runs, (), 1e-4, record)
    sample = Sample(budget.settings.seed, FIRST_SAMPLE - 1, 0, runs, runs // 2, paired=True)
    for _, log in budget.pool.map(caller.collect, sample.blocks()):
        source.review(log)
    return replace(finding, trials=finding.trials + runs)


def _require_a_return(failure: str | None) -> None:
    if failure:
        raise InputError(f"every call of the mechanism raised, on both inputs:\n{failure}")


@dataclass
class _Record:
    """What the logs of all pairs have shown."""

    returned: bool
    failure: str | None = None
    digests: set[tuple[int, int, bytes]] = field(default_factory=set)
    batches: set[tuple[int, int, bool]] = field(default_factory=set)

    @property
    def only_failure(self) -> str | None:
        """The first traceback, if no call has returned."""
        return None if self.returned else self.failure


@dataclass(frozen=True)
class _Calls:
    budget: Budget
    caller: Caller
    width: int
    chunk: int
    sizes: Sequence[int]
    pace: float
    record: _Record
    calibration = ""

    @property
    def pair(self) -> Pair:
        return self.caller.pair

    def fit(self, sample: Sample, seconds: float, final: bool) -> tuple[list[Score], int]:
        runs = fitting_runs(sample.size, self.width, seconds, final)
        sample = resized(sample, self, runs, 4)
        blocks = []
        with closing(self.budget.stream(self, self.caller.collect, sample)) as results:
            for _, (tables, log) in results:
                self.review(log)
                blocks += tables
        a, b = (join(side) for side in zip(*blocks, strict=True))
        blocks.clear()
        # A network takes about a second to fit, which a quick batched audit would notice.
        is_quick = self.caller.function.takes_size and sample.size < 200_000
        patient = final and seconds > 0.5 and not is_quick
        claim, level, pool = self.budget.claim, self.budget.level, self.budget.pool
        spread = HERE.map if pool.remote else pool.map
        return propose(a, b, claim, level, patient, spread=spread), sample.size

    def counter(self, scores: list[Score]) -> Callable[[Sample], tuple[list[Ints], CallLog]]:
        return partial(self.caller.count, scores)

    def describe(self, score: Score, low: int, high: int) -> str:
        return stored.describe(score, low, high)

    def is_scalable(self) -> tuple[bool, int]:
        function, seed = self.caller.function, self.budget.settings.seed
        if function.is_compiled and disagreement(function, [self.pair], seed):
            return False, 0
        return next(self.budget.pool.map(self.thinned(1).caller.is_scalable, [seed])), 3

    @property
    def slowdown(self) -> float:
        is_looped = self.caller.function.is_compiled and not self.caller.function.takes_size
        return SOURCE_SLOWDOWN if is_looped else 1

    def thinned(self, factor: float) -> "_Calls":
        caller = replace(
            self.caller, function=Function(self.caller.function.source), thinning=factor
        )
        pace = self.pace * self.slowdown
        return replace(self, caller=caller, pace=pace, record=_Record(True))

    def review(self, log: CallLog) -> Mapping[str, int]:
        record = self.record
        record.returned |= log.returned
        record.failure = record.failure or log.failure
        for side, fingerprint in log.digests:
            if (id(self), side, fingerprint) in record.digests:
                raise InputError(
                    "the mechanism replays its draws: two separate blocks of runs gave the same "
                    "outputs in the same order, and counting both could give a false certificate. "
                    "Remove its fixed seed, or draw from an `rng` parameter"
                )
            if len(record.digests) < MOST_DIGESTS:
                record.digests.add((id(self), side, fingerprint))
        record.batches |= {(id(self), side, failed) for side, failed in log.batches}
        if any((id(self), side, not failed) in record.batches for side, failed in log.batches):
            raise InputError(
                "some batches raise and others do not, so the chance that one run raises is "
                f"unknown; audit the mechanism without its `size` parameter\n{record.failure}"
            )
        return log.raised
